"""Both forms against the definition, around every edge of a vector, panel, tile and block."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.suite import LAYERS, Dense, relative_error
from thconv_cli import Convolution, ConvolutionStep
from thconv_cli.backends.kernel import Epilogue
from thconv_cli.backends.native import choice
from thconv_cli.backends.native.axis import axis_algorithm
from thconv_cli.backends.stencil import find_stencil

from .cases import (
    PASSES,
    assert_close,
    check_passes,
    exact_passes,
    fenced,
    grid,
    make_computation,
    native_kernel,
    operands,
)

both_forms = pytest.mark.parametrize("algorithm", ["direct", "winograd"])


def around(*edges):
    return sorted({edge + step for edge in edges for step in (-1, 0, 1)})


@both_forms
def test_filter_counts(isa, algorithm):
    for filters in around(2, 4, 8, 16, 32, 48, 64, 128):
        check_passes(make_computation(filters=(filters, 5)), algorithm)
        check_passes(make_computation(filters=(5, filters)), algorithm)


@both_forms
def test_heights_and_frames(isa, algorithm):
    for height in range(2, 14):
        check_passes(make_computation(height=height), algorithm)
    for frames in [*range(1, 18), *around(24, 48, 96)]:
        check_passes(make_computation(frames=frames), algorithm)


@pytest.mark.parametrize("taps", range(2, 7))
@pytest.mark.parametrize("stride", [1, 2])
def test_every_tile_size_on_both_axes(isa, monkeypatch, taps, stride):
    offsets = tuple(range(taps))
    computation = make_computation((9, 17), 13, grid(offsets, offsets), (stride, stride), frames=13, images=2)
    monkeypatch.setattr("thconv_cli.backends.native.kernel.choose_form", choice.choose_form.__wrapped__)
    monkeypatch.setattr(choice, "_choose_tiling", choice._choose_tiling.__wrapped__)
    # Each size is paired with the smallest, which keeps the error within what the chooser allows.
    for sizes in [pair for size in range(2, 7) for pair in ((size, 1), (1, size))]:
        pairs = {
            which: tuple(axis_algorithm(offsets, stride, size, which == "backward-data") for size in sizes)
            for which in PASSES
        }
        if all(all(pair) for pair in pairs.values()):
            monkeypatch.setattr(choice, "_tilings", lambda request, _, pairs=pairs: [pairs[request.which]])
            kernel = check_passes(computation, "winograd")
            assert kernel.method("forward") == "winograd F({}x{})".format(*sizes)


@st.composite
def computations(draw):
    height = draw(st.integers(3, 12))
    dilation = draw(st.integers(1, 3))
    extra = draw(st.sets(st.tuples(st.integers(-2, 2), st.integers(0, 2) | st.just(-1)), max_size=12))
    strides = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    return make_computation(
        filters=(draw(st.integers(1, 20)), draw(st.integers(1, 40))),
        height=height,
        offsets=sorted({(0, 0)} | {(t * dilation, h) for t, h in extra}),
        strides=strides,
        frames=draw(st.integers(2, 30)),
        images=draw(st.integers(1, 3)),
    )


@both_forms
@given(computation=computations())
def test_random_computations(isa, algorithm, computation):
    assert find_stencil(computation)
    check_passes(computation, algorithm)


def test_a_height_map_that_follows_no_rule_runs_direct(isa):
    plain = make_computation(height=3, offsets=grid((0, 1), (0, 1)))
    steps = ConvolutionStep(1, 16, (2, 2, -1, -1, 0, 1)), ConvolutionStep(0, 0, (1, 0, -1, -1, 2, 0))
    kernel = check_passes(replace(plain, steps=steps), "winograd")
    assert {kernel.method(which) for which in PASSES} == {"direct"}


@both_forms
@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_split_by_rows_and_by_filters(isa, algorithm, threads):
    for filters, frames in ((32, 32), 300), ((96, 200), 4), ((96, 70), 40):
        check_passes(make_computation(filters, frames=frames), algorithm, threads)


@both_forms
def test_accumulation_stays_inside_its_matrix(isa, algorithm):
    computation = make_computation(filters=(11, 21), strides=(2, 2), images=2)
    _, x, dy = operands(computation)
    kernel = native_kernel(computation, algorithm, epilogue=Epilogue(residual_scale=0.5))
    y, dx, dw = (fenced(np.ones(exact.shape, np.float32)) for exact in exact_passes(computation))
    kernel.forward(x, 2, add_to=y)
    kernel.backward_data(dy, 2, add_to=dx)
    kernel.backward_params(x, dy, 2, alpha=-0.5, add_to=dw)
    for got, exact, alpha in zip((y, dx, dw), exact_passes(computation), (1, 1, -0.5), strict=True):
        assert_close(got, 1 + alpha * exact)
        assert np.isnan(got.base).sum() == got.base.size - got.size


@both_forms
def test_every_part_of_the_epilogue(isa, algorithm, rng):
    computation = make_computation(filters=(8, 37))
    _, x, residual = operands(computation)
    sums = exact_passes(computation)[0].reshape(-1, 37)
    bias, scale, offset = rng.standard_normal((3, 37), np.float32)
    for on in product((False, True), repeat=5):
        epilogue = Epilogue(
            bias if on[0] else None, on[1], scale if on[2] else None, offset if on[3] else None, 3
        )
        got = native_kernel(computation, algorithm, 1, epilogue).forward(
            x, 1, residual=residual if on[4] else None
        )
        exact = np.maximum(sums + on[0] * bias, 0 if on[1] else -np.inf) * scale ** on[2] + on[3] * offset
        assert_close(got, exact.reshape(got.shape) + on[4] * 3 * residual, str(on))


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_the_benchmark_layers_are_within_2e_5(name):
    layer = LAYERS[name]
    params, x, dy = layer.operands()
    conv = Convolution(layer.computation, params, backend="native")
    results = conv.forward(x), conv.backward_data(dy), conv.backward_params(x, dy)
    assert max(map(relative_error, results, Dense(layer).exact_results().values())) <= 2e-5
