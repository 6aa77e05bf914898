"""The only module that uses kaldiio: it decodes binary matrices and vectors, and encodes plain ones.

kaldiio never sees a user's stream, since its readers trust sizes and can unpickle. It is handed a header
that has been checked and data that has been read in full.
"""

from functools import lru_cache
from io import BytesIO

import numpy as np
from kaldiio import matio


class _Reading:
    """A header, then data, as one stream. Data comes back as views, so a float matrix is never copied."""

    __slots__ = ("_data", "_read_header")

    def __init__(self, header: bytes, data: np.ndarray) -> None:
        self._read_header = BytesIO(header).read
        self._data = data.data

    def read(self, count: int) -> bytes | memoryview:
        if piece := self._read_header(count):
            return piece
        view, self._data = self._data[:count], self._data[count:]
        return view


def decode(header: bytes, data: np.ndarray) -> np.ndarray:
    """A float32 array from the header of a binary object, token first, and the bytes that follow it."""
    if __debug__:
        header = b"\0B" + header
    elif not header.startswith(b"C"):
        # kaldiio reads that mark and the byte before each size inside assertions, which `python -O` drops.
        header = header[:3] + header[4:8] + header[9:]
    array = matio.read_matrix_or_vector(_Reading(header, data))
    return np.ascontiguousarray(array, np.float32)


def encode(array: np.ndarray) -> tuple[bytes, memoryview]:
    """The header and the data of a contiguous float32 matrix or vector, without the binary mark."""
    return _header(array.shape), array.data


class _ShapeOnly(np.ndarray):
    def tobytes(self, order: object = "C") -> bytes:
        return b""


@lru_cache(maxsize=4096)
def _header(shape: tuple[int, ...]) -> bytes:
    """What kaldiio writes ahead of the data. Passing the data through it too would cost a copy."""
    stream = BytesIO()
    matio.write_array(stream, np.broadcast_to(np.float32(0), shape).view(_ShapeOnly))
    return stream.getvalue().removeprefix(b"\0B")
