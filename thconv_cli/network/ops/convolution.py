"""The op that holds nearly all the work. Affine and TDNN layers are convolutions of height 1."""

from collections.abc import Sequence
from dataclasses import field
from math import gcd, inf

import numpy as np

from ...backends.base import Array, Epilogue, KernelOptions, PackedWeights
from ...errors import ThconvError
from ...plan.frames import compile_for_frames
from ...plan.model import ConvolutionModel
from .base import Op, Site, Tap
from .times import Window

# TDNN layers hold most of a network's weights. Their largest Winograd tiles take 3.5 times the memory,
# and measured only 3% faster over a whole TDNN-F than those that take twice.
_MAX_TDNN_WEIGHT_GROWTH = 2
_MAX_POOLED_WEIGHT_GROWTH = 2.5  # many streams share the weights, and their pieces suit tiles of 4 frames


class ConvOp(Op):
    """A second input, if there is one, is the epilogue's residual."""

    model: ConvolutionModel
    params: np.ndarray
    epilogue: Epilogue = field(default_factory=Epilogue)
    keeps_zeros: bool = False  # frames of zeros must give exact zeros, which rules out Winograd's tiles
    packed: PackedWeights = field(default_factory=PackedWeights)  # shared by all programs that bind this op

    def __post_init__(self) -> None:
        shape, bias = (self.model.param_rows, self.model.param_cols), self.epilogue.bias
        if self.params.shape != shape:
            raise ThconvError(f"its parameters have the shape {self.params.shape}, but it needs {shape}")
        if bias is not None and len(bias) != shape[0]:
            raise ThconvError(f"its bias has {len(bias)} entries, but it needs {shape[0]}")

    @classmethod
    def over_time(cls, time_offsets: Sequence[int], params: np.ndarray, epilogue: Epilogue) -> "ConvOp":
        """The layer that multiplies `params` by the frames at these offsets, appended in this order."""
        if not time_offsets or params.shape[1] % len(time_offsets):
            raise ThconvError(f"its {params.shape[1]} columns do not suit {len(time_offsets)} time offsets")
        num_rows, input_dim = len(params), params.shape[1] // len(time_offsets)
        offsets = [(offset, 0) for offset in sorted(time_offsets)]
        model = ConvolutionModel(input_dim, num_rows, 1, 1, 1, offsets, time_offsets)
        model.validate()
        if list(time_offsets) != sorted(time_offsets):
            by_offset = params.reshape(num_rows, -1, input_dim)
            params = by_offset.take(np.argsort(time_offsets), axis=1).reshape(num_rows, -1)
        return cls(model, params, epilogue)

    @property
    def is_affine(self) -> bool:
        """Whether it is a plain matrix product with one frame."""
        return self.model.offsets == ((0, 0),) and self.model.height_in == self.model.height_out == 1

    @property
    def window(self) -> Window:
        return Window(self.model.all_time_offsets, self.model.required_time_offsets)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {"weight": self.params} | ({} if self.epilogue.bias is None else {"bias": self.epilogue.bias})

    @property
    def multiply_adds(self) -> int:
        return self.params.size * self.model.height_out

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.model.output_dim

    def bind(self, site: Site) -> "BoundConvolution":
        return BoundConvolution(self, site)


class BoundConvolution:
    """Lays frames out as a kernel takes them. Only the kernel holds the weights."""

    def __init__(self, op: ConvOp, site: Site) -> None:
        offsets = op.model.all_time_offsets
        step_out = site.time_step or op.model.time_offsets_modulus or 1
        self._backend = site.backend
        self._first_offset = offsets[0]
        self._step_in = gcd(step_out, op.model.time_offsets_modulus)
        self._block = step_out // self._step_in  # the input frames that the kernel views as one
        self._span = (offsets[-1] - offsets[0]) // step_out  # in blocks
        computation = compile_for_frames(op.model, step_out, site.num_times, site.num_images).computation
        growth = _MAX_TDNN_WEIGHT_GROWTH if site.num_images == 1 else _MAX_POOLED_WEIGHT_GROWTH
        growth = 0 if op.keeps_zeros else growth if op.model.height_out == 1 else inf
        options = KernelOptions(growth, forward_only=True, shared=op.packed)
        self.kernel = site.backend.prepare(computation, op.params, op.epilogue, options)

    def __call__(self, times: range, inputs: Sequence[Tap]) -> Array:
        first, num_blocks = times[0] + self._first_offset, len(times) + self._span
        x = inputs[0].read(range(first, first + num_blocks * self._block * self._step_in, self._step_in))
        num_images = x.shape[1]
        if self._block > 1:
            x = self._backend.contiguous(x.reshape(num_blocks, self._block, num_images, -1).swapaxes(1, 2))
        residual = inputs[1].read(times).reshape(len(times) * num_images, -1) if len(inputs) > 1 else None
        y = self.kernel.forward(x.reshape(num_blocks * num_images, -1), num_images, residual=residual)
        return y.reshape(len(times), num_images, -1)
