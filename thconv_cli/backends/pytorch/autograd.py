"""The three passes as differentiable operations, each with the other two for its derivatives.

In float32 on the CPU they run on the native kernels, and otherwise on torch's. They take `frames` and
outputs as (time, image, column). A layer is named by a string, which is all that a compiled graph can hold.
"""

import json
from collections.abc import Callable
from dataclasses import astuple
from functools import lru_cache
from inspect import signature
from math import gcd
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...errors import ThconvError
from ...plan.frames import compile_for_frames
from ...plan.limits import DEFAULT_MAX_MEMORY_MB
from ...plan.model import ConvolutionModel
from ..isa import available_isas
from ..kernel import Epilogue, Kernel
from ..native import NativeBackend
from .passes import choose_form
from .settings import borrowed_settings

_TYPICAL_ROWS = 400
_HAS_KERNELS = bool(available_isas())
_FORWARD, _BY_FRAMES, _BY_WEIGHT = range(3)


def name_layer(
    model: ConvolutionModel,
    step: int,
    max_memory_mb: float = DEFAULT_MAX_MEMORY_MB,
    *,
    algorithm: str | None = "auto",
) -> str:
    """For outputs `step` apart. `algorithm` is that of the native kernels, or None to use only torch's."""
    return json.dumps([astuple(model), step, max_memory_mb, algorithm], default=int)


def convolve(layer: str, frames: Tensor, weight: Tensor, bias: Tensor | None, allow_tf32: bool) -> Tensor:
    """Every output that the frames allow. Those start at the first offset, on the grid that the layer reads.

    Under autocast the result has autocast's type.
    """
    device = frames.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
        frames, weight, bias = frames.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
    return _apply(frames, weight, bias, layer, _FORWARD, 0, allow_tf32)


def refuse_tracing() -> None:
    if torch.jit.is_tracing():
        raise ThconvError(
            "torch.jit.trace would fix the length: use torch.export, or `thconv export` for ONNX"
        )


def suits_kernels(tensor: Tensor) -> bool:
    return _HAS_KERNELS and tensor.is_cpu and tensor.dtype == torch.float32


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().resolve_neg().contiguous().numpy()


