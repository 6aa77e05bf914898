"""One utterance that arrives in pieces."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ...arguments import as_float32
from ...errors import ThconvError
from ..graph.nodes import INPUT, OUTPUT
from ..ops.times import FAR, FOREVER
from .program import Program
from .run import Run


class Stream:
    """The rows that `push` and `finish` return, joined, are the result for the utterance as one chunk.

    `program_for(n)` gives the program that suits a piece of n frames.
    """

    def __init__(self, program_for: Callable[[int], Program], ivector: np.ndarray | None) -> None:
        program = program_for(1)
        program.check_ivector(ivector)
        self._program_for = program_for
        self._step = program.schedule.step
        self._left, self._right = program.schedule.context
        ivectors = None if ivector is None else program.backend.upload(ivector.copy())
        self._run = Run(program, range(-self._left, FOREVER), range(0, FAR, self._step), 1, ivectors)
        self._no_rows = np.zeros((0, program.dims[OUTPUT]), np.float32)
        self._num_frames = 0
        self._next_t = -self._left  # of the first frame that the run has not had
        self._waiting = self._last_frame = np.zeros((0, program.dims[INPUT]), np.float32)
        self._finished = False

    def push(self, frames: ArrayLike) -> np.ndarray:
        """Take one frame or a matrix of any number, and return the rows whose context is now complete."""
        self._check_open()
        frames = as_float32("the features", frames)
        if frames.shape[:1] == (0,):
            return self._no_rows
        frames = np.atleast_2d(frames)
        self._run.program.check_features(frames)
        self._run.program = self._program_for(len(frames))
        if not self._num_frames:
            self._waiting = frames[:1].repeat(self._left, axis=0)
        self._num_frames += len(frames)
        self._last_frame = frames[-1:].copy()
        return self._feed(frames)

    def finish(self) -> np.ndarray:
        """End the utterance, and return the rows that were waiting for frames past its end."""
        self._check_open()
        self._finished = True
        if not self._num_frames:
            return self._no_rows
        self._run.set_end(self._window_stop, self._num_frames)
        return self._feed(self._last_frame.repeat(self._right, axis=0))

    @property
    def _window_stop(self) -> int:
        """Where Kaldi's window would end if the utterance ended now.

        With subsampling that can be short of the frames in hand. Those must wait, or an optional
        offset would read what Kaldi leaves out.
        """
        last_output = range(0, self._num_frames, self._step)[-1]
        return last_output + self._right + 1

    def _feed(self, frames: np.ndarray) -> np.ndarray:
        frames = np.concatenate([self._waiting, frames])
        count = min(len(frames), self._window_stop - self._next_t)
        self._waiting = frames[count:].copy()
        self._next_t += count
        rows = [block[:, 0] for block in self._run.push_in_blocks(frames[:count, None])]
        return np.concatenate(rows)

    def _check_open(self) -> None:
        if self._finished:
            raise ThconvError("this stream has finished; start another for the next utterance")
