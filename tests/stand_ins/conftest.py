import os
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import pytest

from tests.conftest import ROOT, Result

from .helpers import assert_did_the_work, assert_same_text, script
from .small_system import write_small_system


@pytest.fixture
def stand_in(program, workdir, monkeypatch):
    """`stand_in("nnet3-compute", ..., stdin=b"", status=0)` runs that, with bin/kaldi first on PATH.

    Next comes the folder `next`, for programs of a test's own.
    """
    monkeypatch.setenv("THCONV", str(script("my bin/thconv", f'exec "{program[0]}" -m thconv_cli "$@"')))
    monkeypatch.setenv("PATH", f"{ROOT / 'bin/kaldi'}:{workdir / 'next'}", prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.delenv("THCONV_OPTIONS", raising=False)

    def run(*args, stdin=b"", status=0, **variables):
        done = subprocess.run(args, input=stdin, capture_output=True, timeout=60, env=os.environ | variables)
        return Result(done.returncode, done.stdout, done.stderr.decode(errors="replace")).expect(status)

    return run


@pytest.fixture
def real(kaldi, stand_in):
    """Like `stand_in`, with Kaldi's folder first."""
    folder = Path(shutil.which("nnet3-info")).parent
    return lambda *args, **more: stand_in(*args, PATH=f"{folder}:{os.environ['PATH']}", **more)


@pytest.fixture(scope="session")
def small_system(kaldi, tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("system")):
        write_small_system(kaldi)
    return folder


@pytest.fixture
def decode_folder(small_system, workdir):
    """The working folder holds a small model, with its graphs, features and i-vectors."""
    shutil.copytree(small_system, workdir, dirs_exist_ok=True)


@pytest.fixture
def beside_kaldi(stand_in, real):
    """Runs a command both ways, and returns the stand-in's result: it did the work, and wrote the same."""

    def run(*args, **more):
        ours, theirs = stand_in(*args, **more), real(*args, **more)
        assert_did_the_work(ours)
        assert "(thconv" not in theirs.stderr
        assert_same_text(ours.stdout, theirs.stdout)
        return ours

    return run
