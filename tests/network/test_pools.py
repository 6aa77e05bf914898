"""Streams that are computed together get what they would alone."""

import gc
import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from thconv_cli import ThconvError, read_network
from thconv_cli.formats.tables.reading import archive_entries
from thconv_cli.formats.tokens import Reader

from .helpers import RECIPE_LIKE, assert_close, entries, recipe_like, save, small_output
from .twin import RandomNetwork

# A turn has some keys, each with a number of frames (None to finish) and whether its i-vector changes.
TURNS = st.dictionaries(
    st.integers(0, 3), st.tuples(st.sampled_from([3, 3, 3, 0, 1, 20, None]), st.booleans())
)
STREAMING = "compute", "--streaming", "--ivectors=ark:ivectors", "final.raw"


def check_schedule(network, alone, turns, rng, tolerance=1e-4):
    pool, lone = network.stream_pool(), {}
    for turn in [*turns, dict.fromkeys(range(4), (None, False))]:
        sizes = {key: size for key, (size, _) in turn.items() if size is not None}
        pieces = {key: rng.standard_normal((size, network.input_dim)) for key, size in sizes.items()}
        changed = [key for key in pieces if network.ivector_dim and (turn[key][1] or key not in lone)]
        ivectors = {key: rng.standard_normal(network.ivector_dim) for key in changed}
        results = pool.push(pieces, ivectors)
        assert list(results) == list(pieces)
        for key, rows in results.items():
            stream = lone[key] = lone.get(key) or alone.stream(ivectors.get(key))
            assert_close(rows, stream.push(pieces[key], ivectors.get(key)), tolerance)
        for key in lone.keys() & turn.keys() - pieces.keys():
            assert_close(pool.finish(key), lone.pop(key).finish(), tolerance)
    assert not len(pool)


@settings(max_examples=60)
@given(seed=st.integers(0, 10**6), step=st.integers(1, 3), turns=st.lists(TURNS, min_size=8, max_size=25))
def test_any_schedule_gives_each_its_lone_rows(workdir, seed, step, turns):
    twin, rng = RandomNetwork(seed, True, cycles=[(), (-1,), (-1, 1)][seed % 3]), np.random.default_rng(seed)
    assume(twin.compute(np.ones((1, twin.input_dim)), lambda t: np.ones(twin.ivector_dim), step) is not None)
    (workdir / "raw").write_text(twin.text)
    check_schedule(read_network("raw", step), read_network("raw", step, backend="numpy"), turns, rng, 1e-3)


@pytest.mark.parametrize("kind", RECIPE_LIKE)
@pytest.mark.parametrize("options", [{"precision": "fixed16"}, {"num_threads": 2}, "torch"], ids=str)
def test_recipe_networks_on_every_engine(tmp_path, rng, torch_engine, kind, options):
    network = recipe_like(tmp_path, kind, **(torch_engine if options == "torch" else options))
    turns = [{key: (24 if key == 3 else 3, n % 7 == key) for key in range(min(n, 4))} for n in range(25)]
    check_schedule(network, recipe_like(tmp_path, kind), turns, rng, 3e-2 if "precision" in options else 1e-3)


def test_a_new_ivector_holds_from_its_first_frame(small):
    stream, feats = read_network("final.raw").stream([10]), small["a"]
    rows = [stream.push(feats[:8]), stream.push(feats[8:], ivector=[-10]), stream.finish()]
    assert_close(np.concatenate(rows), small_output(feats, np.where(np.arange(20) < 8, 10, -10)[:, None]))


def test_a_fault_changes_no_stream(small):
    pool, (a, b) = read_network("final.raw").stream_pool(), small.values()
    rows = [pool.push({"a": a[:5]}, {"a": [10]})["a"]]
    for pieces, ivectors, complaint in [
        ({"b": np.ones((2, 3))}, {"b": [1]}, "stream b: .*3 columns"),
        ({"b": b}, {}, "stream b: .*i-vector"),
        ({}, {"a": [1, 2]}, "stream a: .*i-vector"),
    ]:
        with pytest.raises(ThconvError, match=complaint):
            pool.push({"a": a[5:]} | pieces, {"a": [0]} | ivectors)
    with pytest.raises(ThconvError, match="stream b: the pool has no such stream"):
        pool.finish("b")
    assert_close(np.concatenate([*rows, pool.push({"a": a[5:]})["a"], pool.finish("a")]), small_output(a, 10))


