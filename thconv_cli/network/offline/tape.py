"""The values of one node over time: what has been computed and is still wanted, and what is to come."""

from dataclasses import dataclass

import numpy as np

from ...backends.array_ops import Array
from ...backends.base import Backend
from ..ops.times import FOREVER, clip


class Tape:
    """Holds arrays of (time, image, column), which are never written to.

    Before and after its times a tape reads as zero or, if it `repeats`, as its first and last frame.
    """

    def __init__(self, backend: Backend, times: range, frame_shape: tuple[int, int], repeats: bool) -> None:
        self.pending = times  # still to be computed
        self._held = times[:0]
        self._pieces: list[Array] = []
        self._backend = backend
        self._frame_shape = frame_shape
        self._repeats = repeats

    @property
    def horizon(self) -> int:
        """Before this time the tape has all that it ever will."""
        if not self.pending:
            return FOREVER
        return -FOREVER if self._repeats and not self._held else self.pending.start

    def append(self, frames: Array) -> None:
        """Take the values at the first pending times."""
        self._pieces.append(frames)
        self.pending = self.pending[len(frames) :]
        self._held = range(self._held.start, self.pending.start, self._held.step)

    def present(self, times: range) -> range:
        """Those of `times` at which the tape has a value."""
        if self._repeats and self._held:
            return times
        return clip(times, self._held.start, self._held.stop)

    def read(self, times: range) -> Array:
        """The values at `times`, which lie on the tape's grid."""
        held = self._held
        if times == held:  # torch would make the derivative of even a whole slice anew
            return self._joined()
        if times[0] in held and times[-1] in held:
            first, last = held.index(times[0]), held.index(times[-1])
            return self._joined()[first : last + 1 : times.step // held.step or 1]
        if self._repeats and held:
            places = (np.arange(times.start, times.stop, times.step) - held.start) // held.step
            return self._backend.take(self._joined(), places.clip(0, len(held) - 1), 0)
        if not (present := self.present(times)):
            return self._zeros(len(times))
        before = times.index(present[0])
        after = len(times) - before - len(present)
        return self._backend.concat([self._zeros(before), self.read(present), self._zeros(after)], 0)

    def forget_before(self, t: int) -> None:
        kept = max(len(clip(self._held, t, FOREVER)), self._repeats)
        if (dropped := len(self._held) - kept) <= 0:
            return
        if not kept:
            self._pieces = []
        elif dropped > 4 * kept:  # a copy, since a view would keep the whole block alive
            self._pieces = [self._backend.concat([self._joined()[dropped:]], 0)]
        else:
            self._pieces = [self._joined()[dropped:]]
        self._held = self._held[dropped:]

    def clear(self) -> None:
        self._held, self._pieces = self._held[:0], []

    def _joined(self) -> Array:
        if len(self._pieces) > 1:
            self._pieces = [self._backend.concat(self._pieces, 0)]
        return self._pieces[0]

    def _zeros(self, num_frames: int) -> Array:
        return self._backend.zeros((num_frames, *self._frame_shape))


@dataclass(frozen=True)
class ShiftedTape:
    """The `Tap` that an op gets: a tape, shifted in time by the op's edge."""

    tape: Tape
    shift: int

    def read(self, times: range) -> Array:
        return self.tape.read(_shifted(times, self.shift))

    def present(self, times: range) -> range:
        return _shifted(self.tape.present(_shifted(times, self.shift)), -self.shift)


def _shifted(times: range, frames: int) -> range:
    return range(times.start + frames, times.stop + frames, times.step)
