"""Checks on what callers of the Python interface pass in."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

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


def as_count(name: str, value: int, least: int = 1) -> int:
    """A Python int, since arithmetic on NumPy's integers can overflow."""
    if not isinstance(value, Integral) or value < least:
        raise ThconvError(f"{name} is {value!r}, but must be a whole number above {least - 1}")
    return int(value)


def as_pairs(entries: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """The (key, value) pairs of a table, a mapping or any other iterable."""
    for entry in entries.items() if isinstance(entries, Mapping) else entries:
        if not (isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[0], str)):
            raise ThconvError(f"expected (key, array) pairs with text for keys, found {entry!r:.40}")
        yield entry[0], entry[1]


def as_ivector(ivector: ArrayLike | None) -> np.ndarray | None:
    return None if ivector is None else as_float32("the i-vector", ivector)
