"""init, compile, copy, forward and backward, as users run them."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests import definition
from tests.definition import assert_close
from tests.strategies import normal
from thconv_cli import ConvolutionModel, read_object, write_object
from thconv_cli.formats.tables import read_table, write_table

ROOT = Path(__file__).parents[2]
COMPONENT = ROOT / "tests/data/kaldi/component.bin"
CONFIG = (
    "num-filters-in=2 num-filters-out=2 height-in=3 height-out=3 time-offsets=-1,0,2 height-offsets=-1,0,1"
)
MODEL = ConvolutionModel.from_config(CONFIG)


def save(name, table):
    with write_table(f"ark,scp:{name}.ark,{name}.scp") as output:
        for key, matrix in table.items():
            output.write(key, matrix)
    return table


def load(name):
    with read_table(f"ark:{name}.ark") as table:
        return dict(table)


@pytest.fixture
def feats(thconv, workdir, rng):
    """Three utterances in x.ark, beside the files conf, params, bias and plan."""
    Path("conf").write_text(f"{CONFIG} bias-stddev=1 max-memory-mb=7")
    thconv("init", "--bias=bias", "conf", "params")
    thconv("compile", "conf", "(0,-1:7)", "[ (0,0:5) ]", "plan")
    return save("x", {"a": normal(rng, 9, 6), "b": normal(rng, 2, 6), "c": normal(rng, 700, 6)})


def test_init_follows_its_seed(thconv, feats):
    def params(*options):
        return thconv("init", *options, "conf", "-").stdout

    assert params() == params("--srand=0") == Path("params").read_bytes()
    assert len({params(), params("--srand=1"), params("--srand=-1")}) == 3


def test_init_unit_passes_the_input_through(thconv, feats):
    thconv("init", "--binary=false", "--bias=bias", "-", "params", stdin=f"{CONFIG} init-unit=true".encode())
    thconv("forward", "--bias=bias", "conf", "params", "scp:x.scp", "ark:y.ark")
    assert_close(load("y")["c"], feats["c"])


def test_the_memory_limit_is_the_options_then_the_models_then_200(thconv, feats):
    Path("bare").write_text(CONFIG)
    for arguments, limit in (
        (["--max-memory-mb=3", "conf"], 3),
        (["conf"], 7),
        ([COMPONENT], 0.001),
        (["bare"], 200),
    ):
        thconv("compile", *arguments, "(0,-1:7)", "(0,0:5)", "plan")
        assert read_object("plan").max_memory_mb == pytest.approx(limit)


def test_copy_goes_to_text_and_back(thconv, feats):
    text = thconv("copy", "--binary=false", "plan", "-").stdout
    assert text.startswith(b"<ConvComputation> ")
    assert thconv("copy", "-", "-", stdin=text).stdout == Path("plan").read_bytes()
    assert thconv("copy", "conf", "-").stdout == thconv("copy", "--part=model", "plan", "-").stdout


@pytest.mark.parametrize("edges", ["repeat", "zero", "valid"])
@pytest.mark.parametrize("factor", [1, 3])
def test_forward_and_backward_over_a_table(edges, factor, thconv, feats, rng):
    options = [f"--edges={edges}", f"--frame-subsampling-factor={factor}", "conf", "params", "ark:x.ark"]
    result = thconv("forward", "--bias=bias", *options, "ark:y.ark")
    assert ("Done 2 utterances, failed for 1" if edges == "valid" else "Done 3") in result.stderr
    y = load("y")
    dy = save("dy", {key: normal(rng, *matrix.shape) for key, matrix in y.items()})
    outputs = ["--input-deriv=ark:dx.ark", "--params-deriv=dw", "--bias-deriv=db", "--alpha=-2"]
    thconv("backward", *outputs, *options, "ark:dy.ark")

    dx, dw = load("dx"), 0
    assert list(dx) == list(y)
    for key in y:
        expected = definition.on_frames(MODEL, read_object("params"), feats[key], dy[key], edges, factor)
        assert_close(y[key], expected[0] + np.tile(read_object("bias"), 3))
        assert_close(dx[key], expected[1])
        dw += expected[2]
    assert_close(read_object("dw"), -2 * dw)
    assert_close(read_object("db"), -2 * np.concatenate(list(dy.values())).reshape(-1, 2).sum(axis=0))


@pytest.mark.parametrize("offsets", ["time-offsets=-2,0,1", "time-offsets=-3,0,3 required-time-offsets=0"])
@pytest.mark.parametrize("factor", [1, 3])
def test_a_component_gives_what_nnet3_compute_gives(offsets, factor, thconv, kaldi, feats):
    config = CONFIG.replace("time-offsets=-1,0,2", offsets)
    network = (
        "input-node name=input dim=6\n"
        f"component name=c type=TimeHeightConvolutionComponent {config} bias-stddev=1\n"
        "component-node name=c component=c input=input\noutput-node name=output input=c\n"
    )
    text = kaldi("nnet3-init", "--binary=false", "-", "-", stdin=network.encode())
    Path("net").write_bytes(text)
    component = f"net:{text.index(b'<TimeHeight')}"
    for part in ("params", "bias"):
        thconv("copy", f"--part={part}", component, part)
    option = f"--frame-subsampling-factor={factor}"
    kaldi("nnet3-compute", option, "--frames-per-chunk=900", "net", "ark:x.ark", "ark:expected.ark")
    thconv("forward", option, "--bias=bias", component, "params", "ark:x.ark", "ark:y.ark")
    thconv("compare", "ark:y.ark", "ark:expected.ark")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (
            "forward plan params ark:x.ark ark:-",
            "b in ark:x.ark: the input is 2 x 6, but the plan takes 9 x 6",
        ),
        (
            "forward --row-order=grid plan params ark:x.ark ark:-",
            "in grid order, is 2 x 6, but must be 9 x 6",
        ),
        ("forward computation params ark:x.ark ark:-", "give --row-order=grid"),
        ("forward --row-order=grid conf params ark:x.ark ark:-", "needs a plan or a computation"),
        ("forward --edges=zero plan params ark:x.ark ark:-", "need a model"),
        ("forward --edges=valid --strict conf params ark:x.ark ark:-", "2 frames are too few"),
        ("forward params conf ark:x.ark ark:-", "params holds a 2 x 18 matrix, but a plan"),
        ("forward conf wide ark:x.ark ark:-", "matrix in wide is 2 x 19, but must be 2 x 18"),
        ("forward --bias=long conf params ark:x.ark ark:-", "bias in long has 6 entries, but must have 2"),
        ("forward conf params ark:w.ark ark:-", "19 columns, but the model takes 6 (height-in=3"),
        ("backward --params-deriv=out conf params ark:x.ark ark:w.ark", "derivative in ark:w.ark is 2 x 19"),
        ("backward --params-deriv=out conf params ark:x.ark ark:first.ark", "no entry for b"),
        ("backward --params-deriv=out conf params ark:first.ark ark:x.ark", "no entry for b"),
        (
            "backward --params-deriv=out --bias-deriv=no/dir conf params ark:x.ark ark:x.ark",
            "cannot write no/dir",
        ),
        ("init --bias=no/dir conf out", "cannot write no/dir"),
        ("compile plan (0,0) (0,0) out", "plan holds a plan, but a config, a model or a component is wanted"),
        ("compile conf (0,0:9) (0,0:5) out", "required input n=0 t=-1 x=0 is missing"),
        ("copy --part=params plan out", "a plan has no part 'params'; its parts are computation"),
    ],
)
def test_faults_are_named_and_leave_no_file(command, message, thconv, feats):
    thconv("copy", "--part=computation", "plan", "computation")
    write_object(np.ones((2, 19)), "wide")
    write_object(np.ones(6), "long")
    save("w", {"a": np.ones((2, 19))})
    save("first", {"a": feats["a"]})
    before = set(os.listdir())
    assert message in thconv(*command.split(), status=1).error
    assert set(os.listdir()) == before


def test_backward_must_be_asked_for_something(thconv, feats):
    assert "nothing to do" in thconv("backward", "conf", "params", "ark:x.ark", "ark:x.ark", status=2).error


def test_the_demo(program, tmp_path):
    wrapper = tmp_path / "thconv"
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(program)} "$@"\n')
    wrapper.chmod(0o755)
    command = [ROOT / "egs/demo/run.sh", tmp_path / "my exp"]
    done = subprocess.run(command, env={**os.environ, "THCONV": str(wrapper)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "native" in done.stdout
    assert [matrix.shape[1] for matrix in load(tmp_path / "my exp/output").values()] == [1280] * 5
    assert read_object(tmp_path / "my exp/cnn1.params_deriv").shape == (32, 9)
