"""Ops that make each output frame from their inputs at the same time.

They use only the backend's row operations, arithmetic operators, slices, `reshape` and `sum`, which mean the
same for NumPy's arrays and for torch's. Columns are the last axis.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from typing import ClassVar, Literal

import numpy as np

from ...backends.array_ops import Array, ArrayOps
from .base import Function, Op, Site
from .times import Window
from .timing import ByPhase, Either, Timing

FLOORS = {"relu": 0.0, "softmax": 1e-20}  # Kaldi keeps the log of a softmax finite


class FrameOp(Op):
    apply: ClassVar[Callable[..., Array]]  # of the backend, the inputs and, as keywords, the `arrays`

    @property
    def constants(self) -> dict[str, np.ndarray]:
        """The `arrays`, and any others that `apply` can be given ready on a device."""
        return self.arrays

    def bind(self, site: Site) -> Function:
        backend = site.backend
        arrays = {name: backend.upload(array) for name, array in self.arrays.items()}
        return lambda times, inputs: self.apply(backend, *(tap.read(times) for tap in inputs), **arrays)


def in_blocks(x: Array, block_dim: int) -> Array:
    """(time, image, column) as (time, image, block, column of the block)."""
    return x.reshape(*x.shape[:2], -1, block_dim)


def from_blocks(x: Array) -> Array:
    return x.reshape(*x.shape[:2], -1)


class Identity(FrameOp):
    def apply(self, backend: ArrayOps, x: Array) -> Array:
        return x


class IfDefined(FrameOp):
    """The input where it is computable, and zero elsewhere."""

    @property
    def window(self) -> Window:
        return Window(required=())

    def apply(self, backend: ArrayOps, x: Array) -> Array:
        return x


class Failover(FrameOp):
    """The second input where the first, a column of `Ones`, is computable. Elsewhere the third, or zero."""

    @property
    def timing(self) -> Timing:
        return Either()

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return input_dims[1]

    @property
    def constants(self) -> dict[str, np.ndarray]:
        return {"zero": np.zeros(1, np.float32)}

    def apply(
        self, backend: ArrayOps, present: Array, x: Array, *otherwise: Array, zero: Array = 0.0
    ) -> Array:
        return backend.where(present, x, otherwise[0] if otherwise else zero)


class Switch(FrameOp):
    """After a `Phase`, an input for each of its columns: the one whose turn it is."""

    period: int

    @property
    def timing(self) -> Timing:
        return ByPhase(self.period)

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return input_dims[1]

    def apply(self, backend: ArrayOps, phase: Array, y: Array, *others: Array) -> Array:
        for column, x in enumerate(others, 1):
            y = backend.where(phase[..., column : column + 1], x, y)
        return y


class Activation(FrameOp):
    function: Literal["relu", "sigmoid", "tanh", "exp", "softmax", "log_softmax"]

    def apply(self, backend: ArrayOps, x: Array) -> Array:
        y = x if self.function == "relu" else getattr(backend, self.function)(x)
        return backend.at_least(y, FLOORS[self.function]) if self.function in FLOORS else y


class ScaleOffset(FrameOp):
    """x * scale + offset. Each vector repeats along the columns; None leaves it out."""

    scale: np.ndarray | None = None
    offset: np.ndarray | None = None

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: vector for name, vector in vars(self).items() if vector is not None}

    def apply(self, backend: ArrayOps, x: Array, scale: Array = None, offset: Array = None) -> Array:
        if scale is not None:
            x = from_blocks(in_blocks(x, scale.shape[0]) * scale)
        if offset is not None:
            x = from_blocks(in_blocks(x, offset.shape[0]) + offset)
        return x


class Sum(FrameOp):
    weights: tuple[float, ...]

    def apply(self, backend: ArrayOps, *inputs: Array) -> Array:
        first, *rest = (x if w == 1 else x * w for w, x in zip(self.weights, inputs, strict=True))
        return sum(rest, first)


class Append(FrameOp):
    def output_dim(self, input_dims: Sequence[int]) -> int:
        return sum(input_dims)

    def apply(self, backend: ArrayOps, *inputs: Array) -> Array:
        return backend.concat(inputs, -1)


class DimRange(FrameOp):
    """Further inputs only say where it is computable."""

    start: int
    dim: int

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.dim

    def apply(self, backend: ArrayOps, x: Array, *gates: Array) -> Array:
        return x[..., self.start : self.start + self.dim]


class Permute(FrameOp):
    """The columns that the map lists, which may repeat."""

    column_map: np.ndarray

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return len(self.column_map)

    @property
    def constants(self) -> dict[str, np.ndarray]:
        return {"columns": self.column_map}

    def apply(self, backend: ArrayOps, x: Array, columns: Array = None) -> Array:
        return backend.take(x, self.column_map if columns is None else columns, -1)


class SumBlock(FrameOp):
    block_dim: int
    scale: float

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.block_dim

    def apply(self, backend: ArrayOps, x: Array) -> Array:
        return in_blocks(x, self.block_dim).sum(2) * self.scale


class Product(FrameOp):
    """Of the consecutive blocks of `dim` columns."""

    dim: int

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.dim

    def apply(self, backend: ArrayOps, x: Array) -> Array:
        return reduce(mul, (x[..., start : start + self.dim] for start in range(0, x.shape[-1], self.dim)))


class Reduce(FrameOp):
    """One value for each run of `size` adjacent columns."""

    size: int
    function: Literal["sum", "max", "norm"]

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return input_dims[0] // self.size

    def apply(self, backend: ArrayOps, x: Array) -> Array:
        runs = in_blocks(x, self.size)
        if self.function == "norm":
            return backend.at_least((runs * runs).sum(-1), 1e-37) ** 0.5  # at 0 a root has no gradient
        return runs.sum(-1) if self.function == "sum" else backend.largest(runs)


class BlockAffine(FrameOp):
    """Block k of the output is block k of the weight's rows times block k of the input, plus the bias."""

    num_blocks: int
    weight: np.ndarray
    bias: np.ndarray

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {"weight": self.weight, "bias": self.bias}

    @property
    def multiply_adds(self) -> int:
        return self.weight.size

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return len(self.weight)

    def apply(self, backend: ArrayOps, x: Array, weight: Array, bias: Array) -> Array:
        blocks = weight.reshape(self.num_blocks, -1, weight.shape[1]).swapaxes(1, 2)
        products = in_blocks(x, weight.shape[1]).swapaxes(1, 2) @ blocks  # (time, block, image, column)
        return from_blocks(products.swapaxes(1, 2)) + bias


