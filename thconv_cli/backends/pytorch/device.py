"""Finding a GPU for --use-gpu."""

import logging
import re
import shutil
import subprocess
import time

import torch

from ...errors import Option, ThconvError

_log = logging.getLogger(__name__)

_SECONDS_BETWEEN_TRIES = 2
_SIGN_OF_EXCLUSIVE = "busy or unavailable"
# torch's allocator, CUDA, cuBLAS and cuDNN each have their words. The last has other causes too.
_SIGNS_OF_FULL = ("out of memory", "_STATUS_ALLOC_FAILED", "unable to find an engine")


def is_full(fault: object) -> bool:
    return any(sign in str(fault) for sign in _SIGNS_OF_FULL)


def find_gpu(wait: bool) -> torch.device:
    """The freest visible GPU that takes work. `wait` waits for a busy one, but not for a missing one."""
    if not torch.backends.cuda.is_built():
        raise ThconvError(f"torch {torch.__version__} was built without CUDA: install a CUDA build of torch")
    if not torch.cuda.is_available():
        raise ThconvError("torch finds no GPU: check nvidia-smi, the driver and CUDA_VISIBLE_DEVICES")
    announced = False
    while (device := _free_gpu()) is None:
        if not wait:
            raise ThconvError(
                f"every GPU is busy or full: check nvidia-smi, or give {Option('use_gpu', 'wait')}"
            )
        if not announced:
            _log.info("Every GPU is busy or full; waiting for one")
            announced = True
        time.sleep(_SECONDS_BETWEEN_TRIES)
    return device


def _free_gpu() -> torch.device | None:
    """None if some are busy and the rest are broken."""
    faults = []
    for index in _freest_first(range(torch.cuda.device_count())):
        device = torch.device("cuda", index)
        try:
            _claim(device)
            return device
        except RuntimeError as error:
            faults.append(str(error).partition("\n")[0])
    if any(_SIGN_OF_EXCLUSIVE in fault or is_full(fault) for fault in faults):
        return None
    raise ThconvError(f"no GPU works ({'; '.join(faults)}): check that this torch suits the GPU and driver")


def _freest_first(indexes: range) -> list[int]:
    """By nvidia-smi: asking torch would start a context on each, and so claim all that are exclusive."""
    if len(indexes) < 2 or not shutil.which("nvidia-smi"):
        return list(indexes)
    query = ["nvidia-smi", "--query-gpu=uuid,memory.free", "--format=csv,noheader,nounits"]
    free = dict(
        re.findall(r"GPU-(\S+), *(\d+)", subprocess.run(query, capture_output=True, text=True).stdout)
    )
    return sorted(
        indexes, key=lambda index: -int(free.get(str(torch.cuda.get_device_properties(index).uuid), 0))
    )


def _claim(device: torch.device) -> None:
    """Run a kernel. In exclusive mode that makes the GPU ours until the process ends."""
    torch.ones(1, device=device).item()
