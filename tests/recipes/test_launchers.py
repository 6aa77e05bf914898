"""Kaldi's convention for $cmd, in the local launcher. test_slurm.py tries the other."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.recipes.helpers import RECIPES, wait_until


def test_words_are_joined_and_read_again(recipe):
    command = [
        "printf",
        "%s+",
        "a JOB",
        'say "JOB"',
        "",
        "|",
        "tr",
        "+",
        "-",
        ">",
        "out.JOB",
        ";",
        "echo",
        "hi",
    ]
    recipe("local.sh", "--mem", "2G", "JOB=9:10", "--gpu", "0", "my log/x.JOB.log", *command)
    assert Path("out.10").read_text() == 'a 10-say "10"--'
    first, *_, output, accounting, ending = Path("my log/x.9.log").read_text().splitlines()
    assert first.startswith('# printf %s+ "a 9"') and output == "hi"
    assert accounting.startswith("# Accounting: time=") and ending.startswith("# Ended (code 0) at ")


def test_one_job_needs_no_range(recipe):
    recipe("local.sh", "x.log", "printf", "JOB")
    assert "\nJOB" in Path("x.log").read_text()
    recipe("local.sh", "N=3", "x.log", "echo", "N")
    assert "\n3\n" in Path("x.log").read_text()


def test_failures_are_counted_and_the_other_jobs_still_run(recipe):
    result = recipe("local.sh", "JOB=1:4", "x.JOB.log", "test", "JOB", "-gt", "2", status=1)
    assert "2 / 4 failed, log is in x.*.log" in result.stderr
    assert "(code 1)" in Path("x.2.log").read_text() and "(code 0)" in Path("x.4.log").read_text()
    killed = recipe("local.sh", "JOB=4:4", "x.JOB.log", "kill", "-9", "$PPID", status=1)
    assert "log is in x.4.log" in killed.stderr


def test_max_jobs_run(recipe):
    alone = ["mkdir", "busy", "&&", "sleep", "0.1", "&&", "rmdir", "busy"]
    recipe("local.sh", "--max-jobs-run", "1", "JOB=1:3", "x.JOB.log", *alone)
    together = ["touch", "JOB", ";", "timeout", "20", "sh", "-c", "until ls 1 2 3; do sleep 0.05; done"]
    recipe("local.sh", "--max-jobs-run", "3", "JOB=1:3", "x.JOB.log", *together)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("JOB=0:2 x.JOB.log true", "start at 1"),
        ("JOB=3:2 x.JOB.log true", "must not fall"),
        ("JOB=1:2 x.log true", "must hold JOB"),
        ("--max-jobs-run 0 x.log true", "from 1 up"),
        ("JOB=1:2 x.JOB.log", "a command"),
    ],
)
def test_wrong_usage(recipe, arguments, cause):
    assert cause in recipe("local.sh", *arguments.split(), status=2).error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_every_process(workdir, number):
    # Each `sleep` inherits stdout as descriptor 3, so the pipe closes only when all are gone.
    command = ["touch", "JOB", ";", "sleep", "100", "|", "sleep", "100"]
    launcher = [RECIPES / "local.sh", "--max-jobs-run", "2", "JOB=1:3", "x.JOB.log", *command]
    with subprocess.Popen(["sh", "-c", 'exec "$@" 3>&1', "-", *launcher], stdout=subprocess.PIPE) as process:
        wait_until(lambda: Path("1").exists() and Path("2").exists())
        process.send_signal(number)
        process.communicate(timeout=20)
    assert process.returncode == -number and not Path("3").exists()


def mock(name, script):
    Path("my bin", name).write_text(f"#!/usr/bin/env bash\n{script}\n")
    Path("my bin", name).chmod(0o755)


@pytest.mark.parametrize("options", [["-V"], ["-pe", "smp", "2"], ["-q", "all.q", "-V"]])
def test_gridengines_options(recipe, options):
    recipe("local.sh", *options, "JOB=1:2", "x.JOB.log", "touch", "made.JOB")
    assert Path("made.1").exists() and Path("made.2").exists()


def test_no_more_jobs_than_gpus(recipe):
    mock("nvidia-smi", "echo 'GPU 0: Mock'")
    mock("nproc", "echo 8")
    recipe(
        "local.sh",
        "--gpu",
        "1",
        "JOB=1:3",
        "x.JOB.log",
        "mkdir",
        "gpu",
        "&&",
        "sleep",
        "0.2",
        "&&",
        "rmdir",
        "gpu",
    )


def test_slurm_on_another_cluster_with_the_users_defaults_and_an_epilog(recipe):
    mock("sbatch", """[[ $* == *--export=ALL* ]] || exit 1; cat >script; echo '7;far'""")
    mock(
        "squeue",
        """[[ $* == *--clusters=far* && -z $SQUEUE_PARTITION ]] || exit 0
        SLURM_ARRAY_TASK_ID=1 bash script; echo 'Job summary' >>x.log""",
    )
    recipe("slurm.sh", "--clusters", "far", "x.log", "true", SQUEUE_PARTITION="other")
    assert Path("x.log").read_text().endswith("Job summary\n")
