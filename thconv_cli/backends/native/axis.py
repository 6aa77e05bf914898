"""A fast algorithm for one axis of a convolution, with any offsets and stride, forward or transposed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ...records import Record
from .toom_cook import POINTS, FastFilter, fast_filter

MAX_TILE = 32  # as in kernels/conv.h


class Phase(NamedTuple):
    """One plain filter within a tile."""

    matrices: FastFilter
    reads: range  # positions in the tile's window
    points: range
    writes: range  # positions among the tile's outputs


class AxisAlgorithm(Record):
    """Tile i reads `window` inputs from start + i * step on, and gives the next `tile` outputs.

    Those are the sum of what its phases give.
    """

    start: int
    step: int
    window: int
    tile: int
    phases: tuple[Phase, ...]
    weights: np.ndarray  # (points, offsets): takes one weight for each offset to the points
    order: int  # the most interpolation points in any phase; 1 if nothing is interpolated

    @property
    def points(self) -> int:
        return len(self.weights)

    def shortened(self, size: int) -> "AxisAlgorithm":
        """The forward pass for fewer outputs, at the first points of each phase."""
        phases = []
        for matrices, reads, points, _ in self.phases:
            shorter = fast_filter(size, len(matrices.inputs) - self.tile + 1, self.tile)
            phases.append(
                Phase(shorter, reads[: len(shorter.inputs)], points[: len(shorter.inputs)], range(size))
            )
        window = max(phase.reads[-1] for phase in phases) + 1
        return replace(self, window=window, tile=size, phases=tuple(phases))


@cache
def axis_algorithm(
    offsets: tuple[int, ...], stride: int, size: int, transposed: bool
) -> AxisAlgorithm | None:
    """For `size` values at a time of y[k] = sum over j of g[j] * x[k * stride + offsets[j]].

    Offsets that agree modulo the stride are a plain filter on every stride-th input. So -1, 0, 1 at
    stride 2 is F(4, 2) on the odd inputs plus F(4, 1) on the even: 9 products in place of 12.

    `transposed` gives the derivative by x, size * stride values at a time. There each filter is
    reversed, and yields every stride-th output. None if the tile would be too large.
    """
    start = -(offsets[-1] // stride) if transposed else offsets[0]
    step, tile = (size, size * stride) if transposed else (size * stride, size)
    phases, weights, order = [], np.zeros((0, len(offsets))), 1
    for group in _plain_filters(offsets, stride, size):
        taps = range(group[0], group[-1] + 1, stride)
        matrices = fast_filter(size, len(taps), size)
        count = len(matrices.inputs)
        if transposed:
            taps, first = taps[::-1], -(group[-1] // stride) - start
            reads, writes = range(first, first + count), range(group[0] % stride, tile, stride)
        else:
            first = group[0] - start
            reads, writes = range(first, first + count * stride, stride), range(tile)
        phases.append(Phase(matrices, reads, range(len(weights), len(weights) + count), writes))
        weights = np.vstack([weights, matrices.weights @ np.equal.outer(taps, offsets)])
        order = max(order, count if len(taps) > 1 else 1)
        if max(reads[-1] + 1, tile, len(weights)) > MAX_TILE:
            return None
    window = max(phase.reads[-1] for phase in phases) + 1
    return AxisAlgorithm(start, step, window, tile, tuple(phases), weights, order)


def _plain_filters(offsets: tuple[int, ...], stride: int, size: int) -> Iterator[list[int]]:
    """Offsets in groups that agree modulo the stride; singly where interpolating would save nothing."""
    for phase in sorted({offset % stride for offset in offsets}):
        group = [offset for offset in offsets if offset % stride == phase]
        points = size + (group[-1] - group[0]) // stride
        if points < size * len(group) and points in POINTS:
            yield group
        else:
            yield from ([offset] for offset in group)
