"""From the nodes, descriptors and components of a file to a graph of ops, with nothing merged or folded."""

from collections.abc import Sequence
from dataclasses import replace
from heapq import heappop, heappush
from math import lcm

import numpy as np

from ...errors import Option, ThconvError, located
from ...formats.limits import MAX_DIM, check_limit
from ...formats.text import did_you_mean
from ...nnet3.descriptors import Descriptor
from ...nnet3.nnet import Nnet
from ..limits import MAX_CONTEXT, MAX_X
from ..ops.base import Graph, Node, Op
from ..ops.frame_ops import Append, DimRange, Failover, Identity, IfDefined, ScaleOffset, Sum, Switch
from ..ops.time_ops import AtTimeZero, Ones, Phase, Round
from ..ops.times import Edge
from ..ops.timing import Either
from .meanings import Meaning, meaning_of
from .nodes import INPUT, IVECTOR, OUTPUT, without_dead_nodes
from .recurrence import in_order


def lower(nnet: Nnet, output_node: str) -> Graph:
    """The graph of all that `output_node` reads. That may be any node, not only an output-node."""
    if output_node not in nnet.nodes:
        outputs = ", ".join(sorted(nnet.names_of("output-node")))
        raise ThconvError(
            f"there is no node called {output_node!r}. The output nodes are {outputs}, "
            f"or any hidden node: choose with {Option('output_node')}{did_you_mean(output_node, nnet.nodes)}"
        )
    if INPUT not in nnet.names_of("input-node"):
        raise ThconvError(
            f"the network has no input-node called {INPUT!r}, so there is nowhere to put features"
        )

    return in_order(without_dead_nodes(_Builder(nnet, output_node).graph))


def followed_by(graph: Graph, name: str, op: Op) -> Graph:
    """The graph with one more op, which keeps the dimension, before its output."""
    *nodes, output = graph.values()
    nodes += [Node(name, op, output.edges, output.dim), replace(output, edges=(Edge(name),))]
    return {node.name: node for node in nodes}


def modulus(nnet: Nnet, output_node: str) -> int:
    """What Kaldi makes chunk sizes a multiple of. All outputs count, but not one that is replaced."""
    live = nnet.read_by([output_node, *(name for name in nnet.names_of("output-node") if name != "output")])
    return lcm(*(line.input.modulus for name, line in nnet.nodes.items() if line.input and name in live))


