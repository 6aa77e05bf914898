"""Moves streams through a step program, many at a time, whatever their ages and the sizes of their pieces.

Nothing is changed in place: a stream's position is a value, and a push makes a new one. How a stream's rows
are cut into passes depends on that stream alone, and so do their bits on the native kernels.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from math import ceil
from operator import sub
from typing import NamedTuple

import numpy as np

from ...backends.array_ops import Array
from ...backends.base import Backend
from ...backends.batching import Batching
from ...backends.step import Given, StepPass
from ..compiled.step import Limits, StepProgram
from ..graph.nodes import INPUT
from ..ivectors import IvectorRule
from ..ops.times import FAR, FOREVER

# A turn of a recurrence reads all its weights, which takes as long as multiplying them with some 5 rows.
# So its streams go side by side, in parts of this many frames.
RECURRENT_STREAMS, _RECURRENT_PART = 16, 192
_MOST_LIMITS_KEPT, _KNOWN_ROWS = 1024, 16
_STAY = -(1 << 36)  # as a goal: before all rows


class Position(NamedTuple):
    """All that a stream holds of the network between pushes."""

    limits: Limits
    num_rows: int  # that were due, as `Lags` counts them
    done: np.ndarray  # the end of each ring's rows
    history: Array | None = None


class Move(NamedTuple):
    """What a stream does in a push: go on until `num_rows` are out and then, given the `final` limits, end.

    `frames` start at time `first_frame`, and their first and last stand for all before and after.
    If there is a `place`, new rows are not returned. It is given them and the number of the first, and says
    where on the device they belong.
    """

    position: Position
    num_rows: int
    final: Limits | None
    frames: np.ndarray
    first_frame: int
    ivectors: IvectorRule | None
    place: Callable[[int, Array], tuple[Array, Array]] | None = None


class _Part(NamedTuple):
    """One stream's share of one pass: on to `goal` rows due, and then to `then` within the `final` limits."""

    size: int  # in rows of the output, or about
    goal: int
    then: int = _STAY  # FOREVER for the very end


