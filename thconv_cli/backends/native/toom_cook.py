"""The matrices of F(m, r): m outputs of an r-tap filter from n = m + r - 1 products, in place of m * r.

    y = outputs @ ((weights @ g) * (inputs @ d))        where y[i] = sum over k of g[k] * d[i + k]

Two polynomials can be multiplied by evaluating both at n points, multiplying the values and
interpolating. Filtering is the transpose of that product, so `weights` and `outputs` evaluate, and
`inputs` holds Lagrange's basis polynomials, whose denominators are moved to `weights`. The first point
is infinity, where a polynomial's value is its leading coefficient.

Fewer outputs need only the first points, so they can use the same transformed weights.

setup.py runs this file to compile the matrices into the C kernels, so it imports nothing of ours.
"""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import NamedTuple, TypeAlias

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

# The finite points, by n. They are short binary fractions, so `inputs` and `outputs` are exact in float32.
# At n = 6 the usual 0, ±1, ±2 give three times the error of these. Past n = 7 errors grow too large.
POINTS = {
    3: (0, 1),
    4: (0, 1, -1),
    5: (0, 1, -1, 1 / 2),
    6: (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2),
    7: (0, 1, -1, 5 / 8, -5 / 8, 5 / 2),
}
MAX_OUTPUTS = max(POINTS) - 1
ZERO: Matrix = ((0,),)


class FastFilter(NamedTuple):
    inputs: Matrix  # n x n
    weights: Matrix  # n x r
    outputs: Matrix  # m x n


def toom_cook(num_outputs: int, num_taps: int, points: Sequence[float]) -> FastFilter:
    """Exact if the points are Fractions. Given more points than it needs, it has the weights for them all."""
    used = points[: num_outputs + num_taps - 2]
    inputs, weights = [_with_roots(used)], [_evaluation((), num_taps)[0]]
    for point, values in zip(used, _evaluation(used, num_taps)[1:], strict=True):
        spare = prod(point - other for other in points[len(used) :])
        inputs.append((*(spare * value for value in _with_roots([p for p in used if p != point])), 0))
        denominator = prod(point - other for other in points if other != point)
        weights.append(tuple(value / denominator for value in values))
    return FastFilter(tuple(inputs), tuple(weights), transposed(_evaluation(used, num_outputs)))


def fast_filter(num_outputs: int, num_taps: int, most_outputs: int) -> FastFilter:
    """F(m, r) at the points of F(most_outputs, r). With one tap there is nothing to interpolate."""
    if num_taps > 1:
        return toom_cook(num_outputs, num_taps, POINTS[most_outputs + num_taps - 1])
    identity = tuple(tuple(int(i == j) for j in range(num_outputs)) for i in range(num_outputs))
    return FastFilter(identity, ((1,),) * num_outputs, identity)


@cache
def compiled_matrices() -> dict[Matrix, int]:
    """Every matrix that a tile may be multiplied with, and its number in the C kernels."""
    sizes = [(m, 1) for m in range(1, MAX_OUTPUTS + 1)]
    sizes += [(m, n - m + 1) for n in POINTS for m in range(2, n)]
    matrices = [ZERO]
    for most, taps in sizes:
        filters = [fast_filter(m, taps, most) for m in range(1, most + 1)]
        matrices += [matrix for f in filters for matrix in (f.inputs, f.outputs)]
        matrices.append(transposed(filters[-1].outputs))
    return {matrix: number for number, matrix in enumerate(dict.fromkeys(matrices))}


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


def _evaluation(points: Sequence[float], num_coefficients: int) -> Matrix:
    """Takes a polynomial's coefficients, lowest first, to its values at infinity and at the points."""
    finite = (tuple(point**power for power in range(num_coefficients)) for point in points)
    return (0,) * (num_coefficients - 1) + (1,), *finite


def _with_roots(roots: Sequence[float]) -> tuple[float, ...]:
    coefficients: tuple[float, ...] = (1,)
    for root in roots:
        coefficients = tuple(
            a - root * b for a, b in zip((0, *coefficients), (*coefficients, 0), strict=True)
        )
    return coefficients
