"""--use-gpu and --backend: with no torch, with no GPU, and with GPUs that are busy or broken."""

import subprocess
import sys
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

from thconv_cli import ThconvError
from thconv_cli.backends import get_backend

BUSY = RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable\nFor debugging, ...")
FULL = RuntimeError("CUDA error: out of memory")
BROKEN = RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore")

RUN_ALL = """
import pydoc, sys
import thconv_cli
from thconv_cli import *
from thconv_cli.commands.main import COMMANDS, run
pydoc.render_doc(thconv_cli)
for args in [["--version"], *([name, "--help"] for name in COMMANDS), *{commands}]:
    assert run(args) == 0, args
assert "torch" not in sys.modules
"""
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import thconv_cli
from thconv_cli.commands.main import run
for option in "--use-gpu=optional", "--use-gpu=yes", "--use-gpu=wait", "--backend=torch":
    print(run([*{args}, option]))
for use in lambda: thconv_cli.TimeHeightConv, thconv_cli.read_network("final.raw").to_torch:
    try:
        use()
    except thconv_cli.ThconvError as error:
        print(error)
"""


def run_python(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def test_torch_is_never_imported_unasked(program, commands):
    fixed16 = [*commands["condition"], "--precision=fixed16", "--use-gpu=yes"]
    on_numpy = [*commands["forward"], "--backend=numpy", "--use-gpu=optional", "--allow-tf32"]
    done = run_python(RUN_ALL.format(commands=[*commands.values(), fixed16, on_numpy]))
    assert "fixed16 does not run on torch or on a GPU, so it stays on the CPU" in done.stderr
    assert "Not using a GPU, since the numpy backend runs only on the CPU" in done.stderr


def test_without_torch(program, commands):
    done = run_python(WITHOUT_TORCH.format(args=commands["compute"]))
    assert done.stdout.split()[:4] == ["0", "1", "1", "1"]
    assert done.stdout.count("pip install 'thconv[torch]'") == 2
    assert done.stderr.count("pip install 'thconv[torch]'") == 4
    assert "Not using a GPU, since torch cannot be imported" in done.stderr


@pytest.fixture
def cuda(monkeypatch):
    """Two make-believe GPUs. `claim` stands for the first kernel on one, and `sleep` for waiting."""
    torch = pytest.importorskip("torch")
    fake = mock.Mock()
    fake.device_count.return_value = 2
    fake.get_device_name.return_value = "Model X"
    fake.device.return_value = nullcontext()
    for name in ("is_available", "device_count", "get_device_name", "get_device_properties", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, getattr(fake, name))
    fake.mem_get_info.return_value = 1 << 30, 1 << 34
    for name in ("device", "mem_get_info"):
        monkeypatch.setattr(torch.cuda, name, getattr(fake, name))
    monkeypatch.setattr(torch.backends.cuda, "is_built", fake.is_built)
    monkeypatch.setattr("thconv_cli.backends.pytorch.device._claim", fake.claim)
    monkeypatch.setattr("thconv_cli.backends.pytorch.device.time", fake)
    return fake


@pytest.mark.parametrize(
    ("lacking", "advice"), [("is_built", "install a CUDA build"), ("is_available", "CUDA_VISIBLE_DEVICES")]
)
def test_without_a_gpu(thconv, commands, cuda, lacking, advice):
    getattr(cuda, lacking).return_value = False
    for choice in ("yes", "wait"):
        assert advice in thconv(*commands["compute"], f"--use-gpu={choice}", status=1).error
    log = thconv(*commands["compute"], "--use-gpu=optional").stderr
    assert "Not using a GPU" in log and "Backend: torch" not in log
    assert "torch (cpu" in thconv(*commands["compute"], "--use-gpu=optional", "--backend=torch").stderr


@pytest.mark.parametrize("choice", ["yes", "optional", "wait"])
def test_the_first_free_gpu_is_taken(cuda, choice):
    cuda.claim.side_effect = [BUSY, None, None]
    assert get_backend(use_gpu=choice).description == "torch (cuda:1, Model X, float32)"
    assert get_backend(use_gpu=choice, allow_tf32=True).description == "torch (cuda:0, Model X, TF32)"
    cuda.sleep.assert_not_called()


def test_only_wait_waits_for_a_busy_gpu(cuda, caplog):
    cuda.claim.side_effect = BUSY
    with pytest.raises(ThconvError, match=r"busy or full.*use_gpu='wait'"):
        get_backend(use_gpu="yes")
    assert get_backend(use_gpu="optional").name != "torch"
    cuda.sleep.assert_not_called()

    cuda.claim.side_effect = [BUSY, FULL, BROKEN, BUSY, BUSY, None]
    with caplog.at_level("INFO"):
        assert "cuda:1" in get_backend(use_gpu="wait").description
    assert cuda.sleep.call_count == 2 and caplog.text.count("waiting") == 1


def test_a_broken_gpu_is_not_waited_for(cuda):
    cuda.claim.side_effect = BROKEN
    with pytest.raises(ThconvError, match=r"no GPU works \(CUDA error: no kernel image[^\n]*driver$"):
        get_backend(use_gpu="wait")


def test_a_cpu_backend_cannot_be_given_a_gpu(cuda):
    with pytest.raises(ThconvError, match="native backend runs only on the CPU"):
        get_backend("native", use_gpu="yes")


def test_transfers_to_a_gpu_are_pinned_and_do_not_block(cuda, monkeypatch, rng):
    import torch

    backend, array = get_backend(use_gpu="yes"), rng.standard_normal((2, 3))
    monkeypatch.setattr(torch, "empty", cuda.empty)
    cuda.empty.return_value = staged = mock.MagicMock()
    assert backend.upload(array) is staged.to.return_value
    staged.to.assert_called_once_with(torch.device("cuda:0"), non_blocking=True)
    staged.copy_.return_value.numpy = lambda: np.zeros(1 << 20, np.uint8)
    monkeypatch.setattr("thconv_cli.backends.pytorch.backend._MOST_PINNED_BYTES", 2 << 20)
    held = [backend.download(torch.ones(2, 3)) for _ in range(3)]
    held.clear()
    backend.download(torch.ones(2, 3))
    cuda.device.assert_called_with(torch.device("cuda:0"))
    assert [call.kwargs["pin_memory"] for call in cuda.empty.call_args_list] == [
        True,
        True,
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(("free_bytes", "budget"), [(1 << 30, 1 << 23), (1 << 36, 1 << 26)])
def test_batches_are_sized_by_free_memory(cuda, free_bytes, budget):
    cuda.mem_get_info.return_value = free_bytes, 1 << 36
    assert get_backend(use_gpu="yes").batching.budget == budget


def test_the_freest_gpu_is_tried_first(cuda, workdir, monkeypatch):
    (workdir / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU-id0, 900'; echo 'GPU-id1, 70000'\n")
    (workdir / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(workdir), prepend=":")
    cuda.get_device_properties.side_effect = lambda index: mock.Mock(uuid=f"id{index}")
    assert "cuda:1" in get_backend(use_gpu="yes").description


@pytest.mark.parametrize(
    "words",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "GET was unable to find an engine to execute this computation",
    ],
)
def test_every_sign_of_a_full_gpu_is_retried_and_then_quoted(cuda, words):
    backend, budgets = get_backend(use_gpu="yes"), []

    def work(batching):
        budgets.append(batching.budget)
        with backend.running():
            raise RuntimeError(words + "\nmore")

    with pytest.raises(ThconvError, match="out of memory") as caught:
        backend.batching.until_it_fits(work)
    assert words in str(caught.value) and len(budgets) > 2 and backend.batching.budget == budgets[0]
    with pytest.raises(RuntimeError, match="assert"), backend.running():
        raise RuntimeError("device-side assert triggered")


def test_a_preference_for_float32_that_a_new_process_states_outlasts_a_call(program):
    """torch starts in a state that no setter gives, so tests/pytorch/test_settings.py cannot make it."""
    pytest.importorskip("torch")
    run_python("""
import torch
from thconv_cli.backends import get_backend
backends = torch.backends
backends.fp32_precision = "ieee"
before = backends.cudnn.conv.fp32_precision
with get_backend("torch", allow_tf32=True).running():
    assert backends.cudnn.allow_tf32 and backends.cuda.matmul.allow_tf32
assert (backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision) == (before, "ieee")
""")
