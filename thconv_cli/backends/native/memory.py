"""Arrays that start on a cache line, and each thread's reusable workspace."""

import threading
from collections.abc import Callable
from ctypes import addressof, c_char

import numpy as np

from ..workers import kernel_threads

_LINE = 16  # floats


def aligned_empty(size: int) -> np.ndarray:
    """NumPy promises 16 bytes; a vector that straddles two cache lines costs two accesses."""
    spare = np.empty(size + _LINE, np.float32)
    first = -addressof(c_char.from_buffer(spare.data)) // 4 % _LINE
    return spare[first : first + size]


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.floats = aligned_empty(_LINE)
        self.between = aligned_empty(_LINE)  # the new rows of a step's rings

    def grow(self, size: int) -> None:
        self.floats = aligned_empty(size)
        self.floats.fill(0)  # Lanes that are multiplied but never used should hold no slow denormals.


workspace = _Workspace()


def resources(isa: str, num_threads: int, most_floats: int) -> tuple[str, int, int, np.ndarray]:
    """What a C kernel that is called now, on this thread, may use."""
    return isa, kernel_threads(num_threads), most_floats, workspace.floats


def run_with_workspace(
    function: Callable[..., int], budget: tuple[str, int, int], *arguments: object
) -> None:
    """Call a C kernel, first growing the workspace if the kernel asks for more.

    All layers on a thread share one workspace, so it is as large as the greediest needs, and stays warm.
    """
    while wanted := function(resources(*budget), *arguments):
        workspace.grow(wanted)
