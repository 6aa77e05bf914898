"""The row operations on tensors. All of them carry gradients."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..array_ops import ArrayOps

_MOST_KEPT = 1 << 14


def on_device(indexes: np.ndarray, device: torch.device) -> Tensor:
    """Without waiting for the device. Short lists, which recur from call to call, stay there."""
    if device.type == "cpu" or indexes.size > _MOST_KEPT:
        return _uploaded(indexes, device)
    return _kept(indexes.astype(np.int64).tobytes(), device).view(indexes.shape)


@lru_cache(256)
def _kept(data: bytes, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return _uploaded(np.frombuffer(data, np.int64).copy(), device)


def _uploaded(indexes: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(indexes)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class TorchArrayOps(ArrayOps):
    device: torch.device
    dtype = torch.float32

    def zeros(self, shape: tuple[int, ...]) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    def empty(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def mask(self, flags: np.ndarray) -> Tensor:
        return on_device(flags.astype(np.int64), self.device).to(self.dtype)

    def contiguous(self, x: Tensor) -> Tensor:
        return x.contiguous()

    def concat(self, arrays: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(arrays), axis)

    def upload_indexes(self, indexes: np.ndarray) -> Tensor:
        return _uploaded(indexes, self.device)

    def copy_all(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        if pairs := [pair for pair in pairs if len(pair[0])]:
            targets, sources = zip(*pairs, strict=True)
            torch._foreach_copy_(targets, sources)

    def split_rows(self, x: Tensor) -> Sequence[Tensor]:
        return torch._foreach_mul(
            x.unbind(), 1
        )  # in a few launches, where a clone of each would take one a row

    def take(self, x: Tensor, indexes: np.ndarray | Tensor, axis: int) -> Tensor:
        return x.index_select(axis, indexes if isinstance(indexes, Tensor) else on_device(indexes, x.device))

    def dot(self, x: Tensor, y: Tensor) -> Tensor:
        return (x * y).sum(-1)

    def at_least(self, x: Tensor, floor: float) -> Tensor:
        return x.relu() if floor == 0 else x.clamp(min=floor)

    def where(self, mask: Tensor, x: Tensor, otherwise: Tensor | float) -> Tensor:
        return torch.where(mask if mask.dtype == torch.bool else mask != 0, x, otherwise)

    def largest(self, x: Tensor) -> Tensor:
        return x.amax(-1)

    def exp(self, x: Tensor) -> Tensor:
        return x.exp()

    def log(self, x: Tensor) -> Tensor:
        return x.log()

    def tanh(self, x: Tensor) -> Tensor:
        return x.tanh()

    def sigmoid(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def log_softmax(self, x: Tensor) -> Tensor:
        return x.log_softmax(-1)

    def add_product(self, x: Tensor, a: Tensor, b: Tensor, factor: float = 1.0) -> Tensor:
        return x.addcmul(a, b, value=factor)
