"""thconv condition, and the example that runs it."""

import os
import select
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from thconv_cli import Conditioning

kaldiio = pytest.importorskip("kaldiio")

EXAMPLE = Path(__file__).resolve().parents[2] / "egs/lyra"


@pytest.fixture
def feats(small, workdir, rng):
    """Two utterances, also in feats.ark, beside the folder `model`."""
    small.write("model")
    table = {key: rng.uniform(-1, 1, (frames, 8)).astype(np.float32) for key, frames in (("a", 13), ("b", 1))}
    kaldiio.save_ark("feats.ark", table)
    return table


def assert_table(path, expected):
    got = list(kaldiio.load_ark(path))
    assert [key for key, _ in got] == [key for key, _ in expected]
    for (_, ours), (_, theirs) in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ([], {}),
        (["--precision=bfloat16", "--num-threads=3"], {"precision": "bfloat16"}),
        (["--precision=fixed16", "--exponent-bits="], {"precision": "fixed16"}),
        (["--silence_value=-2", "--backend=numpy"], {"silence_value": -2}),
    ],
)
def test_it_gives_what_the_library_gives(thconv, small, feats, arguments, options):
    log = thconv("condition", *arguments, "model", "ark:feats.ark", "ark:out.ark").stderr
    stack = Conditioning(small, **options)
    assert_table("out.ark", [(key, stack.compute(matrix)) for key, matrix in feats.items()])
    assert "WARNING" not in log and log.endswith("Done 2 utterances, failed for 0\n")


@pytest.mark.parametrize("text", ["6", ",".join("6" * 18), ", ".join("6" * 18), " ".join("6" * 18)])
def test_exponent_bits(thconv, small, feats, text):
    small.write("own", "mine", 6)
    arguments = "--precision=fixed16", "--prefix=mine", "own", "ark:feats.ark", "ark:out.ark"
    assert "WARNING" not in thconv("condition", f"--exponent-bits={text}", *arguments).stderr
    stack = Conditioning(small, precision="fixed16", exponent_bits=6)
    assert_table("out.ark", [(key, stack.compute(matrix)) for key, matrix in feats.items()])


def test_following_the_advice_about_exponent_bits(thconv, small, feats):
    small.write("own", exponent_bits=6)
    Path("own/lyra_16khz_exponent_bits.txt").unlink()
    arguments = "--precision=fixed16", "own", "ark:feats.ark", "ark:out.ark"
    assert "give --exponent-bits=6" in thconv("condition", *arguments, status=1).error
    thconv("condition", "--exponent-bits=6", *arguments)


@pytest.mark.parametrize("mode", ["--streaming=false", "--streaming"])
def test_features_on_another_scale_are_named_once_or_refused(thconv, feats, mode):
    kaldiio.save_ark("feats.ark", {key: 10 * matrix for key, matrix in feats.items()})
    arguments = mode, "--precision=fixed16", "model", "ark:feats.ark", "ark:out.ark"
    assert thconv("condition", *arguments).stderr.count("clips what lies outside -2 to 2") == 1
    error = thconv("condition", "--strict", *arguments, status=1).error
    assert "a in ark:feats.ark: the features reach" in error and "--precision=float" in error


def test_another_folder_is_named_for_what_it_is(thconv, feats):
    tables = "ark:feats.ark", "ark:out.ark"
    assert "did you mean model?" in thconv("condition", ".", *tables, status=1).error
    Path("vosk/am").mkdir(parents=True)
    Path("vosk/am/final.mdl").touch()
    assert "`thconv compute` runs" in thconv("condition", "vosk", *tables, status=1).error


def test_streaming_answers_each_piece_and_starts_anew_at_a_new_key(thconv, small, feats):
    a, b = feats.values()
    for key, piece in ("a", a[:1]), ("a", a[:0]), ("a", a[1:]), ("end", a[:0]), ("b", b), ("a", a[:2]):
        kaldiio.save_ark("pieces.ark", {key: piece}, append=True)
    log = thconv("condition", "--streaming", "model", "ark:pieces.ark", "ark:out.ark").stderr
    whole_a, whole_b = map(Conditioning(small).compute, (a, b))
    assert_table("out.ark", [("a", whole_a[:8]), ("a", whole_a[8:]), ("b", whole_b), ("a", whole_a[:16])])
    assert "Done 3 utterances" in log


def test_streaming_answers_while_the_pipe_is_open(program, small, feats):
    command = [*program, "condition", "--streaming", "--precision=fixed16", "model", "ark:-", "ark:-"]
    expected = Conditioning(small, precision="fixed16").compute(feats["a"]).reshape(13, 8, 36)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        answers = kaldiio.load_ark(process.stdout)
        for frame, rows in zip(feats["a"], expected, strict=True):
            kaldiio.save_ark("frame.ark", {"a": frame[None]})
            process.stdin.write(Path("frame.ark").read_bytes())
            process.stdin.flush()
            assert select.select([process.stdout], [], [], 60)[0]
            np.testing.assert_array_equal(next(answers)[1], rows)
        process.stdin.close()
        assert process.wait() == 0


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["--exponent-bits=1,2", "model", "ark:feats.ark"], 2, "found 2 exponent bits"),
        (["--exponent-bits=six", "model", "ark:feats.ark"], 2, "'six'"),
        (["--precision=half", "model", "ark:feats.ark"], 2, "bfloat16"),
        (["--prefix=lyra", "model", "ark:feats.ark"], 1, "only with lyra_16khz"),
        (["nowhere", "ark:feats.ark"], 1, "nowhere is not a folder"),
        (
            ["model", "ark:wide.ark"],
            1,
            "wide in ark:wide.ark: the features have 9 columns, but conv1d takes 8",
        ),
        (["--strict", "model", "ark:nan.ark"], 1, "--strict forbids"),
        (["--precision=fixed16", "model", "ark:nan.ark"], 1, "hold a NaN"),
    ],
)
def test_a_fault_is_one_line(thconv, feats, arguments, status, complaint):
    kaldiio.save_ark("wide.ark", {"wide": np.zeros((2, 9), np.float32)})
    kaldiio.save_ark("nan.ark", {"nan": np.full((2, 8), np.nan, np.float32)})
    assert complaint in thconv("condition", *arguments, "ark:out.ark", status=status).error


def test_the_example_makes_its_own_weights(program, tmp_path):
    for name, command in ("thconv", program), ("python", [sys.executable]):
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {"THCONV": str(tmp_path / "thconv"), "EXP_DIR": str(tmp_path / "my exp")}
    done = subprocess.run([EXAMPLE / "run.sh"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "random block-sparse weights" in done.stdout and done.stdout.count("they agree") == 3
    assert dict(kaldiio.load_ark(str(tmp_path / "my exp/fixed16.ark")))["glide"].shape == (400, 3072)


def test_the_example_computes_lyras_features(program, thconv, shared):
    wav = shared / "speech/16khz_sample_000001.wav"
    archive = subprocess.check_output([sys.executable, EXAMPLE / "features.py", wav])
    thconv("compare", "--tolerance=1e-6", "ark:-", f"ark:{shared}/lyra/golden/feats.ark", stdin=archive)
