"""The default backend: C kernels in a direct and a Winograd form, for this CPU's instruction set."""

from collections.abc import Callable, Sequence

import numpy as np

from ...plan.computation import ConvolutionComputation
from ..base import Array, Backend, Epilogue, Kernel, KernelOptions
from ..isa import choose_isa
from ..repeated import Repeated


class NativeBackend(Backend):
    name = "native"

    def __init__(self, algorithm: str = "auto", num_threads: int = 1, precision: str = "float") -> None:
        self.precision = precision
        self.algorithm = algorithm
        self.num_threads = num_threads
        self.isa = choose_isa()
        self.description = f"native ({self.isa}, {self._details})"

    def repeated(self, function: Callable[..., Sequence[Array]]) -> Repeated:
        from .replay import Replayed

        return Replayed(self, function, self.isa, self.num_threads)

    def lstm_cell(self, x: Array, peepholes: Array) -> Array:
        return super().lstm_cell(x, peepholes) if isinstance(x, np.ndarray) else x.lstm_cell(peepholes)

    def _kernel(
        self,
        computation: ConvolutionComputation,
        params: np.ndarray,
        epilogue: Epilogue,
        options: KernelOptions,
    ) -> Kernel:
        from .kernel import NativeKernel  # needs the extension, which choose_isa has found by now

        return NativeKernel(
            computation, params, epilogue, options, self.algorithm, self.isa, self.num_threads
        )
