"""Kaldi's time-height convolution as a torch module."""

from ..backends.pytorch import autograd  # isort: skip (first, since it says how to install torch)

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ..errors import ThconvError
from ..plan.limits import DEFAULT_MAX_MEMORY_MB
from ..plan.model import ConvolutionModel
from .frames import FrameRows


class TimeHeightConv(nn.Module):
    """(batch, frames, model.input_dim) to (batch, rows, model.output_dim), as `thconv forward` on a model.

    `weight` is Kaldi's parameter matrix, (num_filters_out, offsets * num_filters_in). It starts as a copy
    of `params` or, as in Kaldi, Gaussian with variance 1 / columns. `bias` is a vector with an entry for
    each filter, True for zeros, or False for none.
    """

    def __init__(
        self,
        model: ConvolutionModel,
        params: ArrayLike | None = None,
        bias: ArrayLike | bool | None = True,
        *,
        edges: str = "repeat",
        frame_subsampling_factor: int = 1,
        max_memory_mb: float = DEFAULT_MAX_MEMORY_MB,
        allow_tf32: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(model, ConvolutionModel):
            raise ThconvError(f"expected a ConvolutionModel, not a {type(model).__name__}")
        self.model = model
        self.allow_tf32 = allow_tf32
        self._rows = FrameRows(model, edges, frame_subsampling_factor, max_memory_mb)
        self._margins = tuple(self._rows.margins)
        self._dims = model.input_dim, model.output_dim
        self._layer = autograd.name_layer(model, frame_subsampling_factor, max_memory_mb)
        shape = model.param_rows, model.param_cols
        drawn_or_given = torch.randn(shape) / model.param_cols**0.5 if params is None else params
        self.weight = _parameter("the parameter matrix", drawn_or_given, shape)
        if bias is True:
            bias = torch.zeros(shape[0])
        self.bias = None if bias is None or bias is False else _parameter("the bias", bias, shape[:1])

    def forward(self, x: Tensor) -> Tensor:
        """A matrix is taken as one utterance, and gives a matrix."""
        autograd.refuse_tracing()
        if x.ndim == 2:
            return self.forward(x[None])[0]
        input_dim, output_dim = self._dims
        if x.ndim != 3 or x.shape[2] != input_dim:
            raise ThconvError(
                f"the input has the shape {tuple(x.shape)}, but must be (batch, frames, {input_dim})"
            )
        batch, num_frames, _ = x.shape
        if not torch.compiler.is_compiling() and not batch * (
            num_rows := self._rows.output_shape(num_frames)[0]
        ):
            return x.new_zeros(batch, num_rows, output_dim)
        first, beyond, step, before, after = self._margins
        times = torch.arange(first, num_frames + beyond, step, device=x.device)
        frames = x.transpose(0, 1).index_select(0, times.clamp(0, num_frames - 1))
        if first < -before or beyond > after:
            frames = frames.masked_fill(((times < -before) | (times >= num_frames + after))[:, None, None], 0)
        return autograd.convolve(self._layer, frames, self.weight, self.bias, self.allow_tf32).transpose(0, 1)

    def extra_repr(self) -> str:
        return self.model.info()


def _parameter(what: str, values: ArrayLike, shape: tuple[int, ...]) -> nn.Parameter:
    tensor = values.detach().clone() if isinstance(values, Tensor) else torch.tensor(np.array(values, float))
    if tensor.shape != shape:
        raise ThconvError(f"{what} has the shape {tuple(tensor.shape)}, but must have {shape}")
    return nn.Parameter(tensor.to(torch.get_default_dtype()).contiguous())
