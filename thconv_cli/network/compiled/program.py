"""A graph with its weights bound to a backend's kernels."""

from functools import cached_property

import numpy as np

from ...backends.base import Backend, Kernel
from ...errors import ThconvError
from ...formats.limits import check_limit
from ...formats.signatures import about_columns
from ...records import Record
from ..graph.nodes import INPUT, OUTPUT, Graph
from ..graph.schedule import Schedule
from ..limits import MAX_HISTORY
from ..ops.base import Function, Site
from ..ops.convolution import BoundConvolution
from ..ops.scan import BoundScan
from ..ops.times import FOREVER, Edge

# A block of frames gives the widest node about this many values, so that narrow networks make few calls.
# Wide ones stream their weights once a block: under 768 frames that measured slower, and over it no faster.
_BLOCK_VALUES = 1 << 20
_BLOCK_FRAMES = 768, 8192
_MOST_BLOCK_VALUES = 1 << 26


class Program(Record):
    """A graph bound to a backend. It holds no state, so any number of runs can share it."""

    backend: Backend
    schedule: Schedule
    functions: dict[str, Function]  # of all nodes but the inputs, in order
    dims: dict[str, int]
    ivector_dim: int  # 0 if the network takes none
    block_frames: int  # how many frames to push at a time, over all images
    widest: float  # the most values that a node has for one frame of input

    @classmethod
    def bind(
        cls,
        graph: Graph,
        schedule: Schedule,
        backend: Backend,
        ivector_dim: int,
        typical: tuple[int, int] | None = None,
    ) -> "Program":
        """Kernels are tuned for pushes of `typical` frames and images; None means a block of one image."""
        widest = max(node.dim / (schedule.grids[name].step or FOREVER) for name, node in graph.items())
        block_frames = int(np.clip(_BLOCK_VALUES / widest, *_BLOCK_FRAMES))
        block_frames = max(1, min(block_frames, int(_MOST_BLOCK_VALUES / widest)))
        for name, node in graph.items():
            for edge in node.edges:
                held = (edge.window.offsets[-1] - edge.window.offsets[0] + abs(edge.shift)) * (
                    not edge.window.lattice
                )
                check_limit(
                    f"the history that node {name} needs, in values,",
                    held * graph[edge.source].dim,
                    MAX_HISTORY,
                )
        functions, (frames, images) = {}, typical or (block_frames, 1)
        for name, node in graph.items():
            if node.op:
                step = schedule.grids[name].step
                functions[name] = node.op.bind(
                    Site(backend, step, max(1, frames // step) if step else 1, images)
                )
        dims = {name: node.dim for name, node in graph.items()}
        return cls(backend, schedule, functions, dims, ivector_dim, block_frames, widest)

    @property
    def input_width(self) -> int:
        """The columns of a frame, as a `Run` takes it."""
        return self.dims[INPUT] + self.schedule.live * self.ivector_dim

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

    def check_features(self, feats: np.ndarray) -> None:
        if feats.ndim != 2:
            raise ThconvError(f"the features have the shape {feats.shape}, but must be a row for each frame")
        if feats.shape[1] != self.dims[INPUT]:
            raise ThconvError(
                f"the features have {feats.shape[1]} columns, but the model takes {self.dims[INPUT]}"
                + about_columns(feats.shape[1], self.dims[INPUT], len(feats))
            )

    def check_ivector(self, ivector: np.ndarray | None) -> None:
        if ivector is None:
            if self.ivector_dim:
                raise ThconvError(
                    f"the model needs an i-vector of dimension {self.ivector_dim}, but has none"
                )
        elif not self.ivector_dim:
            raise ThconvError("an i-vector was given, but the model takes none")
        elif ivector.shape != (self.ivector_dim,):
            found = f"dimension {len(ivector)}" if ivector.ndim == 1 else f"the shape {ivector.shape}"
            raise ThconvError(f"the i-vector has {found}, but the model takes dimension {self.ivector_dim}")