class _Layer:
    def __init__(self, name: str) -> None:
        fields, step, max_memory_mb, self.algorithm = json.loads(name)
        self.model = ConvolutionModel(*fields)
        self.computation = compile_for_frames(
            self.model, step, -(-_TYPICAL_ROWS // step), 1, max_memory_mb
        ).computation
        self.passes = choose_form(self.computation)
        self.block = step // gcd(step, self.model.time_offsets_modulus)  # the frames that make one row

    def result_shape(self, which: int, first: Tensor, num_frames: int) -> tuple[int, ...]:
        if which == _FORWARD:
            return first.shape[0] // self.block - self.passes.span, first.shape[1], self.model.output_dim
        return (
            (num_frames, first.shape[1], self.model.input_dim)
            if which == _BY_FRAMES
            else self.computation.params_shape
        )

    def rows(self, frames: Tensor) -> Tensor:
        whole = frames[: len(frames) // self.block * self.block]
        return whole.unflatten(0, (-1, self.block)).transpose(1, 2).reshape(-1, self.computation.input_dim)

    def frames(self, rows: Tensor, num_images: int, num_frames: int) -> Tensor:
        frames = rows.reshape(-1, num_images, self.block, self.model.input_dim).transpose(1, 2).flatten(0, 1)
        return frames if len(frames) == num_frames else pad(frames, (0, 0, 0, 0, 0, num_frames - len(frames)))

    def run(
        self, which: int, first: Tensor, second: Tensor, bias: Tensor | None, images: int, allow_tf32: bool
    ) -> Tensor:
        """On matrices as a `Kernel` takes them."""
        tensors = (first, second) if bias is None else (first, second, bias)
        if self.algorithm and all(map(suits_kernels, tensors)):
            a, b, *vector = map(as_array, tensors)
            kernel = self._kernel(np.zeros((0, 0)) if which == _BY_WEIGHT else b, *vector)
            if which == _BY_WEIGHT:
                return torch.from_numpy(kernel.backward_params(a, b, images))
            return torch.from_numpy(
                (kernel.forward if which == _FORWARD else kernel.backward_data)(a, images)
            )
        with borrowed_settings(allow_tf32):
            if which == _BY_WEIGHT:
                return self.passes.backward_params(first, second, images)
            if which == _BY_FRAMES:
                return self.passes.backward_data(first, self.passes.weights(second), images)
            return self.passes.forward(first, self.passes.weights(second), bias, images)

    def _kernel(self, params: np.ndarray, bias: np.ndarray | None = None) -> Kernel:
        return NativeBackend(self.algorithm, torch.get_num_threads()).prepare(
            self.computation, params, Epilogue(bias)
        )


_layer = lru_cache(256)(_Layer)


def _run_pass(
    first: Tensor,
    second: Tensor,
    bias: Tensor | None,
    name: str,
    which: int,
    num_frames: int,
    allow_tf32: bool,
) -> Tensor:
    """Operands: frames and weight, the output's derivative and weight, or frames and that derivative."""
    layer, images = _layer(name), first.shape[1]
    if which == _FORWARD and second.shape != layer.computation.params_shape:
        raise ThconvError(
            f"the weight has the shape {tuple(second.shape)}, but must have {layer.computation.params_shape}"
        )
    a = first.flatten(0, 1) if which == _BY_FRAMES else layer.rows(first)
    result = layer.run(
        which, a, second.flatten(0, 1) if which == _BY_WEIGHT else second, bias, images, allow_tf32
    )
    if which == _BY_FRAMES:
        result = layer.frames(result, images, num_frames)
    # torch would refuse an in-place ReLU on a view that was made in here.
    return result.reshape(layer.result_shape(which, first, num_frames)).contiguous().detach()


# torch would work this out at each call, which takes a twentieth of a small network's step.
_run_pass.__signature__ = signature(_run_pass)  # type: ignore[attr-defined]


class _Pass(torch.autograd.Function):
    """The operator below serves compiled graphs; this serves `torch.func`, and loads no compiler."""

    forward = staticmethod(_run_pass)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.name, ctx.which, _, ctx.allow_tf32 = inputs[3:]

    @staticmethod
    def backward(ctx: Any, deriv: Tensor) -> tuple[Tensor | None, ...]:
        first, second = ctx.saved_tensors

        def run(which: int, a: Tensor, b: Tensor) -> Callable[[], Tensor]:
            return lambda: _apply(a, b, None, ctx.name, which, first.shape[0], ctx.allow_tf32)

        derivatives = {
            _FORWARD: (run(_BY_FRAMES, deriv, second), run(_BY_WEIGHT, first, deriv)),
            _BY_FRAMES: (run(_FORWARD, deriv, second), run(_BY_WEIGHT, deriv, first)),
            _BY_WEIGHT: (run(_BY_FRAMES, second, deriv), run(_FORWARD, first, deriv)),
        }[ctx.which] + (lambda: deriv.sum((0, 1)).reshape(-1, second.shape[0]).sum(0),)
        return *(
            f() if wanted else None for f, wanted in zip(derivatives, ctx.needs_input_grad, strict=False)
        ), *[None] * 4

    @staticmethod
    def vmap(info: Any, axes: tuple, *inputs: Any) -> tuple[Tensor, int]:
        def sample(number: int) -> list[Any]:
            return [
                x if axis is None else x.select(axis, number) for x, axis in zip(inputs, axes, strict=True)
            ]

        return torch.stack([_Pass.apply(*sample(number)) for number in range(info.batch_size)]), 0


_operator = torch.library.custom_op("thconv::convolution_pass", _run_pass, mutates_args=())
_operator.register_autograd(_Pass.backward, setup_context=_Pass.setup_context)


@_operator.register_fake
def _(
    first: Tensor, second: Tensor, bias: Tensor | None, name: str, which: int, num_frames: int, _: bool
) -> Tensor:
    return first.new_empty(_layer(name).result_shape(which, first, num_frames))


def _apply(first: Tensor, *others: Any) -> Tensor:
    is_symbolic = torch.compiler.is_compiling() or type(first) not in (Tensor, torch.nn.Parameter)
    return _operator(first, *others) if is_symbolic else _Pass.apply(first, *others)
