"""A layer on a backend that wants much work a call: the grids of many utterances, end to end in time."""

from collections.abc import Iterator, Sequence

import numpy as np

from .layer import Layer

_SMALLER = "a smaller max-memory-mb, or a plan for fewer images, needs less"


class BatchedLayer(Layer):
    """An input grid is `span` frames longer than its output, so the joined output has a gap after each:

        input    a a a a b b b b b
        output   a a . . b b b

    Whatever its length, the joined grid goes to the device in pieces of one batch.
    """

    def forward_all(self, xs: Sequence[np.ndarray]) -> list[np.ndarray]:
        x, places = self._joined_inputs(xs)
        if not _may_share(x, places):
            return [self.forward_all([one])[0] for one in xs]

        def forward() -> np.ndarray:
            y = np.empty((len(x) - self._gap, self._rows.computation.output_dim), np.float32)
            for rows, read in self._pieces(len(y)):
                piece = self._kernel.forward(self.backend.upload(x[read]), self._num_images)
                y[rows] = self.backend.download(piece)
            return y

        y = self.backend.retrying(forward, _SMALLER)
        return [self._rows.output_from_grid(y[place.start : place.stop - self._gap]) for place in places]

    def input_derivs(self, dy_grids: Sequence[np.ndarray], xs: Sequence[np.ndarray]) -> list[np.ndarray]:
        dy, places = self._joined_derivs(dy_grids)
        if not _may_share(dy, places):
            return [self.input_derivs([one], [x])[0] for one, x in zip(dy_grids, xs, strict=True)]

        def backward() -> np.ndarray:
            dx = np.zeros((len(dy) + self._gap, self._rows.computation.input_dim), np.float32)
            for rows, read in self._pieces(len(dy)):
                piece = self._kernel.backward_data(self.backend.upload(dy[rows]), self._num_images)
                dx[read] += self.backend.download(piece)
            return dx

        dx = self.backend.retrying(backward, _SMALLER)
        return [self._rows.input_from_grid(dx[place], x.shape) for place, x in zip(places, xs, strict=True)]

    def params_derivs(self, xs: Sequence[np.ndarray], dy_grids: Sequence[np.ndarray]) -> list[np.ndarray]:
        (x, places), (dy, _) = self._joined_inputs(xs), self._joined_derivs(dy_grids)
        if not (_may_share(x, places) and _may_share(dy, places)):
            return [self.params_derivs([one], [grid])[0] for one, grid in zip(xs, dy_grids, strict=True)]

        def backward() -> np.ndarray:
            dw = None
            for rows, read in self._pieces(len(dy)):
                operands = self.backend.upload(x[read]), self.backend.upload(dy[rows])
                dw = self._kernel.backward_params(*operands, self._num_images, add_to=dw)
            return self.backend.download(dw)

        return [self.backend.retrying(backward, _SMALLER)]

    @property
    def _gap(self) -> int:
        computation = self._rows.computation
        return (computation.num_t_in - computation.num_t_out) * self._num_images

    def _joined_inputs(self, xs: Sequence[np.ndarray]) -> tuple[np.ndarray, list[slice]]:
        grids = [self._rows.input_to_grid(x).copy() for x in xs]  # the next call may reuse the memory
        return np.concatenate(grids), _end_to_end([len(grid) for grid in grids])

    def _joined_derivs(self, dy_grids: Sequence[np.ndarray]) -> tuple[np.ndarray, list[slice]]:
        """With zeros in the gaps. The places are those of the input grids."""
        gap = np.zeros((self._gap, self._rows.computation.output_dim), np.float32)
        parts = [part for grid in dy_grids for part in (grid, gap)]
        return np.concatenate(parts[:-1]), _end_to_end([len(grid) + len(gap) for grid in dy_grids])

    def _pieces(self, num_rows: int) -> Iterator[tuple[slice, slice]]:
        """Output rows, in whole frames, and the input rows that they read."""
        computation = self._rows.computation
        frame_values = self._num_images * max(computation.input_dim, computation.output_dim)
        size = max(1, self.backend.batch_values // frame_values) * self._num_images
        for first in range(0, num_rows, size):
            stop = min(first + size, num_rows)
            yield slice(first, stop), slice(first, stop + self._gap)


def _end_to_end(lengths: list[int]) -> list[slice]:
    return [slice(stop - length, stop) for stop, length in zip(np.cumsum(lengths), lengths, strict=True)]


def _may_share(joined: np.ndarray, places: list[slice]) -> bool:
    """cuDNN's Winograd and FFT kernels mix nearby frames, and would carry a NaN into the next utterance."""
    return len(places) == 1 or bool(np.isfinite(joined).all())
