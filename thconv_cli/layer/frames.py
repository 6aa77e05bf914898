"""Rows as the frames of one utterance of any length, and what lies beyond its edges."""

from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from ..errors import ThconvError
from ..formats.limits import MAX_ELEMENTS, check_limit
from ..formats.signatures import about_columns
from ..plan.frames import compile_for_frames
from ..plan.limits import DEFAULT_MAX_MEMORY_MB
from ..plan.model import ConvolutionModel
from .rows import GridRows

EDGES = ("repeat", "zero", "valid")
_TYPICAL_FRAMES = 400  # what the kernel is tuned for; it runs any length


class Margins(NamedTuple):
    """The times range(first, frames + beyond, step). Zeros lie past the repeats of the edge frames."""

    first: int
    beyond: int
    step: int
    repeated_before: int
    repeated_after: int


class FrameRows(GridRows):
    """Inputs are at t = 0, 1, 2, ... and outputs at t = 0, s, 2s, ..., with s the subsampling factor.

    `edges` says what the required context holds where it passes the ends. Optional offsets read that
    too, then zeros. Frames a b c, with time offsets -2..2 of which -1..1 are required, give

        repeat   0 a a b c c 0    outputs at t = 0, 1, 2
        zero     0 0 a b c 0 0    outputs at t = 0, 1, 2
        valid      0 a b c 0      output at t = 1
    """

    def __init__(
        self,
        model: ConvolutionModel,
        edges: str = "repeat",
        frame_subsampling_factor: int = 1,
        max_memory_mb: float = DEFAULT_MAX_MEMORY_MB,
    ) -> None:
        if edges not in EDGES:
            raise ThconvError(f"edges is {edges!r}, but must be one of {', '.join(EDGES)}")
        if frame_subsampling_factor < 1:
            raise ThconvError(f"frame-subsampling-factor is {frame_subsampling_factor}, but must be positive")
        num_outputs = -(-_TYPICAL_FRAMES // frame_subsampling_factor)
        stages = compile_for_frames(model, frame_subsampling_factor, num_outputs, 1, max_memory_mb)
        super().__init__(stages.computation)
        self._model = model
        self._io = stages.io
        context = (max(0, -model.required_time_offsets[0]), max(0, model.required_time_offsets[-1]))
        self._repeated = context if edges == "repeat" else (0, 0)
        self._dropped = context if edges == "valid" else (0, 0)
        self._extended = np.empty((0, model.input_dim), np.float32)

    def output_shape(self, num_input_rows: int) -> tuple[int, int]:
        return len(self._output_times(num_input_rows)), self._model.output_dim

    def check_input(self, x: np.ndarray) -> None:
        model = self._model
        if x.shape[1] != model.input_dim:
            raise ThconvError(
                f"the input has {x.shape[1]} columns, but the model takes {model.input_dim} "
                f"(height-in={model.height_in}, num-filters-in={model.num_filters_in})"
                + about_columns(x.shape[1], model.input_dim, len(x))
            )
        check_limit("the result, in values,", prod(self.output_shape(len(x))), MAX_ELEMENTS)
        num_values = len(self._input_times(len(x))) * model.input_dim
        check_limit("the utterance with its context, in values,", num_values, MAX_ELEMENTS)

    def input_to_grid(self, x: np.ndarray) -> np.ndarray:
        """Good until the next call, which reuses the memory: fresh pages would cost more than the copy."""
        times = self._input_times(len(x))
        before, left, inside, right, after = self._parts(times, len(x))
        grid = x[_as_slice(times[inside])]
        if len(grid) < len(times):
            if len(self._extended) < len(times):
                self._extended = np.empty((len(times), x.shape[1]), np.float32)
            frames, grid = grid, self._extended[: len(times)]
            grid[before] = 0
            grid[left] = x[0]
            grid[inside] = frames
            grid[right] = x[-1]
            grid[after] = 0
        return grid.reshape(-1, self.computation.input_dim)

    def input_from_grid(self, grid: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        times = self._input_times(shape[0])
        _, left, inside, right, _ = self._parts(times, shape[0])
        grid = grid.reshape(len(times), -1)
        if len(times[inside]) == shape[0]:
            dx = grid[inside]
        else:
            dx = np.zeros(shape, np.float32)
            dx[_as_slice(times[inside])] = grid[inside]
        dx[0] += grid[left].sum(axis=0)
        dx[-1] += grid[right].sum(axis=0)
        return dx

    @property
    def margins(self) -> Margins:
        """`input_to_grid` for any length: its times, as a slice of the extended utterance."""
        span, io = self.computation.num_t_in - self.computation.num_t_out, self._io
        offset = self._model.all_time_offsets[0]
        beyond = offset - self._dropped[1] + (span + 1) * io.t_step_out - io.t_step_in
        return Margins(self._output_times(0).start + offset, beyond, io.t_step_in, *self._repeated)

    def _output_times(self, num_frames: int) -> range:
        step = self._io.t_step_out
        first = -(-self._dropped[0] // step) * step
        return range(first, num_frames - self._dropped[1], step)

    def _input_times(self, num_frames: int) -> range:
        """The time of each row of the input grid."""
        outputs = self._output_times(num_frames)
        num_blocks = len(outputs) + self.computation.num_t_in - self.computation.num_t_out
        first = outputs.start + self._model.all_time_offsets[0]
        return range(first, first + num_blocks * outputs.step, self._io.t_step_in)

    def _parts(self, times: range, num_frames: int) -> list[slice]:
        """The rows of the grid that hold zeros, the first frame, the utterance, the last frame, and zeros."""
        borders = (-self._repeated[0], 0, num_frames, num_frames + self._repeated[1])
        rows_before = [len(range(times.start, min(t, times.stop), times.step)) for t in borders]
        return [slice(*ends) for ends in pairwise([0, *rows_before, len(times)])]


def _as_slice(times: range) -> slice:
    return slice(times.start, times.stop, times.step) if times else slice(0)
