"""Many callers' samples in one pool."""

import gc
import inspect
import sys
import tracemalloc
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.features.helpers import RATE, speech, write, write_vosk
from tests.network.helpers import assert_close
from thconv_cli import ThconvError, read_model_folder
from thconv_cli.backends.isa import available_isas
from thconv_cli.features import ivectors
from thconv_cli.features.cmvn import CmvnOptions, OnlineCmvn, total_stats
from thconv_cli.features.solver import Solver
from thconv_cli.features.spectra import Spectra
from thconv_cli.network.live.streams import Streams


def folder(path, pitch=False, cmvn=True, recurrent=False, **options):
    if pitch:
        pytest.importorskip("kaldi_native_fbank")
    write_vosk(path, pitch, cmvn, recurrent)
    write(f"{path}/ivector/online_cmvn.conf", "--cmn-window=40\n--global-frames=20\n--speaker-frames=40\n")
    return read_model_folder(path, **options)


def served(pool, calls):
    """`calls` has for each key a piece for each push, or None for a pause. A call ends with its list."""
    rows = {key: [] for key in calls}
    for turn in range(max(map(len, calls.values()))):
        pieces = {key: own[turn] for key, own in calls.items() if own[turn:] and own[turn] is not None}
        for key, new in pool.push(
            pieces, finish=[key for key in pieces if len(calls[key]) == turn + 1]
        ).items():
            rows[key].append(new)
    assert not len(pool)
    return rows


