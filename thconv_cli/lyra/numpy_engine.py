"""The stack as dense matrix products: the twin of the C kernels, and the engine without them."""

from time import perf_counter

import numpy as np

from ..backends.base import Backend
from .architecture import VECTORS_PER_FRAME
from .engine import Engine, warm_history
from .number_formats import round_away, to_fixed16
from .stack import Arithmetic, Layer, Stack

FRAMES_AT_ONCE = 64  # bounds the temporaries, which for Lyra's model are about 1 MB a frame in fixed16


class NumpyEngine(Engine):
    def __init__(self, stack: Stack, backend: Backend) -> None:
        self.stack = stack
        self._fixed = stack.precision == "fixed16"
        # float64 holds any sum of int16 products exactly, and unlike int64 has a fast matrix product.
        dtype = np.float64 if self._fixed else np.float32
        self._weights = [layer.weights.astype(dtype, copy=False) for layer in stack.layers]

    def start(self) -> list[np.ndarray]:
        return warm_history(self.stack)

    @np.errstate(over="ignore", invalid="ignore")
    def push(
        self, state: list[np.ndarray], feats: np.ndarray, seconds: np.ndarray | None = None
    ) -> np.ndarray:
        output = np.empty((len(feats) * VECTORS_PER_FRAME, self.stack.layers[-1].output_dim), np.float32)
        for first in range(0, len(feats), FRAMES_AT_ONCE):
            x = feats[first : first + FRAMES_AT_ONCE]
            if self._fixed:
                x = to_fixed16(x, self.stack.input_scale).astype(np.float32)
            for index, layer in enumerate(self.stack.layers):
                began = perf_counter()
                x = _run_layer(layer, self._weights[index], state[index], x)
                if seconds is not None:
                    seconds[index] += perf_counter() - began
            row = first * VECTORS_PER_FRAME
            np.multiply(x, self.stack.output_scale, out=output[row : row + len(x)])
        return output


def _run_layer(layer: Layer, weights: np.ndarray, history: np.ndarray, x: np.ndarray) -> np.ndarray:
    spec = layer.spec
    window = np.concatenate([history, np.maximum(x, 0) if spec.skip else x])
    history[:] = window[len(x) :]
    taps = np.hstack([window[tap * spec.dilation :][: len(x)] for tap in range(spec.taps)])

    if layer.arithmetic == Arithmetic.FLOAT:
        y = taps @ weights.T + layer.bias
        y = np.maximum(y, 0) if spec.relu else y
        y = y + x if spec.skip else y
    else:
        y = _shifted_sums(layer, weights, taps).clip(layer.low, layer.high).astype(np.float32)
        y = to_fixed16(y + x * layer.skip_scale).astype(np.float32) if spec.skip else y
    return y.reshape(-1, layer.output_dim)


def _shifted_sums(layer: Layer, weights: np.ndarray, taps: np.ndarray) -> np.ndarray:
    if layer.arithmetic == Arithmetic.ORDERED:
        sums = np.tile(layer.bias[:, None], len(taps))
        for column, values in enumerate(taps.T):
            rows = np.flatnonzero(layer.mask[:, column])
            sums[rows] += np.outer(layer.weights[rows, column].astype(np.float32), values)
        return round_away(sums.T, 2.0**-layer.shift)

    exact = (taps @ weights.T + layer.bias).astype(np.int64)
    if layer.arithmetic == Arithmetic.WRAP_TIES_UP:
        return (exact + (1 << layer.shift) // 2).astype(np.int32) >> layer.shift
    return round_away(exact.astype(np.int32).astype(np.float32), 2.0**-layer.shift)
