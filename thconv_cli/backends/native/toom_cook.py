"""The matrices of F(m, r): m outputs of an r-tap filter from n = m + r - 1 products, in place of m * r.

    y = outputs @ ((weights @ g) * (inputs @ d))        where y[i] = sum over k of g[k] * d[i + k]

Two polynomials can be multiplied by evaluating both at n points, multiplying the values and
interpolating. Filtering is the transpose of that product, so `weights` and `outputs` evaluate, and
`inputs` holds Lagrange's basis polynomials, whose denominators are moved to `weights`. The last point
is infinity, where a polynomial's value is its leading coefficient.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

# The finite points, by n. They are short binary fractions, so `inputs` and `outputs` are exact in float32.
# At n = 6 the usual 0, ±1, ±2 give three times the error of these. Past n = 7 errors grow too large.
POINTS = {
    2: (0,),
    3: (0, 1),
    4: (0, 1, -1),
    5: (0, 1, -1, 1 / 2),
    6: (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2),
    7: (0, 1, -1, 1 / 2, -1 / 2, 2),
}


def toom_cook(num_outputs: int, num_taps: int, points: Sequence[Any]) -> tuple[np.ndarray, ...]:
    """(inputs, weights, outputs), of shapes (n, n), (n, r) and (m, n). Exact if the points are Fractions."""
    others = [[*points[:j], *points[j + 1 :]] for j in range(len(points))]
    inputs = [[*_polynomial_with_roots(roots), 0] for roots in others] + [_polynomial_with_roots(points)]
    denominators = [prod(point - root for root in roots) for point, roots in zip(points, others, strict=True)]
    weights = _evaluation(points, num_taps)
    weights[:-1] /= np.array(denominators, object)[:, None]
    return np.array(inputs, object), weights, _evaluation(points, num_outputs).T


def _evaluation(points: Sequence[Any], num_coefficients: int) -> np.ndarray:
    """Takes a polynomial's coefficients, lowest first, to its values at the points and at infinity."""
    finite = [[point**power for power in range(num_coefficients)] for point in points]
    return np.array([*finite, [0] * (num_coefficients - 1) + [1]], object)


def _polynomial_with_roots(roots: Sequence[Any]) -> list[Any]:
    coefficients = [1]
    for root in roots:
        coefficients = [a - root * b for a, b in zip([0, *coefficients], [*coefficients, 0], strict=True)]
    return coefficients
