"""Moves streams through a step program, many at a time, whatever their ages and the sizes of their pieces.

Nothing is changed in place: a stream's position is a value, and a push makes a new one. How a stream's rows
are cut into passes depends on that stream alone, and so do their bits on the native kernels.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np

from ...backends.array_ops import Array
from ...backends.base import Backend
from ...backends.batching import Batching
from ...backends.step import Given, StepPass
from ..compiled.step import Limits, StepProgram
from ..graph.nodes import INPUT
from ..ivectors import IvectorRule
from ..ops.times import FAR

# A turn of a recurrence reads all its weights, which takes as long as multiplying them with some 5 rows.
# So its streams go side by side, in parts of this many frames.
RECURRENT_STREAMS, _RECURRENT_PART = 16, 192
_MOST_LIMITS_KEPT = 1024


class Position(NamedTuple):
    """All that a stream holds of the network between pushes."""

    limits: Limits
    num_rows: int  # that were due, as `Lags` counts them
    done: np.ndarray  # the end of each ring's rows
    history: Array | None = None


class Move(NamedTuple):
    """What a stream does in a push: go on until `num_rows` are out and then, given the `final` limits, end.

    `frames` start at time `first_frame`, and their first and last stand for all before and after.
    `store` gets the new rows of the output, with the number of the first of them.
    """

    position: Position
    num_rows: int
    final: Limits | None
    frames: np.ndarray
    first_frame: int
    ivectors: IvectorRule | None
    store: Callable[[int, Array], object]


class _Part(NamedTuple):
    """One stream's share of one pass."""

    bounds: tuple[np.ndarray, np.ndarray, np.ndarray]
    gaps: list[tuple[int, ...]]
    num_rows: int  # of the output, or about
    is_last: bool = False


