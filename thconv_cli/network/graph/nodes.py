"""A network as an acyclic graph on absolute time: nodes that apply an op to what their edges read."""

from collections import Counter
from dataclasses import dataclass
from typing import TypeAlias

from ..ops.base import Op
from ..ops.times import Edge

# The nodes at the two ends. Kaldi's names hold no parentheses, so the last cannot clash with one.
INPUT, IVECTOR, OUTPUT = "input", "ivector", "(output)"


@dataclass(frozen=True, eq=False)
class Node:
    name: str  # Kaldi's name for the node; a part of a descriptor or of a component adds a /number
    op: Op | None  # None for an input
    edges: tuple[Edge, ...]
    dim: int
    component: str = ""  # the Kaldi component that it came from, if any
    fused: tuple[str, ...] = ()  # the nodes that the optimiser has merged into it, in order


Graph: TypeAlias = dict[str, Node]
"""Nodes by name. Each comes after its sources, the first is INPUT and the last is OUTPUT."""


def count_readers(graph: Graph) -> Counter[str]:
    return Counter(edge.source for node in graph.values() for edge in node.edges)


def without_dead_nodes(graph: Graph) -> Graph:
    live = {INPUT, OUTPUT}
    for node in reversed(graph.values()):
        if node.name in live:
            live.update(edge.source for edge in node.edges)
    return {name: node for name, node in graph.items() if name in live}


def constant_nodes(graph: Graph) -> set[str]:
    """The nodes that have the same value at all times, as everything has that follows ReplaceIndex alone."""
    constant: set[str] = set()
    for name, node in graph.items():
        if (
            node.op
            and name != OUTPUT
            and all(e.source in constant or not e.window.period for e in node.edges)
        ):
            constant.add(name)
    return constant
