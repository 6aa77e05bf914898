"""The range of Kaldi's integers, and the limit on a computation's temporary memory."""

import numpy as np

from ..errors import ThconvError

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1

DEFAULT_MAX_MEMORY_MB = 200.0


def memory_limit_as_float32(max_memory_mb: float) -> np.float32:
    """The limit as Kaldi holds it, kept positive and finite whatever its exponent."""
    if not max_memory_mb > 0:
        raise ThconvError(f"the memory limit max-memory-mb is {max_memory_mb:g}, but must be positive")
    float32 = np.finfo(np.float32)
    return np.float32(min(max(max_memory_mb, float(float32.tiny)), float(float32.max)))
