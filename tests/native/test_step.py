"""The C runner of step programs, against its twin on NumPy."""

from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.strategies import normal, rngs
from thconv_cli.backends import get_backend
from thconv_cli.backends.kernel import Epilogue, KernelOptions
from thconv_cli.backends.native.memory import workspace
from thconv_cli.backends.step import Given, Loop, Product, Read, Ring, RowOp, StepPass, Sum
from thconv_cli.network.ops.lstm import LstmCell
from thconv_cli.plan.frames import compile_for_frames
from thconv_cli.plan.model import ConvolutionModel

from .test_binding import damaged

NOW = (0,)


def row_functions(rng, width):
    peepholes, order, weights = normal(rng, 3, width), rng.integers(0, width, 5), normal(rng, 1, width, 4)
    return [
        lambda ops, x, y: x * y + 2.0 - y[..., :1] / (1 + x * x),
        lambda ops, x, y: ops.sigmoid(30 * x) + ops.tanh(y / 9) + ops.log(ops.at_least(x, 0.1) ** 0.5),
        lambda ops, x, y: ops.concat([ops.softmax(x), ops.log_softmax(20 * y), ops.dot(x, y)[..., None]], -1),
        lambda ops, x, y: ops.where(ops.at_least(x[..., :1], 0), -x, y),
        lambda ops, x, y: ops.take(y, order, -1),
        lambda ops, x, y: y @ weights,
        lambda ops, x, y: y[..., width // 2 :],
        lambda ops, x, y: LstmCell(peepholes).apply(ops, ops.concat([x, y, 9 * x, -y, x - y], -1), peepholes),
    ]


def first_pass(rings, counts, given):
    """Each stream has so many rows of every ring."""
    bounds = np.zeros((3, len(counts), len(rings)), np.int64)
    bounds[2] = np.array(counts)[:, None]
    return StepPass(bounds, sum(counts), given, [], [None] * len(counts), [True] * len(counts))


@settings(max_examples=15)
@given(rngs, st.sampled_from([1, 3, 8, 17, 40]), st.booleans())
def test_each_row_operation(isa, rng, width, with_nan):
    x, y = normal(rng, 2, 5, width)
    y.flat[0] = np.nan if with_nan else 0
    for function in row_functions(rng, width):
        with np.errstate(all="ignore"):
            wanted = function(get_backend("numpy"), x[:, None], y[:, None])[:, 0]
        rings = [Ring("x", width, 0, 1), Ring("y", width, 0, 1), Ring("z", wanted.shape[1], 0, 1)]
        code = [Given(0), Given(1), RowOp(2, (Read(0, NOW), Read(1, NOW)), function, {})]
        rows, _ = get_backend("native").bind_step(rings, code)(first_pass(rings, [2, 0, 3], [x, y]))
        np.testing.assert_allclose(rows, wanted, 1e-5, 2e-5)


def convolution(backend, rng, times, step, height, filters, options=None):
    """A program of one layer with a residual. Frames before a stream's first are zeros."""
    heights = (-1, 0, 1) if height > 1 else (0,)
    model = ConvolutionModel(*filters, height, height, 1, [(t, h) for t in times for h in heights], times)
    params, epilogue = (
        normal(rng, model.param_rows, model.param_cols),
        Epilogue(normal(rng, filters[1]), True),
    )
    spacing = np.gcd(step, model.time_offsets_modulus)
    frames = range(times[0], times[0] + ((times[-1] - times[0]) // step + 1) * step, spacing)
    if backend.splices_frames:
        offsets = [(t, h) for t in range(len(times)) for h in heights]
        model = ConvolutionModel(*filters, height, height, 1, offsets, range(len(times)))
    stages = compile_for_frames(model, len(times) if backend.splices_frames else step, 200)
    kernel = backend.prepare(stages.computation, params, epilogue, options)
    rings = [Ring("x", model.input_dim, 0, 1), *(Ring(name, model.output_dim, 0, step) for name in "ry")]
    product = Product(2, (Read(0, times), Read(1, NOW)), kernel, frames, step // spacing)
    return rings, [Given(0), Given(1), product]


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    times=st.sampled_from([(0,), (-1, 0), (-3, 0), (-1, 0, 1), (-6, -3, 0), (-4, -1, 0)]),
    step=st.sampled_from([1, 1, 2, 3]),
    height=st.sampled_from([1, 1, 5]),
    filters=st.sampled_from([(3, 5), (33, 40)]),
    counts=st.lists(st.integers(0, 14), min_size=1, max_size=6),
    options=st.sampled_from([{}, {"precision": "fixed16"}, {"num_threads": 2}]),
    algorithm=st.sampled_from(["direct", "winograd"]),
)
def test_products_of_ragged_streams(isa, seed, times, step, height, filters, counts, options, algorithm):
    results = []
    for backend in (get_backend("native", algorithm, **options), get_backend("numpy")):
        rng = np.random.default_rng(seed)
        rings, code = convolution(backend, rng, times, step, height, filters)
        given = [normal(rng, sum(counts) * step, rings[0].dim), normal(rng, sum(counts), rings[1].dim)]
        one = first_pass(rings, counts, given)
        one.bounds[2, :, 0] *= step
        results.append(backend.bind_step(rings, code)(one)[0])
    tolerance = (1e-2 if "precision" in options else 2e-5) * abs(results[1]).max(initial=1)
    np.testing.assert_allclose(*results, rtol=0, atol=tolerance)


@pytest.mark.parametrize("precision", ["float", "fixed16"])
@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
@pytest.mark.parametrize("times, height", [((0,), 1), ((-1, 0), 1), ((-1, 0, 1), 3)])
def test_a_streams_bits_do_not_change_with_the_number_of_streams(
    isa, rng, times, height, algorithm, precision
):
    """Each number of rows has its own copy of the micro-kernel, which a compiler could round differently."""
    backend, options = get_backend("native", algorithm, precision=precision), KernelOptions(2.5 * height)
    rings, code = convolution(backend, rng, times, 1, height, (33, 40), options)
    step, given = backend.bind_step(rings, code), [normal(rng, 13 * 3, ring.dim) for ring in rings[:2]]
    *fewer, most = (step(first_pass(rings, [3] * n, [x[: 3 * n] for x in given]))[0] for n in range(1, 14))
    for rows in fewer:
        np.testing.assert_array_equal(rows, most[: len(rows)])


def one_frame_layer(height=1, **options):
    """A function of some rows and how many times each comes, over two streams."""
    backend = get_backend("native", "direct", **options)
    rings, (*_, product) = convolution(backend, np.random.default_rng(0), (0,), 1, height, (33, 40))
    step = backend.bind_step(rings[::2], [Given(0), product._replace(ring=1, reads=product.reads[:1])])

    def run(rows, repeats):
        counts = [sum(repeats) // 2, (sum(repeats) + 1) // 2]
        return step(first_pass(rings[::2], counts, [rows.repeat(repeats, 0)]))[0]

    return run


@settings(max_examples=15)
@given(
    rngs,
    st.lists(st.integers(1, 9), min_size=1),
    st.sampled_from([1, 5]),
    st.sampled_from(["float", "fixed16"]),
)
def test_repeated_rows_get_the_bits_of_single_ones(isa, rng, repeats, height, precision):
    run, rows = one_frame_layer(height, precision=precision), normal(rng, len(repeats), 33 * height)
    rows[:, :-1] = rows[0, :-1]
    singles = np.concatenate([run(row[None], [1]) for row in rows])
    np.testing.assert_array_equal(run(rows, repeats), singles.repeat(repeats, 0))


def test_repeated_rows_are_multiplied_once(kernels, rng, monkeypatch):
    """The workspace that the kernel asks for shows how many rows it was given."""
    run = one_frame_layer()
    run(normal(rng, 1, 33), [1])  # this packs the weights

    def workspace_for(repeats):
        monkeypatch.setattr(workspace, "floats", workspace.floats[:1])
        run(normal(rng, len(repeats), 33), repeats)
        return workspace.floats.size

    assert workspace_for([4, 5]) == workspace_for([1, 1]) < workspace_for([1] * 9)


def recurrence(width, delay, backward):
    """h = tanh(x + the sum of the last three x + h at the delay)."""
    rings = [
        Ring("x", 5, 0, 1, 2),
        Ring("sum", 5, 0, 1),
        Ring("scan", 5, 0, 1, delay),
        Ring("h", 5, 0, 1, 0, 0),
    ]
    reads = Read(0, NOW), Read(1, NOW), Read(3, (delay if backward else -delay,))
    body = (
        RowOp(3, reads, lambda ops, *terms: ops.tanh(sum(terms)), {}),
        RowOp(2, (Read(3, NOW),), lambda ops, h: h, {}),
    )
    code = [Given(0), Sum(1, (Read(0, range(-2, 1)),)), Loop(2, body, width, backward)]
    return [*rings, Ring("out", 5, 0, 1)], [*code, RowOp(4, (Read(2, NOW),), lambda ops, h: h, {})]


@given(
    rngs,
    st.lists(st.integers(0, 9), min_size=1, max_size=4),
    st.integers(1, 3),
    st.integers(0, 2),
    st.booleans(),
)
def test_a_loop_and_its_history(rng, counts, width, more_delay, backward):
    rings, code = recurrence(width, width + more_delay, backward)
    pieces, results = normal(rng, 2, sum(counts), 5), []
    for step in (get_backend(name).bind_step(rings, code) for name in ("native", "numpy")):
        one = first_pass(rings, counts, [pieces[0].copy()])._replace(gaps=[(0, 1, 1, 3)])
        rows, histories = step(one)
        more, _ = step(
            one._replace(bounds=one.bounds + one.bounds[2], given=[pieces[1]], histories=histories)
        )
        results.append(np.concatenate([rows, more, np.ravel(histories).reshape(-1, 5)]))
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize("algorithm", ["direct", "winograd", "loop"])
def test_damaged_arguments_are_refused_or_harmless(kernels, rng, algorithm):
    backend = get_backend("native", "auto" if algorithm == "loop" else algorithm)
    rings, code = (
        recurrence(2, 3, False)
        if algorithm == "loop"
        else convolution(backend, rng, (-1, 0, 1), 2, 1, (3, 5))
    )
    given = [normal(rng, 7, rings[one.ring].dim) for one in code if isinstance(one, Given)]
    with (
        mock.patch.object(kernels, "step_program", wraps=kernels.step_program) as compiled,
        mock.patch.object(kernels, "run_step", wraps=kernels.run_step) as ran,
    ):
        backend.bind_step(rings, code)(first_pass(rings, [3, 4], given))
    program, (resources, scratch, capsule, *arrays) = compiled.call_args.args, ran.call_args.args
    refused = 0
    for other in damaged(program):
        try:
            damaged_capsule, (_, reads, _, row_code, _) = kernels.step_program(*other), other[1]
            if max(abs(reads).max(), abs(row_code).max(initial=0)) < 99:  # or it takes minutes
                kernels.run_step(resources, scratch, damaged_capsule, *arrays)
        except (ValueError, TypeError, IndexError, MemoryError):
            refused += 1
    assert refused > 100
    for other in damaged(tuple(arrays)):
        with suppress(ValueError, TypeError):
            kernels.run_step(resources, scratch, capsule, *other)
    with pytest.raises(ValueError, match="wrong size"):
        kernels.run_step(resources, scratch, capsule, *arrays[:2], [x[1:] for x in arrays[2]], *arrays[3:])
