"""Faults around a command: each is one ERROR line that names the cause, and no data is lost."""

import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.tables import assert_same, load, random_entries, save
from thconv_cli.formats.tokens import save_array

CONFIG = "num-filters-in=1 num-filters-out=1 height-in=4 height-out=4 time-offsets=0 height-offsets=0"
LAYER = ["conv.config", "w.mat"]

# Each reads the table IN and writes the table OUT.
TABLE_COMMANDS = {
    "copy-feats": ["copy-feats", "IN", "OUT"],
    "sum": ["sum", "scp:t.scp", "IN", "OUT"],
    "forward": ["forward", *LAYER, "IN", "OUT"],
    "backward": ["backward", "--params-deriv=dw.mat", "--input-deriv=OUT", *LAYER, "ark:t.ark", "IN"],
}


@pytest.fixture
def files(workdir, rng):
    """Inputs for every command. Calling the fixture shows whether the folder is as it was."""
    save("ark,scp:t.ark,t.scp", random_entries(rng))
    save("hdf5:t.h5", load("ark:t.ark"))
    Path("conv.config").write_text(CONFIG)
    Path("options.conf").write_text("--binary=true")
    Path("link.ark").symlink_to("t.ark")
    os.link("t.ark", "hard.ark")
    save_array(np.ones((1, 1)), "w.mat")
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    return lambda: before == {name: Path(name).read_bytes() for name in os.listdir()}


def filled(command, table_in, table_out):
    return [word.replace("IN", table_in).replace("OUT", table_out) for word in TABLE_COMMANDS[command]]


@pytest.mark.parametrize("command", TABLE_COMMANDS)
@pytest.mark.parametrize(
    ("table_in", "table_out", "words"),
    [
        ("ark:gone.ark", "ark:out.ark", ["gone.ark", "No such file"]),
        ("ark:cat t.ark; exit 7 |", "ark:-", ["cat t.ark; exit 7", "status 7"]),
        ("ark:head -c -9 t.ark |", "ark:-", ["head -c -9 t.ark", "key c", "input ends"]),
        ("ark:head -c -9 t.ark; kill -9 $$ |", "ark:-", ["key c", "killed by signal 9"]),
        ("ark:t.ark", "ark:| cat >/dev/null; exit 7", ["cat >/dev/null; exit 7", "status 7"]),
        ("ark:t.ark", "ark:/dev/full", ["/dev/full", "key a", "No space left"]),
        ("ark:t.ark", "ark:.", ["cannot write .", "directory"]),
        ("ark:t.ark", "ark:t.ark", ["t.ark is also an input"]),
        ("ark:t.ark", "ark:./link.ark", ["link.ark is also an input"]),
        ("scp:t.scp", "ark:hard.ark", ["hard.ark is also an input"]),
        ("scp,p:cat t.scp |", "ark:t.ark", ["t.ark is also an input"]),
        ("scp:t.scp", "ark,scp:out.ark,t.scp", ["t.scp is also an input"]),
        ("hdf5:t.h5", "hdf5:t.h5", ["t.h5 is also an input"]),
        ("ark:t.ark", "ark,scp:out,./out", ["two outputs are the same file"]),
    ],
)
def test_a_fault_is_named_and_leaves_the_folder_alone(thconv, files, command, table_in, table_out, words):
    if "/dev/full" in table_out and not os.path.exists("/dev/full"):
        pytest.skip("there is no /dev/full")
    error = thconv(*filled(command, table_in, table_out), status=1).error
    assert [word for word in words if word not in error] == [], error
    assert files()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sum", "w.mat", "w.mat"], "w.mat is also an input"),
        (["sum", "--config=options.conf", "w.mat", "options.conf"], "options.conf is also an input"),
        (["compile", "conv.config", "(0,0)", "(0,0)", "conv.config"], "conv.config is also an input"),
        (["backward", "--params-deriv=w.mat", *LAYER, "ark:t.ark", "ark:t.ark"], "w.mat is also an input"),
        (["sum", "ark:-", "scp:-", "ark:out.ark"], "two inputs are stdin"),
        (["sum", "--config=-", "-", "out"], "two inputs are stdin"),
        (["forward", "-", "w.mat", "ark:-", "ark:out.ark"], "two inputs are stdin"),
        (["sum", "scp:echo a - |", "ark:-", "ark:-"], "two inputs are stdin"),
        (["init", "--bias=-", "conv.config", "-"], "two outputs are stdout"),
        (["copy", "cat gone |", "out"], "exited with status 1"),
        (["forward", *LAYER, "ark:echo narrow [ 1 2 ] |", "ark:-"], "narrow in ark:echo narrow"),
    ],
)
def test_faults_of_single_files(thconv, files, arguments, message):
    assert message in thconv(*arguments, status=1).error
    assert files()


@pytest.mark.parametrize("redirection", ["ark:- ark:t.ark <t.ark", "ark:t.ark ark:- >>t.ark"])
def test_the_shells_redirections_count_too(program, files, redirection):
    done = subprocess.run(
        ["sh", "-c", f'"$@" {redirection}', "sh", *program, "copy-feats"], capture_output=True
    )
    assert done.returncode == 1 and b"is also an input" in done.stderr and files()


def test_an_archive_that_a_command_is_reading_is_replaced_only_at_the_end(thconv, files):
    entries = load("ark:t.ark")
    os.chmod("t.ark", 0o640)
    thconv("copy-feats", "ark:sleep 0.1; cat t.ark |", "ark,t:link.ark")
    assert Path("link.ark").is_symlink() and os.stat("t.ark").st_mode & 0o777 == 0o640
    assert Path("t.ark").read_bytes().startswith(b"a  [")
    assert_same(load("ark:t.ark"), entries, 1e-6)


def test_a_failed_run_keeps_the_entries_before_the_fault_but_writes_no_scp(thconv, files):
    thconv("copy-feats", "ark:head -c -9 t.ark |", "ark,scp:out.ark,out.scp", status=1)
    assert_same(load("ark:out.ark"), load("ark:t.ark")[:2])
    assert not Path("out.scp").exists()


def test_an_output_command_that_leaves_early_is_a_fault(thconv, workdir):
    save("ark:big.ark", [("big", np.zeros((1000, 1000)))])
    error = thconv("copy-feats", "ark:big.ark", "ark:| head -c 9 >/dev/null", status=1).error
    assert "head -c 9" in error and "before it had all the data" in error


@pytest.mark.parametrize(
    "arguments",
    [
        ["sum", "big.mat", "out.mat"],
        ["copy-feats", "scp:big.scp", "hdf5,scp:out.h5,out.scp"],
        ["copy-feats", "scp:small.scp", "hdf5:out.h5"],
        ["copy-feats", "--compress", "scp:small.scp", "hdf5:out.h5"],
    ],
)
def test_a_disk_that_fills_leaves_no_half_file(thconv_process, files, arguments):
    save_array(np.zeros((100, 100)), "big.mat")
    Path("big.scp").write_text("big big.mat\n")
    Path("small.scp").write_text("".join(f"utt{i} t.ark:2\n" for i in range(300)))
    before = sorted(os.listdir())
    result = thconv_process(
        *arguments, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))
    )
    assert "cannot write out." in result.error and "File too large" in result.error
    assert len(result.stderr.splitlines()) == 2 and sorted(os.listdir()) == before
