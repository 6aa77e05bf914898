"""A convolution over the matrices of a table: weights packed once, and rows in the user's order."""

import numpy as np

from ..backends.base import Array, Backend, Epilogue
from ..errors import ThconvError
from .convolution import as_shape
from .rows import GridRows


class Layer:
    """Keeps `params` and `bias`, which the caller then leaves unchanged. Inputs must give some output."""

    def __init__(
        self, rows: GridRows, params: np.ndarray, backend: Backend, bias: np.ndarray | None = None
    ) -> None:
        computation = rows.computation
        as_shape("the parameter matrix", params, computation.params_shape)
        if bias is not None and len(bias) != computation.num_filters_out:
            raise ThconvError(
                f"the bias has {len(bias)} entries, but must have one for each "
                f"of the {computation.num_filters_out} output filters"
            )
        self.rows = rows
        self._backend = backend
        self._num_images = computation.num_images
        self._kernel = backend.prepare(computation, params, None if bias is None else Epilogue(bias=bias))

    def forward(self, x: np.ndarray) -> np.ndarray:
        grid = self._kernel.forward(self._input_grid(x), self._num_images)
        return self.rows.output_from_grid(self._backend.download(grid))

    def input_deriv(self, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
        """Only the shape of `x` matters."""
        grid = self._kernel.backward_data(self._backend.upload(self._deriv_grid(x, dy)), self._num_images)
        return self.rows.input_from_grid(self._backend.download(grid), x.shape)

    def params_deriv(self, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
        dy_grid = self._backend.upload(self._deriv_grid(x, dy))
        return self._backend.download(self._kernel.backward_params(self._input_grid(x), dy_grid, self._num_images))

    def bias_deriv(self, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
        by_filter = self._deriv_grid(x, dy).reshape(-1, self.rows.computation.num_filters_out)
        return by_filter.sum(axis=0, dtype=np.float64)

    def _input_grid(self, x: np.ndarray) -> Array:
        self.rows.check_input(x)
        return self._backend.upload(self.rows.input_to_grid(x))

    def _deriv_grid(self, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
        self.rows.check_input(x)
        return self.rows.output_to_grid(as_shape("the output derivative", dy, self.rows.output_shape(len(x))))
