"""What a backend offers: arrays on its device, and the three passes of a computation.

A backend knows arithmetic but not time. Padding, edges and chunks are written once, above it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from math import inf
from typing import Any, Literal, TypeAlias

import numpy as np

from ..plan.computation import ConvolutionComputation
from ..records import Record, Value
from .array_ops import Array as Array
from .array_ops import ArrayOps
from .batching import Batching
from .fixed16 import gains_from_fixed16
from .repeated import Repeated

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


class PackedWeights(dict[Hashable, Any]):
    """By form, for the kernels of one set of parameters to share. A copy starts empty."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PackedWeights, ()


class KernelOptions(Value):
    max_weight_growth: float = inf  # use no method whose weights take more than this times the parameters'
    forward_only: bool = False  # no other pass will run, so the parameters may go once they are packed
    shared: PackedWeights | None = None
    fixed16: bool = False  # for the forward pass; `prepare` sets it from the backend's precision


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


class Backend(ArrayOps, ABC):
    """Makes kernels and holds arrays. The defaults suit a backend whose arrays are NumPy's."""

    name: str  # as --backend spells it
    description: str  # for the log: "native (avx2, 2 threads)"
    num_threads: int
    precision = "float"
    batching = Batching()

    @property
    def _details(self) -> str:
        threads = f"{self.num_threads} thread{'s' * (self.num_threads > 1)}"
        return threads if self.precision == "float" else f"{threads}, {self.precision}"

    def prepare(
        self,
        computation: ConvolutionComputation,
        params: np.ndarray,
        epilogue: Epilogue | None = None,
        options: KernelOptions | None = None,
    ) -> Kernel:
        """Bind weights, (num_filters_out, taps * num_filters_in), which the caller then leaves unchanged.

        The computation's frame and image counts say only what size of call to tune for. Each pass
        packs its weights when it first runs.
        """
        fixed16 = self.precision == "fixed16" and gains_from_fixed16(computation)
        options = replace(options or KernelOptions(), fixed16=fixed16)
        return self._kernel(computation, self.upload(params), epilogue or Epilogue(), options)

    @abstractmethod
    def _kernel(
        self, computation: ConvolutionComputation, params: Array, epilogue: Epilogue, options: KernelOptions
    ) -> Kernel: ...

    def upload(self, array: np.ndarray) -> Array:
        array = np.ascontiguousarray(array, dtype=np.float32)
        return array if array.flags.aligned else array.copy()

    def download(self, array: Array) -> np.ndarray:
        return array

    def download_later(self, array: Array) -> Callable[[], np.ndarray]:
        """Start the copy, and return what waits for it. The result is to be copied on, not kept."""
        result = self.download(array)
        return lambda: result

    def repeated(self, function: Callable[..., Sequence[Array]]) -> Repeated:
        """For a function of arrays that is called again and again, and that depends on nothing else."""
        return Repeated(self, function)

    def synchronize(self) -> None:
        """Wait for all that has been asked of the device, as a timer must."""

    def running(self) -> AbstractContextManager[None]:
        """Encloses row operations: the backend's settings hold, and a full device is a ThconvError."""
        return nullcontext()
