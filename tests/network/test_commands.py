"""compute, compute-xvector, copy --component and the stand-ins, as users meet them."""

import os
import re
import shlex
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from thconv_cli import ThconvError, read_network, read_object

from .helpers import (
    SMALL_MODEL,
    as_acoustic_model,
    assert_close,
    assert_same_table,
    entries,
    save,
    small_output,
)

IVECTORS = "--ivectors=ark:ivectors"
FILES = ("final.raw", "ark:feats", "ark:out")
NO_IVECTOR_MODEL = SMALL_MODEL.replace("input-node name=ivector dim=1\n", "").replace(
    "Sum(relu, ReplaceIndex(ivector, t, 0))", "relu"
)
XVECTOR_CONFIG = b"""
input-node name=input dim=2
component name=tdnn type=AffineComponent input-dim=4 output-dim=3
component-node name=tdnn component=tdnn input=Append(Offset(input, -2), Offset(input, 3))
component name=sums type=StatisticsExtractionComponent input-dim=3 input-period=2 output-period=2
component-node name=sums component=sums input=tdnn
component name=pool type=StatisticsPoolingComponent input-dim=7 input-period=2 left-context=0 right-context=40
component-node name=pool component=pool input=sums
output-node name=output input=Round(pool, 2)
"""


@pytest.mark.parametrize("model", ["final.raw", "-", "cat final.raw |"])
def test_models_come_from_files_and_pipes(thconv, small, model):
    result = thconv("compute", IVECTORS, model, "ark:feats", "ark:out", stdin=SMALL_MODEL.encode())
    assert result.stderr.endswith("Done 2 utterances, failed for 0\n")
    assert_close(dict(entries("out"))["b"], small_output(small["b"], -10), 1e-6)


def test_a_text_model_as_windows_saves_it(thconv, small):
    Path("final.raw").write_text(SMALL_MODEL, encoding="utf-8-sig", newline="\r\n")
    thconv("compute", IVECTORS, *FILES)
    assert_close(dict(entries("out"))["a"], small_output(small["a"], 10), 1e-6)


def test_priors_scale_and_exp_apply_in_that_order(thconv, small):
    Path("final.raw").write_text(as_acoustic_model(SMALL_MODEL, "0.25"))
    thconv("compute", IVECTORS, "--use-priors", "--acoustic-scale=0.1", "--apply-exp", *FILES)
    assert_close(dict(entries("out"))["a"], np.exp(0.1 * (small_output(small["a"], 10) - np.log(0.25))), 1e-6)


def test_utterances_that_are_empty_or_lack_an_ivector_are_skipped(thconv, small):
    save("feats", {"a": small["a"], "b": np.zeros((0, 0)), "c": small["b"]})
    result = thconv("compute", IVECTORS, *FILES)
    assert "no i-vector for c" in result.stderr and "Done 1 utterances, failed for 2" in result.stderr
    assert [key for key, _ in entries("out")] == ["a"]
    assert "--strict" in thconv("compute", "--strict", IVECTORS, *FILES, status=1).error


def test_ivectors_win_over_online_ones(thconv, small):
    save("online", {"a": np.zeros((2, 1)), "b": np.zeros((1, 1))})
    thconv("compute", IVECTORS, "--online-ivectors=ark:online", "--online-ivector-period=10", *FILES)
    assert_close(dict(entries("out"))["a"], small_output(small["a"], 10), 1e-6)


def test_online_ivectors_may_fall_short_by_fifty_frames(thconv, small):
    options = "--online-ivectors=ark:online", "--online-ivector-period=1", "--frames-per-chunk=1"
    save("online", {"a": np.array([[1.0], [2.0]])})
    save("feats", {"a": np.zeros((52, 2))})
    thconv("compute", *options, *FILES)
    assert entries("out")[0][1].ravel().tolist() == [1.5] + [2.5] * 51
    save("feats", {"a": np.zeros((53, 2))})
    assert "frame 52 needs an online i-vector" in thconv("compute", *options, *FILES, status=1).error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "needs i-vectors of dimension 1: give --ivectors or --online-ivectors"),
        (["--online-ivectors=ark:feats"], "needs --online-ivector-period"),
        (["--online-ivectors=ark:feats", "--online-ivector-period=1"], "i-vector has dimension 2, but .* 1"),
        ([IVECTORS, "--output-node=outptu"], "no node called 'outptu'.*output, output-xent"),
        ([IVECTORS, "--use-priors"], "only a .mdl file holds them"),
        ([IVECTORS, "--utt2spk=ark:echo b a |"], "a in .*gives no speaker"),
    ],
)
def test_faults_in_options(thconv, small, options, message):
    assert re.search(message, thconv("compute", *options, *FILES, status=1).error)


