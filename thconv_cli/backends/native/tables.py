"""The tables that tell the C kernels how to run one pass. kernels/conv.h describes their fields."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ...plan.computation import ConvolutionComputation
from ...records import Record
from ..kernel import Pass
from ..stencil import Stencil, tap_table
from .axis import AxisAlgorithm
from .toom_cook import ZERO, Matrix, compiled_matrices, transposed

Sparse: TypeAlias = tuple[np.ndarray, int, int]  # terms, rows, columns


class Form(Record):
    """One way to run one pass."""

    tables: tuple
    mix: Sparse  # from the parameters' taps to the points of packed weights; for backward-params, back
    points: int
    dilation: int = 1  # the kernel is to see this many times the images
    blends: np.ndarray | None = None  # if given, `mix` only packs the taps, and the kernel makes the points

    @property
    def is_by_point(self) -> bool:
        """Whether packed weights have the point before the panel."""
        return self.tables[0] == "winograd" and self.blends is None


def direct_form(computation: ConvolutionComputation, which: Pass) -> Form:
    """Lists, for each height of the result, the runs of adjacent values that it reads."""
    shifts, maps = tap_table(computation)
    taps = np.arange(len(maps))
    output_height, tap = np.nonzero(maps.T >= 0)
    if which == "backward-data":
        # With the taps reversed, rising heights of the derivative meet rising weights, and runs join up.
        taps, filters, heights = taps[::-1], computation.num_filters_out, computation.height_in
        reads = np.stack([maps[tap, output_height], -shifts[tap], output_height, taps[tap]], axis=1)
    else:
        filters, heights = computation.num_filters_in, computation.height_out
        reads = np.stack([output_height, shifts[tap], maps[tap, output_height], tap], axis=1)
    reads = reads[np.lexsort((reads[:, 3], reads[:, 0]))]  # height written, shift, height read, point

    continues = (np.diff(reads, axis=0) == (0, 0, 1, 1)).all(axis=1)
    firsts = np.flatnonzero(np.append(True, ~continues))
    runs = np.column_stack([reads[firsts, 1:], np.diff(firsts, append=len(reads))])
    runs[:, 1:] *= filters
    starts = np.searchsorted(reads[firsts, 0], np.arange(heights + 1))
    mix = _sparse_from_entries(np.arange(len(taps)), taps, np.ones(len(taps)), (len(taps), len(taps)))
    return Form(("direct", starts.astype(np.int32), runs.astype(np.int32)), mix, len(taps))


def winograd_form(
    stencil: Stencil, time: AxisAlgorithm, height: AxisAlgorithm, height_out: int, which: Pass
) -> Form:
    """Nests two 1-D algorithms."""
    frames_in, frames_out = (stencil.time_stride, stencil.height_in), (1, height_out)
    if which == "backward-data":
        frames_in, frames_out = frames_out, frames_in
    output_axis = _derivative_to_points if which == "backward-params" else _points_to_output
    shorter = [time.shortened(size) for size in range(1, time.tile) if which == "forward"]
    tiling_in = (
        _input_to_points(time),
        _input_to_points(height),
        *frames_in,
        (*map(_input_to_points, shorter),),
    )
    tiling_out = output_axis(time), output_axis(height), *frames_out, (*map(output_axis, shorter),)

    time_tap, height_tap = (
        np.unique(column, return_inverse=True)[1] for column in np.array(stencil.offsets).T
    )
    mix = (time.weights[:, None, time_tap] * height.weights[None, :, height_tap]).reshape(-1, len(time_tap))
    return Form(
        ("winograd", tiling_in, tiling_out),
        _sparse(mix.T if which == "backward-params" else mix),
        len(mix),
        stencil.dilation,
    )


def blended(form: Form) -> Form:
    """The same Winograd form, of a layer with two taps, with no more weights than that."""
    terms, num_points, _ = form.mix
    points = [point[:-1] for point in np.split(terms, np.flatnonzero(terms[:-1, 0] < 0) + 1)]
    scales = np.ones(2, np.float32)  # a tap is stored as the point that has no other
    for point in (point for point in points if len(point) == 1):
        scales[point[0, 0]] = point[0, 1].view(np.float32)
    blends = np.full((num_points, 4), -1, np.int32)
    for blend, (taps, weights) in zip(blends, map(np.transpose, points), strict=True):
        factors = weights.view(np.float32) / scales[taps]
        blend[: len(taps)], blend[2:] = taps, np.array([factors[0], factors[-1] / factors[0]]).view(np.int32)
    return replace(form, mix=_sparse(np.diag(scales)), blends=blends)


def _input_to_points(axis: AxisAlgorithm) -> tuple:
    blocks = [(phase.matrices.inputs, phase.reads, phase.points) for phase in axis.phases]
    return axis.start, axis.step, axis.window, axis.points, _block_table(blocks)


def _derivative_to_points(axis: AxisAlgorithm) -> tuple:
    blocks = [(transposed(phase.matrices.outputs), phase.writes, phase.points) for phase in axis.phases]
    return 0, axis.tile, axis.tile, axis.points, _block_table(blocks)


def _points_to_output(axis: AxisAlgorithm) -> tuple:
    blocks = [(phase.matrices.outputs, phase.points, phase.writes) for phase in axis.phases]
    unwritten = set(range(axis.tile)).difference(*(phase.writes for phase in axis.phases))
    blocks += [(ZERO, range(1), range(place, place + 1)) for place in sorted(unwritten)]
    return 0, axis.tile, axis.tile, axis.points, _block_table(blocks)


def _block_table(blocks: list[tuple[Matrix, range, range]]) -> np.ndarray:
    """Each block is a matrix, what it reads and what it writes. It adds to what an earlier one wrote."""
    numbers, targets = compiled_matrices(), [target for _, _, target in blocks]
    table = [
        (numbers[matrix], source.start, source.step, target.start, target.step, target in targets[:i])
        for i, (matrix, source, target) in enumerate(blocks)
    ]
    return np.array(table, np.int32)


def _sparse(matrix: np.ndarray) -> Sparse:
    rows, columns = np.nonzero(matrix)
    return _sparse_from_entries(rows, columns, matrix[rows, columns], matrix.shape)


def _sparse_from_entries(
    rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, shape: tuple[int, ...]
) -> Sparse:
    """Entries come sorted by row. Each row's terms are followed by one whose column is -1."""
    terms = np.full((len(rows) + shape[0], 2), -1, np.int32)
    places = np.arange(len(rows)) + rows
    terms[places, 0] = columns
    terms[places, 1] = weights.astype(np.float32).view(np.int32)
    return terms, shape[0], shape[1]
