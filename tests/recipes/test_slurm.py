"""Both recipes on a real Slurm of one node, which these tests start on loopback."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.recipes.helpers import RECIPES, assert_output, spliced, wait_until

SLURM_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=1000
PartitionName=shared Nodes=ALL Default=YES State=UP
"""


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def ask(*command):
    return subprocess.run([*command, "--noheader"], capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module", autouse=True)
def slurm(tmp_path_factory):
    if not all(map(shutil.which, ["munged", "slurmctld", "slurmd", "sbatch"])):
        pytest.skip("Slurm's daemons are not on PATH")
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("Slurm listens at the address of the host's name, which here is not loopback")
    folder = tmp_path_factory.mktemp("slurm")
    host = socket.gethostname().partition(".")[0]
    conf = SLURM_CONF.format(host=host, user=getpass.getuser(), folder=folder, ports=free_ports())
    (folder / "slurm.conf").write_text(conf)
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))

    with ExitStack() as closer:

        def start(*command):
            log = closer.enter_context(open(folder / f"{command[0]}.log", "w"))
            daemon = closer.enter_context(subprocess.Popen(command, stdout=log, stderr=log, cwd=folder))
            closer.callback(daemon.terminate)

        closer.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", f"{folder}/slurm.conf")
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "-F", "-f", *(f"--{option}={folder}/munge.{end}" for option, end in files.items()))
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: ask("sinfo", "--format=%T") == "idle")
        yield
        subprocess.run(["scancel", "--partition=shared"], check=True)
        wait_until(lambda: not ask("squeue"))


@pytest.fixture
def failing(recipe):
    """THCONV for a run in which task 2 of an array fails if its arguments hold $FAIL."""
    Path("failing").write_text(
        '#!/bin/bash\n[[ $SLURM_ARRAY_TASK_ID != 2 || $* != *"$FAIL"* ]] && exec thconv "$@"\n'
    )
    Path("failing").chmod(0o755)
    return "./failing"


def test_compute_output(recipe, failing, feats, params):
    arguments = ["--nj", 3, "--params", "my params", "my data", "conv.config"]
    on_slurm = ["--cmd", "slurm.sh --mem 100M --max-jobs-run 3", *arguments, "on slurm"]
    failed = recipe("compute_output.sh", *on_slurm, THCONV=failing, FAIL="forward", status=1)
    assert failed.error.endswith("on slurm/log/compute_output.2.log")
    assert not Path("on slurm/output.scp").exists()
    assert b"2 of 3 jobs were done earlier" in recipe("compute_output.sh", *on_slurm).stdout

    assert_output("on slurm", {key: spliced(x) @ params.T for key, x in feats.items()})
    recipe("compute_output.sh", *arguments, "local")
    for name in ("output.1.ark", "output.2.ark", "output.3.ark"):
        assert Path("on slurm", name).read_bytes() == Path("local", name).read_bytes()


def test_train_layer(recipe, failing, targets, params):
    arguments = ["--nj", 2, "--num-iters", 2, "--learning-rate", 0.1, "my data", "my targets", "conv.config"]
    on_slurm = ["--cmd", RECIPES / "slurm.sh", *arguments, "on slurm"]
    failed = recipe("train_layer.sh", *on_slurm, THCONV=failing, FAIL="iters/1/bias", status=1)
    assert failed.error.endswith("on slurm/log/train.2.2.log")
    assert not Path("on slurm/final.params").exists()
    assert b"iteration 1" not in recipe("train_layer.sh", *on_slurm).stdout

    recipe("train_layer.sh", *arguments, "local")
    for name in ("final.params", "final.bias", "loss"):
        assert Path("on slurm", name).read_bytes() == Path("local", name).read_bytes()


def test_options_reach_sbatch(recipe):
    recipe("slurm.sh", "--num-threads", 2, "--gpu", 0, "JOB=7:7", "100% log/JOB.log", "echo", "task JOB")
    assert "\ntask 7\n" in (log := Path("100% log/7.log").read_text()) and "threads=2" in log
    assert os.listdir("100% log") == ["7.log"]
    assert "invalid partition" in recipe("slurm.sh", "-p", "absent", "x.log", "true", status=1).stderr


@pytest.mark.parametrize("by_ctrl_c", [True, False])
def test_cancelling(workdir, by_ctrl_c):
    arguments = ["--max-jobs-run", "1", "JOB=1:2", "x.JOB.log", "touch", "JOB", ";", "sleep", "100"]
    with subprocess.Popen([RECIPES / "slurm.sh", *arguments]) as launcher:
        wait_until(Path("1").exists)
        if by_ctrl_c:
            launcher.send_signal(signal.SIGINT)
        else:
            subprocess.run(["scancel", "--partition=shared"], check=True)
        assert launcher.wait(60) == (-signal.SIGINT if by_ctrl_c else 1)
    wait_until(lambda: not ask("squeue"))
    assert "CANCELLED" in Path("x.1.log").read_text() and not Path("2").exists()