class GruCell(FrameOp):
    """From the update gate, the two terms of the candidate and the last cell, to [candidate, cell]."""

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return 2 * input_dims[0]

    def apply(self, backend: ArrayOps, z: Array, from_input: Array, from_state: Array, last: Array) -> Array:
        h = backend.tanh(from_input + from_state)
        return backend.concat([h, h + z * (last - h)], -1)


class Normalize(FrameOp):
    """Scales each block to a root mean square of `target_rms`, and may append the log of what that was."""

    block_dim: int
    target_rms: float
    add_log_stddev: bool

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return input_dims[0] // self.block_dim * (self.block_dim + self.add_log_stddev)

    def apply(self, backend: ArrayOps, x: Array) -> Array:
        blocks = in_blocks(x, self.block_dim)
        mean_square = (blocks * blocks).sum(-1)[..., None] / (self.block_dim * self.target_rms**2)
        divisor = backend.at_least(mean_square, 2.0**-66) ** 0.5
        blocks = blocks / divisor
        if self.add_log_stddev:
            blocks = backend.concat([blocks, backend.log(divisor * self.target_rms)], -1)
        return from_blocks(blocks)


class Moments(FrameOp):
    """[1, x] or [1, x, x^2]: summed over frames, they are the count and the statistics."""

    with_squares: bool

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return 1 + input_dims[0] * (1 + self.with_squares)

    @property
    def constants(self) -> dict[str, np.ndarray]:
        return {"one": np.ones(1, np.float32)}

    def apply(self, backend: ArrayOps, x: Array, one: Array = None) -> Array:
        one = backend.mask(np.ones(1, bool)) if one is None else one
        ones = backend.where(x[..., :1], one, one)
        return backend.concat([ones, x, x * x] if self.with_squares else [ones, x], -1)


class Statistics(FrameOp):
    """Summed Moments, turned into copies of the log count, then the means, then perhaps the deviations."""

    num_log_counts: int
    with_stddevs: bool
    variance_floor: float

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.num_log_counts + input_dims[0] - 1

    def apply(self, backend: ArrayOps, x: Array) -> Array:
        count = x[..., :1]
        means = x[..., 1:] / count
        parts = [means]
        if self.with_stddevs:
            half = means.shape[-1] // 2
            mean, mean_square = means[..., :half], means[..., half:]
            parts = [mean, backend.at_least(mean_square - mean * mean, self.variance_floor) ** 0.5]
        return backend.concat([backend.log(count)] * self.num_log_counts + parts, -1)
