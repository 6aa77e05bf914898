"""What a backend offers: arrays on its device, the three passes of a computation, and a network's step.

A backend knows arithmetic but not time. Padding, edges and chunks are written once, above it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..plan.computation import ConvolutionComputation
from .array_ops import Array, ArrayOps
from .batching import Batching
from .kernel import Epilogue, Kernel, KernelOptions
from .precision import FLOAT, PRECISIONS
from .step import Instruction, Ring, Step


class Backend(ArrayOps, ABC):
    """Makes kernels and holds arrays. The defaults suit a backend whose arrays are NumPy's."""

    name: str  # as --backend spells it
    description: str  # for the log: "native (avx2, 2 threads)"
    num_threads: int
    precision = "float"
    batching = Batching()
    frees_the_gil = False  # whether a whole step is one call, on the threads that `kernel_threads` gives it
    splices_frames = True  # whether a step's kernels take all that one output reads as one row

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
        precision = PRECISIONS[self.precision]
        options = replace(
            options or KernelOptions(), precision=precision if precision.applies_to(computation) else FLOAT
        )
        return self._kernel(computation, self.upload(params), epilogue or Epilogue(), options)

    @abstractmethod
    def _kernel(
        self, computation: ConvolutionComputation, params: Array, epilogue: Epilogue, options: KernelOptions
    ) -> Kernel: ...

    def bind_step(self, rings: Sequence[Ring], code: Sequence[Instruction]) -> Step:
        """What runs a step program, whose kernels are this backend's."""
        from .array_step import ArrayStep

        return ArrayStep(self, rings, code)
