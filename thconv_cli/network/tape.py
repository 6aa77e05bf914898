"""The values of one node over time: what has been computed and is still wanted, and what is to come."""

from dataclasses import dataclass

import numpy as np

from ..backends.base import Array, Backend
from .times import FOREVER, clip


class Tape:
    """Holds arrays of (time, image, column), which are never written to.

    The tape of a constant node holds one frame, at time 0, which stands for all times.
    """

    def __init__(self, backend: Backend, times: range, frame_shape: tuple[int, int], constant: bool) -> None:
        self.pending = times  # still to be computed
        self._held = times[:0]
        self._pieces: list[Array] = []
        self._backend = backend
        self._frame_shape = frame_shape
        self._constant = constant

    @property
    def horizon(self) -> int:
        """Before this time the tape has all that it ever will."""
        if not self.pending:
            return FOREVER
        return -FOREVER if self._constant else self.pending.start

    def append(self, frames: Array) -> None:
        """Take the values at the first pending times."""
        self._pieces.append(frames)
        self.pending = self.pending[len(frames) :]
        self._held = range(self._held.start, self.pending.start, self._held.step)

    def present(self, times: range) -> range:
        """Those of `times` that the tape holds."""
        if self._constant and self._held:
            return times
        return clip(times, self._held.start, self._held.stop)

    def read(self, times: range) -> Array:
        """The values at `times`, which lie on the tape's grid; zero where it has none."""
        present = self.present(times)
        if len(present) == len(times):
            return self._read_present(times)
        if not present:
            return self._zeros(len(times))
        before = times.index(present[0])
        after = len(times) - before - len(present)
        return self._backend.concat([self._zeros(before), self._read_present(present), self._zeros(after)], 0)

    def forget_before(self, t: int) -> None:
        kept = clip(self._held, t, FOREVER)
        dropped = len(self._held) - len(kept)
        if self._constant or not dropped:
            return
        if not kept:
            self._pieces = []
        elif dropped > 4 * len(kept):  # a copy, since a view would keep the whole block alive
            self._pieces = [self._backend.concat([self._joined()[dropped:]], 0)]
        else:
            self._pieces = [self._joined()[dropped:]]
        self._held = self._held[dropped:]

    def _read_present(self, times: range) -> Array:
        if self._constant:
            return self._backend.take(self._joined(), np.zeros(len(times), np.intp), 0)
        first, last = self._held.index(times[0]), self._held.index(times[-1])
        return self._joined()[first : last + 1 : max(1, times.step // self._held.step)]

    def _joined(self) -> Array:
        if len(self._pieces) > 1:
            self._pieces = [self._backend.concat(self._pieces, 0)]
        return self._pieces[0]

    def _zeros(self, num_frames: int) -> Array:
        return self._backend.zeros((num_frames, *self._frame_shape))


@dataclass(frozen=True)
class Tap:
    """A tape as an op sees it: shifted in time by the op's edge."""

    tape: Tape
    shift: int

    def read(self, times: range) -> Array:
        return self.tape.read(_shifted(times, self.shift))

    def present(self, times: range) -> range:
        return _shifted(self.tape.present(_shifted(times, self.shift)), -self.shift)


def _shifted(times: range, frames: int) -> range:
    return range(times.start + frames, times.stop + frames, times.step)
