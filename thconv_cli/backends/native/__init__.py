"""The default backend: C kernels in a direct and a Winograd form, for this CPU's instruction set."""

import numpy as np

from ...plan.computation import ConvolutionComputation
from ..base import Backend, Epilogue, Kernel, KernelOptions
from ..isa import choose_isa


class NativeBackend(Backend):
    name = "native"

    def __init__(self, algorithm: str = "auto", num_threads: int = 1) -> None:
        self.algorithm = algorithm
        self.num_threads = num_threads
        self.isa = choose_isa()
        self.description = f"native ({self.isa}, {num_threads} thread{'s' if num_threads > 1 else ''})"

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
