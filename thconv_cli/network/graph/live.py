"""The graph for streams and for looped mode, whose i-vector may change from frame to frame."""

from dataclasses import replace

from ..ops.base import Graph
from ..ops.frame_ops import Identity
from ..ops.time_ops import AtTimeZero
from ..ops.times import Edge
from .nodes import INPUT, IVECTOR, read_by


def with_ivector_of_each_frame(graph: Graph) -> Graph:
    """ReplaceIndex(a, t, 0) becomes a itself, where a follows from the i-vector alone."""
    live = dict(graph)
    for name, node in graph.items():
        if isinstance(node.op, AtTimeZero) and {INPUT, IVECTOR}.intersection(read_by(graph, name)) == {
            IVECTOR
        }:
            live[name] = replace(node, op=Identity(), edges=(Edge(node.edges[0].source),))
    return live
