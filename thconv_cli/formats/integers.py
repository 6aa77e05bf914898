"""Vectors of integers as a table's values, such as alignments. In memory they are int32.

In text they fill the rest of their line. In binary, a count and then each value are the byte 4 and an int32.
A single integer, such as an utterance's length, has no count.
"""

import re

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import as_real
from ..errors import ThconvError
from .matrices import read_block
from .source import quote
from .tokens import Reader

_MARKED = np.dtype([("mark", "u1"), ("value", "<i4")])
_INTEGER = re.compile(rb"[+-]?[0-9]{1,10}")
_INT32 = range(-(1 << 31), 1 << 31)


def read_integers(reader: Reader) -> np.ndarray:
    if not reader.binary:
        if not reader.peek(1):
            raise reader.unexpected("integers")
        line = reader.line_number
        words = reader.read_to_line_end().split()
        for word in words:
            if not _INTEGER.fullmatch(word) or int(word) not in _INT32:
                raise reader.error(f"expected a 32-bit integer, found {quote(word)}", line)
        return np.array(list(map(int, words)), np.int32)
    if (count := reader.read_int()) < 0:
        raise reader.error(f"the header claims {count} integers, but sizes cannot be negative")
    stored = read_block(reader, count * _MARKED.itemsize).view(_MARKED)
    if (stored["mark"] != 4).any():
        raise reader.error(f"expected a vector of {count} 32-bit integers, found other data")
    return stored["value"].astype(np.int32)


def as_integers(values: ArrayLike) -> np.ndarray:
    """A vector of integers, or a single one, which int32 must hold exactly."""
    array = as_real("the value", values)
    if array.ndim > 1:
        raise ThconvError(f"the value has the shape {array.shape}, but must be a vector of integers")
    with np.errstate(invalid="ignore"):
        integers = array.astype(np.int32)
    if (wrong := array[integers != array]).size:
        raise ThconvError(f"the value holds {wrong[0]}, which is not a 32-bit integer")
    return integers


def encode_integers(values: np.ndarray, binary: bool) -> bytes:
    if not binary:
        return b"%d " * values.size % tuple(values.ravel().tolist()) + b"\n"
    stored = np.empty(values.ndim + values.size, _MARKED)
    stored["mark"], stored["value"] = 4, np.append(values.shape, values)
    return stored.tobytes()
