"""No file that holds data is changed while an input may need it, and an ending keeps what was finished."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from thconv_cli import read_table, write_object, write_table
from thconv_cli.formats.streams import open_output

ENTRIES = {"a": np.ones((3, 2)), "b": np.zeros((2, 2))}


@pytest.fixture
def original(workdir):
    write_table("ark,scp:feats.ark,feats.scp", ENTRIES)
    return Path("feats.ark").read_bytes()


@pytest.mark.parametrize("rspecifier", ["scp:cat feats.scp |", "scp:-", "scp:feats.scp"])
@pytest.mark.parametrize(
    "outputs",
    [
        ["ark:feats.ark"],
        ["ark,f:feats.ark"],
        ["ark,scp:feats.ark,-"],
        ["ark,scp:feats.ark,| cat >new.scp"],
        ["ark:/dev/null", "--write-num-frames=ark,t,f:feats.ark"],
    ],
)
def test_a_listed_archive_is_refused_and_kept(thconv, original, rspecifier, outputs):
    result = thconv("copy-feats", rspecifier, *outputs, stdin=Path("feats.scp").read_bytes(), status=1)
    assert "is also an input" in result.error and Path("feats.ark").read_bytes() == original


@pytest.mark.parametrize("rspecifier", ["ark:sleep 0.2; cat feats.ark |", "scp:commands.scp"])
def test_what_a_command_reads_is_replaced_only_afterwards(thconv, original, rspecifier):
    write_object(ENTRIES["a"], "a.mat")
    Path("commands.scp").write_text("a tail -c +3 feats.ark | head -c 39 |\n")
    thconv("copy-feats", rspecifier, "ark,t,scp:feats.ark,| cat feats.ark >/dev/null; cat >new.scp")
    assert Path("feats.ark").read_bytes().startswith(b"a  [")
    assert np.array_equal(dict(read_table("scp:new.scp"))["a"], ENTRIES["a"])


def test_an_scp_output_spares_a_later_input(thconv, workdir):
    for name, matrix in ENTRIES.items():
        write_object(matrix, f"{name}.mat")
    before = Path("b.mat").read_bytes()
    Path("out.scp").write_text("a b.mat\nb c.mat\n")
    assert (
        "also an input"
        in thconv("copy-feats", "scp:-", "scp:out.scp", stdin=b"a a.mat\nb b.mat\n", status=1).error
    )
    assert Path("b.mat").read_bytes() == before and not list(workdir.glob(".thconv*"))
    thconv("copy-feats", "scp:-", "scp:out.scp", stdin=b"a a.mat\n")
    assert Path("b.mat").read_bytes() == Path("a.mat").read_bytes()


def test_python_may_write_the_table_that_it_reads(original):
    write_table("ark,f:feats.ark", ((key, 2 * matrix) for key, matrix in read_table("scp:feats.scp")))
    assert dict(read_table("ark:feats.ark"))["a"].sum() == 12


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"])
def test_an_inherited_file_is_added_to(program, original, name):
    Path("out").write_bytes(original)
    with open("out", "ab") as stdout:
        subprocess.run([*program, "copy-feats", "ark:feats.ark", f"ark:{name}"], stdout=stdout, check=True)
    assert Path("out").read_bytes() == 2 * original


def test_a_signal_keeps_the_finished_entries(program, original):
    command = [*program, "copy-feats", "--write-num-frames=ark,t:-", "ark:-", "ark:out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(original)
        process.stdin.flush()
        assert [process.stdout.readline() for _ in ENTRIES] == [b"a 3 \n", b"b 2 \n"]
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert Path("out").read_bytes() == original


def test_half_an_entry_is_not_kept(workdir):
    with pytest.raises(TypeError), open_output("out", in_place=True) as output:
        output.write(b"whole")
        output.write(b"half", None)
    assert Path("out").read_bytes() == b"whole"


def test_split_scp_spares_its_inputs(thconv, original):
    thconv("split-scp", "--nj=2", "feats.scp", "split")
    assert "also an input" in thconv("split-scp", "--nj=1", "split/2/feats.scp", "split", status=1).error
    Path("piped.scp").write_text("a tail -c +3 feats.ark |\n")
    for scp in ("feats.scp", "piped.scp"):
        assert "also an input" in thconv("split-scp", "--reserve=feats.ark", scp, "other", status=1).error


@pytest.mark.parametrize("key", [b"caf\xc3\xa9", b"caf\xe9"])
def test_hdf5_keys_do_not_depend_on_the_locale(thconv_process, workdir, key):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    utf8 = os.environ | {"LC_ALL": "C.UTF-8"}
    for writer, reader in ((ascii_only, utf8), (utf8, ascii_only)):
        thconv_process("copy-feats", "ark:-", "hdf5:t.h5", stdin=key + b" [ 1 ]\n", env=writer)
        assert thconv_process("copy-feats", "hdf5:t.h5", "ark:-", env=reader).stdout.split()[0] == key


def test_a_command_sees_the_users_thread_settings(thconv_process):
    env = {name: value for name, value in os.environ.items() if name != "MKL_NUM_THREADS"}
    rspecifier = 'ark:echo "u [ $OMP_NUM_THREADS ${MKL_NUM_THREADS-5} ]" |'
    result = thconv_process("copy-feats", rspecifier, "ark,t:-", env=env | {"OMP_NUM_THREADS": "8"})
    assert b"8 5" in result.stdout
