"""Arithmetic on times. A set of times is a `range`: half-open, and evenly spaced."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from math import gcd
from operator import and_
from typing import NamedTuple

FOREVER = 1 << 60  # stands for infinity, and stays far beyond every real time when offsets are added
FAR = FOREVER // 2  # past every real time, and short of FOREVER whatever the offsets
ALWAYS = range(-FOREVER, FOREVER)
NEVER = range(0)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def clip(times: range, start: int, stop: int) -> range:
    """Those of `times` that lie in [start, stop)."""
    first = times.start + max(0, round_up(start - times.start, times.step))
    return range(first, min(times.stop, stop), times.step)


def hull(one: range, other: range) -> range:
    """All times from the first of either to the last of either."""
    if not one or not other:
        return one or other
    return range(min(one.start, other.start), max(one.stop, other.stop))


class TimeSet(tuple[range, ...]):
    """Spans in order, with gaps between them. Only Switch and Failover make more than one."""

    @classmethod
    def of(cls, spans: Iterable[range]) -> "TimeSet":
        merged: list[range] = []
        for span in sorted(filter(None, spans), key=lambda span: span.start):
            if merged and span.start <= merged[-1].stop:
                merged[-1] = hull(merged[-1], span)
            else:
                merged.append(span)
        return cls(merged)

    def __and__(self, other: "TimeSet") -> "TimeSet":
        return TimeSet(both for a in self for b in other if (both := clip(a, b.start, b.stop)))

    def holds(self, t: int) -> bool:
        return any(t in span for span in self)

    @property
    def hull(self) -> range:
        return range(self[0].start, self[-1].stop) if self else NEVER

    @property
    def gaps(self) -> list[range]:
        return [range(before.stop, after.start) for before, after in pairwise(self)]


ALL_TIMES = TimeSet([ALWAYS])


class Grid(NamedTuple):
    """The times phase + k * step, for every integer k. With step 0 that is one time."""

    phase: int
    step: int

    def union(self, other: "Grid") -> "Grid":
        """The coarsest grid that holds both."""
        return Grid(self.phase, gcd(self.step, other.step, other.phase - self.phase))

    def within(self, span: range) -> range:
        if not self.step:
            return clip(range(self.phase, self.phase + 1), span.start, span.stop)
        return range(self.phase + round_up(span.start - self.phase, self.step), span.stop, self.step)


@dataclass(frozen=True)
class Window:
    """The times that an op reads for its output at t: the sorted `offsets`, from t rounded down to `period`.

    Period 0 counts from time 0 whatever t is. The output is computable where the input is at all
    `required` offsets; other frames that are not computable count as zero. A window with a `lattice`
    pools: any one frame is enough, and t and the offsets are multiples of the lattice.
    """

    offsets: Sequence[int] = (0,)
    required: Sequence[int] = (0,)
    period: int = 1
    lattice: int = 0

    @property
    def has_optional_frames(self) -> bool:
        return len(self.required) < len(self.offsets)

    @cached_property
    def spacing(self) -> int:
        """The greatest step that reaches every offset from the first; 0 if there is only one."""
        return self.lattice or gcd(*(offset - self.offsets[0] for offset in self.offsets))


SAME_TIME = Window()


@dataclass(frozen=True)
class Edge:
    """An input of a node: the node `source`, `shift` frames later, seen through a window."""

    source: str
    shift: int = 0
    window: Window = SAME_TIME

    def shifted(self, frames: int) -> "Edge":
        return Edge(self.source, self.shift + frames, self.window)

    def first_read(self, t: int) -> int:
        return self._anchor(t) + self.window.offsets[0]

    def reads(self, times: range) -> range:
        """The span of the source's times that outputs at `times` read."""
        if not times:
            return NEVER
        return range(self.first_read(times[0]), self._anchor(times[-1]) + self.window.offsets[-1] + 1)

    def grid_read(self, grid: Grid) -> Grid:
        """A grid that holds every time of the source that outputs on `grid` read."""
        period = self.window.period
        step = grid.step if period and grid.step % period == 0 else period
        return Grid(self.first_read(grid.phase), gcd(step, self.window.spacing))

    def ready_before(self, horizon: int) -> int:
        """The first output time that reads the source at or past `horizon`."""
        return self._first_anchored_from(horizon - self.window.offsets[-1])

    def allows(self, source: TimeSet) -> TimeSet:
        """The output times that this edge allows, when its source is computable at `source`."""
        required = self.window.required
        if len(source) <= 1:
            return TimeSet(filter(None, [self._allows(source.hull)]))
        if len(required) <= 1:
            return TimeSet.of(map(self._allows, source))
        return reduce(and_, (Edge(self.source, self.shift + offset).allows(source) for offset in required))

    def _allows(self, source: range) -> range:
        window = self.window
        if window.lattice:
            source = Grid(self.shift, window.lattice).within(source)
            earliest, latest = window.offsets[-1], window.offsets[0]  # any overlap will do
        elif window.required:
            earliest, latest = window.required[0], window.required[-1]
        else:
            return ALWAYS
        if not source:
            return NEVER
        start = self._first_anchored_from(source[0] - earliest)
        return range(start, self._first_anchored_from(source[-1] + 1 - latest))

    def varying(self, source: range) -> range:
        """The span outside which the output stays the same, given that span of the source."""
        first = self.ready_before(source[0] + 1) - 1
        last = self._first_anchored_from(source[-1] - self.window.offsets[0])
        return range(first, max(first, last) + 1)

    def _anchor(self, t: int) -> int:
        """The source's time that the offsets count from."""
        period = self.window.period
        return self.shift + (t - t % period if period else 0)

    def _first_anchored_from(self, anchor: int) -> int:
        """The first output time whose anchor is at least `anchor`."""
        if period := self.window.period:
            return round_up(anchor - self.shift, period)
        return -FOREVER if self.shift >= anchor else FOREVER
