"""Mean and variance normalization: over a moving window as in apply-cmvn-online, or by speaker.

Statistics are one vector of doubles: D sums, D sums of squares, and the count.
"""

import re
from dataclasses import dataclass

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


def frame_stats(feats: np.ndarray) -> np.ndarray:
    """A row of statistics for each frame."""
    values = feats.astype(np.float64)
    return np.hstack([values, values * values, np.ones((len(values), 1))])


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


class OnlineCmvn:
    """A frame's window ends with it. Until that is full, the speaker's and global statistics fill in."""

    def __init__(
        self, options: CmvnOptions, global_stats: np.ndarray, speaker_stats: np.ndarray | None = None
    ) -> None:
        self._options = options
        self._fillers = [(global_stats, options.global_frames)]
        if speaker_stats is not None and speaker_stats[-1]:
            self._fillers.insert(0, (speaker_stats, min(options.speaker_frames, speaker_stats[-1])))
        self._window = np.zeros((0, len(global_stats) // 2), np.float32)
        self._window_stats = np.zeros_like(global_stats)

    def push(self, feats: np.ndarray) -> np.ndarray:
        blocks = (self._normalized(feats[start : start + _BLOCK]) for start in range(0, len(feats), _BLOCK))
        return np.concatenate([feats[:0], *blocks])

    def finish(self) -> np.ndarray:
        return self._window[:0]

    def _normalized(self, feats: np.ndarray) -> np.ndarray:
        size = self._options.cmn_window
        frames, stats = np.concatenate([self._window, feats]), frame_stats(feats)
        leaving = frames[:-size]
        stats[len(stats) - len(leaving) :] -= frame_stats(leaving)
        stats[0] += self._window_stats
        np.cumsum(stats, 0, out=stats)  # in order of time, so that cuts do not change the rounding
        self._window, self._window_stats = frames[-size:], stats[-1].copy()
        short = stats[: stats[:, -1].searchsorted(size)]
        for filler, most in self._fillers:
            short += np.clip(size - short[:, -1:], 0, most) * (filler / filler[-1])
        return normalized(feats, stats, self._options)
