"""A convolution over the matrices of a table: weights packed once, and rows in the user's order."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, starmap

import numpy as np

from ..backends.base import Backend
from ..backends.batching import Batching
from ..backends.kernel import Epilogue
from .rows import GridRows

_SMALLER = "a smaller max-memory-mb, or a plan for fewer images, needs less"


class Layer:
    """The passes, for a caller who has checked all shapes against `rows` and leaves the weights unchanged.

    The backward passes share their `dy_grids`, which are `rows.output_to_grid` of the output derivatives.
    A batch is laid end to end in time. An input grid is longer than its output, which so gets gaps:

        input    a a a a b b b b b
        output   a a . . b b b

    Whatever its length, the joined grid goes to the device in pieces that fit the budget.
    """

    def __init__(
        self, rows: GridRows, params: np.ndarray, backend: Backend, bias: np.ndarray | None = None
    ) -> None:
        self.backend = backend
        self._rows = rows
        self._computation = computation = rows.computation
        self._num_images = computation.num_images
        self._gap = (computation.num_t_in - computation.num_t_out) * self._num_images
        self._kernel = backend.prepare(computation, params, Epilogue(bias))

    def forward_all(self, xs: Sequence[np.ndarray]) -> list[np.ndarray]:
        x, places = self._joined_inputs(xs)
        if not _may_share(x, places):
            return [self.forward_all([one])[0] for one in xs]

        def forward(batching: Batching) -> np.ndarray:
            inputs = (self.backend.upload(x[read]) for _, read in self._pieces(batching, len(x) - self._gap))
            return _joined([self.backend.download(self._kernel.forward(p, self._num_images)) for p in inputs])

        y = self.backend.batching.until_it_fits(forward, _SMALLER)
        return [self._rows.output_from_grid(y[place.start : place.stop - self._gap]) for place in places]

    def input_derivs(self, dy_grids: Sequence[np.ndarray], xs: Sequence[np.ndarray]) -> list[np.ndarray]:
        dy, places = self._joined_derivs(dy_grids)
        if not _may_share(dy, places):
            return [self.input_derivs([one], [x])[0] for one, x in zip(dy_grids, xs, strict=True)]

        def backward(batching: Batching) -> np.ndarray:
            parts: list[np.ndarray] = []
            for rows, _ in self._pieces(batching, len(dy)):
                piece = self._kernel.backward_data(self.backend.upload(dy[rows]), self._num_images)
                piece = self.backend.download(piece)
                if parts:  # the last piece read the first rows of this one too
                    parts[-1], shared = np.split(parts[-1], [len(parts[-1]) - self._gap])
                    piece[: self._gap] += shared
                parts.append(piece)
            return _joined(parts)

        dx = self.backend.batching.until_it_fits(backward, _SMALLER)
        return [self._rows.input_from_grid(dx[place], x.shape) for place, x in zip(places, xs, strict=True)]

    def params_derivs(self, xs: Sequence[np.ndarray], dy_grids: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Terms that add up to the derivative over these utterances: one for all, or one for each."""
        (x, places), (dy, _) = self._joined_inputs(xs), self._joined_derivs(dy_grids)
        if not (_may_share(x, places) and _may_share(dy, places)):
            return [self.params_derivs([one], [grid])[0] for one, grid in zip(xs, dy_grids, strict=True)]

        def backward(batching: Batching) -> np.ndarray:
            dw = None
            for rows, read in self._pieces(batching, len(dy)):
                operands = self.backend.upload(x[read]), self.backend.upload(dy[rows])
                dw = self._kernel.backward_params(*operands, self._num_images, add_to=dw)
            return self.backend.download(dw)

        return [self.backend.batching.until_it_fits(backward, _SMALLER)]

    def bias_deriv(self, dy_grid: np.ndarray) -> np.ndarray:
        by_column = dy_grid.sum(axis=0, dtype=np.float64)
        return by_column.reshape(-1, self._computation.num_filters_out).sum(axis=0)

    def _joined_inputs(self, xs: Sequence[np.ndarray]) -> tuple[np.ndarray, list[slice]]:
        # Each call of `input_to_grid` may reuse the memory of the last.
        grids = [self._rows.input_to_grid(x).copy() for x in xs[:-1]] + [self._rows.input_to_grid(xs[-1])]
        return _joined(grids), _end_to_end([len(grid) for grid in grids])

    def _joined_derivs(self, dy_grids: Sequence[np.ndarray]) -> tuple[np.ndarray, list[slice]]:
        """With zeros in the gaps. The places are those of the input grids."""
        gap = np.broadcast_to(np.float32(0), (self._gap, self._computation.output_dim))
        parts = [part for grid in dy_grids for part in (grid, gap)]
        return _joined(parts[:-1]), _end_to_end([len(grid) + len(gap) for grid in dy_grids])

    def _pieces(self, batching: Batching, num_rows: int) -> list[tuple[slice, slice]]:
        """Output rows, in whole frames, and the input rows that they read."""
        frame_values = self._num_images * max(self._computation.input_dim, self._computation.output_dim)
        size = batching.how_many(frame_values, otherwise=num_rows) * self._num_images
        return [
            (slice(row, row + size), slice(row, row + size + self._gap)) for row in range(0, num_rows, size)
        ]


def _joined(matrices: list[np.ndarray]) -> np.ndarray:
    return matrices[0] if len(matrices) == 1 else np.concatenate(matrices)


def _end_to_end(lengths: list[int]) -> list[slice]:
    return list(starmap(slice, pairwise([0, *accumulate(lengths)])))


def _may_share(joined: np.ndarray, places: list[slice]) -> bool:
    """cuDNN's Winograd and FFT kernels mix nearby frames, and would carry a NaN into the next utterance."""
    return len(places) == 1 or bool(np.isfinite(joined).all())
