"""The wrong file is called what it is, and a legal run that is surely a mistake gets a warning."""

import gzip
import os
import re
from pathlib import Path

import numpy as np
import pytest

from tests.network.helpers import SMALL_MODEL, as_acoustic_model
from tests.network.test_commands import NO_IVECTOR_MODEL, XVECTOR_CONFIG
from thconv_cli import read_table, write_table

TRANSITIONS = b"<TransitionModel> <Topology> </Topology> </TransitionModel> "
ANYWHERE = {
    "gunzip": gzip.compress(b"<Nnet3>", mtime=0),
    "unzip": b"PK\3\4\x14\0" + bytes(30),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n",
    "web page": b"<!DOCTYPE html>\n<html>\n",
    "UTF-16": "<Nnet3> \ninput-node".encode("utf-16"),
    "ONNX": b"\x08\x07\x12\x07pytorch\x1a\x031.9",
    "HDF5": b"\x89HDF\r\n\x1a\n\0\0",
    "NumPy": b"\x93NUMPY\1\0v\0{'descr'",
}
AS_MODELS = {
    "GMM": TRANSITIONS + b"<DIMENSION> 4 <NUMPDFS> 2 ",
    "nnet2": TRANSITIONS + b"<Nnet> <NumComponents> 3 ",
    "nnet1": b"<Nnet> \n<AffineTransform> 4 4\n",
    "only a transition model": TRANSITIONS,
    "xconfig": b"# the first layer\nrelu-batchnorm-layer name=tdnn1 dim=512\n",
    "decision tree": b"ContextDependency 2 1 ToPdf ",
}
AS_TABLES = {
    b"u1 \0B\4\2\0\0\0\4\1\0\0\0\4\1\0\0\0": "integers",
    b"103-1240 4 4 7\n": "integers",
    b"u1 raw.ark:12\n": "scp:FILE",
    SMALL_MODEL.encode(): "a model, not a table",
    b"u1 RIFF\0\0\0\0WAVE": "audio",
}


@pytest.fixture
def files(workdir):
    Path("final.raw").write_text(NO_IVECTOR_MODEL)
    write_table("ark:feats", {"a": np.ones((9, 2))})


@pytest.mark.parametrize("word", [*ANYWHERE, *AS_MODELS])
@pytest.mark.parametrize("command", ["compute m ark:feats ark:o", "inspect m", "copy m o", "init m o"])
def test_as_a_model(thconv, files, command, word):
    Path("m").write_bytes((ANYWHERE | AS_MODELS)[word])
    assert thconv(*command.split(), status=1).error.count(word) >= 1


@pytest.mark.parametrize("command", ["compute m ark:feats ark:o", "copy m o"])
def test_the_config_of_a_network_as_a_model(thconv, files, command):
    Path("m").write_text("input-node name=input dim=4\noutput-node name=output input=input\n")
    assert "thconv init" in thconv(*command.split(), status=1).error


@pytest.mark.parametrize(
    ("data", "word"), [*AS_TABLES.items(), *((data, word) for word, data in ANYWHERE.items())]
)
def test_as_a_table(thconv, files, data, word):
    Path("t").write_bytes(data)
    assert word in thconv("compute", "final.raw", "ark:t", "ark:o", status=1).error


def test_an_archive_as_an_scp(thconv, files):
    assert "ark:FILE" in thconv("copy-feats", "scp:feats", "ark:o", status=1).error


def test_a_typo_in_a_layers_config_is_not_called_another_file(thconv, workdir):
    Path("c").write_text("component name=a heigt-in=3\ncomponent-node name=a component=a input=input\n")
    assert thconv("inspect", "c", status=1).error.endswith("did you mean height-in?")


@pytest.mark.parametrize(
    ("held", "command", "word"),
    [
        ("am/final.mdl", "compute d ark:feats ark:o", "d/am/final.mdl"),
        ("feats.scp", "copy-feats scp:d ark:o", "scp:d/feats.scp"),
        ("lyragan.tflite", "condition d ark:feats ark:o", "v0.0.2"),
        ("lyragan.tflite", "inspect d", "v0.0.2"),
    ],
)
def test_a_folder(thconv, files, held, command, word):
    Path("d", held).parent.mkdir(parents=True)
    Path("d", held).touch()
    assert word in thconv(*command.split(), status=1).error


