"""A network as a graph on absolute time: nodes that apply an op to what their edges read.

The first node is INPUT and the last is OUTPUT.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from ..ops.base import Graph, Node
from ..ops.scan import Scan

# The nodes at the two ends. Kaldi's names hold no parentheses, so the last cannot clash with one.
INPUT, IVECTOR, OUTPUT = "input", "ivector", "(output)"


def with_bodies(graph: Graph) -> Iterator[Node]:
    """All nodes, those inside scans too."""
    for node in graph.values():
        yield node
        if isinstance(node.op, Scan):
            yield from node.op.body.values()


def count_readers(graph: Graph) -> Counter[str]:
    return Counter(edge.source for node in graph.values() for edge in node.edges)


def depth_first(roots: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """All that the roots lead to, each after its neighbours unless a cycle forbids that."""
    seen: set[str] = set()
    path: list[tuple[str, Iterator[str]]] = [("", iter(roots))]
    while path:
        if (name := next(path[-1][1], None)) is None:
            if finished := path.pop()[0]:
                yield finished
        elif name not in seen:
            seen.add(name)
            path.append((name, iter(neighbours(name))))


def read_by(graph: Graph, *roots: str) -> Iterator[str]:
    return depth_first(roots, lambda name: (edge.source for edge in graph[name].edges))


def without_dead_nodes(graph: Graph) -> Graph:
    live = set(read_by(graph, INPUT, OUTPUT))
    return {name: node for name, node in graph.items() if name in live}


def cycles(graph: Graph) -> list[list[str]]:
    """The greatest sets of nodes that all depend on each other. None reads a later one."""
    readers = defaultdict(list)
    for name, node in graph.items():
        for edge in node.edges:
            readers[edge.source].append(name)
    found, left = [], set(graph)

    def sources_left(name: str) -> list[str]:
        return [edge.source for edge in graph[name].edges if edge.source in left]

    for root in reversed(list(depth_first(graph, readers.__getitem__))):
        if root in left:
            members = set(depth_first([root], sources_left))
            left -= members
            if len(members) > 1 or root in readers[root]:
                found.append([name for name in graph if name in members])
    return found


def constant_nodes(graph: Graph) -> set[str]:
    """The nodes that have the same value at all times, as everything has that follows ReplaceIndex alone."""
    constant: set[str] = set()
    for name, node in graph.items():
        is_steady = node.op and node.op.timing.period == 1 and name != OUTPUT
        if is_steady and all(edge.source in constant or not edge.window.period for edge in node.edges):
            constant.add(name)
    return constant
