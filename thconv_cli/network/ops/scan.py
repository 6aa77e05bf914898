"""A recurrence, as one op whose body is a graph of the others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

from ...backends.array_ops import Array
from ...backends.base import Backend
from ...records import Value
from .base import Graph, Op, Site, Tap
from .times import Window
from .timing import Recurrence


class Scan(Op):
    """Its first input is its own output, so its history is its tape. The others are the body's inputs.

    The body's inputs come first, and have no op. A body node reads earlier nodes at its own time, and any
    node at earlier times: at later ones, if the scan runs backward. The output appends the nodes `kept`,
    which are those that outsiders read, and those that are read with a delay.
    """

    body: Graph
    kept: tuple[str, ...]
    rule: Recurrence

    @cached_property
    def columns(self) -> dict[str, slice]:
        ends = accumulate(self.body[name].dim for name in self.kept)
        return {
            name: slice(end - self.body[name].dim, end) for name, end in zip(self.kept, ends, strict=True)
        }

    @cached_property
    def window(self) -> Window:
        edges = [edge for node in self.body.values() for edge in node.edges]
        offsets = {edge.shift + offset for edge in edges for offset in edge.window.offsets} - {0}
        return Window(sorted(offsets) or [1 if self.rule.backward else -1], required=())

    @property
    def timing(self) -> Recurrence:
        return self.rule

    @property
    def multiply_adds(self) -> int:
        return sum(node.op.multiply_adds for node in self.body.values() if node.op)

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.columns[self.kept[-1]].stop

    def width(self, time_step: int) -> int:
        """The frames that a turn takes: with a delay of 3 at every frame, three chains side by side."""
        return min(map(abs, self.window.offsets)) // time_step

    def bind(self, site: Site) -> "BoundScan":
        return BoundScan(self, site)


class BoundScan:
    """A turn at a time in Python, which autograd can follow.

    Inference runs a step program's `Loop` instead.
    """

    def __init__(self, op: Scan, site: Site) -> None:
        self.width = op.width(site.time_step)
        self.depth = max(map(abs, op.window.offsets)) // site.time_step
        inner = replace(site, loop_width=self.width)
        self.functions = {name: node.op.bind(inner) for name, node in op.body.items() if node.op}
        self._inputs = [name for name, node in op.body.items() if not node.op]
        self._edges = {name: node.edges for name, node in op.body.items()}
        self._columns, self._backward = op.columns, op.rule.backward
        self._backend, self._time_step = site.backend, site.time_step

    def __call__(self, times: range, inputs: Sequence[Tap]) -> Array:
        order, spare = -1 if self._backward else 1, -len(times) % self.width
        history, results = inputs[0].read(self._history_of(times)), []
        values = [tap.read(times) for tap in inputs[1:]]
        if spare:
            values = [
                self._backend.concat([x, self._backend.zeros((spare, *x.shape[1:]))][::order], 0)
                for x in values
            ]
        for frames in list(zip(*(x.reshape(-1, self.width, *x.shape[1:]) for x in values), strict=True))[
            ::order
        ]:
            results.append(result := self.step(history, *frames))
            older = history[: len(history) - self.width] if self._backward else history[self.width :]
            history = self._backend.concat([older, result][::order], 0) if len(older) else result
        joined = self._backend.concat(results[::order], 0)
        return joined[spare:] if self._backward else joined[: len(times)]

    def step(self, history: Array, *inputs: Array) -> Array:
        """The next `width` frames of the output, from the last `depth`."""
        now = range(0, self.width * self._time_step, self._time_step)
        past = {name: history[..., columns] for name, columns in self._columns.items()}
        step = _Step(
            self._backend, now, dict(zip(self._inputs, inputs, strict=True)), self._history_of(now), past
        )
        for name, function in self.functions.items():
            step.values[name] = function(now, [_StepTap(step, e.source, e.shift) for e in self._edges[name]])
        return self._backend.concat([step.values[name] for name in self._columns], -1)

    def _history_of(self, times: range) -> range:
        first = times[-1] + self._time_step if self._backward else times[0] - self.depth * self._time_step
        return range(first, first + self.depth * self._time_step, self._time_step)


class _Step(Value):
    backend: Backend
    now: range
    values: dict[str, Array]
    then: range
    past: dict[str, Array]


class _StepTap(Value):
    step: _Step
    source: str
    shift: int

    def read(self, times: range) -> Array:
        step, first, last = self.step, times[0] + self.shift, times[-1] + self.shift
        sides = sorted([(step.then, step.past), (step.now, step.values)], key=lambda side: side[0].start)
        parts = [
            (held, arrays[self.source]) for held, arrays in sides if first <= held[-1] and last >= held[0]
        ]
        frames = parts[0][1] if len(parts) == 1 else step.backend.concat([array for _, array in parts], 0)
        start, unit = parts[0][0].start, step.now.step
        return frames[(first - start) // unit : (last - start) // unit + 1 : times.step // unit or 1]

    def present(self, times: range) -> range:
        return times
