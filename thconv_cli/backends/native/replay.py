"""A repeated function, traced once for each set of shapes and then run by one call to the C."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from .. import _kernels
from ..array_ops import Array, ArrayOps
from ..repeated import Repeated
from .memory import aligned_empty, run_with_workspace, workspace
from .recorder import CONSTANTS, NotRecordable, Recorder
from .traced import Traced

_CALLS_BEFORE_RECORDING = 2  # recording costs about as much as three calls' Python
_MOST_SHAPES = 128

Shapes = tuple[tuple[int, ...], ...]


class _Recording(NamedTuple):
    capsule: object
    constants: np.ndarray
    scratch_size: int
    output_shapes: Shapes


class Replayed(Repeated):
    def __init__(
        self, ops: ArrayOps, function: Callable[..., Sequence[Array]], isa: str, num_threads: int
    ) -> None:
        super().__init__(ops, function)
        self._budget = isa, num_threads, 1 << 26
        self._recordings: dict[Shapes, _Recording | None] = {}
        self._calls: dict[Shapes, int] = {}

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        shapes = tuple(x.shape for x in arrays)
        if shapes not in self._recordings and (calls := self._calls.get(shapes, 0)) < _CALLS_BEFORE_RECORDING:
            self._calls[shapes] = calls + 1
        elif recording := self._recording(shapes):
            outputs = [aligned_empty(prod(shape)).reshape(shape) for shape in recording.output_shapes]
            self._replay(recording, [(np.ascontiguousarray(x), 0, 0) for x in (*arrays, *outputs)], 1)
            return outputs
        return self.function(*arrays)

    def _steps(self, history: Array, inputs: Sequence[Array], backward: bool) -> Array:
        """All results lie in one array beside the history, so each step finds its own just behind it."""
        is_being_traced = any(isinstance(x, Traced) for x in (history, *inputs))
        if is_being_traced or not (
            recording := self._recording((history.shape, *(x.shape[1:] for x in inputs)))
        ):
            return super()._steps(history, inputs, backward)
        (count, width), depth, frame = inputs[0].shape[:2], len(history), history[0].size
        tape = aligned_empty((depth + count * width) * frame).reshape(-1, *history.shape[1:])
        past, new = (count * width, 0) if backward else (0, depth)
        tape[past : past + depth] = history
        first, sign = (count - 1, -1) if backward else (0, 1)
        spaces = [(tape, past * frame, sign * width * frame)]
        spaces += [(np.ascontiguousarray(x), first * x[0].size, sign * x[0].size) for x in inputs]
        spaces += [(tape, (new + first * width) * frame, sign * width * frame)]
        self._replay(recording, spaces, count)
        return tape[new : new + count * width]

    def _replay(
        self, recording: _Recording, spaces: list[tuple[np.ndarray, int, int]], num_steps: int
    ) -> None:
        if len(workspace.between) < recording.scratch_size:
            workspace.between = aligned_empty(recording.scratch_size)
        all_spaces = (workspace.between, 0, 0), (recording.constants, 0, 0), *spaces
        run_with_workspace(_kernels.replay, self._budget, recording.capsule, all_spaces, num_steps)

    def _recording(self, shapes: Shapes) -> _Recording | None:
        recordings = self._recordings
        if shapes not in recordings:
            if len(recordings) >= _MOST_SHAPES:
                recordings = self._recordings = {}
            try:
                recordings[shapes] = self._record(shapes)
            except NotRecordable:
                recordings[shapes] = None
        return recordings[shapes]

    def _record(self, shapes: Shapes) -> _Recording:
        recorder = Recorder()
        inputs = [
            Traced(recorder, recorder.new(shape, space)) for space, shape in enumerate(shapes, CONSTANTS + 1)
        ]
        outputs = self.function(*inputs)
        for space, output in enumerate(outputs, CONSTANTS + 1 + len(inputs)):
            view = output.view if isinstance(output, Traced) else recorder.constant(output)
            recorder.move(view, recorder.new(output.shape, space))
        table, constants, scratch_size = recorder.finish()
        capsule = _kernels.record(self._budget[0], table, tuple(recorder.products))
        return _Recording(capsule, constants, scratch_size, tuple(output.shape for output in outputs))