def test_features_of_the_wrong_dimension(thconv, small):
    save("feats", {"a": np.ones((5, 43))})
    assert re.search(
        "a in .*43 columns, but the model takes 2", thconv("compute", IVECTORS, *FILES, status=1).error
    )


def test_an_unwanted_ivector(thconv, small):
    Path("final.raw").write_text(NO_IVECTOR_MODEL)
    assert "takes no i-vectors" in thconv("compute", IVECTORS, *FILES, status=1).error
    with pytest.raises(ThconvError, match="takes none"):
        read_network("final.raw").compute(small["a"], ivector=[1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("input=tdnn\n", "input=Sum(tdnn, Offset(relu, -1))\n", "cycle through relu has no IfDefined"),
        ("input=tdnn\n", "input=Sum(tdnn, IfDefined(relu))\n", "cycle through relu has a total delay of 0"),
        ("input=tdnn\n", "input=IfDefined(Offset(relu, -1))\n", "cycle through relu requires no frame"),
        (
            "input=tdnn\n",
            "input=Sum(tdnn, IfDefined(Offset(relu, -1)), IfDefined(Offset(relu, 2)))\n",
            "cycle through relu runs both ways",
        ),
        ("input=tdnn\n", "input=Sum(tdnn, IfDefined(Offset(relu, -1, 1)))\n", "index x is too large"),
        ("RectifiedLinear", "Splice", "component relu.*SpliceComponent.* not supported"),
        ("<Count>", "<Counts>", "component relu, line 18.*<Counts>"),
        ("<Dim> 1", "", "component relu: it has no <Dim>"),
        ("<Dim> 1", "<Dim> 5", "node relu.*takes 5 columns, but its input has 1"),
        ("[ 0.5 ]", "[ 1 2 ]", "bias has 2 entries"),
        ("[ -1 2 ]", "[ -1 0 2 ]", "4 columns do not suit 3 time offsets"),
        ("Sum(relu,", "Sum(input,", r"Sum have different dimensions: \[1, 2\]"),
        ("Sum(relu,", "Failover(input,", "Failover have different dimensions"),
        ("Sum(relu,", "Sum(Offset(relu, 1, 1),", "needs a fixed frame"),
        ("Sum(relu,", "Sum(Round(relu, 0),", "line 6.*must be positive"),
        ("Sum(relu,", "Sum(Offset(relu),", r"expected ',' in Offset, found '\)'"),
        ("Sum(relu,", "Sum(" * 300 + "relu,", "limit of 200 levels"),
        ("Sum(relu,", "Sum(Round(relu, 10001),", "rounding periods.*limit is 10000"),
        ("[ -1 2 ]", "[ -1 2000000000 ]", "time offset.*limit is 1048576"),
        ("Sum(relu,", "Sum(ReplaceIndex(relu, t, -9),", "needs a fixed frame"),
        ("Sum(relu,", "Sum(nowhere,", "reads nowhere, but there is no such node"),
        ("component=relu", "component=nowhere", "absent component nowhere"),
        ("name=relu", "name=tdnn", "two nodes called tdnn"),
        ("dim=2", "dim=two", "must be a whole number"),
        ("ivector", "speaker", "only the inputs 'input' and 'ivector'"),
        ("<Nnet3>", "<Nnet>", "expected an nnet3 model"),
    ],
)
def test_faults_in_the_model(thconv, small, old, new, message):
    Path("final.raw").write_text(SMALL_MODEL.replace(old, new))
    error = thconv("compute", IVECTORS, *FILES, status=1).error
    assert "final.raw" in error and re.search(message, error), error


def test_a_model_cut_anywhere_is_refused(workdir):
    whole = as_acoustic_model(SMALL_MODEL, "0.25").rstrip()
    for length in range(len(whole)):
        Path("cut.mdl").write_text(whole[:length])
        with pytest.raises(ThconvError, match=r"^cut\.mdl.*is truncated"):
            read_network("cut.mdl")


def test_a_binary_model_cut_anywhere_is_refused(kaldi, workdir):
    whole = kaldi("nnet3-copy", "-", "-", stdin=SMALL_MODEL.replace(">\n", "> \n").encode()).rstrip()
    for length in range(2, len(whole)):
        Path("cut.raw").write_bytes(whole[:length])
        with pytest.raises(ThconvError, match=r"^cut\.raw.*is truncated"):
            read_network("cut.raw")


