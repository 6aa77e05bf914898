"""Running a graph: compute what the frames so far allow, and forget what no node will read again."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from ..backends.base import Array, Backend, Kernel
from ..backends.heap import keep_freed_arrays
from ..errors import ThconvError
from .convolution import BoundConvolution
from .graph import INPUT, IVECTOR, OUTPUT, Function, Graph, Site
from .schedule import Schedule
from .tape import Tap, Tape
from .times import FAR, FOREVER, Edge, clip

# A block of frames gives the widest node about this many values, so that narrow networks make few calls.
# Wide ones stream their weights once a block: under 768 frames that measured slower, and over it no faster.
_BLOCK_VALUES = 1 << 19
_BLOCK_FRAMES = 768, 8192


@dataclass(frozen=True, eq=False)
class Program:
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
        cls, graph: Graph, schedule: Schedule, backend: Backend, ivector_dim: int, typical_frames: int | None
    ) -> "Program":
        """Kernels are tuned for pushes of `typical_frames`; None means as many as a block holds."""
        widest = max(node.dim / (schedule.grids[name].step or FOREVER) for name, node in graph.items())
        block_frames = int(np.clip(_BLOCK_VALUES / widest, *_BLOCK_FRAMES))
        keep_freed_arrays(8)
        functions = {}
        for name, node in graph.items():
            if node.op:
                step = schedule.grids[name].step
                num_times = max(1, (typical_frames or block_frames) // step) if step else 1
                functions[name] = node.op.bind(Site(backend, step, num_times, num_images=1))
        dims = {name: node.dim for name, node in graph.items()}
        return cls(backend, schedule, functions, dims, ivector_dim, block_frames, widest)

    @property
    def kernels(self) -> dict[str, Kernel]:
        return {name: f.kernel for name, f in self.functions.items() if isinstance(f, BoundConvolution)}

    def shed_weights(self) -> None:
        """For a program on one thread that has outlived its graph: hold each layer's weights only packed."""
        for kernel in self.kernels.values():
            kernel.promise_forward_only()

    def check_features(self, feats: np.ndarray) -> None:
        if feats.ndim != 2:
            raise ThconvError(f"the features have the shape {feats.shape}, but must be a row for each frame")
        if feats.shape[1] != self.dims[INPUT]:
            raise ThconvError(
                f"the features have {feats.shape[1]} columns, but the model takes {self.dims[INPUT]}"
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


class Run:
    """One pass of some images, side by side, through a program. Arrays are (time, image, column).

    The input will be given at the times `window`, and the output is wanted at `outputs`. They may
    run to FOREVER and to FAR, until `set_end`. `program` may be swapped for another on the same schedule.
    `varying` is as in `Schedule.work`.
    """

    def __init__(
        self,
        program: Program,
        window: range,
        outputs: range,
        num_images: int,
        ivectors: Array | None,
        varying: range | None = None,
    ) -> None:
        self.program = program
        self._first_frame = window.start
        self._outputs = outputs
        schedule = program.schedule
        times, repeating = schedule.work(window, outputs, varying)
        times |= {INPUT: window, IVECTOR: range(1)}
        self._tapes = {
            name: Tape(program.backend, times[name], (num_images, dim), name in repeating)
            for name, dim in program.dims.items()
        }
        if ivectors is not None and IVECTOR in self._tapes:
            self._tapes[IVECTOR].append(ivectors.reshape(1, num_images, -1))
        self._no_output = program.backend.zeros((0, num_images, program.dims[OUTPUT]))

        self._taps: dict[str, list[Tap]] = {}
        self._readers: dict[str, list[tuple[Edge, Tape]]] = defaultdict(list)
        last_reader = {INPUT: OUTPUT}
        for name, edges in schedule.edges.items():
            self._taps[name] = [Tap(self._tapes[edge.source], edge.shift) for edge in edges]
            for edge in edges:
                self._readers[edge.source].append((edge, self._tapes[name]))
                last_reader[edge.source] = name
        self._last_read_by: dict[str, list[str]] = defaultdict(list)
        for source, name in last_reader.items():
            self._last_read_by[name].append(source)

    def set_end(self, window_stop: int, outputs_stop: int) -> None:
        """Say where an endless input and its output end after all."""
        window = range(self._first_frame, window_stop)
        times = self.program.schedule.work(window, clip(self._outputs, 0, outputs_stop)).times
        times[INPUT] = window
        for name, tape in self._tapes.items():
            tape.pending = clip(tape.pending, -FOREVER, times[name].stop if times[name] else -FOREVER)

    def push(self, frames: Array) -> Array:
        """Take the next input frames, and return the output frames that follow from them."""
        self._tapes[INPUT].append(frames)
        output = self._no_output
        # As in Kaldi, a NaN or an overflow just shows in the result.
        with np.errstate(all="ignore"), self.program.backend.running():
            for name, function in self.program.functions.items():
                if times := self._ready(name):
                    values = function(times, self._taps[name])
                    self._tapes[name].append(values)
                    if name == OUTPUT:
                        output = values
                for source in self._last_read_by[name]:
                    self._forget(source)
            self._forget(OUTPUT)
        return output

    def push_in_blocks(self, frames: np.ndarray) -> Iterator[np.ndarray]:
        """`push` from and to the host, in even blocks, so that memory does not grow with the frames."""
        backend = self.program.backend
        num_blocks = ceil(len(frames) * frames.shape[1] / self.program.block_frames) or 1
        for block in np.array_split(frames, num_blocks):
            yield backend.download(self.push(backend.upload(block)))

    def _ready(self, name: str) -> range:
        """The pending times of a node for which all that it reads is settled."""
        edges = self.program.schedule.edges[name]
        stop = min(edge.ready_before(self._tapes[edge.source].horizon) for edge in edges)
        # Neither the output nor a node that waits for nothing may run ahead of an endless input.
        if name == OUTPUT or stop > FAR:
            stop = min(stop, self._tapes[INPUT].horizon)
        return clip(self._tapes[name].pending, -FOREVER, stop)

    def _forget(self, name: str) -> None:
        reads = (edge.first_read(tape.pending.start) for edge, tape in self._readers[name] if tape.pending)
        self._tapes[name].forget_before(min(reads, default=FOREVER))
