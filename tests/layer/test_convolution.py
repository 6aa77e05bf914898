"""`Convolution`: what it takes, what it refuses, and how it accumulates."""

import tracemalloc

import numpy as np
import pytest

from tests.definition import assert_close, on_indexes
from tests.strategies import ENGINES, normal
from thconv_cli import Convolution, ConvolutionModel, ThconvError, compile_plan

MODEL = ConvolutionModel.from_config(
    "num-filters-in=3 num-filters-out=3 height-in=4 height-out=4 time-offsets=-1,0,1 height-offsets=-1,0,1"
)
PLAN = compile_plan(
    MODEL, [(n, t) for n in (0, 1) for t in range(-1, 7)], [(n, t) for n in (0, 1) for t in (0, 2, 4)]
)


@pytest.fixture(params=ENGINES)
def engine(request):
    return ENGINES[request.param]


@pytest.fixture
def data(rng):
    """Parameters, an input with a row for each index, an output derivative, and the three results."""
    params, x, dy = normal(rng, 3, 27), normal(rng, 16, 12), normal(rng, 6, 12)
    return (
        params,
        x,
        dy,
        on_indexes(MODEL, params, x, dy, PLAN.input_indexes_modified, PLAN.output_indexes_modified),
    )


def unaligned(matrix):
    return np.frombuffer(b"_" + matrix.tobytes(), np.float32, offset=1).reshape(matrix.shape)


def strided(matrix):
    return np.repeat(matrix, 2, axis=1)[:, ::2]


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.float64,
        np.asfortranarray,
        strided,
        unaligned,
        np.ndarray.tolist,
        lambda m: m.astype(">f4"),
    ],
)
def test_any_real_matrix_serves(convert, engine, data):
    params, x, dy, (y, dx, dw) = data
    conv = Convolution(PLAN.computation, convert(params), **engine)
    assert conv.forward(convert(x)).dtype == np.float32
    assert_close(conv.forward(convert(x)), y)
    assert_close(conv.forward(convert(x.reshape(8, 24))), y)
    assert_close(conv.backward_data(convert(dy)), dx.reshape(8, 24))
    assert_close(conv.backward_params(convert(x), convert(dy), alpha=-0.5), -0.5 * dw)


@pytest.mark.parametrize("convert", [np.asarray, np.float64, np.asfortranarray, strided])
def test_add_to_accumulates_in_place(convert, engine, data, rng):
    params, x, dy, (y, dx, dw) = data
    conv = Convolution(PLAN.computation, params, **engine)
    for run, expected in (
        (lambda target: conv.forward(x, add_to=target), y),
        (lambda target: conv.backward_data(dy, add_to=target), dx),
        (lambda target: conv.backward_params(x, dy, alpha=2.0, add_to=target), 2 * dw),
    ):
        before = normal(rng, *expected.shape)
        target = convert(before.copy())
        assert run(target) is target
        assert_close(target, before + expected)


def test_add_to_may_overlap_the_input(engine, data):
    params, x, _, (y, _, _) = data
    expected = x[4:10] + y
    assert_close(Convolution(PLAN.computation, params, **engine).forward(x, add_to=x[4:10]), expected)


def test_it_keeps_its_own_parameters(engine, data):
    params, x, _, (y, _, _) = data
    conv = Convolution(PLAN.computation, params, **engine)
    params[:] = 0
    assert_close(conv.forward(x), y)


def test_faults_name_the_matrix_and_both_shapes(data):
    params, x, dy, _ = data
    conv = Convolution(PLAN.computation, params)
    for call, message in (
        (lambda: Convolution(PLAN.computation, params.T), "parameter matrix is 27 x 3, but must be 3 x 27"),
        (lambda: Convolution(PLAN, params), "such as plan.computation"),
        (lambda: conv.forward(x[1:]), "input is 15 x 12, but must be 8 x 24"),
        (lambda: conv.forward(x.T), "input is 12 x 16"),
        (lambda: conv.forward(x.ravel()), r"of shape \(192,\)"),
        (lambda: conv.forward(x * 1j), "real numbers"),
        (lambda: conv.backward_data(dy.reshape(12, 6)), "output derivative is 12 x 6, but must be 6 x 12"),
        (lambda: conv.forward(x, add_to=x), "add_to is 16 x 12"),
        (lambda: conv.forward(x, add_to=dy.astype(int)), "writable NumPy array of floats"),
    ):
        with pytest.raises(ThconvError, match=message):
            call()


def test_numpy_keeps_to_the_memory_limit(rng):
    inputs, outputs = [(0, t) for t in range(-1, 20_001)], [(0, t) for t in range(20_000)]
    params, x, dy = normal(rng, 3, 27), normal(rng, 20_002, 12), normal(rng, 20_000, 12)
    y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(params)

    def peak_mb(max_memory_mb):
        conv = Convolution(
            compile_plan(MODEL, inputs, outputs, max_memory_mb).computation, params, backend="numpy"
        )
        tracemalloc.start()
        conv.forward(x, add_to=y)
        conv.backward_data(dy, add_to=dx)
        conv.backward_params(x, dy, add_to=dw)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak / 1e6

    assert peak_mb(0.5) <= 0.5 < peak_mb(200)


def test_ragged_lists_are_refused(data):
    with pytest.raises(ThconvError, match="the input must have rows of one length"):
        Convolution(PLAN.computation, data[0]).forward([[1, 2], [3]])


def test_a_config_is_not_taken_for_a_model():
    with pytest.raises(ThconvError, match="expected a ConvolutionModel, not a str"):
        compile_plan("num-filters-in=3", PLAN.input_indexes, PLAN.output_indexes)
