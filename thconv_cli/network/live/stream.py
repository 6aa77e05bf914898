"""Utterances that arrive in pieces: one alone, or a pool of them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...arguments import as_float32, as_ivector
from ...errors import ThconvError, located
from .stepper import Stepper, Track


class Stream:
    """The rows that `push` and `finish` return, joined, are the result for the utterance as one chunk.

    `ivectors`, if given, has the i-vector for each of some times. `extra_left` frames come before the first.
    """

    def __init__(
        self,
        stepper: Stepper,
        ivector: ArrayLike | None = None,
        ivectors: Callable[[np.ndarray], np.ndarray] | None = None,
        extra_left: int = 0,
    ) -> None:
        self._stepper, self._program = stepper, stepper.program_for(1)
        self._ivector, self._ivectors = as_ivector(ivector), ivectors
        self._program.check_ivector(ivectors(np.zeros(1, int))[0] if ivectors else self._ivector)
        self._ivector = None if self._ivector is None else self._ivector.copy()
        self._right = self._program.schedule.context[1]
        self._num_frames = 0
        self._last_frame = np.zeros((0, 0), np.float32)
        self._finished = False
        self.track = stepper.start(extra_left)

    def push(self, frames: ArrayLike, ivector: ArrayLike | None = None) -> np.ndarray:
        """Take one frame or a matrix of any number, and return the rows whose context is now complete.

        A new i-vector holds from the first of these frames on.
        """
        self.accept(*self.checked(frames, ivector))
        return self._stepper.advance([self.track])[0]

    def finish(self) -> np.ndarray:
        """End the utterance, and return the rows that were waiting for frames past its end."""
        self._check_open()
        self._finished = True
        if self._num_frames:
            self._add(self._last_frame.repeat(self._right, axis=0))
        return self._stepper.finish(self.track, self._num_frames)

    def checked(self, frames: ArrayLike, ivector: ArrayLike | None) -> tuple[np.ndarray, np.ndarray | None]:
        """The arguments for `accept`. It changes nothing."""
        self._check_open()
        frames, ivector = as_float32("the features", frames), as_ivector(ivector)
        if frames.shape[:1] != (0,):
            self._program.check_features(frames := frames[None] if frames.ndim == 1 else frames)
        if ivector is not None:
            self._program.check_ivector(ivector)
        return frames, ivector

    def accept(self, frames: np.ndarray, ivector: np.ndarray | None) -> None:
        if ivector is not None:
            self._ivector, self._ivectors = ivector.copy(), None
        if len(frames):
            if not self._num_frames:
                self._add(frames[:1].repeat(-self.track.end, axis=0))
            self._add(frames)
            self._num_frames += len(frames)
            self._last_frame = frames[-1:].copy()
            self.track.piece_size = len(frames)
            self.track.due_at = self._stepper.due_at(self._num_frames)

    def _add(self, frames: np.ndarray) -> None:
        dim = frames.shape[1]
        block = np.empty((len(frames), dim + self._program.ivector_dim), np.float32)
        block[:, :dim] = frames
        if self._ivectors:
            block[:, dim:] = self._ivectors(
                np.arange(len(frames)) + self.track.end + self._program.schedule.ivector_lead
            )
        elif self._ivector is not None:
            block[:, dim:] = self._ivector
        self.track.add(block)

    def _check_open(self) -> None:
        if self._finished:
            raise ThconvError("this stream has finished; start another for the next utterance")


class StreamPool:
    """Live streams by key, computed together wherever they can be. Each gets the rows that it would alone."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._streams: dict[Any, Stream] = {}

    def __len__(self) -> int:
        return len(self._streams)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._streams))

    def __getitem__(self, key: Any) -> Stream:
        return self._streams[key]

    def __contains__(self, key: Any) -> bool:
        return key in self._streams

    def push(
        self, pieces: Mapping[Any, ArrayLike], ivectors: Mapping[Any, ArrayLike] | None = None
    ) -> dict[Any, np.ndarray]:
        """The new rows for each key of `pieces`. A new key starts a stream, and one that is left out pauses.

        Give an i-vector for a new key, and whenever one changes. After a fault no stream has changed.
        """
        ivectors, checked = {} if ivectors is None else ivectors, []
        if not (isinstance(pieces, Mapping) and isinstance(ivectors, Mapping)):
            raise ThconvError("a pool takes mappings, from each stream's key to its frames or its i-vector")
        for key in [*pieces, *(key for key in ivectors if key not in pieces)]:
            try:
                stream = self._streams.get(key) or Stream(self._stepper, ivectors.get(key))
                checked.append((key, stream, stream.checked(pieces.get(key, ()), ivectors.get(key))))
            except ThconvError as error:
                raise error.at(f"stream {key}") from None
        for key, stream, arguments in checked:
            self._streams[key] = stream
            stream.accept(*arguments)
        tracks: list[Track] = [self._streams[key].track for key in pieces]
        return dict(zip(pieces, self._stepper.advance(tracks), strict=True))

    def join(self, key: Any, stream: Stream) -> Stream:
        """Add a stream of this pool's network that was started with options of its own."""
        self._streams[key] = stream
        return stream

    def finish(self, key: Any) -> np.ndarray:
        """End a stream, and return its last rows. Its key may then start another."""
        if key not in self._streams:
            raise ThconvError(f"the pool has no stream {key}: it has had no piece, or has finished")
        with located(f"stream {key}"):
            return self._streams.pop(key).finish()
