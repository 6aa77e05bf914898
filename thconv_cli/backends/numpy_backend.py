"""The steps as written: gather heights, then one matrix product. The slow twin of the native kernels."""

from collections.abc import Callable, Iterator

import numpy as np

from ..plan.computation import ConvolutionComputation, ConvolutionStep
from .base import Backend
from .isa import why_no_kernels
from .kernel import Epilogue, Kernel, KernelOptions, Pass
from .precision import Precision

_MOST_USEFUL_MB = 16.0  # Larger pieces only leave the cache.


class NumpyKernel(Kernel):
    """Works through the output in pieces of rows whose temporaries meet the computation's memory limit."""

    def __init__(
        self,
        computation: ConvolutionComputation,
        params: np.ndarray,
        epilogue: Epilogue,
        precision: Precision,
    ) -> None:
        self._computation = computation
        self._params = params
        self._precision = precision
        self._forward_params = self._rounded(params, precision.round_weights)
        self._epilogue = epilogue
        self._span = computation.num_t_in - computation.num_t_out
        self._height_maps = [np.array(step.height_map) for step in computation.steps]

        # A row needs its gathered columns, up to two copies of them to add back, and two output rows.
        widest = max(map(len, self._height_maps)) * computation.num_filters_in
        row_mb = 4e-6 * (3 * widest + 2 * computation.output_dim)
        self._piece_rows = max(1, int(min(computation.max_memory_mb, _MOST_USEFUL_MB) / row_mb))

    def forward(
        self,
        x: np.ndarray,
        num_images: int,
        *,
        residual: np.ndarray | None = None,
        add_to: np.ndarray | None = None,
    ) -> np.ndarray:
        computation = self._computation
        num_rows = len(x) - self._span * num_images
        y = np.zeros((num_rows, computation.output_dim), np.float32) if add_to is None else add_to
        for rows in self._pieces(num_rows):
            sums = np.zeros((len(y[rows]) * computation.height_out, computation.num_filters_out), np.float32)
            for columns, patches in self._patches(x, rows, num_images):
                sums += (
                    self._rounded(patches, self._precision.round_inputs) @ self._forward_params[:, columns].T
                )
            by_row = sums.reshape(-1, computation.output_dim)
            if residual is not None:
                target = by_row if self._epilogue.residual_first else y[rows]
                target += np.float32(self._epilogue.residual_scale) * residual[rows]
            _apply_filter_maps(self._epilogue, sums)
            y[rows] += by_row
        return y

    def backward_data(
        self, dy: np.ndarray, num_images: int, *, add_to: np.ndarray | None = None
    ) -> np.ndarray:
        computation = self._computation
        num_rows = len(dy) + self._span * num_images
        dx = np.zeros((num_rows, computation.input_dim), np.float32) if add_to is None else add_to
        for rows in self._pieces(len(dy)):
            by_height = dy[rows].reshape(-1, computation.num_filters_out)
            for step in computation.steps:
                frames = self._frames(dx, rows, step, num_images)
                patches = by_height @ self._params[:, computation.params_columns(step)]
                patches = patches.reshape(len(frames), -1, computation.num_filters_in)
                for heights, places in step.backward_maps:
                    frames[:, heights] += patches[:, places]
        return dx

    def backward_params(
        self,
        x: np.ndarray,
        dy: np.ndarray,
        num_images: int,
        *,
        alpha: float = 1.0,
        add_to: np.ndarray | None = None,
    ) -> np.ndarray:
        dw = np.zeros(self._params.shape, np.float32) if add_to is None else add_to
        for rows in self._pieces(len(dy)):
            by_height = dy[rows].reshape(-1, self._computation.num_filters_out)
            for columns, patches in self._patches(x, rows, num_images):
                dw[:, columns] += np.float32(alpha) * (by_height.T @ patches)
        return dw

    def method(self, which: Pass) -> str:
        return "gather and multiply" + self._precision.suffix * (which == "forward")

    def _rounded(self, matrix: np.ndarray, rounding: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Each tap's share of each row is rounded on its own."""
        return rounding(matrix.reshape(len(matrix), -1, self._computation.num_filters_in)).reshape(
            matrix.shape
        )

    def _pieces(self, num_rows: int) -> Iterator[slice]:
        for first in range(0, num_rows, self._piece_rows):
            yield slice(first, min(first + self._piece_rows, num_rows))

    def _frames(self, x: np.ndarray, rows: slice, step: ConvolutionStep, num_images: int) -> np.ndarray:
        """A view, (rows, height, filter), of the input that a step reads for these output rows."""
        shift = step.input_time_shift * num_images
        shifted = x[rows.start + shift : rows.stop + shift]
        return shifted.reshape(len(shifted), -1, self._computation.num_filters_in)

    def _patches(self, x: np.ndarray, rows: slice, num_images: int) -> Iterator[tuple[slice, np.ndarray]]:
        """For each step, its parameter columns and the (rows * height_out, columns) matrix they multiply."""
        computation = self._computation
        for step, height_map in zip(computation.steps, self._height_maps, strict=True):
            frames = self._frames(x, rows, step, num_images)
            if computation.needs_copy(step):
                frames = frames.take(height_map, axis=1)
                frames[:, height_map < 0] = 0
            yield computation.params_columns(step), frames.reshape(len(frames) * computation.height_out, -1)


def _apply_filter_maps(epilogue: Epilogue, sums: np.ndarray) -> None:
    """All of the epilogue but its residual, in place on a matrix with a column for each filter."""
    if epilogue.bias is not None:
        sums += epilogue.bias
    if epilogue.relu:
        np.maximum(sums, 0, out=sums)
    if epilogue.scale is not None:
        sums *= epilogue.scale
    if epilogue.offset is not None:
        sums += epilogue.offset


class NumpyBackend(Backend):
    """Its threads are those of NumPy's BLAS, whose number is fixed when NumPy is first imported."""

    name = "numpy"

    def __init__(self, num_threads: int = 1, precision: str = "float") -> None:
        self.precision = precision
        self.num_threads = num_threads
        self.description = f"numpy ({self._details})"
        if reason := why_no_kernels():
            self.description += f", since {reason}: reinstall with a C compiler for speed"

    def _kernel(
        self,
        computation: ConvolutionComputation,
        params: np.ndarray,
        epilogue: Epilogue,
        options: KernelOptions,
    ) -> Kernel:
        return NumpyKernel(computation, params, epilogue, options.precision)
