"""A device's arrays: their transfers, and the few operations that networks need between convolutions."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # float32 on the backend's device: a NumPy array or a torch tensor


class ArrayOps:
    """Defaults for a backend whose arrays are NumPy's. None changes its arguments.

    Beyond these, callers use only what NumPy and torch share: arithmetic operators, slices with positive
    steps, `shape`, `reshape`, `swapaxes` and `sum(axis)`; and `@`.
    """

    def upload(self, array: np.ndarray) -> Array:
        array = np.ascontiguousarray(array, dtype=np.float32)
        return array if array.flags.aligned else array.copy()

    def upload_indexes(self, indexes: np.ndarray) -> Array:
        """For `take`, which also accepts them as they are."""
        return indexes

    def download(self, array: Array) -> np.ndarray:
        return array

    def rounded(self, size: int) -> int:
        """What a count of streams, images or frames is filled up to, where it pays that shapes recur."""
        return size

    def synchronize(self) -> None:
        """Wait for all that has been asked of the device, as a timer must."""

    def running(self) -> AbstractContextManager[None]:
        """Encloses row operations: the backend's settings hold, and a full device is a ThconvError."""
        return nullcontext()

    def empty(self, shape: tuple[int, ...]) -> Array:
        return np.empty(shape, np.float32)

    def zeros(self, shape: tuple[int, ...]) -> Array:
        return np.zeros(shape, np.float32)

    def mask(self, flags: np.ndarray) -> Array:
        """Ones and zeros, from a small array of booleans."""
        return flags.astype(np.float32)

    def contiguous(self, x: Array) -> Array:
        """`x` itself if it has no gaps."""
        return x if x.flags.c_contiguous else x.copy()

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.contiguous(np.concatenate(arrays, axis))

    def copy_all(self, pairs: Sequence[tuple[Array, Array]]) -> None:
        """The one operation that writes: into the first of each pair, from the second."""
        for target, source in pairs:
            target[...] = source

    def split_rows(self, x: Array) -> Sequence[Array]:
        """Copies, so that no row keeps the others alive."""
        return [row.copy() for row in x]

    def take(self, x: Array, indexes: Array, axis: int) -> Array:
        return x.take(indexes, axis)

    def dot(self, x: Array, y: Array) -> Array:
        """The sum of x * y along the last axis."""
        return np.einsum("...i,...i", x, y)

    def at_least(self, x: Array, floor: float) -> Array:
        """max(x, floor), through which a NaN passes."""
        return np.maximum(x, floor)

    def where(self, mask: Array, x: Array, otherwise: Array) -> Array:
        """`x` where the mask is not zero. All three broadcast, and the last may be a number."""
        return np.where(mask, x, otherwise)

    def largest(self, x: Array) -> Array:
        """Along the last axis."""
        return x.max(-1)

    def exp(self, x: Array) -> Array:
        return np.exp(x)

    def log(self, x: Array) -> Array:
        return np.log(x)

    def tanh(self, x: Array) -> Array:
        return np.tanh(x)

    def sigmoid(self, x: Array) -> Array:
        return 1 / (1 + np.exp(-x))

    def softmax(self, x: Array) -> Array:
        """Along the last axis, as is `log_softmax`."""
        y = x - x.max(-1, keepdims=True)
        np.exp(y, out=y)
        y /= y.sum(-1, keepdims=True)
        return y

    def log_softmax(self, x: Array) -> Array:
        y = x - x.max(-1, keepdims=True)
        y -= np.log(np.exp(y).sum(-1, keepdims=True))
        return y

    def add_product(self, x: Array, a: Array, b: Array, factor: float = 1.0) -> Array:
        """x + factor * a * b."""
        return x + (a * b if factor == 1 else a * b * factor)
