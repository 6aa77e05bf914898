"""Ops that make each output frame from their inputs at the same time.

They use only the backend's row operations, arithmetic operators, slices, `reshape` and `sum`, which mean the
same for NumPy's arrays and for torch's. Columns are the last axis.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...backends.base import Array, Backend
from .base import Function, Op, Site, Tap
from .times import Window

FLOORS = {"relu": 0.0, "softmax": 1e-20}  # Kaldi keeps the log of a softmax finite


class FrameOp(Op):
    def bind(self, site: Site) -> Function:
        return lambda times, inputs: self.apply(site.backend, *(tap.read(times) for tap in inputs))

    @abstractmethod
    def apply(self, backend: Backend, *inputs: Array) -> Array: ...


def in_blocks(x: Array, block_dim: int) -> Array:
    """(time, image, column) as (time, image, block, column of the block)."""
    return x.reshape(*x.shape[:2], -1, block_dim)


def from_blocks(x: Array) -> Array:
    return x.reshape(*x.shape[:2], -1)


@dataclass(frozen=True)
class Identity(FrameOp):
    def apply(self, backend: Backend, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class IfDefined(FrameOp):
    """The input where it is computable, and zero elsewhere."""

    @property
    def window(self) -> Window:
        return Window(required=())

    def apply(self, backend: Backend, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Activation(FrameOp):
    function: Literal["relu", "sigmoid", "tanh", "exp", "softmax", "log_softmax"]

    def apply(self, backend: Backend, x: Array) -> Array:
        y = x if self.function == "relu" else getattr(backend, self.function)(x)
        return backend.at_least(y, FLOORS[self.function]) if self.function in FLOORS else y


@dataclass(frozen=True, eq=False)
class ScaleOffset(Op):
    """x * scale + offset. Each vector repeats along the columns; None leaves it out."""

    scale: np.ndarray | None = None
    offset: np.ndarray | None = None

    def bind(self, site: Site) -> Function:
        scale, offset = (None if v is None else site.backend.upload(v) for v in (self.scale, self.offset))

        def function(times: range, inputs: Sequence[Tap]) -> Array:
            x = inputs[0].read(times)
            if scale is not None:
                x = from_blocks(in_blocks(x, len(scale)) * scale)
            if offset is not None:
                x = from_blocks(in_blocks(x, len(offset)) + offset)
            return x

        return function


@dataclass(frozen=True)
class Sum(FrameOp):
    weights: tuple[float, ...]

    def apply(self, backend: Backend, *inputs: Array) -> Array:
        first, *rest = (x if w == 1 else x * w for w, x in zip(self.weights, inputs, strict=True))
        return sum(rest, first)


@dataclass(frozen=True)
class Append(FrameOp):
    def output_dim(self, input_dims: Sequence[int]) -> int:
        return sum(input_dims)

    def apply(self, backend: Backend, *inputs: Array) -> Array:
        return backend.concat(inputs, -1)


@dataclass(frozen=True)
class DimRange(FrameOp):
    start: int
    dim: int

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.dim

    def apply(self, backend: Backend, x: Array) -> Array:
        return x[..., self.start : self.start + self.dim]


@dataclass(frozen=True, eq=False)
class Permute(FrameOp):
    column_map: np.ndarray

    def apply(self, backend: Backend, x: Array) -> Array:
        return backend.take(x, self.column_map, -1)


@dataclass(frozen=True)
class SumBlock(FrameOp):
    block_dim: int
    scale: float

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.block_dim

    def apply(self, backend: Backend, x: Array) -> Array:
        return in_blocks(x, self.block_dim).sum(2) * self.scale


@dataclass(frozen=True)
class Normalize(FrameOp):
    """Scales each block to a root mean square of `target_rms`, and may append the log of what that was."""

    block_dim: int
    target_rms: float
    add_log_stddev: bool

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return input_dims[0] // self.block_dim * (self.block_dim + self.add_log_stddev)

    def apply(self, backend: Backend, x: Array) -> Array:
        blocks = in_blocks(x, self.block_dim)
        mean_square = (blocks * blocks).sum(-1)[..., None] / (self.block_dim * self.target_rms**2)
        divisor = backend.at_least(mean_square, 2.0**-66) ** 0.5
        blocks = blocks / divisor
        if self.add_log_stddev:
            blocks = backend.concat([blocks, backend.log(divisor * self.target_rms)], -1)
        return from_blocks(blocks)


@dataclass(frozen=True)
class Moments(FrameOp):
    """[1, x] or [1, x, x^2]: summed over frames, they are the count and the statistics."""

    with_squares: bool

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return 1 + input_dims[0] * (1 + self.with_squares)

    def apply(self, backend: Backend, x: Array) -> Array:
        ones = backend.zeros((*x.shape[:2], 1)) + 1
        return backend.concat([ones, x, x * x] if self.with_squares else [ones, x], -1)


@dataclass(frozen=True)
class Statistics(FrameOp):
    """Summed Moments, turned into copies of the log count, then the means, then perhaps the deviations."""

    num_log_counts: int
    with_stddevs: bool
    variance_floor: float

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.num_log_counts + input_dims[0] - 1

    def apply(self, backend: Backend, x: Array) -> Array:
        count = x[..., :1]
        means = x[..., 1:] / count
        parts = [means]
        if self.with_stddevs:
            half = means.shape[-1] // 2
            mean, mean_square = means[..., :half], means[..., half:]
            parts = [mean, backend.at_least(mean_square - mean * mean, self.variance_floor) ** 0.5]
        return backend.concat([backend.log(count)] * self.num_log_counts + parts, -1)
