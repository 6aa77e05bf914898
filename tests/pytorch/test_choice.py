"""--use-gpu and --backend: with no torch, with no GPU, and with GPUs that are busy or broken."""

import subprocess
import sys
from unittest import mock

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
    for name in ("is_available", "device_count", "get_device_name", "synchronize"):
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
    with pytest.raises(ThconvError, match=r"busy or full.*--use-gpu=wait"):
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
    backend.download(on_device := torch.ones(2, 3))
    staged.copy_.assert_called_once_with(on_device)  # which waits, since the host reads it next
    assert [call.kwargs["pin_memory"] for call in cuda.empty.call_args_list] == [True, True]
