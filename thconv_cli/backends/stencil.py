"""Recognises the ordinary convolution behind a computation's steps, whoever compiled them."""

from math import gcd, isqrt

import numpy as np

from ..plan.computation import ConvolutionComputation
from ..records import Value


class Stencil(Value):
    """Tap j of output (t, k) reads frame t * time_stride + dt_j at height k * height_stride + dh_j.

    Frames are counted within one of `dilation` interleaved sequences: an input row holds `time_stride`
    frames, and the next row of the same sequence lies `dilation` times later. So a dilated layer on N
    images is a plain one on dilation * N. Heights outside 0..height_in are zeros.
    """

    offsets: tuple[tuple[int, int], ...]  # (dt, dh), in the order of the parameters' columns
    time_stride: int
    dilation: int
    height_in: int
    height_stride: int


def tap_table(computation: ConvolutionComputation) -> tuple[np.ndarray, np.ndarray]:
    """Each tap's time shift, (taps,), and the heights it reads, (taps, height_out), in parameter order."""
    steps = sorted(computation.steps, key=lambda step: step.params_start_col)
    maps = [np.reshape(step.height_map, (computation.height_out, -1)).T for step in steps]
    shifts = np.repeat([step.input_time_shift for step in steps], [len(taps) for taps in maps])
    return shifts, np.concatenate(maps)


def find_stencil(computation: ConvolutionComputation) -> Stencil | None:
    """None if the height maps follow no such rule. Where several stencils fit, all give the same sums."""
    shifts, maps = tap_table(computation)
    neighbours = (maps[:, :-1] >= 0) & (maps[:, 1:] >= 0)
    stride = int(np.diff(maps)[neighbours][0]) if neighbours.any() else 1
    if stride < 1 or not (maps >= 0).any(axis=1).all():
        return None

    dilation = gcd(*shifts.tolist()) or 1
    first_used = (maps >= 0).argmax(axis=1)
    first_read = maps[np.arange(len(maps)), first_used]
    for height_in in _divisors(computation.height_in):
        frames, height_offsets = np.divmod(first_read, height_in)
        height_offsets -= stride * first_used
        heights = height_offsets[:, None] + stride * np.arange(computation.height_out)
        inside = (heights >= 0) & (heights < height_in)
        if np.array_equal(maps, np.where(inside, frames[:, None] * height_in + heights, -1)):
            time_stride = computation.height_in // height_in
            time_offsets = shifts // dilation * time_stride + frames
            offsets = tuple(zip(time_offsets.tolist(), height_offsets.tolist(), strict=True))
            return Stencil(offsets, time_stride, dilation, height_in, stride)
    return None


def _divisors(number: int) -> list[int]:
    small = [divisor for divisor in range(1, isqrt(number) + 1) if number % divisor == 0]
    return sorted({*small, *(number // divisor for divisor in small)})
