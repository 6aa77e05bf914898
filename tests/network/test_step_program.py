"""The live executor: one pass a push, bits of a stream's own, and pushes that are all or nothing."""

import gc
import json
import sys
import weakref
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from thconv_cli import ThconvError, read_network
from thconv_cli.backends.step import Loop, Product, flattened
from thconv_cli.network.job.ivectors import IvectorTables
from thconv_cli.network.job.job import Job
from thconv_cli.network.offline.chunks import ChunkOptions, LoopedOptions

from .helpers import RECIPE_LIKE, assert_close, on_the_offline_executor, recipe_like
from .twin import RandomNetwork

# Each caller has the push at which it starts, its pieces, and whether it ends with the last of them.
CALLERS = st.lists(
    st.tuples(st.integers(0, 4), st.lists(st.integers(0, 40), min_size=1, max_size=5), st.booleans()),
    min_size=2,
    max_size=5,
)


def inputs(network, callers, rng):
    feats = [rng.standard_normal((sum(sizes), network.input_dim), np.float32) for _, sizes, _ in callers]
    ivectors = [rng.standard_normal(network.ivector_dim) if network.ivector_dim else None for _ in callers]
    return [
        np.split(x, np.cumsum(sizes)[:-1]) for x, (_, sizes, _) in zip(feats, callers, strict=True)
    ], ivectors


def served(network, callers, pieces, ivectors):
    """The rows that each caller gets from one pool."""
    pool, rows = network.stream_pool(), [[] for _ in callers]
    for turn in range(11):
        ages = {key: turn - start for key, (start, _, _) in enumerate(callers)}
        now = {key: pieces[key][age] for key, age in ages.items() if 0 <= age < len(pieces[key])}
        ending = [key for key, age in ages.items() if age == len(pieces[key]) - callers[key][2]]
        given = {key: ivectors[key] for key in now if key not in pool}
        for key, new in pool.push(now, given, finish=ending).items():
            rows[key].append(new)
    assert not len(pool)
    return list(map(np.concatenate, rows))


def alone(network, pieces, ivector):
    stream = network.stream(ivector)
    return np.concatenate([*map(stream.push, pieces), stream.finish()])


@contextmanager
def passes_of(network):
    stepper = network._stepper
    with mock.patch.object(stepper, "_step", wraps=stepper._step) as spy:
        yield spy


@settings(max_examples=150)
@given(seed=st.integers(0, 10**6), step=st.sampled_from([1, 2, 3, 4]), callers=CALLERS)
@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_the_two_executors_agree(workdir, backend, seed, step, callers):
    (workdir / "raw").write_text(RandomNetwork(seed, cycles=[(), (-1,), (), (-1, 1)][seed % 4]).text)
    network = read_network("raw", step, backend=backend)
    pieces, ivectors = inputs(network, callers, np.random.default_rng(seed))
    try:
        wanted = [
            on_the_offline_executor(network, np.concatenate(x), v)
            for x, v in zip(pieces, ivectors, strict=True)
        ]
    except ThconvError:
        assume(False)
    for got, rows in zip(served(network, callers, pieces, ivectors), wanted, strict=True):
        assert_close(got, rows, 1e-4)


@settings(max_examples=100)
@given(seed=st.integers(0, 10**6), step=st.integers(1, 4), num_frames=st.integers(60, 3000))
def test_limits_that_are_extended_are_the_schedules(workdir, seed, step, num_frames):
    (workdir / "raw").write_text(RandomNetwork(seed, seed % 2 or None, cycles=(-1,) * (seed % 3 == 0)).text)
    network = read_network("raw", step)
    stepper, extent = network._stepper, network.streams()._extent(num_frames)
    try:
        wanted = stepper.program.limits(*extent)
    except ThconvError:
        assume(False)
    got, outer = stepper.limits(*extent), [instruction.ring for instruction in stepper.program.code]
    assert np.array_equal(got.starts, wanted.starts) and np.array_equal(got.stops[outer], wanted.stops[outer])
    assert got.gaps == wanted.gaps


