"""When a node is computable, given the times that each of its edges allows. A timing holds no weights."""

from collections.abc import Sequence
from functools import reduce
from itertools import chain
from operator import and_

from ...records import Value
from .times import ALL_TIMES, FAR, FOREVER, TimeSet

_FAR_PAST_THE_ENDS = 1024  # frames, over which a Switch between a bounded and an endless input alternates


class Timing(Value):
    """Where all edges allow. A shift by `period` leaves the op as it is."""

    period: int = 1

    def computable(self, allowed: Sequence[TimeSet]) -> TimeSet:
        return reduce(and_, allowed) if allowed else ALL_TIMES


class Either(Timing):
    """Where any edge allows: with no edge, nowhere."""

    def computable(self, allowed: Sequence[TimeSet]) -> TimeSet:
        return TimeSet.of(chain(*allowed))


class Onward(Either):
    """From the first time that any edge allows, for ever: a recurrence that keeps itself going."""

    backward: bool = False

    def computable(self, allowed: Sequence[TimeSet]) -> TimeSet:
        span = super().computable(allowed).hull
        return TimeSet.of(
            [span and (range(-FOREVER, span.stop) if self.backward else range(span.start, FOREVER))]
        )


class ByPhase(Either):
    """At t, where number t mod `period` of the last `period` edges allows."""

    def computable(self, allowed: Sequence[TimeSet]) -> TimeSet:
        choices = allowed[-self.period :]
        core, some = reduce(and_, choices), super().computable(choices).hull
        ends = [
            end for spans in choices for span in spans for end in (span.start, span.stop) if abs(end) < FAR
        ]
        if not ends:
            return core
        first = some.start if some.start > -FAR else min(ends) - _FAR_PAST_THE_ENDS
        stop = some.stop if some.stop < FAR else max(ends) + _FAR_PAST_THE_ENDS
        doubtful = TimeSet.of([range(first - 1, first), *core, range(stop, stop + 1)]).gaps
        return TimeSet.of(
            [*core, *(range(t, t + 1) for t in chain(*doubtful) if choices[t % self.period].holds(t))]
        )


class Recurrence(Timing):
    """A scan has a value everywhere; the nodes that read it say where that counts.

    It must start where the first of its states does, which the edges `anchors` tell, and `margin` before.
    """

    anchors: tuple[int, ...] = ()
    margin: int = 0
    backward: bool = False

    def computable(self, allowed: Sequence[TimeSet]) -> TimeSet:
        return ALL_TIMES

    def with_run_up(self, asked: range, allowed: Sequence[TimeSet]) -> range:
        span = TimeSet.of([asked, *chain(*(allowed[place] for place in self.anchors))]).hull
        if self.backward:
            return range(asked.start, span.stop + self.margin)
        return range(span.start - self.margin, asked.stop)


PLAIN = Timing()
