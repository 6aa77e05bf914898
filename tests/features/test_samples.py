"""Samples from Python: the right rows, or a refusal that leaves the stream as it was."""

import numpy as np
import pytest

from thconv_cli import ThconvError
from thconv_cli.features.frames import Frames
from thconv_cli.features.spectral import FbankOptions

from .helpers import RATE, speech

OPTIONS, SAMPLES = FbankOptions(sample_frequency=RATE), speech(1)


def whole(samples):
    return Frames(OPTIONS, RATE).whole(samples)


def streamed(samples, size):
    stream = Frames(OPTIONS, RATE)
    rows = [stream.push(samples[start : start + size]) for start in range(0, len(samples), size)]
    return np.concatenate([*rows, stream.finish()])


@pytest.mark.parametrize(
    "samples",
    [
        *(kind(SAMPLES.tobytes()) for kind in (bytes, bytearray, memoryview)),
        *(SAMPLES.astype(kind) for kind in (">i2", "i4", "i8", "f4", "f8")),
        memoryview(SAMPLES),
        SAMPLES.tolist(),
        SAMPLES[:, None],
        SAMPLES.tobytes() + b"x",
    ],
    ids=lambda samples: type(samples).__name__,
)
def test_every_form_gives_the_same_rows(samples):
    assert np.array_equal(whole(samples), whole(SAMPLES))
    assert np.array_equal(streamed(samples, 333), whole(SAMPLES))


@pytest.mark.parametrize(
    "samples, complaint",
    [
        (SAMPLES / 32768, "multiply them by 32768"),
        (SAMPLES[:80] / np.float32(32768), "multiply them by 32768"),
        (SAMPLES * (1.2 / SAMPLES.max()), "multiply them by 32768"),
        (SAMPLES.astype(np.int32) << 16, "divide 32-bit PCM"),
        (SAMPLES.astype(np.int32) << 8, "24-bit PCM by 256"),
        (SAMPLES * 65536.0, "16-bit scale"),
        ([1e300], "16-bit scale"),
        (SAMPLES.view(np.uint8), "uint8.*as bytes"),
        (SAMPLES.view(np.uint16), "uint16"),
        (SAMPLES.astype(np.int8), "int8"),
        (b"RIFF\0\0\0\0WAVEfmt " + SAMPLES.tobytes(), "format WAV"),
        ([np.inf], "infinity"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_comes_at_once_and_changes_nothing(samples, complaint):
    stream = Frames(OPTIONS, RATE)
    with pytest.raises(ThconvError, match=complaint):
        stream.push(samples)
    assert np.array_equal(stream.whole(SAMPLES), whole(SAMPLES))


@pytest.mark.parametrize("seconds", [0.2, 1])
def test_no_row_is_made_of_floats_within_one(rng, seconds):
    stream, rows = Frames(OPTIONS, RATE), []
    with pytest.raises(ThconvError, match="-1 to 1"):
        for piece in rng.uniform(-1, 1, (round(seconds * 100), 80)):
            rows += list(stream.push(piece))
        stream.finish()
    assert not rows


@pytest.mark.parametrize("size", [1, 80, 5000])
def test_silence_and_a_fade_are_on_the_right_scale(rng, size):
    faint = rng.normal(0, 0.2, 1000)
    samples = np.concatenate([np.zeros(500), faint, SAMPLES[:500], faint])
    assert np.array_equal(streamed(samples, size), whole(samples))
    for silence in (np.zeros(800, np.float32), np.zeros(800, np.uint8), rng.integers(-1, 2, 800) / 1):
        assert len(Frames(OPTIONS, RATE).push(silence)) == 8


def test_an_array_cannot_follow_half_a_sample():
    stream = Frames(OPTIONS, RATE)
    stream.push(b"abc")
    with pytest.raises(ThconvError, match="halfway"):
        stream.push(SAMPLES)


def test_the_callers_buffer_may_be_reused():
    stream, buffer, rows = Frames(OPTIONS, RATE), np.empty(100, np.float32), []
    for piece in SAMPLES.reshape(-1, 100):
        buffer[:] = piece
        rows.append(stream.push(buffer))
    assert np.array_equal(np.concatenate(rows), whole(SAMPLES))
