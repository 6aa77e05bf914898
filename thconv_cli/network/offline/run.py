"""Running a graph: compute what the frames so far allow, and forget what no node will read again."""

import numpy as np

from ...backends.array_ops import Array
from ..compiled.program import Program
from ..graph.nodes import INPUT, IVECTOR, OUTPUT
from ..ops.times import FAR, FOREVER, clip
from ..ops.timing import Recurrence
from .tape import ShiftedTape, Tape


class Run:
    """One pass of some images, side by side, through a program. Arrays are (time, image, column).

    The input will be given at the times `window`, and the output is wanted at `outputs`. The i-vectors, one
    for each image, are at time 0. `varying` is as in `Schedule.work`.
    """

    def __init__(
        self,
        program: Program,
        window: range,
        outputs: range,
        num_images: int,
        ivectors: Array | None = None,
        varying: range | None = None,
    ) -> None:
        self._program, self._backend, self._schedule = program, program.backend, program.schedule
        self._num_images = num_images
        times, repeating, self._gaps = self._schedule.work(window, outputs, varying)
        times = times | {INPUT: window, IVECTOR: range(1)}
        self._tapes = {
            name: Tape(self._backend, times[name], (num_images, dim), name in repeating)
            for name, dim in program.dims.items()
        }
        if ivectors is not None and IVECTOR in self._tapes:
            self._tapes[IVECTOR].append(ivectors.reshape(1, num_images, -1))

    def push(self, frames: Array) -> Array:
        """Take the next input frames, and return the output frames that follow from them."""
        program, output = self._program, None
        self._tapes[INPUT].append(frames)
        is_last = not self._tapes[INPUT].pending  # then nothing waits, and nothing is kept
        # As in Kaldi, a NaN or an overflow just shows in the result.
        with np.errstate(all="ignore"), self._backend.running():
            for name in program.functions:
                if times := self._tapes[name].pending if is_last else self._ready(name):
                    self._tapes[name].append(values := self._compute(name, times))
                    output = values if name == OUTPUT else None
                for source in program.last_read_by.get(name, ()):
                    self._tapes[source].clear() if is_last else self._forget(source)
            self._forget(OUTPUT)
        return self._backend.zeros((0, self._num_images, program.dims[OUTPUT])) if output is None else output

    def _compute(self, name: str, times: range) -> Array:
        taps = [ShiftedTape(self._tapes[edge.source], edge.shift) for edge in self._schedule.edges[name]]
        values = self._program.functions[name](times, taps)
        if values.shape[1] < self._num_images:
            values = values + self._backend.zeros((1, self._num_images, 1))
        if missing := [t for gap in self._gaps.get(name, ()) for t in clip(times, gap.start, gap.stop)]:
            values = self._backend.where(
                self._backend.mask(~np.isin(times, missing)[:, None, None]), values, 0.0
            )
        return values

    def _ready(self, name: str) -> range:
        """The pending times of a node for which all that it reads is settled."""
        pending, edges = self._tapes[name].pending, self._schedule.edges[name]
        horizons = (
            edge.ready_before(self._tapes[edge.source].horizon) for edge in edges if edge.source != name
        )
        stop = min(horizons, default=FOREVER)
        # Neither the output nor a node that waits for nothing may run ahead of the input.
        if name == OUTPUT or (stop > FAR and name not in self._schedule.constant):
            stop = min(stop, self._tapes[INPUT].horizon)
        timing = self._schedule.timings[name]
        if isinstance(timing, Recurrence) and timing.backward and pending and pending[-1] >= stop:
            return pending[:0]
        return clip(pending, -FOREVER, stop)

    def _forget(self, name: str) -> None:
        readers = (
            (edge, self._tapes[reader].pending) for edge, reader in self._program.readers.get(name, ())
        )
        reads = (edge.first_read(pending.start) for edge, pending in readers if pending)
        self._tapes[name].forget_before(min(reads, default=FOREVER))
