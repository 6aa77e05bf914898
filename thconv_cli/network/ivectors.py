"""The rules for which i-vector holds at which time."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ..errors import Option, ThconvError
from ..records import Record

IvectorRule: TypeAlias = Callable[[range], np.ndarray]  # gives a row for each of some times

_MOST_FRAMES_PAST_IVECTORS = 50  # what Kaldi puts down to edge effects


class PushedIvectors(Record):
    """Each vector holds from its time on. The first also holds before its time."""

    times: tuple[int, ...] = ()
    vectors: tuple[np.ndarray, ...] = ()

    def then(self, time: int, vector: np.ndarray) -> "PushedIvectors":
        kept = len(self.times) - (self.times[-1:] == (time,))
        return PushedIvectors((*self.times[:kept], time), (*self.vectors[:kept], vector))

    def since(self, time: int) -> "PushedIvectors":
        """Without those that no longer hold by then."""
        first = sum(later <= time for later in self.times[1:])
        return PushedIvectors(self.times[first:], self.vectors[first:]) if first else self

    def __call__(self, times: range) -> np.ndarray:
        if len(self.vectors) == 1:
            return self.vectors[0][None].repeat(len(times), 0)
        return np.array(self.vectors)[
            np.searchsorted(self.times[1:], np.arange(times.start, times.stop), "right")
        ]


class OnlineIvectors(Record):
    """An i-vector for every `period` frames."""

    rows: np.ndarray
    period: int

    def at(self, t: int) -> np.ndarray:
        last = len(self.rows) - 1
        if last < 0 or (t // self.period - last) * self.period > _MOST_FRAMES_PAST_IVECTORS:
            raise ThconvError(
                f"frame {t} needs an online i-vector, but the {len(self.rows)} given cover only "
                f"{len(self.rows) * self.period} frames. Is "
                f"{Option('online_ivector_period', self.period)} right?"
            )
        return self.rows[min(t // self.period, last)]


class LoopedIvectors(Record):
    """The online i-vector that Kaldi's looped decoders read at each time.

    The times of a chunk share one. It is the newest at the end of the first chunk whose input reaches them.
    """

    online: OnlineIvectors
    chunk_size: int
    right_context: int

    def rows_at(self, times: np.ndarray) -> np.ndarray:
        """Their numbers, were there no end to the online i-vectors."""
        chunks = np.maximum(0, times // self.chunk_size + self.right_context // -self.chunk_size)
        return ((chunks + 1) * self.chunk_size + self.right_context) // self.online.period

    def __call__(self, times: range) -> np.ndarray:
        return self.online.rows.take(self.rows_at(np.arange(times.start, times.stop)), 0, mode="clip")
