"""recipes/compute_output.sh"""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.network.helpers import SMALL_MODEL, small_output
from tests.recipes.helpers import RECIPES, RUN_PL, assert_output, spliced, wait_until, write_data
from thconv_cli import write_object

DIR = "exp/JOB's $out & more"
LAYER = ["--params", "my params", "my data", "conv.config", DIR]


def expected(feats, params, step=1):
    return {key: (spliced(x) @ params.T)[::step] for key, x in feats.items()}


def ranges():
    return [word for word in Path("calls").read_text().split() if word.startswith("JOB=")]


def test_a_network_with_an_ivector_for_each_speaker(recipe, feats, monkeypatch):
    Path("final.raw").write_text(SMALL_MODEL)
    speakers = {key: f"speaker{n % 2}" for n, key in enumerate(feats)}
    Path("my data/utt2spk").write_text("".join(f"{key} {speaker}\n" for key, speaker in speakers.items()))
    for ivectors in ({"speaker0": [1], "speaker1": [2]}, {"speaker0": [1], "speaker1": [3]}):
        write_data("iv", ivectors)
        recipe("compute_output.sh", "--nj=2", "--ivectors", "iv/feats.scp", "my data", ".", DIR)
        assert_output(DIR, {key: small_output(x, ivectors[speakers[key]]) for key, x in feats.items()})
    assert not list(Path().glob(".thconv*"))
    monkeypatch.chdir(DIR)
    assert_output(".", {key: small_output(x, ivectors[speakers[key]]) for key, x in feats.items()})


