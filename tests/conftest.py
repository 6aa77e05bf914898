"""Fixtures for all tests: outside conformance cases, real Kaldi, and running `thconv`."""

import fcntl
import io
import os
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests import outside
from thconv_cli.commands.main import run

ROOT = Path(__file__).resolve().parents[1]

settings.register_profile(
    "thconv",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("thconv")

# In the background or under nohup, the jobs that tests stop would inherit these as ignored.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@dataclass
class Result:
    status: int
    stdout: bytes
    stderr: str

    @property
    def error(self):
        """The one ERROR line of a run that failed."""
        lines = [line for line in self.stderr.splitlines() if line.startswith("ERROR")]
        assert self.status != 0 and len(lines) == 1 and "Traceback" not in self.stderr, self.stderr
        return lines[0]

    def expect(self, status):
        assert status is None or self.status == status, self.stderr[-5000:]
        return self


@pytest.fixture(scope="session")
def shared():
    """The folder that --conformance names."""
    if not outside.FOLDER.is_dir():
        pytest.skip(outside.ABSENT)
    return outside.FOLDER


@pytest.fixture(scope="session")
def kaldi():
    """`kaldi("copy-feats", ...)` runs one of real Kaldi's programs, and returns its stdout."""
    if not shutil.which("nnet3-init"):
        pytest.skip("Kaldi's programs are not on PATH")

    def run_kaldi(*args, stdin=b""):
        done = subprocess.run(list(map(str, args)), input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout

    return run_kaldi


@pytest.fixture(scope="session")
def kaldi_driver(kaldi):
    """`kaldi_driver("compile", ...)` runs Kaldi's convolution code: see tools/kaldi-driver/driver.cc."""
    with open(ROOT / "tools/kaldi-driver/build.sh") as script:
        fcntl.flock(script, fcntl.LOCK_EX)  # xdist's workers share one build
        return partial(kaldi, os.fsdecode(kaldi(script.name)).strip())


@pytest.fixture(scope="session")
def thconv():
    """`thconv("copy-feats", ..., stdin=b"", status=0)` runs a command in this process.

    The exit status must be `status`, unless that is None.
    """

    def run_here(*args, stdin=b"", status=0):
        stdout, stderr = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
        with mock.patch.multiple(
            sys, stdin=io.TextIOWrapper(io.BytesIO(stdin)), stdout=stdout, stderr=stderr
        ):
            code = run(list(map(str, args)))
        stdout.flush()
        return Result(code, stdout.buffer.getvalue(), stderr.getvalue()).expect(status)

    return run_here


@pytest.fixture(scope="session")
def program():
    """The start of a command line that runs this checkout's `thconv`, from any folder."""
    with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):
        yield [sys.executable, "-m", "thconv_cli"]


@pytest.fixture(scope="session")
def thconv_process(program):
    """Like `thconv`, in a process of its own. Other keywords go to `subprocess.run`."""

    def run_apart(*args, stdin=b"", status=0, **more):
        done = subprocess.run(
            [*program, *map(str, args)], input=stdin, capture_output=True, timeout=120, **more
        )
        return Result(done.returncode, done.stdout, done.stderr.decode(errors="replace")).expect(status)

    return run_apart


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty folder that is also the working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def thconv_on_path(program, workdir, monkeypatch):
    """Makes this checkout's `thconv` the one that scripts find."""
    wrapper = workdir / "my bin/thconv"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(program)} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
    monkeypatch.delenv("THCONV", raising=False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(
    scope="session",
    params=[
        pytest.param("cpu", marks=pytest.mark.gpu_rehearsal),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
def torch_device(request):
    """Runs a test on torch's CPU device, and again on CUDA under the `gpu` marker."""
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return request.param


@pytest.fixture(scope="session")
def torch_engine(torch_device):
    """The keywords that choose that device."""
    return {"backend": "torch"} if torch_device == "cpu" else {"use_gpu": "yes"}


@pytest.fixture(scope="session")
def torch_option(torch_device):
    """The option that chooses it."""
    return "--backend=torch" if torch_device == "cpu" else "--use-gpu=yes"


def pytest_addoption(parser):
    parser.addoption("--conformance", metavar="DIR", help="also check the outside conformance cases in DIR")


def pytest_configure(config):
    if name := config.getoption("conformance"):
        outside.FOLDER = (config.invocation_params.dir / name).resolve()
        if not (outside.FOLDER / "conformance").is_dir():
            raise pytest.UsageError(f"--conformance={name} holds no folder named conformance")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not outside.FOLDER.is_dir():
        kept = list(_with_outside_tests_skipped(items))
        config.hook.pytest_deselected(items=list(set(items) - set(kept)))
        items[:] = kept
    # With `--dist=loadgroup` one worker takes all the tests on Slurm, so that it starts once.
    if config.pluginmanager.has_plugin("xdist"):
        for item in items:
            if "slurm" in item.fixturenames:
                item.add_marker(pytest.mark.xdist_group("slurm"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else _no_skips_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def pytest_terminal_summary(terminalreporter):
    if count := sum(map(_lacks_outside_cases, terminalreporter.stats.get("skipped", []))):
        line = f"Skipped test functions that check outside cases: {count}. --conformance=DIR runs them all."
        terminalreporter.write_line(line, yellow=True)


def _with_outside_tests_skipped(items):
    """Many take their cases from the folder, so they cannot be counted. Each function is left as one skip."""
    seen = set()
    for item in items:
        reasons = [mark.kwargs.get("reason", "") for mark in item.iter_markers("skip")]
        if "shared" in item.fixturenames or any("empty parameter set" in reason for reason in reasons):
            if (function := (item.path, item.originalname)) in seen:
                continue
            seen.add(function)
            item.add_marker(pytest.mark.skip(reason=outside.ABSENT), append=False)
        yield item


def _lacks_outside_cases(report):
    return report.longrepr[-1].endswith(outside.ABSENT)


def _no_skips_in_ci(report):
    """CI has all but a GPU and perhaps the outside cases. Any other skip is a check that has gone."""
    in_ci = os.environ.get("CI") == "true"
    if in_ci and report.skipped and not hasattr(report, "wasxfail") and not _lacks_outside_cases(report):
        report.outcome = "failed"
        report.longrepr = f"in CI only a GPU test or an outside case may skip. {report.longrepr[-1]}"
    return report
