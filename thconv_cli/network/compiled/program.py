"""A graph bound to a backend's kernels, as the offline executor runs it."""

from functools import cached_property

from ...backends.base import Backend
from ...backends.kernel import Kernel
from ...records import Record
from ..graph.nodes import OUTPUT
from ..graph.schedule import Schedule
from ..ops.base import Function, Graph, Site
from ..ops.convolution import BoundConvolution
from ..ops.scan import BoundScan
from ..ops.times import Edge
from .extent import Extent
from .weights import Weights


class Program(Record):
    """A graph bound to a backend. It holds no state, so any number of runs can share it."""

    backend: Backend
    schedule: Schedule
    functions: dict[str, Function]  # of all nodes but the inputs, in order
    dims: dict[str, int]
    extent: Extent

    @classmethod
    def bind(cls, graph: Graph, schedule: Schedule, weights: Weights) -> "Program":
        extent, backend = Extent.of(graph, schedule), weights.backend
        functions = {
            name: node.op.bind(Site(backend, schedule.grids[name].step, weights.kernel))
            for name, node in graph.items()
            if node.op
        }
        return cls(backend, schedule, functions, {name: node.dim for name, node in graph.items()}, extent)

    @cached_property
    def readers(self) -> dict[str, list[tuple[Edge, str]]]:
        readers: dict[str, list[tuple[Edge, str]]] = {}
        for name, edges in self.schedule.edges.items():
            for edge in edges:
                readers.setdefault(edge.source, []).append((edge, name))
        return readers

    @cached_property
    def last_read_by(self) -> dict[str, list[str]]:
        """For each node, those that no later one reads."""
        sources: dict[str, list[str]] = {}
        for source in self.dims.keys() - {OUTPUT}:
            sources.setdefault(self.readers[source][-1][1] if source in self.readers else OUTPUT, []).append(
                source
            )
        return sources

    @property
    def kernels(self) -> dict[str, Kernel]:
        functions = dict(self.functions)
        for scan in (function for function in self.functions.values() if isinstance(function, BoundScan)):
            functions |= scan.functions
        return {name: f.kernel for name, f in functions.items() if isinstance(f, BoundConvolution)}
