"""The default backend: C kernels in a direct and a Winograd form, for this CPU's instruction set."""

from collections.abc import Sequence

import numpy as np

from ...plan.computation import ConvolutionComputation
from ..base import Backend
from ..isa import choose_isa
from ..kernel import Epilogue, Kernel, KernelOptions
from ..step import Instruction, Ring, Step


class NativeBackend(Backend):
    name = "native"
    frees_the_gil = True
    splices_frames = False

    def __init__(self, algorithm: str = "auto", num_threads: int = 1, precision: str = "float") -> None:
        self.precision = precision
        self.algorithm = algorithm
        self.num_threads = num_threads
        self.isa = choose_isa()
        self.description = f"native ({self.isa}, {self._details})"

    def bind_step(self, rings: Sequence[Ring], code: Sequence[Instruction]) -> Step:
        from .step import NativeStep

        return NativeStep(rings, code, self.isa, self.num_threads)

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
