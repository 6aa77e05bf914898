"""Single matrices and configs as arguments: ranges, hand-typed forms, and outputs that belong together."""

import os
from pathlib import Path

import numpy as np
import pytest

from thconv_cli import read_object
from thconv_cli.formats.tokens import save_array

CONFIG = "num-filters-in=1 num-filters-out=1 height-in=1 height-out=1 time-offsets=-1,0,1 height-offsets=0"
MATRIX = np.arange(20).reshape(4, 5)


@pytest.fixture(autouse=True)
def files(workdir):
    Path("conv.config").write_text(CONFIG)
    Path("w.txt").write_text("[ 1 2 1 ]")
    Path("x.ark").write_text("u [ 1 \n 2 \n 4 ]")
    save_array(MATRIX, "m")
    Path("m.ark").write_bytes(b"u " + Path("m").read_bytes())


@pytest.mark.parametrize("command", ["copy", "sum"])
@pytest.mark.parametrize("name", ["m[1:2,0:3]", "m.ark:2[1:2]", "cat m |[:,2:4]"])
def test_a_range_of_a_single_matrix_is_kaldis(thconv, kaldi, command, name):
    assert thconv(command, name, "-").stdout == kaldi("copy-matrix", name, "-")


def test_parameters_may_be_a_range(thconv):
    output = thconv("forward", "--edges=valid", "conv.config", "m[1:1,0:2]", "ark:x.ark", "ark,t:-").stdout
    assert output.split() == b"u [ 45 ]".split()


@pytest.mark.parametrize(
    ("name", "out", "fault"),
    [
        ("m[0:1,0:5]", "out", "lies outside a 4 x 5 matrix"),
        ("conv.config[0:1]", "out", "needs a matrix or a vector"),
        ("m[0:1]", "m", "is also an input"),
    ],
)
def test_a_bad_range_is_refused(thconv, name, out, fault):
    assert fault in thconv("copy", name, out, status=1).error
    assert np.array_equal(read_object("m"), MATRIX)


@pytest.mark.parametrize("command", ["copy", "sum"])
def test_one_filter_typed_on_one_line_is_still_parameters_once_binary(thconv, command):
    thconv(command, "w.txt", "w.mat")
    output = thconv("forward", "conv.config", "w.mat", "ark:x.ark", "ark,t:-").stdout
    assert output.split() == b"u [ 5 9 14 ]".split()


def test_a_config_may_keep_the_line_that_wires_it_into_a_network(thconv):
    Path("net.config").write_text(
        f"component name=cnn1 type=TimeHeightConvolutionComponent {CONFIG}\n"
        "component-node name=cnn1 component=cnn1 input=input\n"
    )
    assert read_object("net.config") == read_object("conv.config")


@pytest.mark.parametrize("bad", ["/dev/full", "| cat >/dev/null; exit 3"])
@pytest.mark.parametrize(
    "command",
    [
        ["init", "--bias={}", "conv.config", "{}"],
        [
            "backward",
            "--params-deriv={}",
            "--bias-deriv={}",
            "conv.config",
            "w.txt",
            "ark:x.ark",
            "ark:x.ark",
        ],
    ],
    ids=["init", "backward"],
)
def test_no_output_appears_if_another_fails(thconv, command, bad):
    before = sorted(os.listdir())
    for outputs in (("good", bad), (bad, "good")):
        assert bad in thconv(*"\n".join(command).format(*outputs).splitlines(), status=1).error
        assert sorted(os.listdir()) == before
