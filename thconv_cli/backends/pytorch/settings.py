"""torch keeps its precision and its thread count for the whole process. A call borrows them."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

import torch

_BACKENDS: Any = torch.backends  # whose annotations lack these switches
_LEAVES = _BACKENDS.cudnn.conv, _BACKENDS.cuda.matmul, _BACKENDS.mkldnn.conv, _BACKENDS.mkldnn.matmul
# A switch follows its parent until it is set, and shows only the outcome. So parents are set first: one that
# then still differs was set by the user, and can be put back as it was.
_SWITCHES = _BACKENDS, _BACKENDS.cudnn, *_LEAVES
_borrowed = RLock()  # or one thread would hand the settings back while another relies on them


@contextmanager
def borrowed_settings(allow_tf32: bool, num_threads: int | None = None) -> Iterator[None]:
    """Left alone, cuDNN rounds float32 operands to the 10 bits of TF32. None keeps the thread count."""
    with _borrowed:
        wanted, changed, threads_before = "tf32" if allow_tf32 else "ieee", [], torch.get_num_threads()
        try:
            for switch in _SWITCHES:
                if switch.fp32_precision != wanted:
                    changed.append((switch, switch.fp32_precision))
                    switch.fp32_precision = wanted
            _set_threads(num_threads or threads_before)
            yield
        finally:
            _set_threads(threads_before)
            for switch, precision in changed:
                switch.fp32_precision = precision


def _set_threads(count: int) -> None:
    if count != torch.get_num_threads():  # setting it empties torch's cache of CPU kernels
        torch.set_num_threads(count)
