"""The only module that uses kaldiio: it decodes binary matrices and vectors, and encodes plain ones.

kaldiio never sees a user's stream, since its readers trust sizes and can unpickle. It is handed a header
that has been checked and data that has been read in full.
"""

import struct
from io import BytesIO
from types import SimpleNamespace

import numpy as np
from kaldiio import matio

# kaldiio reads these marks inside assertions, so under `python -O` it must not be given them.
_BINARY_MARK, _SIZE_MARK = (b"\0B", b"\4") if __debug__ else (b"", b"")


class _Parts:
    """A header, then data, as one stream. Data comes back as views, so a float matrix is never copied."""

    def __init__(self, header: bytes, data: np.ndarray) -> None:
        self._read_header = BytesIO(header).read
        self._data = data.data

    def read(self, count: int) -> bytes | memoryview:
        if piece := self._read_header(count):
            return piece
        view, self._data = self._data[:count], self._data[count:]
        return view


def decode_plain(kind: bytes, shape: tuple[int, ...], data: np.ndarray) -> np.ndarray:
    """An FM, DM, FV or DV object from its bytes."""
    sizes = b"".join([_SIZE_MARK + struct.pack("<i", size) for size in shape])
    return _decode(kind + b" " + sizes, data)


def decode_compressed(kind: bytes, header: bytes, data: np.ndarray) -> np.ndarray:
    """A CM, CM2 or CM3 object from its 16-byte header and the bytes after that."""
    with np.errstate(all="ignore"):
        return _decode(kind + b" " + header, data)


def _decode(header: bytes, data: np.ndarray) -> np.ndarray:
    array = matio.read_matrix_or_vector(_Parts(_BINARY_MARK + header, data))
    if array.dtype == np.float32 and array.flags.c_contiguous:
        return array
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(array, np.float32)


def encode_plain(array: np.ndarray) -> list[bytes]:
    """The header and the data of a float32 matrix or vector, without the mark that starts a binary file."""
    pieces: list[bytes] = []
    matio.write_array(SimpleNamespace(write=pieces.append), array)
    return [b"".join(pieces[1:-1]), pieces[-1]]
