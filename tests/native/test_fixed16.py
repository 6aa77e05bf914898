"""16-bit products, against the definition and against their twin in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thconv_cli.backends import get_backend
from thconv_cli.backends.kernel import Epilogue

from .cases import exact_passes, make_computation, operands

both_forms = pytest.mark.parametrize("algorithm", ["direct", "winograd"])
BOUNDS = {"direct": 3e-4, "winograd": 1e-2}


def forward(computation, params, x, backend="native", algorithm="auto", threads=1, epilogue=None):
    chosen = get_backend(backend, algorithm, num_threads=threads, precision="fixed16")
    kernel = chosen.prepare(computation, params, epilogue)
    assert kernel.method("forward").endswith("fixed16")
    with np.errstate(all="ignore"):
        return kernel.forward(x, computation.num_images)


def error(got, wanted):
    return abs(got - wanted).max() / abs(wanted).max()


@both_forms
@settings(max_examples=15)
@given(
    filters=st.tuples(*[st.sampled_from([32, 33, 47, 64, 65, 130])] * 2),
    sizes=st.tuples(st.integers(2, 7), st.integers(1, 14), st.integers(1, 3), st.integers(1, 3)),
)
def test_it_is_near_the_definition(isa, algorithm, filters, sizes):
    height, frames, images, threads = sizes
    computation = make_computation(filters, height, frames=frames, images=images)
    got = forward(computation, *operands(computation)[:2], "native", algorithm, threads)
    assert 1e-6 < error(got, exact_passes(computation)[0]) < BOUNDS[algorithm]


@pytest.mark.parametrize("filters", [(32, 32), (129, 50)])
def test_the_direct_form_rounds_as_its_twin_does(isa, rng, filters):
    computation = make_computation(filters, 3, frames=5)
    params, x, _ = operands(computation)
    bias, scale, offset = rng.standard_normal((3, filters[1]), np.float32)
    ours, twins, exact = (
        get_backend(backend, "direct", precision=precision)
        .prepare(computation, params, Epilogue(bias, True, scale, offset))
        .forward(x, 1)
        for backend, precision in (("native", "fixed16"), ("numpy", "fixed16"), ("numpy", "float"))
    )
    assert np.linalg.norm(ours - twins) < np.linalg.norm(ours - exact) / 4


@both_forms
@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("scales", [(1e30, 1), (1, 1e30), (1e-30, 1), (1, 1e-30), (1e25, 1e-25)])
def test_any_magnitude_is_as_exact(isa, algorithm, backend, scales):
    computation = make_computation((33, 32), 4, frames=4)
    params, x, _ = operands(computation)
    got = forward(computation, params * np.float32(scales[0]), x * np.float32(scales[1]), backend, algorithm)
    assert error(got.astype(float) / scales[0] / scales[1], exact_passes(computation)[0]) < BOUNDS[algorithm]


@pytest.mark.parametrize("size", [1e-36, 1e-40, 1e-44])
def test_denormals_lose_only_the_digits_that_their_scale_lacks(isa, size):
    computation = make_computation((32, 32), 1, [(0, 0)])
    params, x, _ = operands(computation)
    x = x * np.float32(size)
    slack = 2.0**-149 * 32767 * np.linalg.norm(params, axis=1)  # the least float, times the largest integer
    exact = x.astype(float) @ params.T
    wrong_by = abs(forward(computation, params * np.float32(2**60), x) / 2.0**60 - exact)
    assert (wrong_by < slack + BOUNDS["direct"] * abs(exact).max()).all()


@pytest.mark.parametrize("depth", [32, 1000, 20000])
@pytest.mark.parametrize("shape", ["flat", "one", "two"])
def test_the_largest_sums_do_not_wrap_round(isa, depth, shape):
    """A row that is parallel to the weights meets the bound of Cauchy and Schwarz."""
    computation = make_computation((depth, 32), 1, [(0, 0)], frames=2)
    row = (np.arange(depth) < {"flat": depth, "one": 1, "two": 2}[shape]).astype(np.float32)
    signs = np.resize(np.float32([1, -1]), 32)
    got = forward(computation, np.outer(signs, row), np.outer(signs[:2], row))
    np.testing.assert_allclose(got, np.outer(signs[:2], signs) * row.sum(), 4e-3)


@both_forms
@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_zeros_give_zeros(isa, algorithm, backend):
    computation = make_computation((32, 32), 4, frames=4)
    params, x, _ = operands(computation)
    assert not forward(computation, params, 0 * x, backend, algorithm).any()
    assert not forward(computation, 0 * params, x, backend, algorithm).any()


@both_forms
@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_shows_in_its_own_image(isa, algorithm, backend, value):
    computation = make_computation((33, 32), 4, frames=4, images=2)
    params, x = (array.copy() for array in operands(computation)[:2])
    x.reshape(6, 2, 4, 33)[2, 1, 1, 32] = value
    got = forward(computation, params, x, backend, algorithm, 1, Epilogue(relu=True)).reshape(4, 2, 4, 32)
    assert np.isnan(got[:3, 1, :3]).all() and np.isfinite(got[:, 0]).all()
    params[5, 40] = value
    got = forward(computation, params, operands(computation)[1], backend, algorithm).reshape(-1, 32)
    assert list(np.flatnonzero(np.isnan(got).any(0))) == [5]


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_small_layers_and_backward_passes_stay_in_float(backend):
    for filters in ((8, 64), (64, 8), (64, 64)):
        computation = make_computation(filters)
        params, x, dy = operands(computation)
        kernels = [
            get_backend(backend, precision=p).prepare(computation, params) for p in ("float", "fixed16")
        ]
        assert np.array_equal(*(kernel.forward(x, 1) for kernel in kernels)) == (8 in filters)
        assert np.array_equal(*(kernel.backward_data(dy, 1) for kernel in kernels))
        assert np.array_equal(*(kernel.backward_params(x, dy, 1) for kernel in kernels))
