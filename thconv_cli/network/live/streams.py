"""Utterances that arrive in pieces: one alone, or a pool of them.

A push works on copies, and its last act is to put them in place. So a fault or Ctrl-C leaves all as it was.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ...arguments import as_float32
from ...errors import ThconvError
from ..compiled.inputs import Inputs
from ..ivectors import IvectorRule, PushedIvectors
from ..ops.times import FOREVER
from .stepper import Move, Position, Stepper

_FEW_FRAMES = 64  # so many may be copied, or kept alive, for nothing
Ivector: TypeAlias = ArrayLike | IvectorRule | None


class StreamState(NamedTuple):
    """All that a stream owns. It is never changed."""

    position: Position
    ivectors: IvectorRule | None = None
    pieces: tuple[np.ndarray, ...] = ()  # the frames that may still be read, up to the last that has come
    num_frames: int = 0
    has_ended: bool = False


class Transitions(Protocol):
    """What a stream or a pool is made of: a network's `Streams`, or a folder's, whose pieces are samples."""

    def start(self, ivector: Ivector, /) -> Any: ...
    def given(self, state: Any, piece: ArrayLike, ivector: Ivector, /) -> Any: ...
    def ended(self, state: Any, /) -> Any: ...
    def advance(self, states: Sequence[Any], /) -> tuple[list[Any], list[np.ndarray]]: ...


class Streams:
    """The streams of one network, as functions from states to states.

    `extra_left` frames come before the first.
    """

    def __init__(self, stepper: Stepper, inputs: Inputs, extra_left: int = 0) -> None:
        self._stepper, self._inputs, self._schedule = stepper, inputs, stepper.program.schedule
        self._first_frame = -self._schedule.context[0] - extra_left
        self._no_rows = np.zeros((0, stepper.program.rings[-1].dim), np.float32)
        self._new = StreamState(stepper.start(range(self._first_frame, FOREVER)))

    def start(self, ivector: Ivector) -> StreamState:
        if ivector is None:
            self._inputs.check_ivector(None)
        return self.given(self._new, (), ivector)

    def given(self, state: StreamState, frames: ArrayLike, ivector: Ivector = None) -> StreamState:
        """With one more piece, which is checked but not yet computed."""
        position, ivectors, pieces, num_frames, has_ended = state
        if has_ended:
            raise ThconvError("this stream has finished; start another for the next utterance")
        if callable(ivector):
            ivectors = ivector
        elif ivector is not None:
            self._inputs.check_ivector(ivector := as_float32("the i-vector", ivector))
            earlier = ivectors if isinstance(ivectors, PushedIvectors) and num_frames else PushedIvectors()
            ivectors = earlier.then(num_frames + self._schedule.ivector_lead, ivector.copy())
        if (frames := as_float32("the features", frames)).shape[:1] != (0,):
            self._inputs.check_features(frames := frames[None] if frames.ndim == 1 else frames)
            joins = len(pieces) == 1 and len(pieces[0]) <= _FEW_FRAMES
            pieces = (np.concatenate((pieces[0], frames)),) if joins else (*pieces, frames.copy())
            num_frames += len(frames)
        return StreamState(position, ivectors, pieces, num_frames)

    def ended(self, state: StreamState) -> StreamState:
        """To be finished by the next `advance`."""
        self.check_length(self.given(state, ()).num_frames)
        return state._replace(has_ended=True)

    def check_length(self, num_frames: int) -> None:
        """It is a fault if the network cannot compute an utterance of so few frames."""
        if num_frames:
            self._stepper.limits(*self._extent(num_frames))

    def advance(self, states: Sequence[StreamState]) -> tuple[list[StreamState], list[np.ndarray]]:
        """Compute all that is due. It gives each stream's new state, and its new rows."""
        states, lags, moves = list(states), self._stepper.program.lags, {}
        step, right = self._schedule.step, self._schedule.context[1]
        rows = [self._no_rows] * len(states)
        for number, (position, ivectors, pieces, num_frames, has_ended) in enumerate(states):
            # Kaldi's window can end short of the frames in hand. Those must wait, or an optional offset would
            # read what Kaldi leaves out if the utterance ends here.
            due = lags.rows_due(min(num_frames, num_frames - (num_frames - 1) % step + right)) if lags else 0
            if num_frames and (has_ended or due > max(0, position.num_rows)):
                frames = np.concatenate(pieces) if pieces[1:] else pieces[0]
                final = self._stepper.limits(*self._extent(num_frames)) if has_ended else None
                moves[number] = Move(position, due, final, frames, num_frames - len(frames), ivectors)
        advanced = self._stepper.advance(list(moves.values())) if moves else ((), ())
        for (number, move), position, parts in zip(moves.items(), *advanced, strict=True):
            rows[number] = np.concatenate(parts) if parts[1:] else parts[0]
            read, ivectors = lags.frames_at(move.num_rows) if lags else 0, move.ivectors
            if isinstance(ivectors, PushedIvectors) and len(ivectors.times) > 1:
                ivectors = ivectors.since(read + self._schedule.ivector_lead)
            kept = move.frames[min(read - move.first_frame, len(move.frames) - 1) :]
            kept = kept.copy() if len(move.frames) > _FEW_FRAMES else kept
            states[number] = StreamState(position, ivectors, (kept,), *states[number][3:])
        return states, rows

    def _extent(self, num_frames: int) -> tuple[range, range]:
        """The times of Kaldi's input and output for an utterance of this length."""
        step = self._schedule.step
        last = (num_frames - 1) // step * step
        return range(self._first_frame, last + self._schedule.context[1] + 1), range(0, last + 1, step)


