"""Folds each cycle of a graph into one Scan, so that what runs is acyclic.

Kaldi has no state, only computability: an optional read gives zeros where its source is not computable.
Where a node of a cycle is computable follows from nodes outside it. So that is worked out there, as a column
of `Ones`, and comes into the scan as data. For an LSTM:

    outside   gate = Ones, where x is computable
    the scan  h = f(x, state at t - 3);  state = h where gate is 1, else 0
    outside   the scan's columns for h, where gate is computable
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from ...errors import ThconvError
from ..ops.base import Graph, Node
from ..ops.frame_ops import DimRange, Failover, Identity, IfDefined, Switch
from ..ops.scan import Scan
from ..ops.time_ops import Ones, Phase, Round
from ..ops.times import FOREVER, Edge
from ..ops.timing import Either, Onward, Recurrence
from .nodes import INPUT, OUTPUT, cycles, depth_first, read_by, without_dead_nodes


def in_order(graph: Graph) -> Graph:
    """Each node after its sources, but for the optional ones that close a cycle."""
    cycle_of = {name: number for number, cycle in enumerate(cycles(graph)) for name in cycle}

    def sources(name: str) -> list[str]:
        may_close = isinstance(graph[name].op, IfDefined | Failover) and name in cycle_of
        return [
            e.source
            for e in graph[name].edges
            if not (may_close and cycle_of.get(e.source) == cycle_of[name])
        ]

    _sorted(cycle_of, sources, "has no IfDefined or Failover, so it can never start")
    return {name: graph[name] for name in depth_first([*(n for n in graph if n != OUTPUT), OUTPUT], sources)}


def folded(graph: Graph) -> Graph:
    for cycle in cycles(graph):
        graph = _Folding(graph, cycle).result()
    return without_dead_nodes(
        {name: graph[name] for name in read_by(graph, *(n for n in graph if n != OUTPUT), OUTPUT)}
    )


def _sorted(names: Iterable[str], sources: Callable[[str], Iterable[str]], fault: str) -> list[str]:
    """These nodes, each after its sources. A cycle among them has the given fault."""
    members = dict.fromkeys(names)
    try:
        return list(
            TopologicalSorter({n: [s for s in sources(n) if s in members] for n in members}).static_order()
        )
    except CycleError as error:
        raise _refusal(error.args[1], fault) from None


def _refusal(names: Iterable[str], fault: str) -> ThconvError:
    own_names = dict.fromkeys(name.partition("/")[0] for name in names)
    return ThconvError(f"the cycle through {', '.join(own_names)} {fault}")


class _Folding:
    def __init__(self, graph: Graph, cycle: list[str]) -> None:
        self._cycle = cycle
        self._outer = {name: node for name, node in graph.items() if name not in cycle}
        self._body = {name: self._without_round(graph[name]) for name in cycle}
        self._backward = self._lags(backward=False) is None
        self._needs: dict[str, frozenset[Edge]] = {}
        self._gates: dict[frozenset[Edge], str] = {}

    def result(self) -> Graph:
        gates = {name: self._gate(self._requirements(name)) for name in self._cycle}
        bounded = _bounded(self._outer)
        _sorted(
            (name for name in self._cycle if gates[name] not in bounded),
            lambda name: (edge.source for edge in self._body[name].edges),
            "requires no frame of the input, so it has no beginning",
        )
        for name in self._cycle:
            if isinstance((node := self._body[name]).op, Ones):
                self._outer[name] = replace(
                    self._body.pop(name), op=Ones(node.dim), edges=(Edge(gates[name]),)
                )
                bounded |= {name} if gates[name] in bounded else set()
        self._mask_optional_reads({name: gate for name, gate in gates.items() if gate in bounded})
        if (lags := self._lags(self._backward)) is None:
            raise _refusal(self._cycle, "runs both ways in time")
        self._body = {name: self._body[name] for name in lags}
        body, inputs = self._on_one_clock(lags)

        read_outside = self._read_outside()
        depths = _depths(body)
        selectors = {node.edges[0].source for node in self._body.values() if isinstance(node.op, Failover)}
        rule = Recurrence(
            anchors=tuple(
                place for place, edge in enumerate(inputs, 1) if edge.source in selectors & bounded
            ),
            margin=sum(depths.values()),
            backward=self._backward,
        )
        op = Scan(body, tuple(dict.fromkeys([*read_outside, *depths]) or body), rule)
        own_names = [name for name in self._cycle if "/" not in name]
        name = f"{next(iter([*read_outside, *self._cycle])).partition('/')[0]}/scan"
        name += "'" * sum(other.startswith(name) for other in self._outer)
        edges = (Edge(name, 0, op.window), *inputs)
        graph = self._outer | {name: Node(name, op, edges, op.output_dim([]), fused=tuple(own_names))}
        for read in read_outside:
            part = DimRange(op.columns[read].start, body[read].dim)
            graph[read] = Node(read, part, (Edge(name, -lags[read]), Edge(gates[read])), part.dim)
        return graph

    def _without_round(self, node: Node) -> Node:
        """Round(a, 3) is Switch(a, Offset(a, -1), Offset(a, -2)), which takes its phase from outside."""
        if isinstance(node.op, Round):
            period, (edge,), phase = node.op.period, node.edges, f"{node.name}/phase"
            self._outer[phase] = Node(phase, Phase(period), (), period)
            edges = (Edge(edge.source, edge.shift - back) for back in range(period))
            return replace(node, op=Switch(period), edges=(Edge(phase), *edges))
        if any(edge.window.lattice or not edge.window.period for edge in node.edges):
            raise _refusal(self._cycle, f"pools or reads a fixed time in {node.name}, which is not supported")
        return node

    def _requirements(self, name: str) -> frozenset[Edge]:
        """The frames of outer nodes that this one is computable with, and not without."""
        if name not in self._body:
            return frozenset([Edge(name)])
        if name not in self._needs:
            node = self._body[name]
            assert node.op
            if isinstance(rule := node.op.timing, Either):
                edges = [edge for edge in node.edges[1:] if name not in self._required_by(edge.source)]
                if len(edges) < len(node.edges) - 1 and isinstance(node.op, Failover):
                    rule = Onward(backward=self._backward)
                else:
                    edges = list(node.edges[1:])
                gates = tuple(Edge(self._gate(self._through(edge))) for edge in edges)
                gate = f"{name}/present"
                self._outer[gate] = Node(gate, Ones(1, rule), gates, 1)
                self._needs[name] = frozenset([Edge(gate)])
            else:
                self._needs[name] = frozenset().union(*map(self._through, node.edges))
        return self._needs[name]

    def _through(self, edge: Edge) -> frozenset[Edge]:
        shifts = [edge.shift + offset for offset in edge.window.required]
        return frozenset(need.shifted(shift) for shift in shifts for need in self._requirements(edge.source))

    def _required_by(self, root: str) -> Iterable[str]:
        def sources(name: str) -> list[str]:
            return (
                [e.source for e in self._body[name].edges if e.window.required] if name in self._body else []
            )

        return depth_first([root], sources)

    def _gate(self, needs: frozenset[Edge]) -> str:
        """An outer node that is computable where all these are."""
        if needs not in self._gates:
            name = self._gates[needs] = f"{self._cycle[0]}/gate{len(self._gates)}"
            self._outer[name] = Node(name, Ones(), tuple(sorted(needs, key=lambda e: (e.source, e.shift))), 1)
        return self._gates[needs]

    def _mask_optional_reads(self, gates: dict[str, str]) -> None:
        """Make each read a copy of its source that is zero where that is not computable."""
        for name, node in list(self._body.items()):
            edge, *others = node.edges
            if edge.source in self._body and edge.source in gates and edge.window.has_optional_frames:
                mask = f"{edge.source}/defined"
                edges = Edge(gates[edge.source]), Edge(edge.source)
                self._body[mask] = Node(mask, Failover(), edges, self._body[edge.source].dim)
                op = Identity() if isinstance(node.op, IfDefined) else node.op
                self._body[name] = replace(node, op=op, edges=(replace(edge, source=mask), *others))

    def _lags(self, backward: bool) -> dict[str, int] | None:
        """How far ahead of the scan's time each node runs: as little as lets none read a frame yet to come.

        Those that outsiders read run at the scan's time if they can, so it looks no further ahead than they.
        """
        sign = -1 if backward else 1
        lags = dict.fromkeys(self._body, -FOREVER) | dict.fromkeys(self._read_outside() or self._body, 0)
        for _ in range(len(lags) + 1):
            before = dict(lags)
            for name, node in self._body.items():
                for edge in (edge for edge in node.edges if edge.source in lags and lags[name] > -FOREVER):
                    farthest = sign * (edge.shift + edge.window.offsets[0 if backward else -1])
                    lags[edge.source] = max(lags[edge.source], lags[name] + farthest)
            if lags == before:
                return {name: sign * lag for name, lag in lags.items() if lag > -FOREVER}
        return None

    def _read_outside(self) -> list[str]:
        return [
            edge.source for node in self._outer.values() for edge in node.edges if edge.source in self._body
        ]

    def _on_one_clock(self, lags: dict[str, int]) -> tuple[Graph, list[Edge]]:
        """The body as a `Scan` takes it, and the edges that feed its inputs."""
        inputs: dict[Edge, Node] = {}

        def retimed(edge: Edge, lag: int) -> Edge:
            if edge.source in lags:
                return edge.shifted(lag - lags[edge.source])
            new = Node(f"({len(inputs)})", None, (), self._outer[edge.source].dim)
            return Edge(inputs.setdefault(edge.shifted(lag), new).name)

        def read_at_once(name: str) -> list[str]:
            return [edge.source for edge in nodes[name].edges if -edge.shift in edge.window.offsets]

        nodes = {
            n: replace(v, edges=tuple(retimed(e, lags[n]) for e in v.edges)) for n, v in self._body.items()
        }
        order = _sorted(nodes, read_at_once, "has a total delay of 0, or runs both ways in time")
        return {node.name: node for node in (*inputs.values(), *map(nodes.__getitem__, order))}, list(inputs)


def _depths(body: Graph) -> dict[str, int]:
    """The greatest delay of each node that is read with one."""
    depths: dict[str, int] = {}
    for edge in (edge for node in body.values() for edge in node.edges):
        if depth := max(abs(edge.shift + edge.window.offsets[end]) for end in (0, -1)):
            depths[edge.source] = max(depth, depths.get(edge.source, 0))
    return depths


def _bounded(graph: Graph) -> set[str]:
    """The nodes that are computable only near the input's frames."""
    bounded, size = {INPUT}, 0
    while size < (size := len(bounded)):
        for name, node in graph.items():
            edges = [e for e in node.edges if e.window.period and (e.window.required or e.window.lattice)]
            if node.op and not isinstance(node.op, Scan):
                needs_all = isinstance(node.op.timing, Either)
                choices = edges[-node.op.timing.period :] if isinstance(node.op, Switch) else edges
                if (all if needs_all else any)(edge.source in bounded for edge in choices):
                    bounded.add(name)
    return bounded