class Stepper:
    """It holds no stream, so any streams and threads can share it."""

    def __init__(self, program: StepProgram, backend: Backend) -> None:
        widest, block_frames = program.extent
        self.program, self._batching, self._widest = program, backend.batching, widest
        self._backend, self._step = backend, backend.bind_step(program.rings, program.code)
        given = [instruction.ring for instruction in program.code if isinstance(instruction, Given)]
        self._outer = np.array([*given, len(program.rings) - 1])  # the rings whose rows pass through the host
        self._frames_a_row = program.schedule.step or 1
        self._most_part_frames, self._pass_frames = FOREVER, block_frames
        if program.schedule.is_recurrent:
            self._most_part_frames = min(block_frames, _RECURRENT_PART)
            self._pass_frames = self._most_part_frames * RECURRENT_STREAMS
        self._limits = lru_cache(_MOST_LIMITS_KEPT)(program.limits)
        # Whether the end of an utterance is the same whatever its length.
        self._is_even = program.schedule.has_plain_ends and (
            not program.lags or program.lags.opening == -FOREVER
        )
        self.seconds: np.ndarray | None = None  # a profile: see StepPass

    def limits(self, window: range, outputs: range) -> Limits:
        """As the program's. Where it can, it extends those of a shorter utterance, which are likely to be
        known.
        """
        lags = self.program.lags
        if lags and self._is_even and (periods := (len(outputs) - _KNOWN_ROWS) // len(lags.frames)) > 0:
            frames = periods * lags.period
            starts, stops, gaps = self._limits(window[:-frames], outputs[: -periods * len(lags.frames)])
            if all(stops[instruction.ring] > -FOREVER for instruction in self.program.code):
                return Limits(starts, stops + periods * lags.advances, gaps)
        return self._limits(window, outputs)

    def start(self, window: range, outputs: range | None = None) -> Position:
        """Before the first frame of `window`. With no `outputs`, the end is not yet known."""
        if outputs is not None:
            limits = self.limits(window, outputs)
        elif self.program.lags:
            limits = self._limits(window, range(0, FAR, self._frames_a_row))
        else:
            limits = Limits(none := np.zeros(len(self.program.rings), np.int64), none, [])
        return Position(limits, window.start // self._frames_a_row, limits.starts)

    def advance(self, moves: Sequence[Move]) -> tuple[list[Position], list[list[np.ndarray]]]:
        """The new position of each, and its new rows from each pass.

        Streams share one as far as the caps allow.
        """
        return self._batching.until_it_fits(partial(self._advance, moves))

    def _advance(
        self, moves: Sequence[Move], batching: Batching
    ) -> tuple[list[Position], list[list[np.ndarray]]]:
        positions, rows = [move.position for move in moves], [list[np.ndarray]() for _ in moves]
        pass_frames = batching.how_many(self._widest, otherwise=self._pass_frames)
        most_rows, part_rows = (
            max(1, n // self._frames_a_row) for n in (pass_frames, min(pass_frames, self._most_part_frames))
        )
        waiting = deque((number, self._parts(move, part_rows)) for number, move in enumerate(moves))
        with self._backend.running():
            while waiting:
                sizes = list(accumulate(parts[-1].size for _, parts in waiting))
                count = bisect_left(sizes, sizes[-1] / max(1, round(sizes[-1] / most_rows + 0.25))) + 1
                group = [waiting.popleft() for _ in range(count)]
                members = [(moves[number], parts.pop(), positions[number]) for number, parts in group]
                for (number, _), position, new in zip(group, *self._pass(members), strict=True):
                    positions[number] = position
                    rows[number] += new
                waiting.extendleft(member for member in reversed(group) if member[1])
        return positions, rows

    def _parts(self, move: Move, most_rows: int) -> list[_Part]:
        """The last comes first. The end of a stream shares a part with its last piece."""
        done, parts = move.position.num_rows, []
        if not move.final and move.num_rows - done <= most_rows:
            return [_Part(move.num_rows - done, move.num_rows)]
        if move.num_rows > max(0, done):
            parts = [_Part(size, goal) for size, goal in self._cut(done, move.num_rows, most_rows)]
            done = move.num_rows
        if move.final:
            ending = [
                _Part(size, _STAY, goal)
                for size, goal in self._cut(done, int(move.final.stops[-1]), most_rows)
            ]
            ending[0] = ending[0]._replace(then=FOREVER)
            if parts:
                last = parts.pop(0)
                ending[-1] = _Part(last.size + ending[-1].size, last.goal, ending[-1].then)
            parts = ending + parts
        return parts

    def _cut(self, first: int, last: int, most_rows: int) -> list[tuple[int, int]]:
        """From `first` rows due to `last` in even parts: the size and the end of each, the last first."""
        lags, size = self.program.lags, max(1, last - first)
        if not lags:
            return [(size if self.program.schedule.step else most_rows, last)]
        count = ceil(size / most_rows)
        return [(size // count, max(lags.opening, first + size * n // count)) for n in range(count, 0, -1)]

    def _pass(
        self, members: list[tuple[Move, _Part, Position]]
    ) -> tuple[list[Position], list[list[np.ndarray]]]:
        moves, parts, before = zip(*members, strict=True)
        limits, _, done, histories = zip(*before, strict=True)
        bounds, lags = np.empty((3, len(moves), len(self.program.rings)), np.int64), self.program.lags
        bounds[:2] = done
        stops = (
            limits[0].stops if all(other is limits[0] for other in limits) else [own.stops for own in limits]
        )
        goals = [part.goal for part in parts]
        np.maximum(np.minimum(lags.ends_at(*goals), stops) if lags else bounds[0], bounds[0], out=bounds[2])
        gaps = []
        for stream, (move, part, position) in enumerate(members):
            if (
                own := self._ending(move, part, position, bounds[:, stream])
                if part.then > _STAY
                else position.limits.gaps
            ):
                gaps += [(stream, *gap) for gap in own]
        *inputs, (firsts, ends) = bounds[::2].take(self._outer, 2).transpose(2, 0, 1).tolist()
        given = [
            self._given_rows(ring, moves, *spans) for ring, spans in zip(self._outer, inputs, strict=False)
        ]
        cuts = list(accumulate(map(sub, ends, firsts), initial=0))
        goes_on = [part.then < FOREVER for part in parts]
        rows, new = self._step(
            StepPass(bounds, cuts[-1], given, gaps, list(histories), goes_on, self.seconds)
        )
        positions = list(
            map(Position, limits, (move.num_rows for move in moves), map(np.ndarray.copy, bounds[2]), new)
        )
        rows = rows if moves[0].place else self._backend.download(rows)
        shares = [rows[start:stop] for start, stop in pairwise(cuts)]
        if not moves[0].place:
            return positions, [[part] for part in shares]
        self._backend.copy_all(
            [move.place(*new) for move, *new in zip(moves, firsts, shares, strict=True) if move.place]
        )
        return positions, [[]] * len(moves)

    def _ending(
        self, move: Move, part: _Part, position: Position, bounds: np.ndarray
    ) -> list[tuple[int, ...]]:
        """Extend a stream's `bounds` towards its end, and return its gaps."""
        final, lags = move.final, self.program.lags
        assert final
        if part.goal == _STAY and position.history is None:
            bounds[:] = final.starts
        ends = (
            final.stops
            if part.then == FOREVER or not lags
            else np.minimum(lags.ends_at(part.then)[0], final.stops)
        )
        bounds[1], bounds[2] = bounds[2], np.maximum(ends, bounds[2])
        late = np.flatnonzero((bounds[1] < final.starts) & (final.starts < final.stops)).tolist()
        return final.gaps + [(ring, bounds[1, ring], final.starts[ring]) for ring in late]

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
