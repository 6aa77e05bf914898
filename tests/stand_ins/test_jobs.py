"""How a job ends, the variables that steer it, and installing the stand-ins."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.conftest import ROOT
from thconv_cli.commands.stand_ins import command_line
from thconv_cli.commands.stand_ins.programs import PROGRAMS

from .helpers import DECODE, IVECTORS, assert_did_the_work, keys_of, script
from .small_system import LENGTHS

WORDS = ("ark:/dev/null", "ark,t:-")
ALIGN = ("nnet3-align-compiled", *IVECTORS, "final.mdl")


@pytest.mark.parametrize(
    "command, keys",
    [
        ((*DECODE, "ark:head -c 40000 feats.ark |", *WORDS), ["ann_1", "ann_2"]),
        ((*DECODE, "ark:cat feats.ark; exit 3 |", *WORDS), ["ann_1", "ann_2", "bob_1", "bob_2"]),
        ((*ALIGN, "ark:head -c 600 graphs.fsts |", "ark:feats.ark", "ark,t:-"), ["ann_1"]),
        ((*ALIGN, "ark:graphs.fsts", "ark:absent", "ark,t:-"), []),
    ],
)
def test_a_fault_midway_fails_the_job_and_keeps_what_was_done(decode_folder, stand_in, command, keys):
    result = stand_in(*command, status=255)
    assert_did_the_work(result)
    assert result.error.startswith("ERROR (thconv compute)") and keys_of(result) == keys


@pytest.mark.parametrize(
    "command, status",
    [
        ((*DECODE, "ark:/dev/null", *WORDS), 1),
        ((*ALIGN, "ark:graphs.fsts", "ark:/dev/null", "ark:-"), 1),
        (("nnet3-compute", "--ivectors=ark:/dev/null", "final.mdl", "ark:feats.ark", "ark:-"), 1),
        (("nnet3-compute", *IVECTORS, "final.mdl", "ark:absent", "ark:-"), 255),
        ((*DECODE[:-1], "absent.fst", "ark:feats.ark", *WORDS), 255),
        ((*DECODE, "ark:feats.ark", "ark:no/such/folder"), 255),
        ((DECODE[0], "--beam=wide", *DECODE[1:], "ark:feats.ark", *WORDS), 255),
    ],
)
def test_exit_statuses_are_kaldis(decode_folder, stand_in, real, command, status):
    real(*command, status=status)
    assert_did_the_work(stand_in(*command, status=status))


@pytest.mark.parametrize("ending, status", [("kill -KILL $$", 137), ("exit 0", 1)])
def test_a_decoder_that_goes_early_fails_the_job(decode_folder, stand_in, ending, status):
    script("next/latgen-faster-mapped", ending)
    stand_in(*DECODE, "ark:while cat feats.ark; do :; done |", *WORDS, status=status)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
@pytest.mark.parametrize("feats", ["ark:feats.ark", "ark:exec sleep 60 |"])
def test_a_signal_ends_both_halves(decode_folder, stand_in, number, feats):
    """Every process holds stderr, so it ends only when all have."""
    script("next/latgen-faster-mapped", "touch started; exec sleep 60")
    with subprocess.Popen(
        [*DECODE, feats, *WORDS],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as job:
        while not Path("started").exists() and job.poll() is None:
            time.sleep(0.01)
        job.send_signal(number)
        job.communicate(timeout=20)
    assert job.returncode == -number


def test_thconv_options_reach_the_network_alone(decode_folder, stand_in):
    result = stand_in(*DECODE, "ark:feats.ark", *WORDS, THCONV_OPTIONS="--backend=numpy '--num-threads=2'")
    assert "Backend: numpy" in result.stderr and "2 threads" in result.stderr and len(keys_of(result)) == 4


def test_the_model_is_read_once(decode_folder, stand_in):
    stand_in(*DECODE[:-2], "echo >>runs; cat final.mdl |", "HCLG.fst", "ark:feats.ark", *WORDS)
    assert Path("runs").read_text() == "\n"


@pytest.mark.parametrize(
    "wanted, driver, visible, added",
    [
        ("yes", "/absent", "0", ["--use-gpu=no"]),
        ("optional", "/", "", ["--use-gpu=no"]),
        ("wait", "/", "", []),
        ("yes", "/", "0", ["--use-gpu=optional"]),
        ("wait", "/", "0", []),
        ("no", "/", "0", []),
    ],
)
def test_only_wait_insists_on_a_gpu(monkeypatch, wanted, driver, visible, added):
    monkeypatch.setattr(command_line, "_GPU_DRIVERS", [driver])
    monkeypatch.setattr(command_line, "find_spec", lambda name: name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.delenv("THCONV_OPTIONS", raising=False)
    assert command_line.added_options([f"--use-gpu={wanted}"]) == added


def test_no_stand_in_takes_a_gpu_unasked(monkeypatch):
    monkeypatch.setattr(command_line, "_may_have_gpu", lambda: True)
    monkeypatch.delenv("THCONV_OPTIONS", raising=False)
    for program in PROGRAMS.values():
        options = [*program.defaults, *command_line.added_options(list(program.defaults))]
        assert not any("gpu" in option for option in options)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.startswith("nnet3-latgen")])
def test_the_real_time_factor_counts_input_frames(decode_folder, stand_in, name):
    log = stand_in(name, *DECODE[1:], "ark:feats.ark", "ark:/dev/null").stderr
    [(seconds, factor)] = re.findall(r"Time taken (\S+)s: real-time factor .* is (\S+)", log)
    assert 100 * float(seconds) / float(factor) == pytest.approx(sum(LENGTHS.values()), rel=0.02)


def test_installed_stand_ins_need_no_checkout_and_no_thconv_on_path(decode_folder, stand_in, thconv):
    for _ in range(2):
        thconv("install-stand-ins", "it's a/folder")
    assert set(os.listdir("it's a/folder")) == set(os.listdir(ROOT / "bin/kaldi")) == set(PROGRAMS)
    command = (f"it's a/folder/{DECODE[0]}", *DECODE[1:], "ark:feats.ark", *WORDS)
    assert_did_the_work(stand_in(*command, THCONV=""))
    stand_in(*command, THCONV=str(script("other", "exit 9")), status=9)


def test_installing_replaces_no_real_program(thconv, workdir):
    real = script("kaldi/nnet3-align-compiled", "exit 0")
    assert "is not a stand-in" in thconv("install-stand-ins", "kaldi", status=1).error
    assert os.listdir("kaldi") == [real.name] and "exit 0" in real.read_text()
