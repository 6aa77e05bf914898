"""Running a graph: compute what the frames so far allow, and forget what no node will read again."""

from collections.abc import Hashable
from typing import TypeAlias

import numpy as np

from ...backends.base import Array
from ..compiled.program import Program
from ..graph.nodes import INPUT, IVECTOR, OUTPUT
from ..ops.times import FAR, FOREVER, clip
from ..ops.timing import Recurrence
from .tape import ShiftedTape, Tape

Place: TypeAlias = tuple[
    tuple[range, range], ...
]  # for each tape, the times that it holds and that are pending

_FEW_FRAMES = 4


class Run:
    """One pass of some images, side by side, through a program. Arrays are (time, image, column).

    The input will be given at the times `window`, and the output is wanted at `outputs`. They may
    run to FOREVER and to FAR, until `set_end`. `varying` is as in `Schedule.work`.
    On a live schedule, each frame's i-vector follows its features. Otherwise there is one for each image.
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
        self._first_frame, self._outputs, self._num_images = window.start, outputs, num_images
        times, repeating, self._gaps = self._schedule.work(window, outputs, varying)
        times = times | self._given_times(window)
        repeating = repeating | {IVECTOR} if self._schedule.live else repeating
        self._tapes = {
            name: Tape(self._backend, times[name], (num_images, dim), name in repeating)
            for name, dim in program.dims.items()
        }
        if ivectors is not None and IVECTOR in self._tapes:
            self._tapes[IVECTOR].append(ivectors.reshape(1, num_images, -1))

    def set_end(self, window_stop: int, outputs_stop: int) -> None:
        """Say where an endless input and its output end after all."""
        window = range(self._first_frame, window_stop)
        times, _, self._gaps = self._schedule.work(window, clip(self._outputs, 0, outputs_stop))
        times = times | self._given_times(window)
        for name, tape in self._tapes.items():
            tape.pending = clip(tape.pending, -FOREVER, times[name].stop if times[name] else -FOREVER)

    def push(self, frames: Array) -> Array:
        """Take the next input frames, and return the output frames that follow from them."""
        program, output = self._program, None
        if self._schedule.live and program.ivector_dim:
            if IVECTOR in self._tapes:
                self._tapes[IVECTOR].append(frames[..., program.dims[INPUT] :])
            frames = frames[..., : program.dims[INPUT]]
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

    def narrow(self, num_images: int) -> None:
        """Go on with only the first images."""
        self._num_images = num_images
        for tape in self._tapes.values():
            tape.narrow(num_images)

    def save(self) -> tuple[Place, Array]:
        """Where the run is, and all that it holds, as a row for each image."""
        parts = [self._backend.zeros((self._num_images, 0))]
        for frames in (tape.read(tape.held) for tape in self._tapes.values() if tape.held):
            # A few frames are copied once, each to its place. Many are better turned round together first.
            parts += (
                list(frames)
                if len(frames) <= _FEW_FRAMES
                else [frames.swapaxes(0, 1).reshape(self._num_images, -1)]
            )
        return tuple((tape.held, tape.pending) for tape in self._tapes.values()), self._backend.concat(
            parts, 1
        )

    def restore(self, place: Place, state: Array) -> None:
        start = 0
        for tape, dim, (held, pending) in zip(
            self._tapes.values(), self._program.dims.values(), place, strict=True
        ):
            frames = state[:, start : (start := start + len(held) * dim)]
            tape.restore(held, pending, frames.reshape(self._num_images, len(held), dim).swapaxes(0, 1))

    def outlook(self) -> Hashable:
        """Endless runs that agree in this go on alike, but for a shift in time."""
        now, tapes = self._tapes[INPUT].pending.start, []
        for name, tape in self._tapes.items():
            gaps = [
                gap
                for gap in self._gaps.get(name, ())
                if gap.stop > tape.pending.start and gap.start < FAR // 2
            ]
            if gaps or (tape.pending and tape.pending.stop < FAR // 2):
                return now
            tapes.append((tape.pending.start - now, len(tape.held)) if tape.pending else tape.held)
        return now % self._schedule.period, *tapes

    def _given_times(self, window: range) -> dict[str, range]:
        lead = self._schedule.ivector_lead if self._schedule.live else None
        return {
            INPUT: window,
            IVECTOR: range(1) if lead is None else range(window.start + lead, window.stop + lead),
        }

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
        # Neither the output nor a node that waits for nothing may run ahead of an endless input.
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
