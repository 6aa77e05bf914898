"""A function that the C replays gives what calling it does."""

from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.strategies import normal, rngs
from thconv_cli.backends import get_backend
from thconv_cli.backends.repeated import Repeated

from .cases import make_computation, operands
from .test_binding import damaged


def functions(ops, rng, width):
    peepholes, order = normal(rng, 3, width), rng.integers(0, width, 5)
    computation = make_computation((width, width), 1, [(0, 0)])
    kernel = ops.prepare(computation, operands(computation)[0])
    return [
        lambda x, y: x * y + 2.0 - y[:1] / (1 + x * x),
        lambda x, y: ops.sigmoid(30 * x) + ops.tanh(y / 9) + ops.log(ops.at_least(x, 0.1) ** 0.5),
        lambda x, y: ops.concat([ops.softmax(x), ops.log_softmax(20 * y), ops.dot(x, y)[..., None]], -1),
        lambda x, y: ops.where(ops.at_least(x[..., :1], 0), -x, y).sum(0),
        lambda x, y: ops.take(ops.contiguous(x.swapaxes(0, 1)), order, -1),
        lambda x, y: ops.lstm_cell(ops.concat([x, y, 9 * x, -y, x - y], -1), peepholes),
        lambda x, y: kernel.forward(x.reshape(-1, width), 1, residual=y.reshape(-1, width)),
    ]


@settings(max_examples=15)
@given(
    rngs, st.tuples(st.integers(1, 3), st.integers(1, 3), st.sampled_from([1, 3, 8, 17, 40])), st.booleans()
)
def test_each_operation(isa, kernels, rng, shape, with_nan):
    ops = get_backend("native")
    for function in functions(ops, rng, shape[-1]):
        replayed = ops.repeated(lambda *arrays, function=function: [function(*arrays)])
        with mock.patch.object(kernels, "replay", wraps=kernels.replay) as spy, np.errstate(all="ignore"):
            for _ in range(4):
                x, y = normal(rng, 2, *shape)
                y.flat[0] = np.nan if with_nan else 0
                np.testing.assert_allclose(replayed(x, y)[0], function(x, y), 1e-5, 2e-5)
        assert spy.call_count >= 2


def recurrence(ops, backward):
    def step(history, x):
        return [ops.tanh(x + (history[-len(x) :] if backward else history[: len(x)]))]

    return step


@given(rngs, st.integers(1, 9), st.integers(1, 3), st.integers(0, 2), st.booleans())
def test_a_scan(rng, frames, width, more_history, backward):
    ops = get_backend("native")
    arguments = normal(rng, width + more_history, 2, 5), [normal(rng, frames, 2, 5)], width, backward
    step = recurrence(ops, backward)
    np.testing.assert_allclose(
        ops.repeated(step).scan(*arguments), Repeated(ops, step).scan(*arguments), atol=1e-5
    )


def test_what_cannot_be_recorded_is_called(rng):
    replayed = get_backend("native").repeated(lambda x: [np.sort(x)])
    for x in normal(rng, 5, 9):
        assert np.array_equal(replayed(x)[0], np.sort(x))


@pytest.mark.parametrize("number", [2, 4, 5, 6])
def test_damaged_arguments_are_refused_or_harmless(kernels, rng, number):
    ops = get_backend("native")
    function = functions(ops, rng, 3)[number]
    replayed = ops.repeated(lambda *arrays: [function(*arrays)])
    with (
        mock.patch.object(kernels, "record", wraps=kernels.record) as record,
        mock.patch.object(kernels, "replay", wraps=kernels.replay) as replay,
    ):
        for _ in range(3):
            replayed(*normal(rng, 2, 2, 2, 3))
    (isa, table, products), (resources, capsule, spaces, _) = record.call_args.args, replay.call_args.args
    attempts = [(table, products, other) for other in damaged(spaces)]
    attempts += [(other, products, spaces) for other in damaged(table[::-1].copy())]
    attempts += [(table, other, spaces) for other in damaged(products)]
    ran = 0
    for instructions, own_products, own_spaces in attempts:
        with suppress(ValueError, TypeError):
            if np.ndim(instructions) != 2 or instructions[:, 1:3].max(initial=0) < 99:  # or it takes minutes
                kernels.replay(resources, kernels.record(isa, instructions, own_products), own_spaces, 2)
                ran += 1
    assert 0 < ran < len(attempts) - 20
    with pytest.raises(ValueError, match="a space is missing"):
        kernels.replay(resources, capsule, spaces[:-1], 1)
