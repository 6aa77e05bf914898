"""The number formats of a convolution's products.

Each has an entry here, and one in the C: see precision.h.
"""

from collections.abc import Callable
from functools import partial
from math import sqrt

import numpy as np

from ..plan.computation import ConvolutionComputation
from ..records import Value


class Precision(Value):
    """The two roundings are the NumPy twins of the C's.

    The costs are relative to float's, for choosing a form.
    """

    name: str
    applies_to: Callable[[ConvolutionComputation], bool] = lambda computation: True
    round_inputs: Callable[[np.ndarray], np.ndarray] = np.asarray
    round_weights: Callable[[np.ndarray], np.ndarray] = np.asarray
    product_cost: float = 1
    can_blend: bool = True  # whether the C can add the weights of two taps as it multiplies
    weight_cost: float = 1
    rounding_costs: tuple[int, int] = (0, 0)  # in vector multiply-adds: for each vector, and for each row

    @property
    def suffix(self) -> str:
        """What a report adds to the name of a kernel."""
        return "" if self is FLOAT else f" {self.name}"

    def __reduce__(self) -> tuple:
        return _named, (self.name,)


def _named(name: str) -> Precision:
    return PRECISIONS[name]


def _gains_from_fixed16(computation: ConvolutionComputation) -> bool:
    """With fewer filters, rounding the rows and scaling the sums cost what the narrower products save."""
    return (
        LEAST_FILTERS <= computation.num_filters_in <= 1 << 16
        and computation.num_filters_out >= LEAST_FILTERS
    )


def _in_fixed16(rows: np.ndarray, norm: int) -> np.ndarray:
    """In float64: the last axis as whole multiples of its scale. A row that is not finite becomes NaN."""
    rows = rows.astype(np.float64)
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
        scales = np.maximum(
            lengths / (norm - sqrt(rows.shape[-1]) / 2), abs(rows).max(-1, keepdims=True) / 32767
        )
        return np.rint(rows / np.where(scales, scales, 1)) * scales


LEAST_FILTERS = 32
FLOAT = Precision("float")
FIXED16 = Precision(
    "fixed16",
    _gains_from_fixed16,
    round_inputs=partial(_in_fixed16, norm=32700),
    round_weights=partial(_in_fixed16, norm=65000),
    product_cost=1 / 2,
    can_blend=False,
    weight_cost=1 / 2,
    rounding_costs=(2, 15),
)
PRECISIONS = {precision.name: precision for precision in (FLOAT, FIXED16)}