class _Builder:
    """Kaldi's index x, which only Distribute gives a use, becomes a copy of a node for each value."""

    def __init__(self, nnet: Nnet, output_node: str) -> None:
        self.graph: Graph = {INPUT: Node(INPUT, None, (), nnet.nodes[INPUT].dim)}
        self._nnet = nnet
        self._line_name = ""
        self._shared: dict[tuple[Op, tuple[Edge, ...]], str] = {}
        self._meanings: dict[str, Meaning] = {}
        self._dims: dict[str, int] = {}  # known before a node is built, since a cycle reads it sooner
        self._unbuilt: list[tuple[int, int, str]] = []  # a heap of (line number, x, name)
        self._numbers = {name: number for number, name in enumerate(nnet.nodes)}
        needed = nnet.read_by([output_node])
        for name in (
            name for name, line in nnet.nodes.items() if name in needed and line.kind != "output-node"
        ):
            self._node(name, 0)
        for _ in range(2):  # first those, so that a fault is met where it lies, and then the output's
            while self._unbuilt:
                self._add_line(*heappop(self._unbuilt)[1:])
            output = self._node(output_node, 0)
        self._add(OUTPUT, Identity(), [output])

    def _node(self, name: str, x: int) -> Edge:
        key, line = _key(name, x), self._nnet.nodes[name]
        if key not in self._dims:
            check_limit("the index x", abs(x), MAX_X)
            self._dims[key] = line.dim
            if line.kind == "component-node":
                self._dims[key] = self._meaning(line.component).output_dim
            if line.kind == "output-node":  # only its descriptor tells its dimension
                self._add_line(x, name)
            else:
                heappush(self._unbuilt, (self._numbers[name], x, name))
        return Edge(key)

    def _meaning(self, component: str) -> Meaning:
        if component not in self._meanings:
            with located(f"component {component}"):
                self._meanings[component] = meaning_of(self._nnet.components[component])
        return self._meanings[component]

    def _add(self, name: str, op: Op, inputs: Sequence[Edge], component: str = "") -> Edge:
        edges = (*(replace(edge, window=op.window) for edge in inputs[:1]), *inputs[1:])
        dim = self._dims[name] = op.output_dim([self._dim(edge) for edge in edges])
        check_limit("its dimension", dim, MAX_DIM)
        if not op.window.lattice:  # pooling reads only the frames that there are, however wide it is
            offsets = [edge.shift + edge.window.offsets[end] for edge in edges for end in (0, -1)]
            check_limit("its greatest time offset", max(map(abs, offsets), default=0), MAX_CONTEXT)
        self.graph[name] = Node(name, op, edges, dim, component)
        return Edge(name)

    def _add_line(self, x: int, own_name: str) -> None:
        line, name = self._nnet.nodes[own_name], _key(own_name, x)
        self._line_name = name
        with located(f"node {own_name}"):
            if line.input is None:
                self._add_input(name, own_name, line.dim)
            elif line.kind == "component-node":
                self._add_component(name, line.component, line.input, x)
            elif line.kind == "dim-range-node":
                edge = self._descriptor(line.input, x)
                if not 0 < line.dim <= self._dim(edge) - line.dim_offset:
                    wanted = f"{line.dim} columns from column {line.dim_offset}"
                    raise ThconvError(f"it takes {wanted}, but {edge.source} has {self._dim(edge)}")
                self._add(name, DimRange(line.dim_offset, line.dim), [edge])
            else:
                self._add(name, Identity(), [self._descriptor(line.input, x)])

    def _add_input(self, name: str, own_name: str, dim: int) -> None:
        if own_name not in (INPUT, IVECTOR):
            raise ThconvError(f"only the inputs {INPUT!r} and {IVECTOR!r} can be given")
        check_limit("its dimension", dim, MAX_DIM)
        self.graph[name] = Node(name, None if name == own_name else Ones(dim, Either()), (), dim)

    def _add_component(self, name: str, component: str, descriptor: Descriptor, x: int) -> None:
        meaning = self._meanings[component]
        results = [self._descriptor(descriptor, x // meaning.spread) if meaning.input_dim else Edge("")]
        if meaning.input_dim:
            if meaning.input_dim != (dim := self._dim(results[0])):
                raise ThconvError(
                    f"component {component}: it takes {meaning.input_dim} columns, but its input has {dim}"
                )
            if meaning.spread > 1:
                size = dim // meaning.spread
                results = [self._part(DimRange(x % meaning.spread * size, size), results)]
        for number, step in enumerate(meaning.steps, 1):
            own_name = name if number == len(meaning.steps) else self._new_name()
            results.append(
                self._add(own_name, step.op, [results[i] for i in step.inputs], component + step.member)
            )

    def _descriptor(self, descriptor: Descriptor, x: int) -> Edge:
        if descriptor.is_node:
            return self._node(descriptor.name, x)
        if descriptor.name == "Offset":
            x += int(sum(descriptor.numbers[1:]))
        elif descriptor.index == "x":
            x = int(descriptor.numbers[0])
        elif parts := _optional_parts(descriptor):
            descriptor = Descriptor("Append", parts)
        inputs = [self._descriptor(operand, x) for operand in descriptor.operands]
        if descriptor.name in ("Sum", "Failover", "Switch") and len(dims := set(map(self._dim, inputs))) > 1:
            raise ThconvError(f"the terms of a {descriptor.name} have different dimensions: {sorted(dims)}")
        match descriptor.name, descriptor.index, descriptor.numbers:
            case ("Offset", _, (frames, *_)):
                return inputs[0].shifted(int(frames))
            case ("ReplaceIndex", "t", (t,)):
                return self._part(AtTimeZero(), [inputs[0].shifted(int(t))])
            case ("Round", _, (period,)) if period > 1:
                return self._part(Round(int(period)), inputs)
            case ("Const", _, (value, dim)):
                return self._part(
                    ScaleOffset(np.array([value], np.float32)), [self._part(Ones(int(dim)), [])]
                )
            case ("Scale", _, (factor,)):
                return self._part(ScaleOffset(np.array([factor], np.float32)), inputs)
            case ("IfDefined", _, _):
                return self._part(IfDefined(), inputs)
            case ("Failover", _, _):
                return self._part(Failover(), [self._part(Ones(), inputs[:1]), *inputs])
            case ("Switch", _, _) if len(inputs) > 1:
                return self._part(Switch(len(inputs)), [self._part(Phase(len(inputs)), []), *inputs])
            case ("Append", _, _):
                return self._part(Append(), inputs)
            case ("Sum", _, _):
                return self._part(Sum((1.0,) * len(inputs)), inputs)
        return inputs[0]

    def _part(self, op: Op, inputs: Sequence[Edge]) -> Edge:
        """A node for a part of a descriptor, shared with any that differs only by an offset.

        Kaldi writes Offset(Sum(a, b), 2) as Sum(Offset(a, 2), Offset(b, 2)), so one sum can stand many times.
        """
        shift = inputs[0].shift if inputs and op.window.period == op.timing.period == 1 else 0
        edges = tuple(edge.shifted(-shift) for edge in inputs)
        if (op, edges) not in self._shared:
            self._shared[op, edges] = self._add(self._new_name(), op, edges).source
        return Edge(self._shared[op, edges], shift)

    def _new_name(self) -> str:
        return f"{self._line_name}/{len(self.graph)}"

    def _dim(self, edge: Edge) -> int:
        return self._dims[edge.source]


def _key(name: str, x: int) -> str:
    return f"{name}/x={x}" if x else name


def _optional_parts(descriptor: Descriptor) -> tuple[Descriptor, ...]:
    """Kaldi reads IfDefined(Append(a, b)) as Append(IfDefined(a), IfDefined(b)), and Failover likewise."""
    appends = [operand.operands for operand in descriptor.operands if operand.name == "Append"]
    if descriptor.name not in ("IfDefined", "Failover") or len(appends) < len(descriptor.operands):
        return ()
    if len(set(map(len, appends))) > 1:
        return ()
    return tuple(Descriptor(descriptor.name, operands) for operands in zip(*appends, strict=True))
