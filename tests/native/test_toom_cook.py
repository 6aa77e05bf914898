from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from thconv_cli.backends.native.toom_cook import POINTS, compiled_matrices, toom_cook


@pytest.mark.parametrize(
    ("n", "taps", "m"), [(n, r, m) for n in POINTS for r in range(2, n) for m in range(1, n - r + 2)]
)
def test_the_matrices_filter_exactly(n, taps, m):
    """In rational arithmetic, output i has the term g[k] * d[j] once if j = i + k, and else not at all."""
    points, used = [Fraction(point) for point in POINTS[n]], m + taps - 1
    inputs, weights, outputs = toom_cook(m, taps, points)
    assert weights == toom_cook(n - taps + 1, taps, points).weights[:used]
    for i, k, j in product(range(m), range(taps), range(used)):
        assert sum(outputs[i][p] * weights[p][k] * inputs[p][j] for p in range(used)) == (j == i + k)


def test_the_compiled_matrices_are_exact_in_float32():
    for matrix in compiled_matrices():
        assert np.array_equal(np.array(matrix, np.float32), np.array(matrix, np.float64))
