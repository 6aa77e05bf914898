"""What the rows of a user's matrices are, and how they reach the grids that a computation works on."""

from math import prod

import numpy as np

from ..errors import ThconvError
from ..formats.limits import MAX_ELEMENTS, check_limit
from ..plan.computation import ConvolutionComputation
from ..plan.plan import Plan
from .convolution import as_shape


class GridRows:
    """Kaldi's grid order, blanks included: the matrices are the grids. Other orders derive from this one.

    `input_from_grid` is the adjoint of `input_to_grid`, and `output_to_grid` of `output_from_grid`.
    """

    def __init__(self, computation: ConvolutionComputation) -> None:
        self.computation = computation

    def output_shape(self, num_input_rows: int) -> tuple[int, int]:
        return self.computation.output_shape

    def check_input(self, x: np.ndarray) -> None:
        as_shape("the input, in grid order,", x, self.computation.input_shape, may_be_split=True)
        check_limit("the result, in values,", prod(self.computation.output_shape), MAX_ELEMENTS)

    def input_to_grid(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.computation.input_shape)

    def input_from_grid(self, grid: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return grid.reshape(shape)

    def output_from_grid(self, grid: np.ndarray) -> np.ndarray:
        return grid

    def output_to_grid(self, dy: np.ndarray) -> np.ndarray:
        return dy


class ListedRows(GridRows):
    """A row for each index of the lists given to `compile`. Blank and unusable rows have zero results."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.computation)
        input_rows, output_rows = plan.grid_rows()
        self._inputs = _RowMap("input", input_rows, plan.io.num_rows_in, plan.model.input_dim)
        self._outputs = _RowMap("output", output_rows, plan.io.num_rows_out, plan.model.output_dim)

    def output_shape(self, num_input_rows: int) -> tuple[int, int]:
        return self._outputs.listed_shape

    def check_input(self, x: np.ndarray) -> None:
        rows, cols = self._inputs.listed_shape
        if x.shape != (rows, cols):
            raise ThconvError(
                f"the input is {x.shape[0]} x {x.shape[1]}, but the plan takes {rows} x {cols}: "
                "a row for each index of its input list, and height-in * num-filters-in columns"
            )

    def input_to_grid(self, x: np.ndarray) -> np.ndarray:
        return self._inputs.to_grid(x).reshape(self.computation.input_shape)

    def input_from_grid(self, grid: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return self._inputs.from_grid(grid.reshape(self._inputs.grid_shape))

    def output_from_grid(self, grid: np.ndarray) -> np.ndarray:
        return self._outputs.from_grid(grid)

    def output_to_grid(self, dy: np.ndarray) -> np.ndarray:
        return self._outputs.to_grid(dy)


class _RowMap:
    """Listed row i is row `grid_rows[i]` of the grid, or none if that is -1."""

    def __init__(self, side: str, grid_rows: np.ndarray, num_grid_rows: int, dim: int) -> None:
        check_limit(f"the {side} grid, {num_grid_rows} x {dim} values,", num_grid_rows * dim, MAX_ELEMENTS)
        self.listed_shape = (len(grid_rows), dim)
        self.grid_shape = (num_grid_rows, dim)
        self._grid_rows = grid_rows
        self._listed_rows = np.full(num_grid_rows, -1)
        self._listed_rows[grid_rows[grid_rows >= 0]] = np.flatnonzero(grid_rows >= 0)
        self._same_order = np.array_equal(grid_rows, np.arange(num_grid_rows))

    def to_grid(self, matrix: np.ndarray) -> np.ndarray:
        return matrix if self._same_order else _take_rows(matrix, self._listed_rows)

    def from_grid(self, grid: np.ndarray) -> np.ndarray:
        return grid if self._same_order else _take_rows(grid, self._grid_rows)


def _take_rows(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The given rows, with zeros for -1."""
    taken = matrix.take(rows, axis=0)
    taken[rows < 0] = 0
    return taken
