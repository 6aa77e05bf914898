"""The three passes as one differentiable operation."""

from typing import Any

import torch
from torch import Tensor

from .passes import Passes
from .settings import borrowed_settings


def convolve(passes: Passes, x: Tensor, params: Tensor, bias: Tensor | None, allow_tf32: bool) -> Tensor:
    """From (time, image, column) with all its context to the same. Under autocast, in autocast's type."""
    device = x.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
        x, params, bias = x.to(dtype), params.to(dtype), None if bias is None else bias.to(dtype)
    _, num_images, dim = x.shape
    row_dim = passes.computation.input_dim  # a subsampled row holds several frames
    rows = x.unflatten(0, (-1, row_dim // dim)).transpose(1, 2).reshape(-1, row_dim)
    return _Convolve.apply(rows, params, bias, (passes, num_images, allow_tf32)).unflatten(
        0, (-1, num_images)
    )


class _Convolve(torch.autograd.Function):
    """torch could differentiate the forward pass itself, but would keep every gathered patch until the
    backward pass, and would run that in whatever precision the process then has."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, params: Tensor, bias: Tensor | None, call: tuple) -> Tensor:
        ctx.save_for_backward(x, params)
        ctx.call = passes, num_images, allow_tf32 = call
        with borrowed_settings(allow_tf32):
            y = passes.forward(x, passes.weights(params), bias, num_images)
        return y.detach()  # torch would refuse an in-place ReLU on a view that was made in here

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, params), (passes, num_images, allow_tf32) = ctx.saved_tensors, ctx.call
        by_x, by_params, by_bias = ctx.needs_input_grad[:3]
        with borrowed_settings(allow_tf32):
            dx = passes.backward_data(dy, passes.weights(params), num_images) if by_x else None
            dw = passes.backward_params(x, dy, num_images) if by_params else None
        db = dy.reshape(-1, len(params)).sum(0) if by_bias else None
        return dx, dw, db, None
