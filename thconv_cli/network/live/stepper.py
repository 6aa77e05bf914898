"""Moves streams forward, many at a time.

Between pushes a stream is a position and a row of state: all that a `Run` would hold. Streams at one
position run as the images of one run, however long each has been going. What such a step does depends only
on the position and on the shapes, so the backend can replay it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil

import numpy as np

from ...backends.base import Array
from ..compiled.program import Program
from ..graph.nodes import OUTPUT
from ..offline.run import Place, Run
from ..ops.times import FAR, FOREVER, round_up

_MOST_POSITIONS = 512  # past this, all are forgotten
_MOST_IMAGES = 64
_MOST_REPLAYED_FRAMES = 48  # in a longer step, Python's share is too small to matter


@dataclass(eq=False)
class _Position:
    """Where some run has been. A stream that is there is as that run was, but for a shift in time."""

    first_frame: int
    now: int  # the first frame that it has not had
    place: Place | None = None  # None at the start
    steps: dict[tuple[Program, int], Callable[..., Sequence[Array]]] = field(default_factory=dict)
    after: dict[int, "_Position"] = field(default_factory=dict)  # so many more frames


@dataclass(eq=False)
class Track:
    """One stream's way through the network."""

    position: _Position
    state: Array  # of one row, or of all its `company`
    now: int  # the first frame that has not been computed on
    end: int  # the first that has not come
    due_at: int  # the frames before this give rows
    company: list["Track"] = field(default_factory=list)
    waiting: list[np.ndarray] = field(default_factory=list)
    piece_size: int = 1

    def add(self, frames: np.ndarray) -> None:
        self.waiting.append(frames)
        self.end += len(frames)

    def take(self, count: int) -> np.ndarray:
        frames = self.waiting[0] if len(self.waiting) == 1 else np.concatenate(self.waiting)
        rest = frames[count:]
        self.waiting = [rest.copy() if len(rest) < count else rest] if len(rest) else []
        self.now += count
        return frames[:count]