class Stepper:
    """It holds no stream, so any streams and threads can share it."""

    def __init__(self, program: StepProgram, backend: Backend) -> None:
        widest, block_frames = program.extent
        self.program, self._batching, self._widest = program, backend.batching, widest
        self._backend, self._step = backend, backend.bind_step(program.rings, program.code)
        self._given = [instruction.ring for instruction in program.code if isinstance(instruction, Given)]
        self._frames_a_row = program.schedule.step or 1
        self._part_frames = self._pass_frames = block_frames
        if program.schedule.is_recurrent:
            self._part_frames = min(block_frames, _RECURRENT_PART)
            self._pass_frames = self._part_frames * RECURRENT_STREAMS
        elif self._batching.budget:
            self._part_frames = self._batching.how_many(widest * RECURRENT_STREAMS)
        self.limits = lru_cache(_MOST_LIMITS_KEPT)(program.limits)
        self.seconds: np.ndarray | None = None  # a profile: see StepPass

    def start(self, window: range, outputs: range | None = None) -> Position:
        """Before the first frame of `window`. With no `outputs`, the end is not yet known."""
        if outputs is None and self.program.lags:
            outputs = range(0, FAR, self._frames_a_row)
        none = np.zeros(len(self.program.rings), np.int64)
        limits = Limits(none, none, []) if outputs is None else self.limits(window, outputs)
        return Position(limits, window.start // self._frames_a_row, limits.starts)

    def advance(self, moves: Sequence[Move], on_device: bool = False) -> list[Position]:
        """The new position of each. Streams share a pass as long as the backend's caps allow.

        Rows are stored from the host, unless they are wanted `on_device`.
        """

        def attempt(batching: Batching) -> list[Position]:
            with self._backend.running():
                return self._advance(moves, on_device, batching)

        return self._batching.until_it_fits(attempt)

    def _advance(self, moves: Sequence[Move], on_device: bool, batching: Batching) -> list[Position]:
        positions = [move.position for move in moves]
        waiting = deque((number, parts) for number, move in enumerate(moves) if (parts := self._parts(move)))
        most_rows = batching.how_many(self._widest, otherwise=self._pass_frames) / self._frames_a_row
        while waiting:
            left = sum(parts[0].num_rows for _, parts in waiting)
            room, group = left / max(1, round(left / most_rows + 0.25)), list[tuple[int, deque[_Part]]]()
            while waiting and (room > 0 or not group):
                group.append(waiting.popleft())
                room -= group[-1][1][0].num_rows
            members = [(moves[n], parts.popleft(), positions[n].history) for n, parts in group]
            for (number, _), (move, part, _), history in zip(
                group, members, self._pass(members, on_device), strict=True
            ):
                positions[number] = Position(move.position.limits, move.num_rows, part.bounds[2], history)
            waiting.extendleft(member for member in reversed(group) if member[1])
        return positions

    def _parts(self, move: Move) -> deque[_Part]:
        (limits, num_rows, done, _), final = move.position, move.final
        parts = (
            self._cut(limits, done, num_rows, move.num_rows) if move.num_rows > max(0, num_rows) else deque()
        )
        if final is None:
            return parts
        if parts:
            num_rows, done = move.num_rows, parts[-1].bounds[2]
        elif done is limits.starts:
            done = final.starts
        late = np.flatnonzero((done < final.starts) & (final.starts < final.stops)).tolist()
        final = final._replace(gaps=final.gaps + [(ring, done[ring], final.starts[ring]) for ring in late])
        rest = self._cut(final, done, num_rows, int(final.stops[-1]), to_the_end=True)
        if parts:
            (begins, _, restarts), _, size, _ = parts.pop()
            rest[0] = rest[0]._replace(
                bounds=(begins, restarts, rest[0].bounds[2]), num_rows=size + rest[0].num_rows
            )
        return parts + rest

    def _cut(
        self, limits: Limits, done: np.ndarray, first: int, last: int, to_the_end: bool = False
    ) -> deque[_Part]:
        """Even parts, from `first` rows due to `last`."""
        lags, parts = self.program.lags, deque[_Part]()
        size = max(1, last - first) if lags else max(1, int(limits.stops[0] - done[0]) // self._frames_a_row)
        count = min(size, ceil(size * self._frames_a_row / self._part_frames)) if lags else 1
        for number in range(1, count + 1):
            is_last, ends = to_the_end and number == count, limits.stops
            if lags and not is_last:
                ends = np.minimum(lags.ends_at(max(lags.opening, first + size * number // count)), ends)
            parts.append(
                _Part((done, done, done := np.maximum(ends, done)), limits.gaps, size // count, is_last)
            )
        return parts

    def _pass(self, members: list[tuple[Move, _Part, Array | None]], on_device: bool) -> list[Array | None]:
        moves, parts, histories = zip(*members, strict=True)
        bounds = np.array([part.bounds for part in parts]).swapaxes(0, 1).copy()
        given = [self._given_rows(ring, moves, *bounds[::2, :, ring].tolist()) for ring in self._given]
        gaps = [(stream, *gap) for stream, part in enumerate(parts) for gap in part.gaps]
        goes_on = [not part.is_last for part in parts]
        rows, new = self._step(StepPass(bounds, given, gaps, list(histories), goes_on, self.seconds))
        rows = rows if on_device else self._backend.download(rows)
        for move, begin, end in zip(moves, *bounds[::2, :, -1].tolist(), strict=True):
            move.store(begin, rows[: end - begin])
            rows = rows[end - begin :]
        return new

    def _given_rows(
        self, number: int, moves: Sequence[Move], begins: list[int], ends: list[int]
    ) -> np.ndarray:
        ring, pattern = self.program.rings[number], self.program.patterns.get(number)
        if pattern is not None and len(pattern) == 1:
            return pattern.repeat(sum(ends) - sum(begins), 0)
        rows = []
        for move, begin, end in zip(moves, begins, ends, strict=True):
            if pattern is not None:
                rows.append(pattern[(ring.phase + np.arange(begin, end) * ring.step) % len(pattern)])
            elif ring.name == INPUT:
                begin, end, frames = begin - move.first_frame, end - move.first_frame, move.frames
                is_inside = begin >= 0 and end <= len(frames)
                rows.append(
                    frames[begin:end] if is_inside else frames.take(np.arange(begin, end), 0, mode="clip")
                )
            elif move.ivectors:
                rows.append(move.ivectors(range(begin, end)))
        return np.concatenate(rows)