def test_long_utterances_ask_the_schedule_nothing_new(tmp_path):
    network = recipe_like(tmp_path, "lstm")
    for num_frames in range(100, 200, 7):
        alone(network, [np.ones((num_frames, 16))], np.ones(4))
    assert network._stepper._limits.cache_info().misses == 2


@pytest.fixture(
    scope="module", params=[(kind, p) for kind in RECIPE_LIKE for p in ("float", "fixed16")], ids=str
)
def wide(request, tmp_path_factory):
    """A network whose layers take Winograd's tiles, and are wide enough to be rounded."""
    kind, precision = request.param
    network = recipe_like(tmp_path_factory.mktemp("wide"), kind, precision=precision, algorithm="winograd")
    code = flattened(network.step_program(*network.live).code)
    methods = " ".join(one.kernel.method("forward") for one in code if isinstance(one, Product))
    assert "winograd" in methods and ("fixed16" in methods) == (precision == "fixed16")
    return network


@settings(max_examples=20)
@given(callers=CALLERS)
def test_a_streams_bits_do_not_change_with_its_neighbours(wide, rng, callers):
    pieces, ivectors = inputs(wide, callers, rng)
    for got, own, ivector in zip(served(wide, callers, pieces, ivectors), pieces, ivectors, strict=True):
        assert np.array_equal(got, alone(wide, own, ivector))
        assert_close(
            got,
            wide.compute(np.concatenate(own), ivector),
            1e-4 if wide.backend.precision == "float" else 1e-2,
        )


@pytest.mark.parametrize("cutting", [ChunkOptions(30, 10), ChunkOptions(), LoopedOptions()], ids=str)
def test_an_utterances_bits_do_not_change_with_its_batch(wide, rng, cutting):
    job, lengths = Job(wide, cutting), [1, 37, 100, 101, 450, 64]
    batch = [job.checked(*(rng.standard_normal(s, np.float32) for s in ((n, 16), 4))) for n in lengths]
    for rows, utterance in zip(job.compute(batch), batch, strict=True):
        assert np.array_equal(rows, job.compute([utterance])[0])


def test_a_long_piece_is_cut_by_its_own_length(wide, rng):
    callers = [(0, [9000, 5], True), (0, [700, 2000], True), (1, [30], False)]
    pieces, ivectors = inputs(wide, callers, rng)
    with passes_of(wide) as passes:
        got = served(wide, callers, pieces, ivectors)
    assert passes.call_count > 3
    for rows, own, ivector in zip(got, pieces, ivectors, strict=True):
        assert np.array_equal(rows, alone(wide, own, ivector))
    assert_close(got[0], on_the_offline_executor(wide, np.concatenate(pieces[0]), ivectors[0]), 1e-2)


def test_a_ragged_push_is_one_pass(wide, rng):
    pool, ivectors = wide.stream_pool(), dict.fromkeys(range(24), np.ones(4))
    for turn in range(6):
        pieces = {key: np.ones((rng.integers(1, 41), 16)) for key in range(24) if rng.random() < 0.8}
        with passes_of(wide) as passes:
            pool.push(pieces, ivectors, finish=range(turn, 24, 6))
        assert passes.call_count == 1