class Stream:
    """The rows that `push` and `finish` return, joined, are the result for the utterance as one chunk."""

    def __init__(self, streams: Transitions, ivector: Ivector = None) -> None:
        self._streams, self._state = streams, streams.start(ivector)

    def push(self, frames: ArrayLike, ivector: ArrayLike | None = None) -> np.ndarray:
        """Take any number of frames, or of samples for a folder, and return the rows that are now known.

        A new i-vector holds from the first of these frames on.
        """
        [self._state], [rows] = self._streams.advance([self._streams.given(self._state, frames, ivector)])
        return rows

    def finish(self) -> np.ndarray:
        """End the utterance, and return the rows that were waiting for frames past its end."""
        [self._state], [rows] = self._streams.advance([self._streams.ended(self._state)])
        return rows


class StreamPool:
    """Live streams by key, computed together. Each gets the rows that it would alone."""

    def __init__(self, streams: Transitions) -> None:
        self._streams = streams
        self._states: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self._states)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._states))

    def __contains__(self, key: Any) -> bool:
        return key in self._states

    def push(
        self,
        pieces: Mapping[Any, ArrayLike],
        ivectors: Mapping[Any, Ivector] | None = None,
        finish: Iterable[Any] = (),
        on_fault: Callable[[Any, ThconvError], object] | None = None,
    ) -> dict[Any, np.ndarray]:
        """The new rows for each key of `pieces` and of `finish`, whose streams end in the same pass.

        A new key starts a stream, and one that is left out pauses. Give an i-vector for a new key, and
        whenever one changes. After a fault no stream has changed. But given `on_fault`, a stream's fault is
        passed to that with its key: the stream is left as it was and gets no rows, and the others go on.
        """
        ivectors, changed = {} if ivectors is None else ivectors, {}
        if not (isinstance(pieces, Mapping) and isinstance(ivectors, Mapping)):
            raise ThconvError("a pool takes mappings, from each stream's key to its piece or its i-vector")
        if isinstance(finish, str | bytes) or not isinstance(finish, Iterable):
            raise ThconvError(f"finish takes a list of keys, such as [{finish!r}]")
        ending = dict.fromkeys(finish)
        for key in {**pieces, **ivectors, **ending}:
            try:
                if key not in self._states and key not in pieces and key not in ivectors:
                    raise ThconvError("the pool has no such stream: it has had no piece, or has finished")
                state = self._states.get(key) or self._streams.start(ivectors.get(key))
                state = self._streams.given(state, pieces.get(key, ()), ivectors.get(key))
                changed[key] = self._streams.ended(state) if key in ending else state
            except ThconvError as error:
                if not on_fault:
                    raise error.at(f"stream {key}") from None
                on_fault(key, error.at(f"stream {key}"))
        keys = [key for key in {**pieces, **ending} if key in changed]
        states, rows = self._streams.advance([changed[key] for key in keys])
        everyone = self._states | changed | dict(zip(keys, states, strict=True))
        results = dict(zip(keys, rows, strict=True))
        self._states = {key: state for key, state in everyone.items() if not state.has_ended}
        return results

    def finish(self, key: Any) -> np.ndarray:
        """End a stream, and return its last rows. Its key may then start another."""
        return self.push({}, finish=[key])[key]

    def discard(self, key: Any) -> None:
        """Drop a stream, if there is one, without computing its last rows."""
        self._states.pop(key, None)
