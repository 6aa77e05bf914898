"""thconv as a real process: pipes, signals and a terminal."""

import os
import pty
import select
import shutil
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.network.helpers import SMALL_MODEL
from tests.tables import random_entries, save

PATIENCE = 60  # seconds; spent only when a test is about to fail


@contextmanager
def started(*command, **streams):
    with subprocess.Popen(command, bufsize=0, **{"stdout": PIPE, "stderr": PIPE} | streams) as process:
        try:
            yield process
        finally:
            process.kill()


def receive(pipe, count):
    data = b""
    while len(data) < count:
        assert select.select([pipe], [], [], PATIENCE)[0], "nothing came"
        data += (piece := pipe.read(count - len(data)))
        assert piece, "the pipe closed"
    return data


@pytest.mark.parametrize(
    ("form", "entry"),
    [
        ("ark", b"a \0BFM \4\1\0\0\0\4\1\0\0\0\0\0\x80\x3f"),
        ("ark", b"a \0BFM \4\0\0\0\0\4\0\0\0\0"),
        ("ark,t", b"a  [\n  1 ]"),
    ],
    ids=["binary", "empty", "text"],
)
def test_each_entry_is_answered_before_the_next_is_sent(program, form, entry):
    answer = entry + b"\n" * (form == "ark,t")
    with started(*program, "copy-feats", "ark:-", f"{form}:-", stdin=PIPE) as process:
        for _ in range(3):
            process.stdin.write(entry)
            assert receive(process.stdout, len(answer)) == answer
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize("wspecifier", ["ark:-", "ark:| cat"])
def test_a_closed_pipe_ends_everything_quietly(program, workdir, wspecifier):
    save("ark:t.ark", [("a", np.zeros((100, 100)))])
    endless = "ark:sleep 600 >/dev/null & while cat t.ark; do :; done |"
    with started(*program, "copy-feats", "--print-args=false", endless, wspecifier) as process:
        receive(process.stdout, 10)
        process.stdout.close()
        # Every child holds stderr, so its end shows that none is left.
        assert process.communicate(timeout=PATIENCE)[1] == b""
        assert process.returncode == 141


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_child_and_no_half_file(program, workdir, number):
    Path("old.h5").write_text("old")
    command = ["copy-feats", "--print-args=false", "--write-num-frames=ark,t:-"]
    stalled = "ark:echo a [ 1 ]; sleep 600 | cat |"
    as_in_a_terminal = {"preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    with started(*program, *command, stalled, "hdf5,scp:old.h5,new.scp", **as_in_a_terminal) as process:
        assert receive(process.stdout, 5) == b"a 1 \n"
        process.send_signal(number)
        assert process.communicate(timeout=PATIENCE) == (b"", b"")
        assert process.returncode == -number
    assert os.listdir() == ["old.h5"] and Path("old.h5").read_text() == "old"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_stdout_is_one_line(program):
    command = [*program, "sum", "--print-args=false", "echo [ 1 ] |", "-"]
    with open("/dev/full", "wb") as full, started(*command, stdout=full) as process:
        assert process.stderr.read() == b"ERROR (thconv sum) cannot write stdout: No space left on device\n"
        assert process.wait(PATIENCE) == 1


@pytest.mark.parametrize(
    ("rspecifier", "bar"), [("scp:t.scp", "0/3"), ("hdf5:t.h5", "0/3"), ("ark:t.ark", "0 utt")]
)
def test_a_terminal_gets_a_progress_bar(program, workdir, rng, rspecifier, bar):
    entries = random_entries(rng)
    save("ark,scp:t.ark,t.scp", entries)
    save("hdf5:t.h5", entries)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    shown = b""
    with started(*program, "copy-feats", rspecifier, "ark:out", stdout=subprocess.DEVNULL, stderr=terminal):
        os.close(terminal)
        with open(screen, "rb", buffering=0) as stream, suppress(OSError):  # EIO marks the end
            while piece := stream.read(4096):
                shown += piece
    assert Path("out").read_bytes() == Path("t.ark").read_bytes()
    assert bar in shown.decode()
    assert shown.endswith(b" \rLOG (thconv copy-feats) Done 3 utterances, failed for 0\r\n")


def test_a_command_that_feeds_a_pipe_shows_no_bar(program, workdir, rng):
    save("ark:t.ark", random_entries(rng))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run([*program, "copy-feats", "ark:t.ark", "ark:-"], stdout=subprocess.PIPE, stderr=terminal)
    assert b"utt/s" not in os.read(screen, 4096)


def test_a_report_fits_its_terminal(program, workdir):
    Path("m").write_text(SMALL_MODEL)
    screen, terminal = pty.openpty()
    subprocess.run(
        [*program, "inspect", "m"], stdout=terminal, env=os.environ | {"COLUMNS": "44"}, check=True
    )
    shown = os.read(screen, 1 << 16).decode()
    assert max(map(len, shown.splitlines())) <= 44 and "kernel" in shown


def test_kernels_that_cannot_be_loaded_leave_numpy(workdir):
    shutil.copytree(ROOT / "thconv_cli", "thconv_cli")
    Path("thconv_cli/backends/_kernels.abi3.so").write_bytes(b"")
    version = subprocess.check_output([sys.executable, "-m", "thconv_cli", "--version"], text=True)
    assert "numpy" in version and "cannot be loaded" in version and "too short" in version
