"""Batch normalization in training, with the ReLU that mostly comes before it.

In float32 on the CPU one kernel does both, and keeps only its output for the backward pass: see
kernels/batch_norm.c. Otherwise torch's own layers do.
"""

from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..native.memory import aligned_empty
from .autograd import as_array, suits_kernels

_BLOCK_VALUES, _LEAST_BLOCK_ROWS = 1 << 14, 64  # that are summed in float32, before going on in float64
_MEAN, _VARIANCE, _SCALE = range(3)


def batch_norm(x: Tensor, rms: float, epsilon: float, rectify: bool) -> tuple[Tensor, Tensor, Tensor]:
    """x or relu(x) with each column at the mean 0 and the size `rms`; and its old mean and variance."""
    if suits_kernels(x) and rms > 0:
        y, statistics = _Native.apply(x, rms, epsilon, rectify)
        return y, statistics[_MEAN].detach(), statistics[_VARIANCE].detach()
    weight = x.new_full(x.shape[1:], rms, dtype=torch.promote_types(x.dtype, torch.float32))
    x = x.relu() if rectify else x
    y, mean, inverse = torch.native_batch_norm(x, weight, None, None, None, True, 0.0, epsilon)
    return y, mean.detach(), (inverse.detach().double() ** -2 - epsilon).clamp(min=0)


class _Native(torch.autograd.Function):
    """The statistics are an output, so that the backward pass has derivatives too, through their scale."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
        statistics = x.new_empty(3, x.shape[1])
        y = _run(settings, x, None, statistics)
        ctx.settings = settings
        ctx.save_for_backward(y, statistics)
        ctx.set_materialize_grads(False)
        return y, statistics

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, d_statistics: Tensor | None) -> tuple[Tensor | None, ...]:
        (y, statistics), (rms, _, rectify) = ctx.saved_tensors, ctx.settings
        if dy is not None and d_statistics is None and not torch.is_grad_enabled():
            return _run(ctx.settings, dy, y, statistics), None, None, None
        dy, scale = torch.zeros_like(y) if dy is None else dy, statistics[_SCALE]
        tilt = (dy * y).mean(0) + (0 if d_statistics is None else d_statistics[_SCALE] * scale / len(y))
        dx = scale * (dy - dy.mean(0) - y * tilt / rms**2)
        return dx * (y != -statistics[_MEAN] * scale) if rectify else dx, None, None, None


def _run(settings: tuple, source: Tensor, y: Tensor | None, statistics: Tensor) -> Tensor:
    rows, columns = source.shape
    num_blocks = -(-rows // max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // columns))
    result, sums = (
        aligned_empty(rows * columns).reshape(rows, columns),
        np.zeros((2 * num_blocks, columns), np.float32),
    )
    arrays = as_array(source), result, None if y is None else as_array(y), as_array(statistics), sums
    threads = min(torch.get_num_threads(), num_blocks)
    import_module(".._kernels", __package__).batch_norm(threads, *settings, *arrays)
    return torch.from_numpy(result)
