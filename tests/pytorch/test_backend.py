"""The torch backend against the float64 definitions and real Kaldi's stored answers."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests import definition
from tests.definition import assert_close
from tests.network import helpers
from tests.network.test_random_networks import PERIOD, SEEDS, Case
from tests.strategies import normal, random_model, requests, rngs
from thconv_cli import (
    Conditioning,
    ConditioningWeights,
    Convolution,
    ConvolutionModel,
    ThconvError,
    compile_plan,
    read_network,
)
from thconv_cli.backends import get_backend
from thconv_cli.backends.kernel import Epilogue
from thconv_cli.layer.frames import EDGES, FrameRows
from thconv_cli.layer.layer import Layer
from thconv_cli.layer.rows import ListedRows
from thconv_cli.network.ivectors import OnlineIvectors
from thconv_cli.network.job.job import Job

torch = pytest.importorskip("torch")

LIMITS_MB = st.sampled_from([200.0, 0.002, 1e-9])
BATCH_VALUES = st.sampled_from([1, 300, 1 << 20])
SQUARE = "time-offsets=-1,0,1 height-offsets=-1,0,1"
CROSS = "offsets=-3,0;0,-1;0,0;0,1;3,0"


def computation_of(offsets, heights=(6, 6), time_stride=1, num_images=2, num_frames=5, max_memory_mb=200.0):
    model = ConvolutionModel.from_config(
        f"num-filters-in=4 num-filters-out=3 height-in={heights[0]} height-out={heights[1]} {offsets}"
    )
    outputs = range(0, num_frames * time_stride, time_stride)
    inputs = range(model.all_time_offsets[0], outputs[-1] + model.all_time_offsets[-1] + 1)
    lists = ([(n, t) for n in range(num_images) for t in times] for times in (inputs, outputs))
    return compile_plan(model, *lists, max_memory_mb).computation


def check_batch(rows, backend, params, xs, dys, expected):
    layer = Layer(rows, params, backend)
    dy_grids = [rows.output_to_grid(dy) for dy in dys]
    for y, dx, wanted in zip(layer.forward_all(xs), layer.input_derivs(dy_grids, xs), expected, strict=True):
        assert_close(y, wanted[0])
        assert_close(dx, wanted[1])
    (dw,) = layer.params_derivs(xs, dy_grids)
    assert_close(dw, sum(wanted[2] for wanted in expected))


@settings(max_examples=150)
@given(requests(), LIMITS_MB, BATCH_VALUES)
def test_batches_of_listed_rows(torch_engine, request_, max_memory_mb, batch_values):
    model, inputs, outputs, rng = request_
    backend = get_backend(**torch_engine)
    backend.batching.budget = batch_values
    params = normal(rng, model.param_rows, model.param_cols)
    xs, dys = normal(rng, 2, len(inputs), model.input_dim), normal(rng, 2, len(outputs), model.output_dim)
    expected = [
        definition.on_indexes(model, params, *pair, inputs, outputs) for pair in zip(xs, dys, strict=True)
    ]
    rows = ListedRows(compile_plan(model, inputs, outputs, max_memory_mb))
    check_batch(rows, backend, params, xs, dys, expected)


@settings(max_examples=150)
@given(rngs, st.sampled_from(EDGES), st.integers(1, 4), BATCH_VALUES)
def test_batches_of_utterances(torch_engine, rng, edges, subsampling, batch_values):
    model = random_model(rng)
    rows = FrameRows(model, edges, subsampling)
    backend = get_backend(**torch_engine)
    backend.batching.budget = batch_values
    params = normal(rng, model.param_rows, model.param_cols)
    xs = [normal(rng, n, model.input_dim) for n in rng.integers(1, 25, 3) if rows.output_shape(n)[0]]
    assume(xs)
    dys = [normal(rng, *rows.output_shape(len(x))) for x in xs]
    expected = [
        definition.on_frames(model, params, *pair, edges, subsampling) for pair in zip(xs, dys, strict=True)
    ]
    check_batch(rows, backend, params, xs, dys, expected)


@pytest.mark.parametrize("num_images", [1, 3])
@pytest.mark.parametrize(
    ("method", "offsets", "heights", "time_stride"),
    [
        ("conv2d", SQUARE, (6, 6), 1),
        ("conv2d", SQUARE, (6, 6), 3),
        ("conv2d", SQUARE + " height-subsample-out=2", (6, 3), 2),
        ("conv2d", "time-offsets=-3,0,3 height-offsets=-2,0,2", (6, 6), 1),
        ("conv2d", "time-offsets=-4,0 height-offsets=0,1", (6, 6), 2),
        ("conv2d", "time-offsets=0,1 height-offsets=1,2", (6, 3), 1),
        ("matrix products", "time-offsets=0 height-offsets=0", (6, 6), 1),
        ("matrix products", "time-offsets=-2,0,1 height-offsets=0", (1, 1), 1),
        ("matrix products", "time-offsets=-1,0,1,2 height-offsets=0", (1, 1), 3),
        ("batched products", CROSS, (6, 6), 1),
        ("batched products", CROSS + " height-subsample-out=2", (6, 3), 2),
        ("batched products", "offsets=0,0 height-subsample-out=2", (6, 3), 3),
    ],
)
def test_each_pattern_takes_its_form(torch_engine, rng, method, offsets, heights, time_stride, num_images):
    check_form(computation_of(offsets, heights, time_stride, num_images), method, torch_engine, rng)


def test_height_maps_that_follow_no_rule_are_gathered(torch_engine, rng):
    regular = computation_of(SQUARE)
    steps = [replace(step, height_map=tuple(rng.integers(-1, 6, 18).tolist())) for step in regular.steps]
    check_form(replace(regular, steps=tuple(steps)), "gather and multiply", torch_engine, rng)


def check_form(computation, method, torch_engine, rng):
    params = normal(rng, *computation.params_shape)
    x, dy = normal(rng, *computation.input_shape), normal(rng, *computation.output_shape)
    ours, twin = (
        Convolution(computation, params, **engine) for engine in (torch_engine, {"backend": "numpy"})
    )
    assert ours.kernel.method("forward") == method
    assert_close(ours.forward(x, add_to=dy.copy()), twin.forward(x) + dy)
    assert_close(ours.backward_data(dy), twin.backward_data(dy))
    assert_close(ours.backward_params(x, dy, alpha=-2), twin.backward_params(x, dy, alpha=-2))


@given(rngs, st.sampled_from([SQUARE, CROSS, "offsets=0,0"]), st.tuples(*[st.booleans()] * 5))
def test_any_epilogue(torch_engine, rng, offsets, present):
    computation = computation_of(offsets)
    bias, scale, offset = (normal(rng, 3) if wanted else None for wanted in present[:3])
    epilogue = Epilogue(bias, present[3], scale, offset, residual_scale=0.75)
    shapes = computation.params_shape, computation.input_shape, computation.output_shape
    params, x, residual = (normal(rng, *shape) for shape in shapes)

    def result(backend):
        kernel = backend.prepare(computation, params, epilogue)
        y = kernel.forward(backend.upload(x), 2, residual=backend.upload(residual) if present[4] else None)
        return backend.download(y)

    assert_close(result(get_backend(**torch_engine)), result(get_backend("numpy")))


@pytest.mark.parametrize("which", ["forward", "backward_data", "backward_params"])
def test_irregular_layers_keep_to_the_memory_limit(rng, which):
    from torch.profiler import profile

    def peak_mb(max_memory_mb):
        computation = computation_of(CROSS, num_frames=2000, max_memory_mb=max_memory_mb)
        backend = get_backend("torch")
        kernel = backend.prepare(computation, normal(rng, *computation.params_shape))
        x, dy = torch.ones(computation.input_shape), torch.ones(computation.output_shape)
        operands = {"forward": [x], "backward_data": [dy], "backward_params": [x, dy]}[which]
        with profile(profile_memory=True) as run:
            result = getattr(kernel, which)(*operands, 2)
        events = sorted(run.events(), key=lambda event: event.time_range.start)
        return (np.cumsum([event.self_cpu_memory_usage for event in events]).max() - result.nbytes) / 1e6

    assert peak_mb(0.2) <= 0.205 < 0.4 < peak_mb(200)  # one row's index is not counted in the limit


def test_a_nan_stays_in_its_utterance(torch_engine, rng):
    model = ConvolutionModel.from_config(
        f"num-filters-in=2 num-filters-out=2 height-in=3 height-out=3 {SQUARE}"
    )
    rows = FrameRows(model)
    layer = Layer(rows, normal(rng, 2, 18), get_backend(**torch_engine))
    xs = list(normal(rng, 3, 4, 6))
    xs[1][:] = np.nan
    for results in layer.forward_all(xs), layer.input_derivs(xs, xs), layer.params_derivs(xs, xs):
        assert [np.isfinite(result).all() for result in results] == [True, False, True]


@settings(max_examples=80)
@given(seed=SEEDS, batch_values=st.sampled_from([1500, 1 << 20]))
def test_batches_through_random_networks(torch_engine, workdir, seed, batch_values):
    first = Case.random(seed, workdir)
    cases = [first, replace(first, feats=first.feats[::-2], ivectors=first.ivectors[::-1])]
    runner = Job(read_network("final.raw", first.step, **torch_engine), first.options)
    runner.backend.batching.budget = batch_values
    jobs = [
        runner.checked(c.feats, OnlineIvectors(c.ivectors, PERIOD) if c.online else c.ivector) for c in cases
    ]
    expected = [case.expected() for case in cases]
    if any(wanted is None for wanted in expected):
        with pytest.raises(ThconvError, match="cannot compute its output"):
            runner.compute(jobs)
    else:
        for got, wanted in zip(runner.compute(jobs), expected, strict=True):
            helpers.assert_close(got, wanted, 1e-4)


@settings(max_examples=40)
@given(seed=SEEDS)
def test_long_utterances_and_streams_match_numpy(torch_engine, workdir, seed):
    case = Case.random(seed, workdir)
    assume(case.twin.compute(case.feats, lambda t: case.ivector, case.step) is not None)
    network, twin = (read_network("final.raw", case.step, **e) for e in (torch_engine, {"backend": "numpy"}))
    stream = network.stream(case.ivector)
    rows = [stream.push(piece) for piece in np.split(case.feats, [1, 1, 3, 12])]
    helpers.assert_close(
        np.concatenate([*rows, stream.finish()]), twin.compute(case.feats, case.ivector), 1e-4
    )
    if case.twin.local:
        feats = normal(case.twin.random, 600, case.twin.input_dim)
        helpers.assert_close(network.compute(feats, case.ivector), twin.compute(feats, case.ivector), 1e-4)


@given(st.lists(st.integers(0, 30), max_size=5), st.sampled_from(["float", "bfloat16"]), st.integers(1, 9000))
def test_lyra_side_by_side(torch_engine, rng, lengths, precision, batch_values):
    weights = ConditioningWeights.random(8, 16, 12, density=0.5)
    ours, twin = (
        Conditioning(weights, precision=precision, **e) for e in (torch_engine, {"backend": "numpy"})
    )
    ours.backend.batching.budget = batch_values
    utterances = [normal(rng, length, 8) for length in lengths]
    for got, feats in zip(ours.compute_all(utterances), utterances, strict=True):
        helpers.assert_close(got, twin.compute(feats), 1e-5)
    stream, feats = ours.stream(), normal(rng, 14, 8)
    pieces = [stream.push(piece) for piece in np.split(feats, [1, 1, 3])]
    helpers.assert_close(np.concatenate(pieces), twin.compute(feats), 1e-5)
    assert all(seconds > 0 for seconds in stream.profile(feats).values())


@pytest.fixture
def tf32_preferred():
    torch.set_float32_matmul_precision("high")  # for convolutions it is the default
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.gpu  # a CPU has no TF32, so there it could not fail
@pytest.mark.parametrize("torch_device", ["cuda"], indirect=True)
@pytest.mark.parametrize("offsets", [SQUARE, CROSS, "offsets=0,0"])
def test_results_are_true_float32_whatever_the_process_prefers(torch_engine, rng, offsets, tf32_preferred):
    """TF32 would leave errors near 3e-4. The layer is large enough for a GPU to choose its tensor cores."""
    model = ConvolutionModel.from_config(
        f"num-filters-in=64 num-filters-out=64 height-in=8 height-out=8 {offsets}"
    )
    rows, params = FrameRows(model), normal(rng, 64, model.param_cols)
    x, dy = normal(rng, 2, 128, 512)
    layer = Layer(rows, params, get_backend(**torch_engine))
    results = *layer.forward_all([x]), *layer.input_derivs([dy], [x]), *layer.params_derivs([x], [dy])
    for got, wanted in zip(results, definition.on_frames(model, params, x, dy), strict=True):
        assert_close(got, wanted, 5e-5)


def current_settings():
    switches = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    return *(switch.fp32_precision == "tf32" for switch in switches), torch.get_num_threads()


def test_settings_hold_during_a_call_and_no_longer(rng, monkeypatch, tf32_preferred):
    before, seen, conv2d = current_settings(), [], torch.conv2d
    legacy = torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()
    monkeypatch.setattr(torch, "conv2d", lambda *args: seen.append(current_settings()) or conv2d(*args))
    computation = computation_of(SQUARE)
    params, x = normal(rng, *computation.params_shape), normal(rng, *computation.input_shape)
    exact = Convolution(computation, params, backend="torch", num_threads=3)
    fast = Convolution(computation, params, backend="torch", allow_tf32=True)
    exact.forward(x), fast.forward(x)
    assert seen == [(False, False, 3), (True, True, 1)]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda conv: conv.forward(x), [exact, fast] * 100))
    assert seen.count((False, False, 3)) == seen.count((True, True, 1)) == 101
    assert current_settings() == before
    assert (torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()) == legacy
