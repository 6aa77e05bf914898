"""Random layers in every row order against the float64 definition, and the adjoint identities."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests import definition
from tests.definition import NO_TIME, assert_close
from tests.strategies import ENGINES, normal, random_model, requests, rngs
from thconv_cli import compile_plan
from thconv_cli.backends import get_backend
from thconv_cli.layer.frames import EDGES, FrameRows
from thconv_cli.layer.layer import Layer
from thconv_cli.layer.rows import ListedRows

LIMITS_MB = st.sampled_from([200.0, 0.002, 1e-9])


def check_layer(rows, engine, params, x, dy, expected):
    layer = Layer(rows, params, get_backend(**ENGINES[engine]))
    rows.check_input(x)
    assert rows.output_shape(len(x)) == dy.shape
    dy_grid = rows.output_to_grid(dy)
    y, dx, dw = (
        *layer.forward_all([x]),
        *layer.input_derivs([dy_grid], [x]),
        *layer.params_derivs([x], [dy_grid]),
    )
    for got, wanted in zip((y, dx, dw), expected, strict=True):
        assert_close(got, wanted)

    # <y, dy> = <x, dx> = <params, dw>, since the convolution is linear in each.
    product = pytest.approx(np.vdot(y, dy), abs=1e-4 * float(np.linalg.norm(y) * np.linalg.norm(dy)))
    assert np.vdot(x, dx) == product
    assert np.vdot(params, dw) == product


@pytest.mark.parametrize("engine", ENGINES)
@given(requests(), LIMITS_MB)
def test_listed_rows(engine, request_, max_memory_mb):
    model, inputs, outputs, rng = request_
    params = normal(rng, model.param_rows, model.param_cols)
    x, dy = normal(rng, len(inputs), model.input_dim), normal(rng, len(outputs), model.output_dim)
    rows = ListedRows(compile_plan(model, inputs, outputs, max_memory_mb))
    check_layer(rows, engine, params, x, dy, definition.on_indexes(model, params, x, dy, inputs, outputs))


@given(requests())
def test_blank_rows_take_no_part_even_in_the_bias(request_):
    model, inputs, outputs, rng = request_
    params, bias = normal(rng, model.param_rows, model.param_cols), normal(rng, model.param_rows)
    x, dy = normal(rng, len(inputs), model.input_dim), normal(rng, len(outputs), model.output_dim)
    real = outputs[:, 1] != NO_TIME
    y = definition.on_indexes(model, params, x, dy, inputs, outputs)[0]
    y[real] += np.tile(bias, model.height_out)
    x[inputs[:, 1] == NO_TIME], dy[~real] = np.nan, np.nan

    rows = ListedRows(compile_plan(model, inputs, outputs))
    layer = Layer(rows, params, get_backend(), bias)
    assert_close(layer.forward_all([x])[0], y)
    assert_close(layer.bias_deriv(rows.output_to_grid(dy)), dy[real].reshape(-1, len(bias)).sum(axis=0))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("edges", EDGES)
@given(rngs, st.integers(1, 30), st.integers(1, 4), LIMITS_MB)
def test_frames_of_an_utterance(engine, edges, rng, num_frames, subsampling, max_memory_mb):
    model = random_model(rng)
    rows = FrameRows(model, edges, subsampling, max_memory_mb)
    num_outputs = len(definition.output_times(model, num_frames, edges, subsampling))
    assert rows.output_shape(num_frames)[0] == num_outputs
    assume(num_outputs)
    params = normal(rng, model.param_rows, model.param_cols)
    x, dy = normal(rng, num_frames, model.input_dim), normal(rng, num_outputs, model.output_dim)
    check_layer(rows, engine, params, x, dy, definition.on_frames(model, params, x, dy, edges, subsampling))
