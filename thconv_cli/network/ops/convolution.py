"""The op that holds nearly all the work. Affine and TDNN layers are convolutions of height 1."""

from collections.abc import Sequence
from dataclasses import field
from math import gcd

import numpy as np

from ...backends.array_ops import Array
from ...backends.kernel import Epilogue
from ...errors import ThconvError
from ...plan.model import ConvolutionModel
from .base import Op, Site, Tap
from .times import Window


class ConvOp(Op):
    """A second input, if there is one, is the epilogue's residual."""

    model: ConvolutionModel
    params: np.ndarray
    epilogue: Epilogue = field(default_factory=Epilogue)
    keeps_zeros: bool = False  # frames of zeros must give exact zeros, which rules out Winograd's tiles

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

    def layout(self, time_step: int, shift: int = 0) -> tuple[int, range, int]:
        """How a kernel makes outputs `time_step` apart, which is 0 for a single one.

        That is its own step, the offsets of the frames that it takes for one output, and how many of those
        it views as one row. Offsets 0 and 1 at step 3 give (3, range(0, 3), 3).
        """
        offsets, modulus = self.model.all_time_offsets, self.model.time_offsets_modulus
        step, first = time_step or modulus or 1, offsets[0] + shift
        stop = first + ((offsets[-1] - offsets[0]) // step + 1) * step
        return step, range(first, stop, gcd(step, modulus)), step // gcd(step, modulus)

    def bind(self, site: Site) -> "BoundConvolution":
        return BoundConvolution(self, site)


class BoundConvolution:
    """Lays frames out as a kernel takes them. Only the kernel holds the weights."""

    def __init__(self, op: ConvOp, site: Site) -> None:
        step, self._frames, self._block = op.layout(site.time_step)
        self._backend = site.backend
        self.kernel = site.kernel(op, step, site.loop_width)

    def __call__(self, times: range, inputs: Sequence[Tap]) -> Array:
        frames = self._frames
        x = inputs[0].read(range(times[0] + frames.start, times[-1] + frames.stop, frames.step))
        num_blocks = len(x) // self._block
        num_images = x.shape[1]
        if self._block > 1:
            x = self._backend.contiguous(x.reshape(num_blocks, self._block, num_images, -1).swapaxes(1, 2))
        residual = inputs[1].read(times).reshape(len(times) * num_images, -1) if len(inputs) > 1 else None
        y = self.kernel.forward(x.reshape(num_blocks * num_images, -1), num_images, residual=residual)
        return y.reshape(len(times), num_images, -1)
