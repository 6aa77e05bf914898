"""Checks on what callers of the Python interface pass in."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from .errors import ThconvError


def as_real(what: str, values: ArrayLike) -> np.ndarray:
    """An array of real numbers, in the type that they came in."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise ThconvError(f"{what} must have rows of one length") from None
    if array.dtype.kind not in "fiub":
        raise ThconvError(f"{what} must hold real numbers, not {array.dtype}")
    return array


def as_float32(what: str, values: ArrayLike) -> np.ndarray:
    return as_real(what, values).astype(np.float32, copy=False)


def as_count(name: str, value: int) -> int:
    """A Python int, since arithmetic on NumPy's integers can overflow."""
    if not isinstance(value, Integral) or value < 1:
        raise ThconvError(f"{name} is {value!r}, but must be a whole number above 0")
    return int(value)
