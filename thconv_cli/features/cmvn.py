"""Mean and variance normalization: over a moving window as in apply-cmvn-online, or by speaker.

Statistics are one vector of doubles: D sums, D sums of squares, and the count.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import Option, ThconvError
from ..formats.names import Filename
from ..formats.tokens import Reader, load_one
from .settings import require

_VARIANCE_FLOOR = 1e-20
_BLOCK = 2000  # frames


@dataclass(frozen=True)
class CmvnOptions:
    cmn_window: int = 600
    speaker_frames: int = 600
    global_frames: int = 200
    norm_means: bool = True
    norm_vars: bool = False
    skip_dims: str = ""

    def __post_init__(self) -> None:
        for name, least in (("cmn_window", 1), ("speaker_frames", 0), ("global_frames", 0)):
            require(self, name, least <= getattr(self, name) < 2**31, f"{least} or more")
        require(
            self,
            "norm_vars",
            self.norm_means or not self.norm_vars,
            f"false with {Option('norm_means', False)}",
        )
        require(
            self,
            "skip_dims",
            re.fullmatch(r"([0-9]{1,9}(:[0-9]{1,9})*)?", self.skip_dims),
            "columns, such as 0:1:2",
        )

    def skipped(self, dim: int) -> list[int]:
        columns = [int(word) for word in self.skip_dims.split(":") if word]
        require(self, "skip_dims", max(columns, default=0) < dim, f"columns of the {dim} that there are")
        return columns


def read_stats(rxfilename: Filename) -> np.ndarray:
    def read(reader: Reader) -> np.ndarray:
        matrix = reader.read_doubles("matrix")
        if len(matrix) != 2 or matrix.shape[1] < 2 or not (np.isfinite(matrix).all() and matrix[0, -1] > 0):
            raise ThconvError(
                f"{reader.name}: expected CMVN statistics, two finite rows with a count "
                f"above 0; found a {len(matrix)} x {matrix.shape[1]} matrix that is not"
            )
        return np.concatenate([matrix[0, :-1], matrix[1, :-1], matrix[0, -1:]])

    return load_one(rxfilename, read)


def total_stats(feats: np.ndarray) -> np.ndarray:
    return np.hstack([feats.sum(0, np.float64), np.einsum("td,td->d", feats, feats, dtype=float), len(feats)])


def normalized(feats: np.ndarray, stats: np.ndarray, options: CmvnOptions) -> np.ndarray:
    """By one vector of statistics, or by one for each frame."""
    if not options.norm_means:
        return feats
    dim, count = feats.shape[1], stats[..., -1:]
    mean = stats[..., :dim] / count
    result = feats - mean
    if options.norm_vars:
        result /= np.sqrt(np.maximum(stats[..., dim:-1] / count - mean * mean, _VARIANCE_FLOOR))
    skipped = options.skipped(dim)
    result[:, skipped] = feats[:, skipped]
    return result.astype(np.float32)


def less_sliding_mean(feats: np.ndarray, window: int) -> np.ndarray:
    """As apply-cmvn-sliding --center. At an edge the window slides inward, and keeps its length."""
    size = min(window, len(feats))
    sums = np.zeros((len(feats) + 1, feats.shape[1]))
    np.cumsum(feats, 0, float, sums[1:])
    first = (np.arange(len(feats)) - window // 2).clip(0, len(feats) - size)
    return (feats - (sums[first + size] - sums[first]) / size).astype(np.float32)


class Window(NamedTuple):
    """A stream's state: its last frames, and their statistics."""

    frames: np.ndarray
    stats: np.ndarray


class OnlineCmvn:
    """A frame's window ends with it. Until that is full, the speaker's and global statistics fill in.

    It keeps no state, so streams share it.
    """

    def __init__(
        self, options: CmvnOptions, global_stats: np.ndarray, speaker_stats: np.ndarray | None = None
    ) -> None:
        self._options = options
        self._fillers = [(global_stats, options.global_frames)]
        if speaker_stats is not None and speaker_stats[-1]:
            self._fillers.insert(0, (speaker_stats, min(options.speaker_frames, speaker_stats[-1])))
        dim = len(global_stats) // 2
        # The sums of squares are half of the work, so they are left out unless they are needed.
        self._columns = np.r_[: dim * (1 + options.norm_vars), -1]
        self.start = Window(np.zeros((0, dim), np.float32), np.zeros(len(self._columns)))

    def whole(self, feats: np.ndarray) -> np.ndarray:
        windows, blocks = [self.start], [feats[:0]]
        for start in range(0, len(feats), _BLOCK):
            windows, rows = self.advance(windows, [feats[start : start + _BLOCK]])
            blocks += rows
        return np.concatenate(blocks)

    def advance(
        self, windows: Sequence[Window], pieces: Sequence[np.ndarray]
    ) -> tuple[list[Window], list[np.ndarray]]:
        """For each stream, its window after its next piece, and that piece normalized."""
        size, feats = self._options.cmn_window, np.concatenate(pieces)
        stats, after, spans, end = self._frame_stats(feats), [], [], 0
        for window, piece in zip(windows, pieces, strict=True):
            spans.append(slice(end, end := end + len(piece)))
            if len(own := stats[spans[-1]]):
                frames = np.concatenate([window.frames, piece])
                if len(frames) > size:
                    own[size - len(frames) :] -= self._frame_stats(frames[:-size])
                own[0] += window.stats
                np.add.accumulate(own, out=own)  # in order of time, so that cuts do not change the rounding
                window = Window(
                    frames[-size:] if len(piece) < size else frames[-size:].copy(), own[-1].copy()
                )
            after.append(window)
        for filler, most in self._fillers:
            stats += np.clip(size - stats[:, -1:], 0, most) * (filler[self._columns] / filler[-1])
        rows = normalized(feats, stats, self._options)
        return after, [rows[span] for span in spans]

    def _frame_stats(self, feats: np.ndarray) -> np.ndarray:
        stats, dim = np.empty((len(feats), len(self._columns))), feats.shape[1]
        stats[:, :dim], stats[:, -1] = feats, 1
        if self._options.norm_vars:
            np.square(stats[:, :dim], out=stats[:, dim:-1])
        return stats
