"""Samples that arrive in pieces."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.network.helpers import assert_close, entries
from thconv_cli import ThconvError, read_model_folder

from .helpers import RATE, speech, write_vosk


@settings(max_examples=40)
@given(
    parts=st.tuples(*[st.booleans()] * 3),
    rate=st.sampled_from([RATE, 22050]),
    dither=st.sampled_from([0, 1]),
    chunk=st.sampled_from([1, 24, 50]),
    seconds=st.sampled_from([0, 0.01, 0.03, 0.2, 1.37]),
    cuts=st.lists(st.floats(0, 1), max_size=30),
)
def test_any_cutting_gives_the_looped_rows(tmp_path_factory, parts, rate, dither, chunk, seconds, cuts):
    write_vosk(folder := tmp_path_factory.mktemp("vosk"), *parts)
    model, samples = read_model_folder(folder, dither=dither), speech(seconds, rate)
    stream = model.stream(rate, frames_per_chunk=chunk)
    rows = [stream.push(piece) for piece in np.split(samples, sorted(int(c * len(samples)) for c in cuts))]
    whole = model.compute(samples, rate, looped=True, frames_per_chunk=chunk)
    assert_close(np.concatenate([*rows, stream.finish()]), whole, 1e-5)


@pytest.mark.parametrize("looped", [False, True])
def test_python_gives_what_the_command_does(recordings, thconv, looped):
    thconv("compute-audio", f"--looped={looped}", "vosk", "scp:wav.scp", "ark:out")
    model = read_model_folder("vosk")
    for (_, rows), samples in zip(entries("out"), recordings.values(), strict=True):
        assert_close(model.compute(samples, RATE, looped=looped), rows, 1e-5)


def test_rows_come_early_and_memory_is_constant(workdir):
    write_vosk("vosk", cmvn=True)
    stream, samples = read_model_folder("vosk").stream(16000), speech(6, 16000)
    assert len(stream.push(samples)) > 190

    def held_after(pushes):
        for _ in range(pushes):
            stream.push(samples)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early = held_after(2)
        assert held_after(12) - early < 30_000
    finally:
        tracemalloc.stop()


def test_bad_samples_leave_the_stream_usable(recordings):
    model = read_model_folder("vosk")
    stream = model.stream(RATE)
    for samples, complaint in ((np.ones((99, 2)), "one channel"), ([np.nan], "NaN"), ("text", "samples")):
        with pytest.raises(ThconvError, match=complaint):
            stream.push(samples)
    rows = np.concatenate([stream.push(recordings["a"]), stream.finish()])
    assert_close(rows, model.compute(recordings["a"], RATE, looped=True), 1e-5)
    with pytest.raises(ThconvError, match="has finished"):
        stream.push([0])
    with pytest.raises(ThconvError, match=r"4000 Hz.*allow_upsample=True"):
        model.stream(4000)
    with pytest.raises(ThconvError, match="multiply them by 32768"):
        model.compute(recordings["a"] / 32768, RATE)
    assert np.array_equal(
        model.compute(recordings["a"].tobytes(), RATE), model.compute(recordings["a"], RATE)
    )
