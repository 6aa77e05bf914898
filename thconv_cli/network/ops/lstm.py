"""Kaldi's LstmNonlinearity, whole and in the two halves that the optimiser makes of it.

`gates` are the sums [i, f, g, o]. `masks`, if there are any, have a column for each of i, f and o.
"""

import numpy as np

from ...backends.array_ops import Array, ArrayOps
from .frame_ops import FrameOp, from_blocks, in_blocks


class _WithPeepholes(FrameOp):
    weight: np.ndarray  # a row for each gate that looks at the cell

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {"weight": self.weight}

    def output_dim(self, input_dims: object) -> int:
        return self.weight.shape[1]


class LstmState(_WithPeepholes):
    """The new cell. The last one counts `decay` times, which the peepholes of i and f already hold."""

    decay: float = 1.0

    def apply(self, backend: ArrayOps, gates: Array, last: Array, *masks: Array, weight: Array) -> Array:
        size = weight.shape[1]
        both = backend.sigmoid(
            backend.add_product(in_blocks(gates[..., : 2 * size], size), weight, in_blocks(last, size))
        )
        both = from_blocks(both * in_blocks(masks[0][..., :2], 1) if masks else both)
        taken = both[..., :size] * backend.tanh(gates[..., 2 * size : 3 * size])
        return backend.add_product(taken, both[..., size:], last, self.decay)


class LstmOutput(_WithPeepholes):
    def apply(self, backend: ArrayOps, gates: Array, cell: Array, *masks: Array, weight: Array) -> Array:
        output = backend.sigmoid(
            backend.add_product(gates[..., 3 * weight.shape[1] :], weight, cell)
        ) * backend.tanh(cell)
        return output * masks[0][..., 2:] if masks else output


class LstmCell(_WithPeepholes):
    """From the gates, the last cell and perhaps the masks, side by side, to [cell, output]."""

    def output_dim(self, input_dims: object) -> int:
        return 2 * self.weight.shape[1]

    def apply(self, backend: ArrayOps, x: Array, weight: Array) -> Array:
        size = weight.shape[1]
        gates, masks = x[..., : 4 * size], [x[..., 5 * size :]] * (x.shape[-1] > 5 * size)
        cell = LstmState(self.weight[:2]).apply(
            backend, gates, x[..., 4 * size : 5 * size], *masks, weight=weight[:2]
        )
        return backend.concat(
            [cell, LstmOutput(self.weight[2:]).apply(backend, gates, cell, *masks, weight=weight[2:])], -1
        )