@pytest.mark.parametrize("precision", ["float", "fixed16"])
@pytest.mark.parametrize("size", [3, 24])
@pytest.mark.parametrize("kind", RECIPE_LIKE)
def test_a_nan_stays_in_its_stream(tmp_path, rng, kind, size, precision):
    network = recipe_like(tmp_path, kind, precision=precision)
    pool, ivectors = network.stream_pool(), dict.fromkeys(range(3), np.ones(network.ivector_dim))
    for _ in range(96 // size):
        pieces = dict(enumerate(rng.standard_normal((3, size, network.input_dim))))
        pieces[1][0, 0] = np.nan
        rows = pool.push(pieces, ivectors)
    assert [np.isnan(rows[key]).any() for key in rows] == [False, True, False]


def test_memory_is_flat_as_streams_come_and_go(small):
    pool, piece = read_network("final.raw").stream_pool(), np.ones((3, 2), np.float32)

    def held_after(keys):
        for key in keys:
            pool.push(dict.fromkeys([*pool, key], piece), {key: [0]})
            if len(pool) > 4:
                pool.finish(min(pool))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early = held_after(range(100))
        assert (
            held_after(range(100, 700)) - early < 40 * 600
        )  # bytes a stream; Python itself keeps some for reuse
    finally:
        tracemalloc.stop()


def test_a_recurrent_pool_keeps_nothing_for_each_count_of_streams(tmp_path):
    pool, piece = recipe_like(tmp_path, "lstm").stream_pool(), np.ones((48, 16), np.float32)

    def held_after(counts):
        for count in counts:
            pool.push(dict.fromkeys(range(count), piece), dict.fromkeys(range(count), np.ones(4)))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early = held_after(range(1, 65, 3))
        assert held_after([*range(1, 65), *range(64, 0, -1)]) - early < 500_000
    finally:
        tracemalloc.stop()


def test_with_on_fault_a_bad_piece_costs_only_its_caller(small):
    pool, (a, b), faults = read_network("final.raw").stream_pool(), small.values(), {}
    rows = pool.push(
        {"a": a, "b": b[:, :1]}, {"a": [10], "b": [0]}, finish=["a"], on_fault=faults.__setitem__
    )
    assert list(rows) == ["a"] and list(faults) == ["b"] and "1 columns" in str(faults["b"])
    assert_close(rows["a"], small_output(a, 10))


def test_interleaved_keys(thconv, small):
    a, b = small.values()
    order = [("a", a[:4]), ("b", b[:5]), ("c", b), ("a", a[4:]), ("b", b[5:]), ("b", b[:0]), ("b", b)]
    log = thconv(*STREAMING, "--interleaved", save("pieces", order), "ark:out").stderr
    for key, wanted in (("a", small_output(a, 10)), ("b", np.tile(small_output(b, -10), (2, 1)))):
        assert_close(np.concatenate([rows for other, rows in entries("out") if other == key]), wanted)
    assert "Done 3 utterances, failed for 1" in log and "come back" not in log

    error = thconv(*STREAMING, "ark:pieces", "ark:out", status=1).error
    assert "a in ark:pieces: it has come back" in error and "--interleaved" in error


def test_a_bad_piece_costs_only_its_own_stream(thconv, small):
    a, b = small.values()
    order = [("a", a[:4]), ("b", b[:3]), ("a", a[4:9]), ("b", b[3:5, :1]), ("b", b[5:]), ("a", a[9:])]
    arguments = *STREAMING, "--interleaved", save("pieces", [*order, ("b", b[:0]), ("b", b)]), "ark:out"
    log = thconv(*arguments).stderr
    assert (
        "Skipping b in ark:pieces: the features have 1 columns" in log
        and "Done 2 utterances, failed for 1" in log
    )
    for key, wanted in (("a", small_output(a, 10)), ("b", small_output(b, -10)[[0, *range(7)]])):
        assert_close(np.concatenate([rows for other, rows in entries("out") if other == key]), wanted)
    assert "b in ark:pieces: the features have 1 columns" in thconv(*arguments, "--strict", status=1).error


def test_interleaved_pieces_wait_for_no_others(program, small):
    command = [*program, *STREAMING, "--interleaved", "ark:-", "ark:-"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
        ThreadPoolExecutor() as pool,
    ):
        answers = archive_entries(Reader(process.stdout, "stdout", detect=False), "matrix")
        try:
            for key, rows, count in (
                ("a", "1 2\n" * 3, 1),
                ("b", "1 2\n" * 6, 4),
                ("a", "", 2),
                ("b", "", 2),
            ):
                process.stdin.write(f"{key} [\n{rows} ]\n".encode())
                process.stdin.flush()
                answered, result = pool.submit(next, answers).result(timeout=60)
                assert (answered, len(result)) == (key, count)
        finally:
            process.stdin.close()
    assert process.returncode == 0
