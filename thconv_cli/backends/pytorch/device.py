"""Finding a GPU for --use-gpu."""

import logging
import time

import torch

from ...errors import ThconvError

_log = logging.getLogger(__name__)

_SECONDS_BETWEEN_TRIES = 2
_SIGNS_OF_BUSY = ("busy or unavailable", "out of memory")  # CUDA's words for an exclusive and a full GPU


def find_gpu(wait: bool) -> torch.device:
    """The first visible GPU that takes work. `wait` waits for a busy one, but not for a missing one."""
    if not torch.backends.cuda.is_built():
        raise ThconvError(f"torch {torch.__version__} was built without CUDA: install a CUDA build of torch")
    if not torch.cuda.is_available():
        raise ThconvError("torch finds no GPU: check nvidia-smi, the driver and CUDA_VISIBLE_DEVICES")
    announced = False
    while (device := _free_gpu()) is None:
        if not wait:
            raise ThconvError("every GPU is busy or full: check nvidia-smi, or give --use-gpu=wait")
        if not announced:
            _log.info("Every GPU is busy or full; waiting for one")
            announced = True
        time.sleep(_SECONDS_BETWEEN_TRIES)
    return device


def _free_gpu() -> torch.device | None:
    """None if some are busy and the rest are broken."""
    faults = []
    for index in range(torch.cuda.device_count()):
        device = torch.device("cuda", index)
        try:
            _claim(device)
            return device
        except RuntimeError as error:
            faults.append(str(error).partition("\n")[0])
    if any(sign in fault for fault in faults for sign in _SIGNS_OF_BUSY):
        return None
    raise ThconvError(f"no GPU works ({'; '.join(faults)}): check that this torch suits the GPU and driver")


def _claim(device: torch.device) -> None:
    """Run a kernel. In exclusive mode that makes the GPU ours until the process ends."""
    torch.ones(1, device=device).item()
