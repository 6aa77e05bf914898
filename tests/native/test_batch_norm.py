"""The batch-norm kernel against its definition in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.strategies import normal, rngs

RMS, EPSILON = 0.5, 1e-3


def both_passes(kernels, x, dy, rectify, blocks, threads):
    y, dx, statistics = np.empty_like(x), np.empty_like(x), np.empty((3, x.shape[1]), np.float32)
    for arrays in (x, y, None), (dy, dx, y):
        sums = np.zeros((2 * blocks, x.shape[1]), np.float32)
        kernels.batch_norm(threads, RMS, EPSILON, rectify, *arrays, statistics, sums)
    return y, dx, *statistics[:2]


@given(rngs, st.integers(1, 40), st.integers(1, 19), st.booleans(), st.sampled_from([0, 300]))
def test_it_matches_the_definition_and_threads_change_no_bit(kernels, rng, rows, columns, rectify, mean):
    x, dy, blocks = normal(rng, rows, columns) + mean, normal(rng, rows, columns), int(rng.integers(rows)) + 1
    u = (x.clip(0) if rectify else x).astype(float)
    scale = RMS / np.sqrt(u.var(0) + EPSILON)
    centred, du = u - u.mean(0), dy * scale
    du = du - du.mean(0) - centred * (du * centred).mean(0) / (u.var(0) + EPSILON)
    wanted = centred * scale, du * (x > 0) if rectify else du, u.mean(0), u.var(0)
    alone = both_passes(kernels, x, dy, rectify, blocks, 1)
    for got, again, reference in zip(
        alone, both_passes(kernels, x, dy, rectify, blocks, 3), wanted, strict=True
    ):
        assert np.array_equal(got, again)
        np.testing.assert_allclose(
            got, reference, rtol=0, atol=(1e-5 + 3e-6 * mean) * (1 + np.abs(reference).max())
        )


@pytest.mark.parametrize("place", range(5))
def test_an_array_that_does_not_fit_is_refused(kernels, place):
    shapes = [(4, 3), (4, 3), (4, 3), (3, 3), (2, 3)]
    for wrong in ((shapes[place][0] + 1, 3), (shapes[place][0], 2)):
        arrays = [np.zeros(wrong if n == place else shape, np.float32) for n, shape in enumerate(shapes)]
        with pytest.raises(ValueError):
            kernels.batch_norm(1, RMS, EPSILON, True, *arrays)
