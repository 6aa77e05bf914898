"""A compiled convolution: a few steps, each a gather of heights and one matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..errors import ThconvError, located
from ..formats.limits import MAX_DIM, MAX_ELEMENTS, MAX_MAP_ENTRIES, MAX_PARAMS, MAX_ROWS, check_limit
from ..formats.tokens import Reader, Writer
from .limits import DEFAULT_MAX_MEMORY_MB

_SIZES = {
    "<NumFiltersInOut>": ("num_filters_in", "num_filters_out"),
    "<HeightInOut>": ("height_in", "height_out"),
    "<NumTInOut>": ("num_t_in", "num_t_out"),
    "<NumImages>": ("num_images",),
    "<TempRowsCols>": ("temp_rows", "temp_cols"),
}


@dataclass(frozen=True)
class ConvolutionStep:
    """The part of the sum that reads one input frame, `input_time_shift` frames after the output's.

    `height_map` runs over output heights (outer) and the step's taps (inner), and gives the input
    height that each reads, or -1 for zeros. Three taps on a padded height of 3 give

        -1 0 1   0 1 2   1 2 -1

    The taps' weights are adjacent columns of the parameters, from `params_start_col` on.
    """

    input_time_shift: int
    params_start_col: int
    height_map: tuple[int, ...]

    @cached_property
    def columns_are_contiguous(self) -> bool:
        first = self.height_map[0]
        return first >= 0 and self.height_map == tuple(range(first, first + len(self.height_map)))

    @cached_property
    def backward_maps(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The map reversed, in rounds of (input heights, their places in the map).

        No height occurs twice in a round, so a round can be added back with one indexed assignment.
        """
        heights = np.array(self.height_map)
        places = np.argsort(heights, kind="stable")
        places = places[heights[places] >= 0]
        earlier_uses = np.arange(len(places)) - np.searchsorted(heights[places], heights[places])
        by_round = places[np.argsort(earlier_uses, kind="stable")]
        rounds = np.split(by_round, np.cumsum(np.bincount(earlier_uses))[:-1])
        return [(heights[chosen], chosen) for chosen in rounds]


