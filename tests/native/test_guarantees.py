"""What the docs promise of the native backend, beyond right answers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from thconv_cli import ThconvError
from thconv_cli.backends import get_backend
from thconv_cli.backends.kernel import Epilogue
from thconv_cli.backends.native import memory

from ..conftest import ROOT
from .cases import PASSES, check_passes, grid, make_computation, native_kernel, operands, run_passes

both_forms = pytest.mark.parametrize("algorithm", ["direct", "winograd"])


@both_forms
@pytest.mark.parametrize("threads", [1, 3])
def test_the_same_call_gives_the_same_bits_from_any_thread(algorithm, threads):
    computation = make_computation((24, 40), frames=200)
    kernel = native_kernel(computation, algorithm, threads)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: run_passes(kernel, computation), range(9))
    assert all(all(map(np.array_equal, first, other)) for other in others)


def workspace_mb(computation, algorithm, threads):
    """What the three passes take, on a thread that starts with no workspace."""

    def measure():
        check_passes(computation, algorithm, threads)
        return memory.workspace.floats.nbytes / 1e6

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(measure).result()


@both_forms
@pytest.mark.parametrize("limit", [0.2, 0.5, 1, 2])
def test_workspace_stays_within_the_limit(isa, algorithm, limit):
    def used(max_memory_mb):
        return workspace_mb(
            make_computation((48, 48), frames=150, max_memory_mb=max_memory_mb), algorithm, 16
        )

    assert used(limit) <= limit < used(200)


@both_forms
def test_workspace_does_not_grow_with_frames(algorithm):
    short, long = (workspace_mb(make_computation(frames=frames), algorithm, 1) for frames in (2400, 24000))
    assert long == short


@pytest.mark.parametrize(("algorithm", "reach"), [("direct", 1), ("winograd", 6)])
def test_how_far_a_nan_spreads(algorithm, reach):
    computation = make_computation(height=24, frames=40, images=2)
    kernel = native_kernel(computation, algorithm, epilogue=Epilogue(relu=True))
    for t, h in np.ndindex(6, 6):
        x = operands(computation)[1].copy()
        x.reshape(42, 2, 24, 8)[20 + t, 1, 9 + h, 3] = np.nan
        spoilt = np.isnan(kernel.forward(x, 2)).reshape(40, 2, 24, 8)
        assert spoilt[18 + t : 21 + t, 1, 8 + h : 11 + h].all()
        spoilt[19 + t - reach : 20 + t + reach, 1, 9 + h - reach : 10 + h + reach] = False
        assert not spoilt.any()


def test_the_choice_follows_the_shape_and_the_option():
    def methods(algorithm, **shape):
        kernel = native_kernel(make_computation((64, 64), **shape), algorithm)
        return {kernel.method(which).split()[0] for which in PASSES}

    pointwise, one_row = {"offsets": [(0, 0)]}, {"offsets": grid((0, 1), (0,)), "height": 1, "frames": 1}
    assert methods("auto", frames=100) == methods("winograd", **one_row) == {"winograd"}
    assert methods("direct", frames=100) == methods("winograd", **pointwise) == {"direct"}
    assert methods("auto", **one_row) == {"direct"}


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("THCONV_ISA", "mmx")
    with pytest.raises(ThconvError, match="THCONV_ISA is 'mmx', but this CPU runs only"):
        get_backend("native")


PROLOGUE = """
from tests.native.cases import check_passes, make_computation
def check(): check_passes(make_computation((32, 32), frames=200), threads=2)
"""
AFTER_FORK = """
import os, threading
check()
threading.Thread(target=lambda: [check() for _ in range(20)]).start()
for _ in range(5):
    if not (child := os.fork()):
        check()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""
BESIDE_TORCH = """
import torch
torch.set_num_threads(2)
for _ in range(5):
    assert torch.conv2d(torch.ones(1, 32, 99, 40), torch.ones(32, 32, 3, 3)).eq(288).all()
    check()
"""


@pytest.mark.slow
@pytest.mark.parametrize("script", [AFTER_FORK, BESIDE_TORCH], ids=["after fork", "beside torch"])
def test_threads_are_safe(script, monkeypatch):
    if script is BESIDE_TORCH:
        pytest.importorskip("torch")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    subprocess.run([sys.executable, "-c", PROLOGUE + script], cwd=ROOT, check=True, timeout=120)
