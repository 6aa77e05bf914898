"""A form's passes as one differentiable operation."""

from typing import Any

import torch
from torch import Tensor

from .passes import Form
from .settings import borrowed_settings


def convolve(
    form: Form, x: Tensor, params: Tensor, bias: Tensor | None, num_images: int, allow_tf32: bool
) -> Tensor:
    """`form.forward`, with `params` in Kaldi's layout. Under autocast it runs in autocast's type."""
    device = x.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
        x, params, bias = x.to(dtype), params.to(dtype), None if bias is None else bias.to(dtype)
    return _Convolve.apply(x, params, bias, form, num_images, allow_tf32)


class _Convolve(torch.autograd.Function):
    """torch could differentiate the forward pass itself, but would keep every gathered patch until the
    backward pass, and would run that in whatever precision the process then has."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        params: Tensor,
        bias: Tensor | None,
        form: Form,
        num_images: int,
        allow_tf32: bool,
    ) -> Tensor:
        ctx.save_for_backward(x, params)
        ctx.call = form, num_images, allow_tf32
        with borrowed_settings(allow_tf32):
            y = form.forward(x, form.weights(params), bias, num_images)
        return y.detach()  # torch would refuse an in-place ReLU on a view that was made in here

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, params), (form, num_images, allow_tf32) = ctx.saved_tensors, ctx.call
        by_x, by_params, by_bias = ctx.needs_input_grad[:3]
        with borrowed_settings(allow_tf32):
            dx = form.backward_data(dy, form.weights(params), num_images) if by_x else None
            dw = form.backward_params(x, dy, num_images) if by_params else None
        db = dy.reshape(-1, len(params)).sum(0) if by_bias else None
        return dx, dw, db, None, None, None