@dataclass(frozen=True)
class ConvolutionComputation:
    """Output row i is the sum, over the steps, of a product with input row i + shift * num_images.

    Where time is subsampled, several input frames are viewed as one, so `height_in` is a multiple of
    the model's and `num_t_in` a fraction of the grid's. `temp_rows` and `temp_cols` size the matrix that
    Kaldi gathers into. `max_memory_mb` is the limit that gave that size; Kaldi's bytes do not hold it.
    """

    num_filters_in: int
    num_filters_out: int
    height_in: int
    height_out: int
    num_t_in: int
    num_t_out: int
    num_images: int
    temp_rows: int
    temp_cols: int
    steps: tuple[ConvolutionStep, ...]
    max_memory_mb: float = field(default=DEFAULT_MAX_MEMORY_MB, compare=False)

    @property
    def input_dim(self) -> int:
        return self.height_in * self.num_filters_in

    @property
    def output_dim(self) -> int:
        return self.height_out * self.num_filters_out

    @property
    def input_shape(self) -> tuple[int, int]:
        return self.num_t_in * self.num_images, self.input_dim

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.num_t_out * self.num_images, self.output_dim

    @property
    def params_shape(self) -> tuple[int, int]:
        return self.num_filters_out, sum(map(self.num_taps, self.steps)) * self.num_filters_in

    def num_taps(self, step: ConvolutionStep) -> int:
        return len(step.height_map) // self.height_out

    def params_columns(self, step: ConvolutionStep) -> slice:
        return slice(step.params_start_col, step.params_start_col + self.num_taps(step) * self.num_filters_in)

    def needs_copy(self, step: ConvolutionStep) -> bool:
        """False if the step's map is the whole input frame in order, which can be multiplied in place."""
        return not (step.columns_are_contiguous and len(step.height_map) == self.height_in)

    def temp_cols_needed(self) -> int:
        copied = [len(step.height_map) for step in self.steps if self.needs_copy(step)]
        return self.num_filters_in * max(copied, default=0)

    def columns(self, step: ConvolutionStep) -> np.ndarray:
        """The height map spelt out by filter: the input column of each gathered column, or -1."""
        heights = np.array(step.height_map)[:, None]
        return np.where(
            heights < 0, -1, heights * self.num_filters_in + np.arange(self.num_filters_in)
        ).ravel()

    def first_column(self, step: ConvolutionStep) -> int:
        return max(-1, step.height_map[0] * self.num_filters_in)

    def backward_columns(self, step: ConvolutionStep) -> np.ndarray:
        """(rounds, input_dim): the gathered columns that came from each input column, padded with -1."""
        columns = np.full((len(step.backward_maps), self.height_in, self.num_filters_in), -1)
        for one_round, (heights, places) in zip(columns, step.backward_maps, strict=True):
            one_round[heights] = places[:, None] * self.num_filters_in + np.arange(self.num_filters_in)
        return columns.reshape(len(columns), -1)

    def check(self) -> None:
        """Raise unless the computation makes sense. Backends rely on all of this."""
        self._check_sizes()
        self._check_time_shifts([step.input_time_shift for step in self.steps])
        for number, step in enumerate(self.steps):
            with located(f"step {number}"):
                self._check_height_map(step.height_map)
        self._check_params_columns()
        self._check_temp_size()

    def _check_sizes(self) -> None:
        for names in list(_SIZES.values())[:-1]:
            for name in names:
                if getattr(self, name) < 1:
                    raise ThconvError(f"{name} is {getattr(self, name)}, but must be positive")
        entries = sum(len(step.height_map) for step in self.steps)
        check_limit("the length of the height maps", entries, MAX_MAP_ENTRIES)
        check_limit("the number of input rows", self.num_t_in * self.num_images, MAX_ROWS)
        check_limit("the dimension of the appended input frames", self.input_dim, MAX_ELEMENTS)
        check_limit("the dimension of the gathered input", entries * self.num_filters_in, MAX_ELEMENTS)
        check_limit("the output dimension", self.output_dim, MAX_DIM)
        check_limit("the number of parameters", self.params_shape[0] * self.params_shape[1], MAX_PARAMS)

    def _check_time_shifts(self, shifts: Sequence[int]) -> None:
        if not shifts:
            raise ThconvError("the computation has no steps")
        if (min(shifts), max(shifts)) != (0, self.num_t_in - self.num_t_out):
            raise ThconvError(
                f"the time shifts span {min(shifts)} to {max(shifts)}, "
                f"but must span 0 to num_t_in - num_t_out = {self.num_t_in - self.num_t_out}"
            )
        for earlier, later in pairwise(shifts):
            if earlier == later:
                raise ThconvError(f"neighbouring steps have the same time shift, {later}")

    def _check_height_map(self, height_map: Sequence[int]) -> None:
        if not height_map or len(height_map) % self.height_out:
            raise ThconvError(
                f"the height map has {len(height_map)} entries, "
                f"but needs a positive multiple of height_out = {self.height_out}"
            )
        if min(height_map) < -1 or not 0 <= max(height_map) < self.height_in:
            raise ThconvError(
                f"the height map spans {min(height_map)} to {max(height_map)}, "
                f"but must lie within -1 to {self.height_in - 1} and read some height"
            )

    def _check_params_columns(self) -> None:
        next_column = 0
        for step in sorted(self.steps, key=lambda step: step.params_start_col):
            if step.params_start_col != next_column:
                raise ThconvError(
                    f"a step starts at parameter column {step.params_start_col}, "
                    f"but the next unused column is {next_column}"
                )
            next_column = self.params_columns(step).stop

    def _check_temp_size(self) -> None:
        if self.temp_cols != self.temp_cols_needed():
            raise ThconvError(f"temp_cols is {self.temp_cols}, but the steps need {self.temp_cols_needed()}")
        most_rows = self.num_t_out * self.num_images if self.temp_cols else 0
        if self.temp_rows % self.num_images or not 0 <= self.temp_rows <= most_rows:
            raise ThconvError(
                f"temp_rows is {self.temp_rows}, but must be a multiple of num_images = {self.num_images} "
                f"and at most {most_rows}"
            )

    @classmethod
    def read(cls, reader: Reader) -> "ConvolutionComputation":
        reader.accept("<ConvComputation>")
        sizes = {}
        for token, names in _SIZES.items():
            reader.expect(token)
            sizes.update({name: reader.read_int() for name in names})
        reader.expect("<NumSteps>")
        steps = tuple(_read_step(reader) for _ in range(reader.read_int()))
        reader.expect("</ConvComputation>")
        computation = cls(**sizes, steps=steps)
        with located(reader.name):
            computation.check()
        if (
            0 < computation.temp_rows < computation.output_shape[0]
        ):  # It was cut to fit a limit: keep to that.
            return replace(computation, max_memory_mb=4e-6 * computation.temp_rows * computation.temp_cols)
        return computation

    def write(self, writer: Writer) -> None:
        writer.write_token("<ConvComputation>")
        for token, names in _SIZES.items():
            writer.write_token(token)
            for name in names:
                writer.write_int(getattr(self, name))
        writer.write_token("<NumSteps>")
        writer.write_int(len(self.steps))
        for step in self.steps:
            writer.write_token("<TimeShift>")
            writer.write_int(step.input_time_shift)
            writer.write_token("<ParamsStartCol>")
            writer.write_int(step.params_start_col)
            writer.write_token("<HeightMap>")
            writer.write_ints(step.height_map)
        writer.write_token("</ConvComputation>")


def _read_step(reader: Reader) -> ConvolutionStep:
    reader.expect("<TimeShift>")
    input_time_shift = reader.read_int()
    reader.expect("<ParamsStartCol>")
    params_start_col = reader.read_int()
    reader.expect("<HeightMap>")
    return ConvolutionStep(input_time_shift, params_start_col, tuple(reader.read_ints()))