def test_memory_grows_only_by_input_and_output(small):
    network, feats = read_network("final.raw"), np.ones((10**6, 2), np.float32)
    tracemalloc.start()
    try:
        output = network.compute(feats, [0])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.1 * (feats.nbytes + output.nbytes)


@pytest.mark.parametrize("command", ["compute", "compute-xvector"])
def test_all_of_kaldis_options_are_accepted(kaldi, thconv, small, command):
    program = {"compute": "nnet3-compute", "compute-xvector": "nnet3-xvector-compute"}[command]
    usage = subprocess.run([program, "--help"], capture_output=True, text=True).stderr
    defaults = dict(re.findall(r'^  (--\S+) .*default = "?(.*?)"?\)$', usage, re.MULTILINE))
    assert len(defaults) > 30
    del defaults["--help"], defaults["--use-gpu"]
    Path("final.raw").write_text(NO_IVECTOR_MODEL.replace("-1 2", "0 2"))
    thconv(command, *(f"{name}={value}" for name, value in defaults.items()), *FILES)


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--min-chunk-size=10"],
        ["--min-chunk-size=15", "--chunk-size=16"],
        ["--min-chunk-size=25", "--chunk-size=4"],
        ["--min-chunk-size=12", "--chunk-size=30", "--pad-input=false"],
    ],
)
def test_xvectors_match_kaldi(kaldi, thconv, workdir, rng, options):
    kaldi("nnet3-init", "-", "final.raw", stdin=XVECTOR_CONFIG)
    save("feats", {f"u{frames}": rng.standard_normal((frames, 2)) for frames in (3, 11, 30, 67, 131)})
    kaldi("nnet3-xvector-compute", *options, "final.raw", "ark:feats", "ark:theirs")
    thconv("compute-xvector", *options, *FILES)
    assert_same_table("out", "theirs", "vector")


def test_xvector_faults(thconv, small):
    assert "needs i-vectors" in thconv("compute-xvector", *FILES, status=1).error
    Path("final.raw").write_text(NO_IVECTOR_MODEL)
    assert "cannot compute its output at t=0" in thconv("compute-xvector", *FILES, status=1).error
    assert (
        "drop every chunk"
        in thconv("compute-xvector", "--pad-input=false", "--chunk-size=9", *FILES, status=1).error
    )


def test_a_copied_layer_runs_on_its_own(thconv, small):
    for part in ("model", "params", "bias"):
        thconv("copy", "--component=tdnn", f"--part={part}", "final.raw", part)
    assert read_object("model").all_time_offsets == (-1, 2)
    thconv("forward", "--bias=bias", "model", "params", "ark:feats", "ark:alone")
    thconv("compute", IVECTORS, "--output-node=output-xent", *FILES)
    assert_same_table("out", "alone", tolerance=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--part=params"], "name one of its layers with --component"),
        (["--component=tdn"], "did you mean tdnn?"),
        (["--component=relu", "--part=params"], "has no part 'params'"),
        (["--component=tdnn", "--part=io"], "its parts are model, params, bias"),
    ],
)
def test_faults_in_copying_a_layer(thconv, small, options, message):
    assert message in thconv("copy", *options, "final.raw", "-", status=1).error


@pytest.mark.parametrize(("name", "kind"), [("nnet3-compute", "matrix"), ("nnet3-xvector-compute", "vector")])
def test_stand_ins_take_kaldis_place(program, small, workdir, name, kind):
    Path("thconv").write_text(f'#!/bin/sh\nexec {shlex.join(program)} "$@"\n')
    Path("thconv").chmod(0o755)
    Path("my model.raw").write_text(NO_IVECTOR_MODEL.replace("-1 2", "0 2"))
    path = os.pathsep.join([str(Path(__file__).parents[2] / "bin/kaldi"), str(workdir), os.environ["PATH"]])
    command = [name, "--use-gpu=no", "my model.raw", "ark:cat feats |", "ark:out"]
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0 and "LOG (thconv compute" in done.stderr, done.stderr
    assert [key for key, _ in entries("out", kind)] == ["a", "b"]


def test_a_network_that_looks_ahead_optionally_cannot_run_looped(thconv, small, workdir):
    ahead = SMALL_MODEL.replace(
        "component=relu input=tdnn", "component=relu input=Sum(tdnn, IfDefined(Offset(relu, 2)))"
    )
    (workdir / "ahead").write_text(ahead)
    error = thconv(
        "compute", "--looped", "--ivectors=ark:ivectors", "ahead", "ark:feats", "ark:out", status=1
    ).error
    assert "cannot run looped" in error and "(relu)" in error
