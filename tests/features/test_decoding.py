"""Files of every format, as encoders write them to pipes, and joined, tagged, cut or damaged."""

from contextlib import suppress
from io import BytesIO

import numpy as np
import pytest

from tests.network.helpers import assert_close
from thconv_cli.features.decoding import decode
from thconv_cli.formats.waves import AudioFile
from thconv_cli.walk import Skip

from .helpers import RATE, speech

FORMATS = [
    *(f"WAV {subtype}" for subtype in ("PCM_16", "PCM_U8", "PCM_24", "FLOAT", "ULAW", "GSM610", "IMA_ADPCM")),
    *(f"{name} PCM_16" for name in ("WAVEX", "RF64", "W64", "AIFF", "AU", "NIST", "FLAC")),
    "OGG VORBIS",
    "OGG OPUS",
    "MP3 MPEG_LAYER_III",
]
MP3 = FORMATS[-1]
ID3V1, ID3V2 = b"TAG" + b"title".ljust(125), b"ID3\4\0\0\0\0\1\0" + bytes(128)


@pytest.fixture
def encoded(soundfile):
    def encode(form, samples=None, rate=RATE):
        """The bytes of a file, and the samples that libsndfile reads from it in one call."""
        kind, subtype = form.split()
        samples = speech(4) if samples is None else samples
        soundfile.write(file := BytesIO(), samples / 32768, rate, subtype, format=kind)
        data = file.getvalue()
        return data, soundfile.read(BytesIO(data), 10 * rate, dtype="float32")[0] * 32768

    return encode


def decoded(data, channel=0):
    return decode(AudioFile("memo", data), channel)


def assert_whole(data, expected):
    sound = decoded(data)
    assert (sound.rate, sound.flaw) == (RATE, "")
    assert_close(sound.samples, expected, 1e-6)


@pytest.mark.parametrize("form", [*FORMATS, "CAF PCM_16"])
def test_whole_and_joined_files(encoded, capfd, form):
    (one, first), (other, second) = encoded(form), encoded(form, speech(0.7001, seed=1))
    assert_whole(one, first)
    assert_whole(other + one + other, np.concatenate([second, first, second]))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("share", [0.8, 0.99])
def test_a_cut_file_gives_what_there_is_and_says_so(encoded, form, share):
    data, expected = encoded(form)
    sound = decoded(data[: int(share * len(data))])
    assert "cut short" in sound.flaw and 0.4 < len(sound.samples) / len(expected) <= 1
    assert_close(sound.samples[:-600], expected[: len(sound.samples) - 600], 1e-6)


@pytest.mark.parametrize("form", ["FLAC PCM_16", "OGG VORBIS", "OGG OPUS", MP3])
def test_damage_in_the_middle_is_named(encoded, form):
    data, _ = encoded(form)
    middle = len(data) * 3 // 5
    try:
        complaint = decoded(data[:middle] + bytes(900) + data[middle + 900 :]).flaw
    except Skip as reason:
        complaint = str(reason)
    assert "damaged" in complaint


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMATS)
def test_any_damage_gives_finite_samples_or_a_skip(encoded, rng, form):
    whole, _ = encoded(form, speech(0.3))
    for _ in range(40):
        data = bytearray(whole[: rng.integers(1, rng.choice([100, len(whole)]))])
        data[rng.integers(min(len(data), 80))] = rng.choice([0, 1, 255])
        with suppress(Skip):
            assert np.isfinite(decoded(bytes(data) + whole * rng.integers(2)).samples).all()


def test_mp3_of_every_length_and_with_tags(encoded):
    for length in range(2000, 2576, 32):  # some end in a frame that holds only padding
        data, expected = encoded(MP3, speech(length / RATE))
        assert_whole(data, expected)
        assert_whole((ID3V2 + data + ID3V1) * 2 + b"APETAGEX" + bytes(24), np.tile(expected, 2))


def test_mp3_without_a_length(encoded):
    data, expected = encoded(MP3, np.concatenate([speech(1), np.zeros(3 * RATE), speech(1)]))
    data = data[data.index(data[:2], data.index(b"LAME")) :]
    sound = decoded(data)
    assert not sound.flaw and 0 < len(sound.samples) - len(expected) < 3000
    assert_close(sound.samples[1105:][: len(expected)], expected, 1e-3)  # after the codec's delay
    assert len(decoded(data + ID3V1 + ID3V2 + data).samples) == 2 * len(sound.samples)
    assert "cut short" in decoded(data[:-20]).flaw


def test_flac_without_a_length_and_with_tags(encoded):
    data, expected = encoded("FLAC PCM_16")
    piped = data[:21] + bytes([data[21] & 0xF0]) + bytes(20) + data[42:]
    assert_whole(piped, expected)
    assert_whole(piped + piped, np.tile(expected, 2))
    assert_whole(ID3V2 + data + ID3V1, expected)


@pytest.mark.parametrize("length", [0, 0xFFFFFFFF, 0x7FFFF000])
@pytest.mark.parametrize("form", ["WAV PCM_16", "WAV PCM_24"])
def test_wav_without_a_length(encoded, form, length):
    data, expected = encoded(form)
    piped = data[:40] + length.to_bytes(4, "little") + data[44:]
    assert_whole(piped, expected)
    assert_whole(piped + piped, np.tile(expected, 2))


def test_what_follows_a_wavs_samples(encoded):
    data, expected = encoded("WAV PCM_16")
    for trailer in (b"LIST\3\0\0\0abc\0", ID3V1, ID3V2, bytes(999)):
        assert_whole(data + trailer, expected)
    assert "goes on for 8000 bytes" in decoded(data + data[44:8044]).flaw


@pytest.mark.parametrize("form", ["WAV PCM_16", "FLAC PCM_16"])
def test_channels(encoded, form):
    data, expected = encoded(form, np.stack([speech(0.5), speech(0.5, seed=1)], 1))
    assert np.array_equal(decoded(data, 1).samples, expected[:, 1])
    with pytest.raises(Skip, match="it has 2"):
        decoded(data, 2)


@pytest.mark.parametrize("form", ["WAV PCM_16", "OGG VORBIS", MP3])
def test_parts_of_different_rates(encoded, form):
    with pytest.raises(Skip, match="8000 and 16000 Hz"):
        decoded(encoded(form, speech(1))[0] + encoded(form, speech(1), 16000)[0])


@pytest.mark.parametrize(
    "head, name",
    [
        (b"\0\0\0\x1cftypM4A ", "M4A"),
        (b"\x1a\x45\xdf\xa3\x9f\x42\x86", "WebM"),
        (b"#!AMR\n", "AMR"),
        (ID3V2 + b"\xff\xf1\x6c\x40", "AAC"),
    ],
    ids=["m4a", "webm", "amr", "aac"],
)
def test_other_formats_are_named_with_a_command(workdir, head, name):
    (workdir / "my memo").touch()
    with pytest.raises(Skip, match=f"{name}.*`ffmpeg -i '/.*/my memo' '/.*/my memo.pcm.wav'`"):
        decode(AudioFile("my memo", head + bytes(range(256))), 0)
