"""Lists of Kaldi's indexes, held as (rows, 3) int32 arrays of n, t and x, and Kaldi's `<I1V>` encoding."""

import re

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ThconvError
from ..formats.limits import MAX_ROWS, check_limit
from ..formats.source import quote
from ..formats.tokens import Reader, Writer
from .limits import INT32_MAX, INT32_MIN

NO_TIME = INT32_MIN  # Kaldi's kNoTime: the t of a blank index, which stands for no data

# In binary, an index is one signed byte if it differs from the one before only by a short move in t.
# Any other is the byte 127, then n, t and x, each after a byte that gives its size.
_LONGEST_MOVE = 124
_IN_FULL = b"\x7f"
_FULL_INDEX = re.compile(rb"\x7f(.{15})", re.DOTALL)
_SIZED_INT = np.dtype([("size", "i1"), ("value", "<i4")])
_PIECE = 1 << 16  # bytes or indexes handled at a time


def as_indexes(values: ArrayLike, what: str = "the index list") -> np.ndarray:
    """A read-only copy of rows of (n, t, x), or of (n, t) with x = 0. Floats must be whole."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise ThconvError(f"{what} has rows of different lengths, but each must be n, t and x") from None
    if array.size == 0:
        array = np.zeros((0, 3), np.int32)
    if array.ndim != 2 or array.shape[1] not in (2, 3) or array.dtype.kind not in "iuf":
        raise ThconvError(f"{what} is {array.dtype} of shape {array.shape}, but must be (rows, 3) integers")
    if array.dtype.kind == "f" and not (whole := np.isfinite(array) & (array == np.floor(array))).all():
        raise ThconvError(f"{what} holds {array[~whole][0]}, but must be (rows, 3) integers")
    check_limit(f"the length of {what}", len(array), MAX_ROWS)
    for extreme in (array.min(initial=0), array.max(initial=0)):
        if not INT32_MIN <= int(extreme) <= INT32_MAX:
            raise ThconvError(f"{what} holds {extreme}, which does not fit in 32 bits")
    indexes = np.zeros((len(array), 3), np.int32)
    indexes[:, : array.shape[1]] = array
    indexes.flags.writeable = False
    return indexes


def read_index_vector(reader: Reader) -> np.ndarray:
    reader.expect("<I1V>")
    count = reader.read_int()
    if not 0 <= count <= MAX_ROWS:
        raise reader.error(f"the index vector claims {count} entries, but the limit is 0 to {MAX_ROWS}")
    return as_indexes(_read_binary(reader, count) if reader.binary else _read_text(reader, count))


def write_index_vector(writer: Writer, indexes: np.ndarray) -> None:
    writer.write_token("<I1V>")
    writer.write_int(len(indexes))
    if writer.binary:
        writer.write_bytes(_encode_binary(indexes))
        return
    for first in range(0, len(indexes), _PIECE):
        piece = indexes[first : first + _PIECE]
        writer.write_bytes(b"<I1> %d %d %d " * len(piece) % tuple(piece.ravel().tolist()))


def _encode_binary(indexes: np.ndarray) -> bytes:
    """Lay out 16 bytes for every index, then keep only the first of those that are a short move."""
    n_moves, t_moves, x_moves = np.diff(indexes, axis=0, prepend=np.zeros((1, 3), np.int32)).T  # wraps round
    short = (n_moves == 0) & (x_moves == 0) & (t_moves >= -_LONGEST_MOVE) & (t_moves <= _LONGEST_MOVE)
    records = np.empty(len(indexes), [("code", "i1"), ("ints", _SIZED_INT, 3)])
    records["code"] = np.where(short, t_moves, ord(_IN_FULL))
    records["ints"]["size"] = 4
    records["ints"]["value"] = indexes
    keep = np.ones((len(indexes), records.itemsize), bool)
    keep[short, 1:] = False
    return records.view(np.uint8)[keep.ravel()].tobytes()


def _read_binary(reader: Reader, count: int) -> np.ndarray:
    what = f"the rest of {count} indexes"
    code_bytes, full_bytes = bytearray(), bytearray()
    while missing := count - len(code_bytes):
        # Each index takes at least a byte, so this never reads past the end of the vector.
        piece = reader.read_bytes(min(missing, _PIECE), what)
        *parts, tail = _FULL_INDEX.split(piece)
        if (cut := tail.find(_IN_FULL)) >= 0:
            parts += [tail[:cut], tail[cut + 1 :] + reader.read_bytes(cut + 16 - len(tail), what)]
            tail = b""
        code_bytes += _IN_FULL.join([*parts[::2], tail])
        full_bytes += b"".join(parts[1::2])

    codes = np.frombuffer(code_bytes, np.int8)
    ints = np.frombuffer(full_bytes, _SIZED_INT).reshape(-1, 3)
    in_full = codes == ord(_IN_FULL)
    moves = np.where(in_full, 0, codes).astype(np.int32)
    if (ints["size"] != 4).any() or (abs(moves) > _LONGEST_MOVE).any():
        raise reader.error("the index vector that ends here is damaged: it holds a byte that is no index")

    # Each index is the latest full one, or at first (0, 0, 0), plus the moves since.
    moved = np.cumsum(moves, dtype=np.int32)
    anchors = np.zeros((len(ints) + 1, 3), np.int32)
    anchors[1:] = ints["value"]
    anchors[1:, 1] -= moved[in_full]
    indexes = anchors[np.cumsum(in_full)]
    indexes[:, 1] += moved
    return indexes


def _read_text(reader: Reader, count: int) -> np.ndarray:
    pieces = [np.zeros((0, 3), np.int32)]
    words: list[bytes] = []
    missing = 4 * count
    while missing:
        # Each word takes a byte and a space, so this never reads past the end of the vector.
        text = reader.read_bytes(min(2 * missing - 1, _PIECE), f"the rest of {count} indexes")
        if not text[-1:].isspace():
            text += reader.read_bytes(len(reader.peek_word()))
        new_words = text.split()
        missing -= len(new_words)
        words += new_words
        whole = len(words) - len(words) % 4
        pieces.append(_parse_words(reader, words[:whole]))
        del words[:whole]
    return np.concatenate(pieces)


def _parse_words(reader: Reader, words: list[bytes]) -> np.ndarray:
    """The indexes in a run of `<I1> n t x`. A run with a fault is halved until the fault stands alone."""
    try:
        if set(words[::4]) <= {b"<I1>"}:
            return np.array([list(map(int, words[column::4])) for column in (1, 2, 3)], np.int32).T
    except (ValueError, OverflowError):
        pass
    if len(words) == 4:
        raise reader.error(f"expected <I1> and three 32-bit integers, found {quote(b' '.join(words))}")
    half = len(words) // 8 * 4
    return np.concatenate([_parse_words(reader, words[:half]), _parse_words(reader, words[half:])])