def test_online_ivectors_of_which_one_is_missing(recipe, feats):
    Path("final.raw").write_text(SMALL_MODEL)
    del feats["utt2"]
    write_data("iv", {key: np.full((-(-len(x) // 10), 1), 2) for key, x in feats.items()}, "ivector_online")
    Path("iv/ivector_period").write_text("10\r\n")
    result = recipe(
        "compute_output.sh", "--nj", 1, "--online_ivector_dir", "iv", "my data", "final.raw", "out"
    )
    assert "Skipping utt2" in result.stderr
    assert_output("out", {key: small_output(x, 2) for key, x in feats.items()})


def test_a_rerun_does_only_what_is_missing(recipe, feats, params):
    arguments = ["--nj", 3, "--cmd", f"'{RUN_PL}' --mem 2G", *LAYER]
    error = recipe("compute_output.sh", *arguments, FAIL=r"\.[13]\.log", status=1).error
    assert f"{DIR}/log/compute_output.1.log" in error and ".2.log" not in error
    assert (
        "missing or out of date: 1 3" in recipe("compute_output.sh", "--stage", 2, *arguments, status=1).error
    )
    assert not Path(DIR, "output.scp").exists()

    finished = [Path(DIR, "output.2.ark"), Path(DIR, "log/compute_output.2.log")]
    dates = [path.stat().st_mtime_ns for path in finished]
    recipe("compute_output.sh", *arguments)
    assert [path.stat().st_mtime_ns for path in finished] == dates
    recipe("compute_output.sh", *arguments)
    os.truncate(Path(DIR, "output.3.ark"), 20)
    recipe("compute_output.sh", *arguments)
    assert ranges() == ["JOB=1:3", "JOB=1:3", "JOB=3:3"]
    assert_output(DIR, expected(feats, params))


def test_a_rerun_reuses_nothing_that_is_out_of_date(recipe, feats, params):
    def check(*options, step=1):
        recipe("compute_output.sh", "--cmd", RUN_PL, "--nj", 2, *options, *LAYER)
        assert_output(DIR, expected(feats, params, step))

    check()
    params *= 2
    write_object(params, "my params")
    check()
    feats["utt5"][3] += 1
    write_data("my data", feats)
    check()
    check("--frame-subsampling-factor", 2, step=2)
    check("--frame-subsampling-factor", 2, "--nj", 1, step=2)
    assert ranges() == ["JOB=1:2", "JOB=1:2", "JOB=2:2", "JOB=1:2", "JOB=1:1"]
    assert not Path(DIR, "output.2.ark").exists()

    write_data("my data", feats | {"utt5": np.ones((4, 3))})
    result = recipe("compute_output.sh", "--nj", 1, *LAYER, status=1)
    assert "utt5" in result.stderr and "compute_output.1.log" in result.stderr
    assert not Path(DIR, "output.scp").exists()


def test_ctrl_c_and_a_second_run_at_the_same_time(recipe, feats, params):
    Path("slow.sh").write_text("touch started; sleep 100")
    command = [RECIPES / "compute_output.sh", "--cmd", "bash slow.sh", *LAYER]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        wait_until(Path("started").exists)
        assert "another run" in recipe("compute_output.sh", *LAYER, status=1).error
        os.killpg(process.pid, signal.SIGINT)
        process.communicate(timeout=20)
    assert process.returncode == -signal.SIGINT
    assert not Path(DIR, "output.scp").exists() and not list(Path().glob(".thconv*"))
    recipe("compute_output.sh", "--nj", 1, *LAYER)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "expected DATA MODEL DIR"),
        (["--nj", "0", *LAYER], 2, "--nj is '0'"),
        (["--njobs", "2", *LAYER], 2, "no option --njobs"),
        (["--apply-exp", *LAYER], 2, "needs a value"),
        (["--cmd", "absent.pl", *LAYER], 1, "absent.pl"),
        (["--ivectors", "x", *LAYER], 2, "no i-vectors"),
        ([".", "conv.config", "out"], 1, "./feats.scp"),
        (["my data", "conv.config", "a,b"], 1, "comma"),
    ],
)
def test_inputs_are_checked_first(recipe, feats, params, arguments, status, cause):
    assert cause in recipe("compute_output.sh", *arguments, status=status).error
    assert not Path("exp").exists()


def test_an_input_among_the_outputs_is_refused_and_kept(recipe, feats, params):
    recipe("compute_output.sh", "--nj=2", "--params", "my params", "my data", "conv.config", "exp")
    Path("again.scp").write_text(Path("exp/output.scp").read_text().splitlines()[-1])
    result = recipe("compute_output.sh", "--params", "my params", "again.scp", "conv.config", "exp", status=1)
    assert "is also an input" in result.stderr
    assert_output("exp", expected(feats, params))


def test_ivectors_of_another_extractor(recipe, feats):
    Path("final.raw").write_text(SMALL_MODEL)
    write_data("iv", {key: [1] for key in feats})
    Path("final.ie.id").write_text("a\n")
    arguments = "compute_output.sh", "--nj=1", "--ivectors", "iv/feats.scp", "my data", "."
    Path("iv/final.ie.id").write_text("a\r\n")
    assert not recipe(*arguments, "exp").stderr
    Path("iv/final.ie.id").write_text("b")
    assert "another extractor" in recipe(*arguments, "other", status=1).error
    assert not Path("other").exists()


def test_the_models_cmvn_is_applied_or_asked_for(recipe, feats):
    Path("final.raw").write_text(SMALL_MODEL)
    Path("cmvn_opts").write_text("\n")
    write_data("iv", {key: [1] for key in feats})
    arguments = "compute_output.sh", "--nj=2", "--ivectors", "iv/feats.scp", "my data", ".", DIR
    assert (
        "no my data/cmvn.scp" in (stderr := recipe(*arguments, status=1).stderr) and "--cmvn false" in stderr
    )
    recipe(*arguments, "--cmvn", "false")
    assert_output(DIR, {key: small_output(x, 1) for key, x in feats.items()})

    write_data("my data", {key: [[*x.sum(0), len(x)], [0, 0, 0]] for key, x in feats.items()}, "cmvn")
    recipe(*arguments)
    assert_output(DIR, {key: small_output(x - x.mean(0), 1) for key, x in feats.items()})