@pytest.mark.parametrize(("shape", "word"), [((4, 5), "Pitch"), ((2, 9), "transposed"), ((4, 6), "Deltas")])
def test_the_wrong_features(thconv, files, shape, word):
    write_table("ark:feats", {"a": np.ones(shape)})
    assert word in thconv("compute", "final.raw", "ark:feats", "ark:o", status=1).error


def test_the_other_kind_of_ivectors(thconv, files):
    Path("final.raw").write_text(SMALL_MODEL)
    write_table("ark:vectors", {"a": np.ones(1)})
    args = "final.raw", "ark:feats", "ark:o"
    assert "go with --online-ivectors" in thconv("compute", "--ivectors=ark:feats", *args, status=1).error
    online = "--online-ivectors=ark:vectors", "--online-ivector-period=10"
    assert "go with --ivectors" in thconv("compute", *online, *args, status=1).error


def test_stale_and_relative_scp_lines(thconv, files):
    Path("data").mkdir()
    Path("data/raw.ark").touch()
    Path("data/feats.scp").write_text("a raw.ark:2\n")
    assert "working directory" in thconv("copy-feats", "scp:data/feats.scp", "ark:o", status=1).error
    assert "before byte 999" in thconv("copy-feats", "scp:-", "ark:o", stdin=b"a feats:999", status=1).error


def test_copy_feats_copies_vectors(thconv, workdir):
    write_table("ark:v", {"a": np.array([1.5, 2])})
    thconv("copy-feats", "ark:v", "ark,t:text")
    thconv("copy-feats", "--vectors", "ark:text", "ark:back")
    assert Path("back").read_bytes() == Path("v").read_bytes()
    thconv("copy-feats", "ark:text", "ark:back")
    assert dict(read_table("ark:back"))["a"].shape == (1, 2)


def warnings(thconv, *args):
    return "".join(re.findall("WARNING.*", thconv(*args, "ark:feats", "ark:o").stderr))


def test_files_beside_the_model(thconv, files):
    Path("final.raw").write_text(SMALL_MODEL)
    Path("iv").mkdir()
    write_table("ark:iv/v.ark", {"a": np.ones(1)})
    for name, text in {
        "final.ie.id": "a1",
        "iv/final.ie.id": "a1\n",
        "frame_subsampling_factor": "3\n",
    }.items():
        Path(name).write_text(text)
    args = "compute", "--ivectors=ark:iv/v.ark", "final.raw"
    assert "--frame-subsampling-factor=3" in warnings(thconv, *args)
    assert not any(warnings(thconv, *args, f"--frame-subsampling-factor={factor}") for factor in (1, 3))
    Path("iv/final.ie.id").write_text("b2")
    assert "another extractor" in thconv(*args, "ark:feats", "ark:o", status=1).error


def test_priors_that_do_not_exist(thconv, files):
    Path("final.mdl").write_text(as_acoustic_model(NO_IVECTOR_MODEL, ""))
    assert "no priors" in warnings(thconv, "compute", "--use-priors", "final.mdl")


def test_xvector_mistakes(kaldi, thconv, files):
    top = b"""component name=top type=LogSoftmaxComponent dim=6
    component-node name=top component=top input=Round(pool, 2)
    output-node name=output input=top"""
    kaldi(
        "nnet3-init",
        "-",
        "x.raw",
        stdin=XVECTOR_CONFIG.replace(b"output-node name=output input=Round(pool, 2)", top),
    )
    assert "--output-node" in warnings(thconv, "compute-xvector", "x.raw")
    assert not warnings(thconv, "compute-xvector", "--output-node=pool", "x.raw")
    short = "--chunk-size=2", "--min-chunk-size=1", "x.raw", "ark:feats", "ark:o"
    assert "--min-chunk-size=6" in thconv("compute-xvector", *short, status=1).error
    assert "pooling" in thconv("compute-xvector", "final.raw", "ark:feats", "ark:o", status=1).error


def test_an_hdf5_table_cannot_be_a_pipe(thconv, files):
    os.mkfifo("p.h5")
    assert "plain file" in thconv("copy-feats", "ark:feats", "hdf5:p.h5", status=1).error


def test_help_is_also_h_and_no_example_prints_binary(thconv):
    commands = re.findall(r"^  ([a-z][a-z-]+)  ", thconv("-h").stdout.decode(), re.M)
    assert len(commands) > 10
    for command in commands:
        text = thconv(command, "-h").stdout.decode()
        assert "Example" in text and not re.search(r" ark:-$", text, re.M)
