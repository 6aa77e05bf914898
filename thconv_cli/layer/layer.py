"""A convolution over the matrices of a table: weights packed once, and rows in the user's order."""

from collections.abc import Sequence

import numpy as np

from ..backends.base import Backend, Epilogue
from ..backends.heap import keep_freed_arrays
from .rows import GridRows


class Layer:
    """The passes, for a caller who has checked all shapes against `rows` and leaves the weights unchanged.

    The backward passes share one `dy_grid`, which is `rows.output_to_grid` of the output derivative.
    """

    def __init__(
        self, rows: GridRows, params: np.ndarray, backend: Backend, bias: np.ndarray | None = None
    ) -> None:
        self._rows = rows
        self.backend = backend
        keep_freed_arrays(31)
        self._num_images = rows.computation.num_images
        self._kernel = backend.prepare(
            rows.computation, params, None if bias is None else Epilogue(bias=bias)
        )

    def forward(self, x: np.ndarray) -> np.ndarray:
        x_grid = self.backend.upload(self._rows.input_to_grid(x))
        y_grid = self._kernel.forward(x_grid, self._num_images)
        return self._rows.output_from_grid(self.backend.download(y_grid))

    def input_deriv(self, dy_grid: np.ndarray, input_shape: tuple[int, ...]) -> np.ndarray:
        dx_grid = self._kernel.backward_data(self.backend.upload(dy_grid), self._num_images)
        return self._rows.input_from_grid(self.backend.download(dx_grid), input_shape)

    def params_deriv(self, x: np.ndarray, dy_grid: np.ndarray) -> np.ndarray:
        x_grid = self.backend.upload(self._rows.input_to_grid(x))
        dw = self._kernel.backward_params(x_grid, self.backend.upload(dy_grid), self._num_images)
        return self.backend.download(dw)

    def forward_all(self, xs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [self.forward(x) for x in xs]

    def input_derivs(self, dy_grids: Sequence[np.ndarray], xs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [self.input_deriv(dy_grid, x.shape) for dy_grid, x in zip(dy_grids, xs, strict=True)]

    def params_derivs(self, xs: Sequence[np.ndarray], dy_grids: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Terms that add up to the derivative over these utterances: one for each, or one for all."""
        return [self.params_deriv(x, dy_grid) for x, dy_grid in zip(xs, dy_grids, strict=True)]

    def bias_deriv(self, dy_grid: np.ndarray) -> np.ndarray:
        by_column = dy_grid.sum(axis=0, dtype=np.float64)
        return by_column.reshape(-1, self._rows.computation.num_filters_out).sum(axis=0)
