"""Which frames each node has. The utterance is filled up to whole periods, so each count is linear in those.

A node's frames are all that any length could ask of it. Some are then not computable: masks tell which.
"""

from math import lcm
from typing import NamedTuple

from onnx import TensorProto

from ..graph.nodes import IVECTOR, OUTPUT, depth_first
from ..graph.schedule import Schedule
from ..ops.times import FAR
from .symbols import END, Builder, Symbol

_PROBE = 1 << 22  # periods of an utterance that is longer than any context


class Span(NamedTuple):
    """The times start, start + step, ...: `size` of them for one period, and `growth` more for each other."""

    start: int
    step: int
    size: int
    growth: int

    def shifted(self, frames: int) -> "Span":
        return self._replace(start=self.start + frames)


class Timeline:
    def __init__(self, builder: Builder, schedule: Schedule, num_frames: Symbol) -> None:
        self._builder, self._schedule = builder, schedule
        self.period = lcm(schedule.period, *(grid.step or 1 for grid in schedule.grids.values()))
        self._more_periods = (num_frames - 1) / self.period
        self._times: dict[Span, Symbol] = {}
        self.spans = self._spans()

    def _spans(self) -> dict[str, Span]:
        schedule, length = self._schedule, _PROBE * self.period
        (left, right), step = schedule.context, schedule.step
        outputs = range(0, length, step) if step else range(1)
        window = range(-left, outputs[-1] + right + 1) if step else range(length)
        times, computable = schedule.work(window, outputs).times, schedule.computable(window)
        pooled = [edge.source for edges in schedule.edges.values() for edge in edges if edge.window.lattice]
        roots = [OUTPUT] if step else pooled
        growing = set(
            depth_first(roots, lambda name: (e.source for e in schedule.edges[name] if e.window.period))
        )
        spans = {}
        for name, own in times.items():
            if own and name in growing - schedule.constant - {IVECTOR} and schedule.grids[name].step:
                stop = own.stop if step else computable[name].hull.stop  # a pool's context only seems endless
                stop = stop - length + self.period if stop < FAR else own.stop
                spans[name] = Span(
                    own.start,
                    own.step,
                    max(1, len(range(own.start, stop, own.step))),
                    self.period // own.step,
                )
            else:
                spans[name] = Span(own.start if own else 0, own.step, len(own) or 1, 0)
        return spans | {IVECTOR: Span(0, 1, 1, 0)}

    def count(self, span: Span) -> Symbol:
        return self._more_periods * span.growth + span.size

    def times(self, span: Span) -> Symbol:
        if span not in self._times:
            stop = self.count(span) * span.step + span.start
            self._times[span] = self._builder.add("Range", span.start, stop, span.step, shape=(0,))
        return self._times[span]

    def as_mask(self, condition: Symbol) -> Symbol:
        """A truth for each time, as floats of (time, 1, 1)."""
        return condition.then("Cast", to=TensorProto.FLOAT).then("Unsqueeze", [1, 2], shape=(0, 1, 1))

    def read(self, x: Symbol, held: Span, wanted: Span, axis: int = 0) -> Symbol:
        """From the frames `held`, those `wanted`. Others than it holds are zeros."""
        if wanted == held:
            return x
        first, stride = (wanted.start - held.start) // held.step, wanted.step // held.step or 1
        spare = held.size - 1 - first - (wanted.size - 1) * stride
        if held.growth != wanted.growth * stride:
            return self.gather(x, held, self.times(wanted), axis)
        if first < 0 or spare < 0:
            x = _padded(x, axis, max(0, -first), max(0, -spare))
        return x.then(
            "Slice", [max(0, first)], [-spare if spare > 0 else END], [axis], [stride], shape=x.shape
        )

    def gather(self, x: Symbol, held: Span, times: Symbol, axis: int = 0) -> Symbol:
        places = ((times - (held.start - held.step)) / held.step).then("Clip", 0, self.count(held) + 1)
        return _padded(x, axis, 1, 1).then("Gather", places, axis=axis, shape=x.shape)


def _padded(x: Symbol, axis: int, before: int, after: int) -> Symbol:
    pads = [[size * (other == axis) for other in range(len(x.shape))] for size in (before, after)]
    return x.then("Pad", [*pads[0], *pads[1]], shape=x.shape)
