"""Which layers run in fixed16, and its arithmetic in NumPy. kernels/fixed.h explains it."""

from math import sqrt

import numpy as np

from ..plan.computation import ConvolutionComputation

INPUT_NORM, WEIGHT_NORM = 32700, 65000

# With fewer filters, rounding the rows and scaling the sums cost what the narrower products save.
_FILTERS_IN, _LEAST_FILTERS_OUT = range(32, (1 << 16) + 1), 32


def gains_from_fixed16(computation: ConvolutionComputation) -> bool:
    return computation.num_filters_in in _FILTERS_IN and computation.num_filters_out >= _LEAST_FILTERS_OUT


def rounded(rows: np.ndarray, norm: int) -> np.ndarray:
    """In float64: the last axis as whole multiples of its scale. A row that is not finite becomes NaN."""
    rows = rows.astype(np.float64)
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
        scales = np.maximum(
            lengths / (norm - sqrt(rows.shape[-1]) / 2), abs(rows).max(-1, keepdims=True) / 32767
        )
        return np.rint(rows / np.where(scales, scales, 1)) * scales
