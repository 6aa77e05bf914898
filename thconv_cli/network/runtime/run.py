"""Running a graph: compute what the frames so far allow, and forget what no node will read again."""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil

import numpy as np

from ...backends.base import Array
from ..graph.nodes import INPUT, IVECTOR, OUTPUT
from ..ops.times import FAR, FOREVER, Edge, clip
from .program import Program
from .tape import ShiftedTape, Tape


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

        self._taps: dict[str, list[ShiftedTape]] = {}
        self._readers: dict[str, list[tuple[Edge, Tape]]] = defaultdict(list)
        last_reader = {INPUT: OUTPUT}
        for name, edges in schedule.edges.items():
            self._taps[name] = [ShiftedTape(self._tapes[edge.source], edge.shift) for edge in edges]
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
