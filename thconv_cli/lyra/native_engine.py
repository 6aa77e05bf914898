"""The stack on the block-sparse C kernels, one call a push. backends/kernels/lyra.h gives the layouts."""

import threading
from typing import NamedTuple

import numpy as np

from ..backends import _kernels
from ..backends.native import NativeBackend
from .architecture import BLOCK, VECTORS_PER_FRAME
from .engine import Engine, warm_history
from .stack import Arithmetic, Layer, Stack


class PackedLayer(NamedTuple):
    """The fields of struct lyra_layer, in the order in which the binding reads them."""

    arithmetic: int
    taps: int
    dilation: int
    upsampling: int
    skip: bool
    relu: bool
    input_quads: int
    output_quads: int
    shift: int
    scale: float
    low: float
    high: float
    skip_scale: float
    output_scale: float
    row_starts: np.ndarray
    columns: np.ndarray
    blocks: np.ndarray
    bias: np.ndarray


class _Scratch(threading.local):
    """Working memory, made once for each Python thread that pushes, so that they can share an engine."""

    def __init__(self, size: int) -> None:
        self.floats = np.zeros(size, np.float32)


class NativeEngine(Engine):
    def __init__(self, stack: Stack, backend: NativeBackend) -> None:
        self.stack = stack
        self._backend = backend
        *inner, last = stack.layers
        layers = (*map(pack_layer, inner), pack_layer(last, stack.output_scale))
        self._packed, scratch_size = _kernels.lyra_stack(
            inner[0].input_dim, stack.precision == "fixed16", stack.input_scale, layers
        )
        self._scratch = _Scratch(backend.num_threads * scratch_size)
        self._warm = np.concatenate([_pad_to_quads(frames, 1).ravel() for frames in warm_history(stack)])
        self._output_dim = last.output_dim
        self._padded_dim = layers[-1].output_quads * BLOCK

    def __reduce__(self) -> tuple:
        """A copy, such as one sent to another process, packs the weights again."""
        return NativeEngine, (self.stack, self._backend)

    def start(self) -> np.ndarray:
        return self._warm.copy()

    def push(self, state: np.ndarray, feats: np.ndarray, seconds: np.ndarray | None = None) -> np.ndarray:
        output = np.empty((len(feats) * VECTORS_PER_FRAME, self._padded_dim), np.float32)
        _kernels.lyra_push(
            self._backend.isa, self._packed, feats, output, state, self._scratch.floats, seconds
        )
        return output if self._padded_dim == self._output_dim else output[:, : self._output_dim].copy()


def pack_layer(layer: Layer, output_scale: float = 1.0) -> PackedLayer:
    """Keep each 4x4 block that holds a weight, whatever the mask: a weight that is 0 changes no sum."""
    spec = layer.spec
    weights = layer.weights.reshape(spec.upsampling, layer.output_dim, spec.taps, layer.input_dim)
    weights = _pad_to_quads(weights, 1, 3)
    output_quads, input_quads = weights.shape[1] // BLOCK, weights.shape[3] // BLOCK
    grid = weights.reshape(spec.upsampling * output_quads, BLOCK, spec.taps * input_quads, BLOCK)
    rows, columns = np.nonzero(np.any(grid.any(axis=1), axis=2))
    blocks = _arrange_blocks(grid[rows, :, columns], layer.arithmetic)
    bias = _pad_to_quads(layer.bias.reshape(spec.upsampling, -1), 1)
    if blocks.dtype == np.int16:
        bias = bias.astype(np.int64).astype(np.int32)  # a saturated bias is 2^31, which wraps as in Lyra
    return PackedLayer(
        layer.arithmetic,
        spec.taps,
        spec.dilation,
        spec.upsampling,
        spec.skip,
        spec.relu,
        input_quads,
        output_quads,
        layer.shift,
        2.0**-layer.shift,
        layer.low,
        layer.high,
        layer.skip_scale,
        output_scale,
        row_starts=np.searchsorted(rows, np.arange(len(grid) + 1)).astype(np.int32),
        columns=columns.astype(np.int32),
        blocks=np.ascontiguousarray(blocks),
        bias=bias,
    )


def _arrange_blocks(blocks: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
    """From (block, row, column) to the order and type that enum lyra_arithmetic gives."""
    i, j = np.indices((BLOCK, BLOCK))
    if arithmetic == Arithmetic.FLOAT:
        return blocks[:, i ^ j, j]
    if arithmetic == Arithmetic.ORDERED:
        return blocks[:, j, i].astype(np.int32)
    return blocks[:, i ^ (j // 2), j]


def _pad_to_quads(array: np.ndarray, *axes: int) -> np.ndarray:
    return np.pad(array, [(0, -size % BLOCK if axis in axes else 0) for axis, size in enumerate(array.shape)])
