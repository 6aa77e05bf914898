"""Kernels and transfers. A GPU and torch's CPU device run the same lines, but for pinning and waiting."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import get_ident

import numpy as np
import torch
from torch import Tensor

from ...errors import Option
from ...plan.computation import ConvolutionComputation
from ..base import Backend
from ..batching import Batching, OutOfDeviceMemory
from ..kernel import Epilogue, Kernel, KernelOptions, Pass
from ..step import Instruction, Ring, Step
from .array_ops import TorchArrayOps
from .device import is_full
from .graphs import CapturedStep
from .passes import choose_form
from .settings import borrowed_settings

# 128 MB a matrix on a GPU: 13,000 frames of a CNN-TDNN's widest layer. A CPU stays nearer its cache.
_GPU_BATCH_VALUES = 1 << 25
_CPU_BATCH_VALUES = 1 << 21


class TorchBackend(TorchArrayOps, Backend):
    name = "torch"

    def __init__(self, device: torch.device | str, num_threads: int = 1, allow_tf32: bool = False) -> None:
        self.device = torch.device(device)
        self.num_threads = num_threads
        self._allow_tf32 = allow_tf32
        self._thread_inside: int | None = None  # so that a network's layers need not each check the settings
        self._on_gpu = self.device.type == "cuda"
        self.batching = Batching(_GPU_BATCH_VALUES if self._on_gpu else _CPU_BATCH_VALUES)
        details = self._details
        if self._on_gpu:
            details = f"{torch.cuda.get_device_name(self.device)}, {'TF32' if allow_tf32 else 'float32'}"
        self.description = f"torch ({self.device}, {details})"

    def _kernel(
        self, computation: ConvolutionComputation, params: Tensor, epilogue: Epilogue, options: KernelOptions
    ) -> Kernel:
        return TorchKernel(self, computation, params, epilogue)

    def bind_step(self, rings: Sequence[Ring], code: Sequence[Instruction]) -> Step:
        with self.running():
            return CapturedStep(self, rings, code) if self._on_gpu else super().bind_step(rings, code)

    def running(self) -> AbstractContextManager[None]:
        return nullcontext() if self._thread_inside == get_ident() else self._outermost_call()

    @contextmanager
    def _outermost_call(self) -> Iterator[None]:
        try:
            current = torch.cuda.device(self.device) if self._on_gpu else nullcontext()  # it is one thread's
            with borrowed_settings(self._allow_tf32, self.num_threads), current:
                self._thread_inside = get_ident()
                try:
                    yield
                finally:
                    self._thread_inside = None
        except RuntimeError as error:
            if not (isinstance(error, torch.OutOfMemoryError) or is_full(error)):
                raise
            said = str(error).partition("\n")[0]
            raise OutOfDeviceMemory(
                f"{self.device} is out of memory: free some (see nvidia-smi), or give "
                f"{Option('use_gpu', 'no')} "
                f"(torch: {said})"
            ) from None

    def upload(self, array: np.ndarray | Tensor) -> Tensor:
        """Returns before the copy ends. torch does not reuse a pinned buffer until then."""
        if isinstance(array, Tensor):
            return array
        with self.running():
            staged = self._host_buffer(array.shape)
            staged.numpy()[...] = array
            return staged.to(self.device, non_blocking=True)

    def download(self, array: Tensor) -> np.ndarray:
        """Into ordinary memory: callers keep results, and pinned buffers are rounded up and scarce."""
        with self.running():
            return torch.empty(array.shape, dtype=self.dtype, device="cpu").copy_(array).numpy()

    def download_later(self, array: Tensor) -> Callable[[], np.ndarray]:
        if not self._on_gpu:
            return super().download_later(array)
        with self.running():
            staged = self._host_buffer(array.shape).copy_(array, non_blocking=True)
            copied = torch.cuda.current_stream().record_event()

        def wait() -> np.ndarray:
            copied.synchronize()
            return staged.numpy()

        return wait

    def synchronize(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize(self.device)

    def _host_buffer(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=self.dtype, device="cpu", pin_memory=self._on_gpu)


class TorchKernel(Kernel):
    """Its weights go to the device once, and stay in Kaldi's layout."""

    def __init__(
        self, backend: TorchBackend, computation: ConvolutionComputation, params: Tensor, epilogue: Epilogue
    ) -> None:
        self._running = backend.running
        self._form = choose_form(computation)
        self._weights = self._form.weights(params)
        self._epilogue = epilogue
        self._bias, self._scale, self._offset = (
            None if vector is None else backend.upload(vector)
            for vector in (epilogue.bias, epilogue.scale, epilogue.offset)
        )

    def forward(
        self, x: Tensor, num_images: int, *, residual: Tensor | None = None, add_to: Tensor | None = None
    ) -> Tensor:
        with self._running():
            y = self._form.forward(x, self._weights, self._bias, num_images)
            if residual is not None and self._epilogue.residual_first:
                y.add_(residual, alpha=self._epilogue.residual_scale)
                residual = None
            if self._epilogue.relu:
                y.relu_()
            self._scale_and_offset(y)
            if residual is not None:
                y.add_(residual, alpha=self._epilogue.residual_scale)
            return _added(y, add_to)

    def backward_data(self, dy: Tensor, num_images: int, *, add_to: Tensor | None = None) -> Tensor:
        with self._running():
            return _added(self._form.backward_data(dy, self._weights, num_images), add_to)

    def backward_params(
        self, x: Tensor, dy: Tensor, num_images: int, *, alpha: float = 1.0, add_to: Tensor | None = None
    ) -> Tensor:
        with self._running():
            dw = self._form.backward_params(x, dy, num_images)
            return _added(dw if alpha == 1 else dw.mul_(alpha), add_to)

    def method(self, which: Pass) -> str:
        return self._form.method(which)

    def _scale_and_offset(self, y: Tensor) -> None:
        """In place, and in one pass over `y`."""
        scale, offset = self._scale, self._offset
        if scale is not None and offset is not None:
            by_filter = y.unflatten(1, (-1, len(scale)))
            torch.addcmul(offset, by_filter, scale, out=by_filter)
        elif scale is not None:
            y.unflatten(1, (-1, len(scale))).mul_(scale)
        elif offset is not None:
            y.unflatten(1, (-1, len(offset))).add_(offset)


def _added(result: Tensor, add_to: Tensor | None) -> Tensor:
    return result if add_to is None else add_to.add_(result)
