"""One convolution bound to its weights, as every backend offers it."""

from abc import ABC, abstractmethod
from math import inf
from typing import Literal, TypeAlias

import numpy as np

from ..records import Record, Value
from .array_ops import Array
from .precision import FLOAT, Precision

Pass: TypeAlias = Literal["forward", "backward-data", "backward-params"]


class Epilogue(Record):
    """What the forward pass does to each sum before it stores it, in this order:

        relu(sum + bias) * scale + offset + residual_scale * residual

    The vectors have one float32 entry an output filter, used at every height. None leaves a part out.
    """

    bias: np.ndarray | None = None
    relu: bool = False
    scale: np.ndarray | None = None
    offset: np.ndarray | None = None
    residual_scale: float = 1.0
    residual_first: bool = False  # add it to the sum instead, before all else


class KernelOptions(Value):
    max_weight_growth: float = inf  # use no method whose weights take more than this times the parameters'
    forward_only: bool = False  # no other pass will run, so the parameters may go once they are packed
    precision: Precision = FLOAT  # of the forward pass; `prepare` sets it


class Kernel(ABC):
    """A computation's steps bound to weights, for any number of frames and images.

    Matrices are 2-D with rows by time, then image. With `span` the greatest time shift, `x` is
    ((T + span) * num_images, height_in * num_filters_in) and `y` is
    (T * num_images, height_out * num_filters_out), for any T >= 1. Columns are adjacent in memory;
    rows need not be. A pass adds to `add_to` and returns it or, given none, returns a new matrix.
    """

    @abstractmethod
    def forward(
        self, x: Array, num_images: int, *, residual: Array | None = None, add_to: Array | None = None
    ) -> Array:
        """The output, through the epilogue. `residual` has its shape; give that or `add_to`, not both."""

    @abstractmethod
    def backward_data(self, dy: Array, num_images: int, *, add_to: Array | None = None) -> Array:
        """The derivative of the bare convolution, without its epilogue, by its input."""

    @abstractmethod
    def backward_params(
        self, x: Array, dy: Array, num_images: int, *, alpha: float = 1.0, add_to: Array | None = None
    ) -> Array:
        """`alpha` times the derivative of the bare convolution by its parameters, in their shape."""

    @abstractmethod
    def method(self, which: Pass) -> str:
        """How that pass runs, for reports: `direct`, or `winograd F(4x5)`. Packs no weights."""

    def pack(self) -> None:  # noqa: B027 (most backends multiply with the parameters as they are)
        """Make the forward pass's weights now, and not at its first call."""
