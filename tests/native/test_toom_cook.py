from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from thconv_cli.backends.native.toom_cook import POINTS, compiled_matrices, toom_cook


@pytest.mark.parametrize(("n", "m"), [(n, m) for n in POINTS for m in range(2, n)])
def test_the_matrices_filter_exactly(n, m):
    """In rational arithmetic, output i has the term g[k] * d[j] once if j = i + k, and else not at all."""
    taps = n - m + 1
    inputs, weights, outputs = toom_cook(m, taps, [Fraction(point) for point in POINTS[n]])
    for i, k, j in product(range(m), range(taps), range(n)):
        assert sum(outputs[i][p] * weights[p][k] * inputs[p][j] for p in range(n)) == (j == i + k)


def test_the_compiled_matrices_are_exact_in_float32():
    for matrix in compiled_matrices():
        assert np.array_equal(np.array(matrix, np.float32), np.array(matrix, np.float64))
