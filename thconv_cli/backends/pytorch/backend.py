"""Kernels and transfers. A GPU and torch's CPU device run the same lines, but for pinning and waiting."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import get_ident
from typing import Any
from weakref import WeakValueDictionary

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
from .passes import Products, choose_form
from .settings import borrowed_settings

# The widest matrix of a batch may take this share of a GPU's free memory, up to 256 MB: 26,000 frames of a
# CNN-TDNN. A CPU stays nearer its cache.
_SHARE_OF_FREE_MEMORY, _GPU_BATCH_VALUES = 1 / 32, 1 << 26
_CPU_BATCH_VALUES = 1 << 21
_MOST_PINNED_BYTES = 1 << 30


class TorchBackend(TorchArrayOps, Backend):
    name = "torch"

    def __init__(self, device: torch.device | str, num_threads: int = 1, allow_tf32: bool = False) -> None:
        self.device = torch.device(device)
        self.num_threads = num_threads
        self._allow_tf32 = allow_tf32
        self._thread_inside: int | None = None  # so that a network's layers need not each check the settings
        self._on_gpu = self.device.type == "cuda"
        self._pinned: WeakValueDictionary[int, np.ndarray] = (
            WeakValueDictionary()
        )  # results that callers hold
        self.batching = Batching(_CPU_BATCH_VALUES)
        details = self._details
        if self._on_gpu:
            free_values = torch.cuda.mem_get_info(self.device)[0] // 4
            self.batching = Batching(max(1, min(_GPU_BATCH_VALUES, int(free_values * _SHARE_OF_FREE_MEMORY))))
            details = f"{torch.cuda.get_device_name(self.device)}, {'TF32' if allow_tf32 else 'float32'}"
        self.description = f"torch ({self.device}, {details})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pinned": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _pinned=WeakValueDictionary())

    def _kernel(
        self, computation: ConvolutionComputation, params: Tensor, epilogue: Epilogue, options: KernelOptions
    ) -> Kernel:
        return TorchKernel(self, computation, params, epilogue, options.forward_only)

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

    def upload(self, array: np.ndarray) -> Tensor:
        """Returns before the copy ends. torch does not reuse a pinned buffer until then."""
        with self.running():
            staged = self._host_buffer(array.shape)
            staged.numpy()[...] = array
            return staged.to(self.device, non_blocking=True)

    def download(self, array: Tensor) -> np.ndarray:
        """Straight into pinned memory, which is several times as fast, unless callers hold much of that."""
        with self.running():
            held = sum(rows.nbytes for rows in self._pinned.values())
            pinned = self._on_gpu and held + array.nbytes <= _MOST_PINNED_BYTES and len(self._pinned) < 64
            rows = (
                torch.empty(array.shape, dtype=self.dtype, device="cpu", pin_memory=pinned)
                .copy_(array)
                .numpy()
            )
            if pinned:
                self._pinned[id(rows)] = rows
            return rows

    def rounded(self, size: int) -> int:
        """On a GPU, up by less than a quarter: 7, 8, 10, 12, 14, 16, 20, ..."""
        return size + -size % (1 << max(0, int(size).bit_length() - 3)) if self._on_gpu else size

    def synchronize(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize(self.device)

    def _host_buffer(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=self.dtype, device="cpu", pin_memory=self._on_gpu)


class TorchKernel(Kernel):
    """Its weights go to the device once, and stay in Kaldi's layout.

    If no other pass will run, a batch-norm is folded in: relu(sum) * scale + offset, for a positive scale, is
    max(sum * scale + offset, offset). That leaves one pass over the output where there were two.
    """

    def __init__(
        self,
        backend: TorchBackend,
        computation: ConvolutionComputation,
        params: Tensor,
        epilogue: Epilogue,
        forward_only: bool,
    ) -> None:
        self._running, self._form, self._epilogue = backend.running, choose_form(computation), epilogue
        bias, scale, offset, floor = epilogue.bias, epilogue.scale, epilogue.offset, None
        may_fold = forward_only and not epilogue.residual_first
        if may_fold and scale is not None and offset is not None and np.all(np.isfinite(scale) & (scale > 0)):
            with self._running():
                params = params * backend.upload(scale)[:, None]
            bias, scale, offset, floor = offset + (0 if bias is None else bias * scale), None, None, offset
        self._weights = self._form.weights(params)
        is_plain = epilogue.residual_first and epilogue.residual_scale == 1 and bias is None
        self._starts_from_residual = (
            is_plain and isinstance(self._form, Products) and computation.height_out == 1
        )
        self._bias, self._scale, self._offset, self._floor = (
            None if vector is None else backend.upload(vector) for vector in (bias, scale, offset, floor)
        )

    def forward(
        self, x: Tensor, num_images: int, *, residual: Tensor | None = None, add_to: Tensor | None = None
    ) -> Tensor:
        with self._running():
            start = self._bias
            if residual is not None and self._starts_from_residual:
                start, residual = residual, None
            y = self._form.forward(x, self._weights, start, num_images)
            if residual is not None and self._epilogue.residual_first:
                y.add_(residual, alpha=self._epilogue.residual_scale)
                residual = None
            if self._epilogue.relu and self._floor is not None:
                y.unflatten(1, (-1, len(self._floor))).clamp_(min=self._floor)
            elif self._epilogue.relu:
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