@st.composite
def cuttings(draw, samples):
    whole = samples.tobytes() if draw(st.booleans()) else samples
    cuts = sorted(draw(st.lists(st.integers(0, len(whole)), max_size=10)))
    pieces = [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    return [one for piece in pieces for one in [None] * draw(st.integers(0, 2)) + [piece]]


@settings(max_examples=40)
@given(
    parts=st.tuples(*[st.booleans()] * 3),
    rate=st.sampled_from([RATE, 22050]),
    chunk=st.sampled_from([1, 24, 50]),
    lengths=st.lists(st.sampled_from([0, 0.01, 0.03, 0.2, 0.9, 1.37]), min_size=1, max_size=5),
    data=st.data(),
)
def test_any_cutting_of_any_callers_gives_each_its_whole_recordings_rows(
    tmp_path_factory, parts, rate, chunk, lengths, data
):
    model = folder(tmp_path_factory.mktemp("vosk"), *parts, dither=1)
    sounds = [speech(seconds, rate, seed) for seed, seconds in enumerate(lengths)]
    calls = {key: data.draw(cuttings(sound)) for key, sound in enumerate(sounds)}
    for key, rows in served(model.stream_pool(rate, frames_per_chunk=chunk), calls).items():
        assert_close(np.concatenate(rows), model.compute(sounds[key], rate, frames_per_chunk=chunk), 1e-5)
        alone = served(model.stream_pool(rate, frames_per_chunk=chunk), {key: calls[key]})[key]
        assert list(map(len, rows)) == list(map(len, alone))
        assert all(map(np.array_equal, rows, alone)) or not available_isas()


def test_without_the_kernels_the_rows_are_the_same(workdir, monkeypatch):
    calls = {key: np.array_split(speech(1, seed=key), 4 + key) for key in range(3)}
    rows = served(folder("vosk").stream_pool(RATE), calls)
    monkeypatch.setattr(ivectors, "fastest_solver", Solver)
    for key, plain in served(folder("vosk", backend="numpy").stream_pool(RATE), calls).items():
        assert_close(np.concatenate(rows[key]), np.concatenate(plain), 1e-5)


@settings(max_examples=20)
@given(
    st.booleans(),
    st.integers(2, 9),
    st.lists(st.lists(st.integers(0, 12), min_size=3, max_size=3), max_size=4),
)
def test_cmvn_of_many_streams_follows_its_definition(norm_vars, size, turns):
    feats = np.random.default_rng(0).normal(3, 2, (4, 48, 2)).astype(np.float32)
    prior = total_stats(feats[3]) / 48
    cmvn = OnlineCmvn(CmvnOptions(size, 0, 4, norm_vars=norm_vars), prior)
    windows, done = [cmvn.start] * 3, np.zeros(3, int)
    for sizes in turns:
        windows, rows = cmvn.advance(windows, [feats[n, done[n] :][: sizes[n]] for n in range(3)])
        for own, new, first in zip(feats, rows, done, strict=False):
            for t, row in enumerate(new, first):
                stats = total_stats(own[: t + 1][-size:])
                stats += min(size - stats[-1], 4) * prior
                mean, square = stats[:4].reshape(2, 2) / stats[-1]
                deviation = np.sqrt(square - mean**2) if norm_vars else 1
                np.testing.assert_allclose(row, (own[t] - mean) / deviation, atol=1e-4)
        done += sizes


def test_each_stage_runs_once_for_all_streams(workdir, monkeypatch):
    pool, seen = folder("vosk", cmvn=False).stream_pool(RATE), []
    stages = (
        (Spectra, "compute"),
        (OnlineCmvn, "advance"),
        (ivectors.Ivectors, "_evidence"),
        (Streams, "advance"),
    )

    def counted(call):
        return lambda self, streams, *others: seen.append(len(streams)) or call(self, streams, *others)

    for owner, name in stages:
        monkeypatch.setattr(owner, name, counted(getattr(owner, name)))
    pool.push({key: speech(0.4 + key / 10) for key in range(5)}, finish=[2])
    assert seen == [5] * 4


@pytest.mark.parametrize("chunk", [3, 24])
def test_a_row_comes_as_soon_as_its_frames_and_its_ivector_are_known(workdir, chunk):
    """Row r reads the frames up to 3 r + 7, and a frame goes in with its i-vector.

    The splice reads 1 ahead.
    """
    stream, samples, num_rows = folder("vosk").stream(RATE, frames_per_chunk=chunk), speech(1.5), 0
    times = 3 * np.arange(60)
    chunks = np.maximum(0, (times + 7) // chunk + 7 // -chunk)
    needed = np.maximum(times + 7, ((chunks + 1) * chunk + 7) // 10 * 10 + 1) + 1
    for num_frames, piece in enumerate(np.split(samples, range(200, len(samples), 80))[:-1], 1):
        num_rows += len(stream.push(piece))
        assert num_rows == (needed <= num_frames).sum()
        assert num_rows >= (num_frames - 2 - 7) // chunk * chunk // 3  # Kaldi's whole chunks


BAD = [
    np.ones((99, 2)),
    [np.nan],
    "text",
    None,
    speech(0.1) / 32768,
    np.full(9, 1 << 20),
    b"RIFF\0\0\0\0WAVEfmt ",
]


@pytest.mark.parametrize("pitch", [False, True])
def test_bad_samples_stay_their_callers(workdir, pitch):
    model, samples = folder("vosk", pitch), speech(0.8)
    pool, rows, faults = model.stream_pool(RATE), [], []
    for bad, piece in zip(BAD, np.array_split(samples, len(BAD)), strict=True):
        with pytest.raises(ThconvError, match=r"^stream bad: "):
            pool.push({"good": piece, "bad": bad})
        new = pool.push(
            {"bad": bad, "good": piece}, finish=["gone"], on_fault=lambda key, _: faults.append(key)
        )
        assert list(new) == list(pool) == ["good"]
        rows.append(new["good"])
    assert faults == ["bad", "gone"] * len(BAD)
    with pytest.raises(ThconvError, match="only samples"):
        pool.push({"good": samples}, {"good": np.zeros(3)})
    assert_close(np.concatenate([*rows, pool.finish("good")]), model.compute(samples, RATE), 1e-5)


def test_a_fault_that_shows_only_at_the_end_is_its_callers_too(workdir):
    model, samples = folder("vosk"), speech(0.3)
    pool = model.stream_pool(RATE)
    pool.push({"faint": np.full(50, 0.3), "good": samples[:10]})
    rows = pool.push(
        {"good": samples[10:]}, finish=["faint", "good"], on_fault=lambda key, _: pool.discard(key)
    )
    assert list(rows) == ["good"] and "faint" not in pool
    assert_close(rows["good"], model.compute(samples, RATE), 1e-5)


@pytest.mark.parametrize("pitch", [False, True])
def test_an_interrupted_push_takes_all_pieces_or_none(workdir, pitch):
    """Ctrl-C comes at one call of a function after another. With pitch, a stream may refuse to go on."""
    model, (first, second) = folder("vosk", pitch), np.split(speech(0.7), 2)
    expected, outcomes = model.compute(speech(0.7), RATE), set()
    for moment in count(0, 7):
        pool, calls = model.stream_pool(RATE), count(moment, -1)
        early = pool.push({"a": first, "b": first})

        def interrupt(frame, *_, calls=calls):
            is_generator = (
                frame.f_code.co_flags & inspect.CO_GENERATOR
            )  # closing one would lose the exception
            if not is_generator and not next(calls):
                raise KeyboardInterrupt

        tracer = sys.gettrace()
        try:
            gc.disable()  # an exception in a finalizer would be lost
            sys.settrace(interrupt)
            pool.push({"a": second, "b": second}, finish=["a"])
            break
        except KeyboardInterrupt:
            assert list(pool) == ["a", "b"]
        finally:
            sys.settrace(tracer)
            gc.enable()
        late = pool.push(
            {"a": second, "b": second}, finish=["a", "b"], on_fault=lambda *_: outcomes.add("refused")
        )
        for key, rows in late.items():
            assert_close(np.concatenate([early[key], rows]), expected, 1e-5)
            outcomes.add("whole")
    assert outcomes == {"whole", "refused" if pitch else "whole"}


def test_memory_is_flat_as_callers_come_and_go(workdir):
    pool, piece, keys = folder("vosk").stream_pool(RATE), speech(0.5), count()

    def held_after(pushes):
        for _ in range(pushes):
            leaving = [key for key in pool if key != "long"]
            pool.push({"long": piece, next(keys): piece, next(keys): piece}, finish=leaving[:1])
            for key in leaving[1:]:
                pool.discard(key)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early = held_after(30)
        assert held_after(150) - early < 3000
    finally:
        tracemalloc.stop()
