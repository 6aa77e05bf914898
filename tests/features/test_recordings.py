"""Audio in all its forms, and audio that is wrong."""

import gzip
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.network.helpers import assert_close, assert_same_table, entries

from .helpers import RATE, write, write_vosk

FEATS = "compute-mfcc-feats", "--config=vosk/conf/mfcc.conf"


@pytest.fixture
def expected(recordings, thconv):
    thconv(*FEATS, "a.wav", "ark:expected")
    [(key, feats)] = entries("expected")
    assert key == "a"
    return feats


@pytest.mark.parametrize(
    "name, subtype", [("x.flac", "PCM_16"), ("x.wav", "PCM_24"), ("x.wav", "FLOAT"), ("x.WAV", "DOUBLE")]
)
def test_other_encodings(recordings, expected, soundfile, thconv, name, subtype):
    soundfile.write(name, recordings["a"] / 32768, RATE, subtype)
    write("x.scp", f"path {name}\r\npipe cat {name} |\r\n")
    thconv(*FEATS, "scp:x.scp", "ark:out")
    thconv(*FEATS, "-", "ark:one", stdin=Path(name).read_bytes())
    results = entries("out") + entries("one")
    assert len(results) == 3
    for _, feats in results:
        assert_close(feats, expected, 1e-4)


def test_archives_and_offsets(expected, thconv):
    wav = Path("a.wav").read_bytes()
    Path("wav.ark").write_bytes(b"p " + wav + b"q " + wav)
    write("x.scp", f"q wav.ark:{len(wav) + 4}\n")
    for rspecifier, keys in (("ark:wav.ark", "pq"), ("scp:x.scp", "q")):
        thconv(*FEATS, rspecifier, "ark:out")
        assert [key for key, feats in entries("out") if np.array_equal(feats, expected)] == list(keys)


@pytest.mark.parametrize("command", [FEATS, ("compute-audio", "vosk")], ids=["features", "folder"])
@pytest.mark.parametrize(
    "fault, complaint",
    [
        ("stereo", "has 2 channels"),
        ("empty", "is empty"),
        ("no samples", "holds no samples"),
        ("short", "too short"),
        ("cut", "cut short"),
        ("header", "cut short"),
        ("text", "is not audio"),
        ("gzip", "gzip"),
        ("rate", "4000 Hz.* --allow-upsample"),
        ("nan", "NaN"),
        ("huge", "a sample of 1e+25"),
    ],
)
def test_a_bad_file_is_named_and_the_rest_goes_on(recordings, soundfile, thconv, command, fault, complaint):
    samples, wav = recordings["a"], Path("a.wav").read_bytes()
    contents = {
        "empty": b"",
        "cut": wav[:9001],
        "header": wav[:30],
        "text": b"hi\n",
        "gzip": gzip.compress(wav),
    }
    audio = {"stereo": np.stack([samples] * 2, 1), "no samples": samples[:0], "short": samples[:99]}
    if fault in contents:
        Path("bad.wav").write_bytes(contents[fault])
    elif fault in ("nan", "huge"):
        soundfile.write("bad.wav", np.full(999, np.nan if fault == "nan" else 1e25), RATE, "FLOAT")
    else:
        soundfile.write("bad.wav", audio.get(fault, samples), 4000 if fault == "rate" else RATE)
    write("x.scp", "a a.wav\nfaulty bad.wav\nb b.wav\n")
    log = thconv(*command, "scp:x.scp", "ark:out").stderr
    [warning] = (line for line in log.splitlines() if line.startswith("WARNING"))
    assert "faulty" in warning and all(part in warning for part in complaint.split(".*"))
    assert [key for key, _ in entries("out") if key != "faulty"] == ["a", "b"]


def test_a_table_without_its_prefix(recordings, thconv):
    assert "scp:FILE" in thconv(*FEATS, "wav.scp", "ark:out", status=1).stderr


def test_dither_is_the_same_on_every_run_and_lifts_silence(workdir, soundfile, thconv):
    soundfile.write("silence.wav", np.zeros(8000, np.int16), 16000)
    first, second = (thconv("compute-fbank-feats", "silence.wav", f"ark:{name}") for name in "12")
    assert Path("1").read_bytes() == Path("2").read_bytes() and "WARNING" not in first.stderr + second.stderr
    assert 1 < entries("1")[0][1].mean() < 10


@pytest.mark.parametrize(
    "option",
    ["--num-ceps=24", "--num-mel-bins=500", "--frame-shift=0", "--high-freq=9000", "--vtln-warp=0.9"],
)
def test_impossible_options(recordings, thconv, option):
    assert option.partition("=")[0] in thconv("compute-mfcc-feats", option, "a.wav", "ark:o", status=1).error