def test_a_nan_spoils_only_the_rows_that_read_it(wide, rng):
    feats = rng.standard_normal((150, 16), np.float32)
    feats[70, 3] = np.nan
    twin = read_network(wide.nnet, 3, backend="numpy").compute(feats, np.ones(4))
    spoilt = np.isnan(twin).any(1)
    for rows in (wide.compute(feats, np.ones(4)), alone(wide, np.array_split(feats, 4), np.ones(4))):
        assert np.array_equal(np.isnan(rows).any(1), spoilt) and 0 < spoilt.sum() < 40
        assert_close(rows[~spoilt], twin[~spoilt], 1e-2)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_push_that_is_cut_short_changes_nothing(tmp_path, rng, backend, fault):
    network, ivectors = recipe_like(tmp_path, "lstm", backend=backend), dict.fromkeys("ab", np.ones(4))
    first, second = (dict(zip("ab", rng.standard_normal((2, 20, 16)), strict=True)) for _ in range(2))
    pool, reference = network.stream_pool(), network.stream_pool()
    for one in (pool, reference):
        one.push(first, ivectors)
    wanted, calls = reference.push(second, finish=["a"]), 0

    def trace(frame, event, argument):
        nonlocal left
        if frame.f_code.co_name != "<genexpr>" and (left := left - 1) == 0:  # closing one swallows faults
            raise fault

    while True:
        left = calls = calls + 1 + calls // 20
        sys.settrace(trace)
        try:
            got = pool.push(second, finish=["a"])
            break
        except fault:
            assert list(pool) == ["a", "b"]
        finally:
            sys.settrace(None)
    assert calls > 40 and all(np.array_equal(got[key], wanted[key]) for key in "ab") and list(pool) == ["b"]


def test_all_uses_share_one_packed_form(wide, rng):
    from thconv_cli.backends import _kernels

    wide.compute(np.ones((200, 16)), np.ones(4))
    with mock.patch.object(_kernels, "pack") as pack:
        alone(wide, [np.ones((n, 16)) for n in (1, 3, 24, 200)], np.ones(4))
        list(wide.compute_all({"a": np.ones((50, 16))}, ivectors={"a": np.ones(4)}, looped=True))
    assert not pack.called


def test_a_job_that_outlives_its_network_frees_each_layer_as_it_packs_it(tmp_path):
    from thconv_cli.backends import _kernels

    network, held, pack = recipe_like(tmp_path, "lstm", backend="native"), [], _kernels.pack
    job = Job(network, ChunkOptions())
    raw = [weakref.ref(kernel._params) for kernel in network.weights.kernels]
    del network

    def counting(*arguments):
        held.append(sum(ref() is not None for ref in raw))
        return pack(*arguments)

    with mock.patch.object(_kernels, "pack", counting):
        job.work(IvectorTables({}))
    assert len(raw) > 2 and list(dict.fromkeys(held)) == list(range(len(raw), 0, -1))


@pytest.mark.parametrize("kind", RECIPE_LIKE)
def test_a_job_keeps_no_raw_weights(tmp_path, kind):
    network = recipe_like(tmp_path, kind)
    raw = [weakref.ref(node.op.params) for node in network.lowered.values() if hasattr(node.op, "params")]
    job, streams = Job(network, ChunkOptions()), network.streams()
    del network
    gc.collect()
    assert raw and not any(ref() is not None for ref in raw)
    assert len(job.compute([job.checked(np.ones((9, 16), "f"), np.ones(4, "f"))])[0]) == 3 and streams


def test_inspect_prints_the_program(thconv, tmp_path):
    (tmp_path / "config").write_text(RECIPE_LIKE["lstm"])
    arguments = "inspect", "--step-program", "--frame-subsampling-factor=3", tmp_path / "config"
    facts = json.loads(thconv(*arguments, "--json").stdout)["step_program"]
    program = (network := recipe_like(tmp_path, "lstm")).step_program(*network.live)
    assert [one["ring"] for one in facts["instructions"]] == [
        program.rings[i.ring].name for i in flattened(program.code)
    ]
    assert facts["instructions"][-1]["lag"] == network.right_context and any(
        isinstance(i, Loop) for i in program.code
    )
    assert (
        facts["history_bytes"]
        == network.streams()
        .advance([network.streams().given(network.streams().start(np.ones(4)), np.ones((30, 16)))])[0][0]
        .position.history.nbytes
    )
    assert "loop, 1 at a time" in thconv(*arguments).stdout.decode()
