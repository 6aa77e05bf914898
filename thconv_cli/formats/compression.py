"""Writing Kaldi's compressed matrices, with the bytes of `copy-feats --compress=true`.

Both forms start with the least value and the range of the whole matrix. CM2, for up to 8 rows, then
holds a 16-bit level for each value. CM holds four 16-bit knots for each column (its least value, its
quartiles and its greatest), and then, by columns, a byte for each value: 0, 64, 192 and 255 at the knots,
and linear between them. The arithmetic is float32 wherever Kaldi's is.
"""

import struct

import numpy as np

from ..errors import ThconvError

_TOP_LEVEL = 65535
_KNOT_BYTES = np.array([0, 64, 192, 255], np.float32)


def compress(matrix: np.ndarray) -> list[bytes]:
    """The pieces of a compressed, non-empty float32 matrix."""
    least, greatest = matrix.min(), matrix.max()
    with np.errstate(all="ignore"):
        if least == greatest:
            greatest = np.float32(float(least) + 1 + abs(float(least)))
        extent = greatest - least
    if not np.isfinite(extent):
        raise ThconvError(f"cannot compress values from {least} to {greatest}; their range must be finite")
    header = struct.pack("<ffii", least, extent, *matrix.shape)
    if len(matrix) <= 8:
        return [b"CM2 " + header, _levels(matrix, least, extent).astype("<u2").tobytes()]

    columns = np.ascontiguousarray(matrix.T)
    quarter = len(matrix) // 4
    levels = _levels(np.sort(columns)[:, [0, quarter, 3 * quarter, -1]], least, extent)
    # Knots must rise strictly, and leave room below the top level for those after them.
    rank = np.arange(4)
    levels = np.minimum(np.maximum.accumulate(levels - rank, axis=1), _TOP_LEVEL - 3) + rank
    knots = least + extent * np.float32(1 / _TOP_LEVEL) * levels.astype(np.float32)
    return [b"CM " + header, levels.astype("<u2").tobytes(), _bytes(columns, knots).tobytes()]


def _levels(values: np.ndarray, least: np.float32, extent: np.float32) -> np.ndarray:
    scaled = np.clip((values - least) / extent, 0, 1) * _TOP_LEVEL
    return (scaled.astype(np.float64) + 0.499).astype(np.int64)


def _bytes(columns: np.ndarray, knots: np.ndarray) -> np.ndarray:
    result = np.empty(columns.shape, np.uint8)
    for segment in range(3):
        low, high = knots[:, segment, None], knots[:, segment + 1, None]
        first, last = _KNOT_BYTES[segment : segment + 2]
        with np.errstate(all="ignore"):  # knots that float32 cannot tell apart divide by zero
            steps = np.floor((columns - low) / (high - low) * (last - first) + np.float32(0.5))
        codes = first + np.fmin(np.fmax(steps, 0), last - first)
        np.copyto(result, codes, casting="unsafe", where=columns >= low if segment else True)
    return result