def test_only_other_encodings_and_pitch_need_the_extra(recordings, soundfile, thconv, monkeypatch):
    soundfile.write("a.flac", recordings["a"], RATE)
    write_vosk("tonal", pitch=True)
    for package in ("soundfile", "kaldi_native_fbank"):
        monkeypatch.setitem(sys.modules, package, None)
    for command in (FEATS, ("compute-audio", "vosk")):
        thconv(*command, "a.wav", "ark:out")
        assert "thconv[audio]" in thconv(*command, "a.flac", "ark:out", status=1).error
    assert "thconv[audio]" in thconv("compute-audio", "tonal", "a.wav", "ark:out", status=1).error
    assert "Vosk" in thconv("inspect", "tonal").stdout.decode()


@pytest.mark.parametrize("subtype", ["GSM610", "MPEG_LAYER_III"])
def test_segments_of_formats_that_cannot_seek(recordings, soundfile, thconv, subtype):
    soundfile.write("coded", recordings["c"], RATE, subtype, format="WAV" if subtype == "GSM610" else "MP3")
    soundfile.write("plain", soundfile.read("coded", 8 * RATE)[0], RATE, "FLOAT", format="WAV")
    write("segments", "late r 5.1 -1\nearly r 1.75 2.5\n")
    for name in ("coded", "plain"):
        thconv(*FEATS, "--segments=segments", f"scp:echo r {name} |", f"ark:{name}.ark")
    assert_same_table("coded.ark", "plain.ark", tolerance=1e-4)


def test_faint_floats_in_a_file_are_silence(recordings, soundfile, thconv, rng):
    soundfile.write("faint.wav", rng.normal(0, 1e-6, RATE), RATE, "FLOAT")
    assert "WARNING" not in thconv(*FEATS, "faint.wav", "ark:out").stderr


@pytest.mark.parametrize("end", ["\r\n", "\r", " \t\n\n"])
def test_segments_are_split_as_an_scp_is(recordings, thconv, end):
    Path("segments").write_bytes(f"\ufeffone a 0 0.5{end}山田\u3000花\ta  0.5 1.2{end}".encode())
    thconv(*FEATS, "--segments=segments", "scp:wav.scp", "ark:out")
    assert [(key, len(feats)) for key, feats in entries("out")] == [("one", 48), ("山田\u3000花", 68)]


def test_a_key_twice_in_segments_cannot_be_looked_up(recordings, thconv):
    write("segments", "a a 0 0.5\na a 0.5 1\n")
    options = "--segments=segments", "--spk2utt=ark:spk2utt"
    assert (
        "also on line 1" in thconv("compute-audio", *options, "vosk", "scp:wav.scp", "ark:o", status=1).error
    )


@pytest.mark.parametrize("length", [5, 30, 9001, -1])
def test_a_cut_archive_is_a_fault(recordings, thconv, length):
    wav = Path("a.wav").read_bytes()
    Path("wav.ark").write_bytes(b"p " + wav + b"q " + wav[:length])
    write("x.scp", f"q wav.ark:{len(wav) + 4}\n")
    for rspecifier in ("ark:wav.ark", "scp:x.scp"):
        error = thconv(*FEATS, rspecifier, "ark:out", status=1).error
        assert "wav.ark" in error and "cut short" in error


def test_an_entry_without_a_length_does_not_swallow_the_next(recordings, thconv):
    wav = Path("a.wav").read_bytes()
    Path("wav.ark").write_bytes(b"p " + wav[:40] + b"\xff" * 4 + wav[44:] + b"q " + wav)
    assert "gives no length" in thconv(*FEATS, "ark:wav.ark", "ark:out", status=1).error


@pytest.mark.parametrize("failing", [0, 1])
def test_features_and_durations_are_replaced_together(recordings, thconv, failing):
    outputs = ["ark:feats", "ark,t:durations"]
    outputs[failing] = "ark:| cat >/dev/null; exit 3"
    for name in ("feats", "durations"):
        write(name, "old")
    thconv(*FEATS, f"--write-utt2dur={outputs[1]}", "a.wav", outputs[0], status=1)
    assert Path("feats").read_text() == Path("durations").read_text() == "old"


@pytest.mark.parametrize(
    "victim", ["a.wav", "c.wav", "wav.scp", "vosk/am/final.mdl", "vosk/ivector/final.ie"]
)
def test_no_input_is_overwritten(recordings, thconv, victim):
    before = Path(victim).read_bytes()
    thconv("compute-audio", "vosk", "scp:wav.scp", f"ark:{victim}", status=1)
    assert Path(victim).read_bytes() == before
