"""The only module that uses kaldiio: it decodes compressed and double-precision matrices and vectors.

kaldiio never sees a user's stream, since its readers trust sizes and can unpickle. It is handed a header
that has been checked and data that has been read in full.
"""

import struct
from io import BytesIO

import numpy as np
from kaldiio import matio

_CODES = 256  # that a value can have in the CM form
_KNOT_BYTES = 8  # for each column


def decode(header: bytes, shape: tuple[int, ...], data: np.ndarray) -> np.ndarray:
    """A float32 array from the header of a binary object, token first, and the bytes that follow it."""
    if not header.startswith(b"CM ") or shape[0] <= _CODES:
        return np.ascontiguousarray(_decode(header, data.tobytes()), np.float32)

    # In a long matrix, it is several times faster to decode each column's codes once and look them up.
    rows, cols = shape
    knots, codes = np.split(data, [_KNOT_BYTES * cols])
    every_code = knots.tobytes() + bytes(range(_CODES)) * cols
    values = _decode(header[:-8] + struct.pack("<ii", _CODES, cols), every_code).T.astype(np.float32, "C")
    places = np.add(codes.reshape(cols, rows).T, _CODES * np.arange(cols), order="C")
    return values.take(places)


def _decode(header: bytes, data: bytes) -> np.ndarray:
    if __debug__:
        header = b"\0B" + header
    elif not header.startswith(b"C"):
        # kaldiio reads that mark and the byte before each size inside assertions, which `python -O` drops.
        header = header[:3] + header[4:8] + header[9:]
    return matio.read_matrix_or_vector(BytesIO(header + data))