class Stepper:
    """It holds no stream, only what has been learnt about steps, so any streams and threads can share it.

    `program_for(n)` gives the program that suits pieces of n frames. All are on one live schedule.
    """

    def __init__(self, program_for: Callable[[int], Program]) -> None:
        self.program_for = program_for
        program = program_for(1)
        self._backend, self._schedule = program.backend, program.schedule
        self._no_rows = np.zeros((0, program.dims[OUTPUT]), np.float32)
        self._positions: dict[Hashable, _Position] = {}

    def start(self, extra_left: int = 0) -> Track:
        first = -self._schedule.context[0] - extra_left
        if self._schedule.lookahead < FOREVER:  # to refuse at once what cannot run
            self._schedule.work(range(first, FOREVER), range(0, FAR, self._schedule.step))
        position = self._positions.setdefault((first, None), _Position(first, first))
        return Track(position, self._backend.zeros((1, 0)), first, first, first)

    def due_at(self, num_frames: int) -> int:
        """The end of the frames that the last computable row reads, or less than any frame if there is none.

        With subsampling, Kaldi's window can end short of the frames in hand. Those must wait, or an optional
        offset would read what Kaldi leaves out if the utterance ends here.
        """
        schedule, step = self._schedule, self._schedule.step
        stop = min(num_frames, self._window_stop(num_frames))
        if schedule.lookahead == FOREVER:
            return -FOREVER
        row = (stop - 1 - schedule.lookahead) // step
        while (row + 1) * step + schedule.reads[(row + 1) % len(schedule.reads)].right < stop:
            row += 1
        return row * step + schedule.reads[row % len(schedule.reads)].right + 1 if row >= 0 else -FOREVER

    def advance(self, tracks: Sequence[Track]) -> list[np.ndarray]:
        """Compute all that is due, and return the new rows of each."""
        rows: dict[Track, list[np.ndarray]] = {track: [] for track in tracks}
        while True:
            at_position = defaultdict(list)
            for track in tracks:
                if track.due_at > track.now:
                    at_position[track.position].append(track)
            if not at_position:
                return [self._joined(parts) for parts in rows.values()]
            for alike in at_position.values():
                program = self.program_for(max(track.piece_size for track in alike))
                count, ready = self._next_step(program, alike)
                most = max(1, min(_MOST_IMAGES, program.block_frames // count))
                size = ceil(len(ready) / ceil(len(ready) / most))
                for group in (ready[first : first + size] for first in range(0, len(ready), size)):
                    for track, new in zip(group, self._step(program, group, count), strict=True):
                        rows[track].append(new)

    def finish(self, track: Track, num_frames: int) -> np.ndarray:
        """The last rows of a stream that has been given its right context."""
        if not num_frames:
            return self._no_rows
        self._part(track.company)
        program, shift = self.program_for(track.piece_size), track.now - track.position.now
        stop, rows = self._window_stop(num_frames), []
        if track.position.place:
            run = self._resumed(program, track.position, track.state)
            run.set_end(stop - shift, num_frames - shift)
        else:
            run = Run(program, range(track.now, stop), range(0, num_frames, self._schedule.step), 1)
        frames = (
            track.take(stop - track.now) if track.waiting else np.zeros((0, program.input_width), np.float32)
        )
        for block in np.array_split(frames, ceil(len(frames) / program.block_frames) or 1):
            rows.append(self._backend.download(run.push(self._backend.upload(block[:, None])))[:, 0])
        return np.concatenate(rows)

    def _window_stop(self, num_frames: int) -> int:
        return (num_frames - 1) // self._schedule.step * self._schedule.step + self._schedule.context[1] + 1

    def _next_step(self, program: Program, tracks: list[Track]) -> tuple[int, list[Track]]:
        """The number of frames that gets the most done in one pass over the weights, and who has so many."""
        dues = sorted((track.due_at - track.now for track in tracks), reverse=True)
        count = max(enumerate(dues, 1), key=lambda choice: choice[0] * choice[1])[1]
        if (excess := count - program.block_frames) > 0:
            count = max(1, count - round_up(excess, self._schedule.period))
        return count, [track for track in tracks if track.due_at - track.now >= count]

    def _step(self, program: Program, group: list[Track], count: int) -> np.ndarray:
        position, state = group[0].position, group[0].state
        if group[0].company != group:
            for track in group:
                self._part(track.company)
            state = self._backend.concat([track.state for track in group], 0)
        if (step := position.steps.get((program, count))) is None:
            step = partial(self._run, program, position)
            if count <= _MOST_REPLAYED_FRAMES:
                step = position.steps[program, count] = self._backend.repeated(step)
        frames = np.stack([track.take(count) for track in group], 1)
        rows, state = step(state, self._backend.upload(frames))
        for track in group:
            track.position, track.state, track.company = position.after[count], state, group
        return self._backend.download(rows)

    def _run(self, program: Program, position: _Position, state: Array, frames: Array) -> list[Array]:
        run = self._resumed(program, position, state)
        rows = run.push(frames)
        place, state = run.save()
        if len(frames) not in position.after:
            if len(self._positions) > _MOST_POSITIONS:
                self._positions = {}
            new = _Position(position.first_frame, position.now + len(frames), place)
            position.after[len(frames)] = self._positions.setdefault((new.first_frame, run.outlook()), new)
        return [self._backend.contiguous(rows.swapaxes(0, 1)), state]

    def _resumed(self, program: Program, position: _Position, state: Array) -> Run:
        run = Run(
            program, range(position.first_frame, FOREVER), range(0, FAR, self._schedule.step), len(state)
        )
        if position.place:
            run.restore(position.place, state)
        return run

    def _part(self, company: list[Track]) -> None:
        """Give each a copy of its own row, so that one that pauses does not keep the others' alive."""
        for number, track in enumerate(company):
            if len(company) > 1:
                track.state = self._backend.concat([track.state[number : number + 1]], 0)
            track.company = []

    def _joined(self, parts: list[np.ndarray]) -> np.ndarray:
        return parts[0] if len(parts) == 1 else np.concatenate([self._no_rows, *parts])
