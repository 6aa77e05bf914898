"""Sizes past which a request is refused before anything is allocated. docs/plans.md lists them."""

import numpy as np

from ..errors import ThconvError

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1

MAX_DIM = 2**24  # columns of a model's input or output
MAX_MAP_ENTRIES = 2**22  # offsets times output heights: the length of all height maps together
MAX_PARAMS = 2**30
MAX_ROWS = 2**26  # of an index list or a grid
MAX_ELEMENTS = 2**31 - 1  # of a matrix that we lay out ourselves

DEFAULT_MAX_MEMORY_MB = 200.0


def check_limit(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise ThconvError(f"{what} is too large: {size}, and the limit is {limit}")


def memory_limit_as_float32(max_memory_mb: float) -> np.float32:
    """The limit as Kaldi holds it, kept positive and finite whatever its exponent."""
    if not max_memory_mb > 0:
        raise ThconvError(f"the memory limit max-memory-mb is {max_memory_mb:g}, but must be positive")
    float32 = np.finfo(np.float32)
    return np.float32(min(max(max_memory_mb, float(float32.tiny)), float(float32.max)))
