"""A fast algorithm for one axis of a convolution, with any offsets and stride, forward or transposed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from .toom_cook import POINTS, toom_cook

MAX_TILE = 32  # as in kernels/conv.h


@dataclass(frozen=True, eq=False)
class AxisAlgorithm:
    """Tile i reads a window `d` from position start + i * step, and gives the next len(outputs) outputs:

    outputs @ ((weights @ g) * (inputs @ d))        with g holding one weight for each offset
    """

    start: int
    step: int
    inputs: np.ndarray  # (points, window)
    weights: np.ndarray  # (points, offsets)
    outputs: np.ndarray  # (tile, points)
    order: int  # the most interpolation points in any phase; 1 if nothing is interpolated

    @property
    def points(self) -> int:
        return len(self.weights)

    @property
    def tile(self) -> int:
        return len(self.outputs)


@cache
def axis_algorithm(
    offsets: tuple[int, ...], stride: int, size: int, transposed: bool
) -> AxisAlgorithm | None:
    """For `size` values at a time of y[k] = sum over j of g[j] * x[k * stride + offsets[j]].

    Offsets that agree modulo the stride form a phase: a plain filter on every stride-th input. Each
    phase gets its own F(size, taps), and the three matrices are those stacked. So -1, 0, 1 at stride 2
    is F(4, 2) on the odd inputs and F(4, 1) on the even: 9 products in place of 12.

    `transposed` gives the derivative by x, size * stride values at a time. There each phase is a
    reversed filter that yields every stride-th output. None if the tile or its order would be too large.
    """
    if max(offsets[-1] - offsets[0] + 1 + (size - 1) * stride, size * stride) > MAX_TILE:
        return None
    start = -(offsets[-1] // stride) if transposed else offsets[0]
    inputs, weights, outputs, order = [], [], [], 1
    for phase in sorted({offset % stride for offset in offsets}):
        members = [j for j, offset in enumerate(offsets) if offset % stride == phase]
        lags = np.array([offsets[j] // stride for j in members]) * (-1 if transposed else 1)
        matrices = _plain_filter(size, lags - lags.min())
        if matrices is None:
            return None
        window = lags.min() + np.arange(matrices[0].shape[1])
        read = window if transposed else window * stride + phase
        written = np.arange(size) * stride + phase if transposed else np.arange(size)
        inputs.append(_scatter_columns(matrices[0], read - start, MAX_TILE + 1))
        weights.append(_scatter_columns(matrices[1], members, len(offsets)))
        outputs.append(_scatter_columns(matrices[2].T, written, size * stride if transposed else size))
        if len(matrices[0]) < size * len(members):
            order = max(order, len(matrices[0]))

    stacked = np.vstack(inputs)
    stacked = stacked[:, : np.flatnonzero(stacked.any(axis=0))[-1] + 1]
    if max(stacked.shape) > MAX_TILE:
        return None
    step = size if transposed else size * stride
    return AxisAlgorithm(start, step, stacked, np.vstack(weights), np.vstack(outputs).T, order)


def _plain_filter(size: int, lags: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """(inputs, weights, outputs) for y[k] = sum over j of g[j] * d[k + lags[j]], the least lag being 0."""
    window = size + lags.max()
    if size * len(lags) <= window:  # Interpolation would save nothing: take each product as it is.
        output, tap = np.divmod(np.arange(size * len(lags)), len(lags))
        return np.eye(window)[output + lags[tap]], np.eye(len(lags))[tap], np.eye(size)[:, output]
    if window not in POINTS:
        return None
    inputs, weights, outputs = toom_cook(size, lags.max() + 1, POINTS[window])
    return inputs, weights[:, lags], outputs


def _scatter_columns(matrix: np.ndarray, places: Sequence[int] | np.ndarray, width: int) -> np.ndarray:
    wide = np.zeros((len(matrix), width))
    wide[:, places] = matrix
    return wide
