"""Online i-vectors, as ivector-extract-online2 computes them.

Kaldi's 15 steps of conjugate gradients do not converge, and they amplify rounding. So what is computed for
many frames at once is computed in double and then rounded, and all else a row at a time: the rows are then
the same however the frames arrive.
"""

import itertools
import logging
import sys
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..errors import ThconvError
from ..formats.signatures import about_columns
from .cmvn import OnlineCmvn, total_stats
from .extractor import Extractor
from .solver import fastest_solver

_BLOCK = 250  # frames, whose likelihoods then stay in the cache
_PITCH_COLUMNS = 3

_log = logging.getLogger(__name__)


@dataclass
class Speaker:
    """What an utterance leaves to the speaker's next. The prior is not in it."""

    cmvn_stats: np.ndarray
    quadratic: np.ndarray  # packed
    linear: np.ndarray
    count: float = 0.0

    @classmethod
    def new(cls, extractor: Extractor) -> "Speaker":
        sizes = len(extractor.global_stats), extractor.quadratic.shape[1], extractor.dim
        return cls(np.zeros(sizes[0]), np.zeros(sizes[1]), np.zeros(sizes[2]))


class Ivectors:
    """Row r has seen the frames up to r * period, and is known once the splice's right context has come.

    It updates `speaker`. With `count_all`, the frames after the last row go into that too. With `ends`,
    which rise, there is instead a row after each of those numbers of frames.
    """

    def __init__(
        self,
        extractor: Extractor,
        speaker: Speaker | None = None,
        count_all: bool = False,
        ends: Iterable[int] | None = None,
    ) -> None:
        self._extractor, self._options = extractor, extractor.options
        self._speaker, self._count_all = speaker or Speaker.new(extractor), count_all
        self._cmvn = OnlineCmvn(extractor.cmvn, extractor.global_stats, self._speaker.cmvn_stats.copy())
        # Normalized and raw frames, still to be spliced.
        self._context = np.zeros((2, 0, extractor.feature_dim))
        self._weights = np.zeros(0)  # of the frames that are not yet projected
        # The frames that no row has seen: posteriors, and projected features.
        self._unseen = [np.zeros((0, dim), np.float32) for dim in extractor.linear.shape[:2]]
        ends = itertools.count(1, self._options.ivector_period) if ends is None else ends
        self._gaps = (end - start for start, end in itertools.pairwise(itertools.chain([0], ends)))
        self._frames_to_next_row, self._started = next(self._gaps, sys.maxsize), False
        self._prior = np.zeros(extractor.dim)
        self._prior[0] = extractor.prior_offset
        self._solution, self._solver = self._prior, fastest_solver()

    def push(self, feats: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        self._weights = np.concatenate([self._weights, np.ones(len(feats)) if weights is None else weights])
        rows = []
        for start in range(0, len(feats), _BLOCK):
            raw = feats[start : start + _BLOCK]
            self._speaker.cmvn_stats += total_stats(raw)
            both = np.stack([self._cmvn.push(raw), raw])
            if not self._started:
                self._context = both[:, :1].repeat(self._extractor.splice.left_context, 1)
                self._started = True
            rows += self._rows(both)
        return np.array(rows, np.float32).reshape(-1, self._extractor.dim)

    def finish(self) -> np.ndarray:
        rows = self._rows(self._context[:, -1:].repeat(self._extractor.splice.right_context, 1))
        speaker, most = self._speaker, self._options.max_remembered_frames
        if self._count_all:
            self._add(*self._unseen)
        if speaker.cmvn_stats[-1] > most:
            speaker.cmvn_stats *= most / speaker.cmvn_stats[-1]
        if speaker.count > (count := most * self._options.posterior_scale):
            speaker.quadratic *= count / speaker.count
            speaker.linear *= count / speaker.count
            speaker.count = count
        return np.array(rows, np.float32).reshape(-1, self._extractor.dim)

    def _rows(self, frames: np.ndarray) -> list[np.ndarray]:
        extractor, width = self._extractor, len(self._extractor.projection)
        frames = np.concatenate([self._context, frames], 1, dtype=float)
        count = max(0, frames.shape[1] + 1 - width // extractor.feature_dim)
        self._context = frames[:, count:]
        if not count:
            return []
        spliced = sliding_window_view(frames.reshape(2, -1), width, 1)[:, :: extractor.feature_dim]
        z, y = (spliced.copy() @ extractor.projection + extractor.offset).astype(np.float32)
        weights, self._weights = self._weights[:count], self._weights[count:]
        new = self._posteriors(z.astype(float), weights), z if self._options.online_cmvn_iextractor else y
        posteriors, projected = (np.concatenate(pair) for pair in zip(self._unseen, new, strict=True))
        rows, start = [], 0
        while (end := start + self._frames_to_next_row) <= len(projected):
            self._add(posteriors[start:end], projected[start:end])
            rows.append(self._solve())
            start, self._frames_to_next_row = end, next(self._gaps, sys.maxsize)
        self._unseen = [posteriors[start:], projected[start:]]
        return rows

    def _posteriors(self, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(frames, G), pruned, and scaled so that a frame's sum to its weight times --posterior-scale."""
        extractor, options, t = self._extractor, self._options, np.arange(len(z))
        scores = np.hstack([z, z * z]) @ extractor.gaussians
        scores += extractor.constants
        best = np.empty((min(options.num_gselect, extractor.num_gaussians), len(z)), np.intp)
        shares = np.empty(best.shape)
        for rank in range(len(best)):
            best[rank] = scores.argmax(1)
            shares[rank] = scores[t, best[rank]]
            scores[t, best[rank]] = -np.inf
        shares = np.exp(shares - shares[0])
        least = np.minimum(options.min_post / np.maximum(abs(weights), 1e-30), 0.99)
        shares[shares <= least] = 0
        shares[1:][shares[1:] < least * shares.sum(0)] = 0
        posteriors = np.zeros(scores.shape, np.float32)
        np.add.at(
            posteriors,
            (t, best),
            (shares * (options.posterior_scale * weights / shares.sum(0))).astype(np.float32),
        )
        return posteriors

    def _add(self, posteriors: np.ndarray, projected: np.ndarray) -> None:
        extractor, speaker = self._extractor, self._speaker
        used = np.flatnonzero(posteriors.any(0))
        posteriors = posteriors[:, used]
        counts = posteriors.sum(0)
        speaker.count += float(counts.sum())
        self._solver.add_weighted(speaker.quadratic, extractor.quadratic, used, counts)
        self._solver.add_weighted(speaker.linear, extractor.linear, used, posteriors.T @ projected)

    def _solve(self) -> np.ndarray:
        speaker, max_count = self._speaker, self._options.max_count
        prior_scale = max(1, speaker.count / max_count) if max_count else 1
        if speaker.count > 0:
            target = speaker.linear + prior_scale * self._prior
            self._solution = self._solver.solve(speaker.quadratic, prior_scale, target, self._solution)
        return self._solution - self._prior


def extract(
    extractor: Extractor,
    feats: np.ndarray,
    speaker: Speaker | None = None,
    weights: np.ndarray | None = None,
    repeat: bool = False,
    ends: Iterable[int] | None = None,
) -> np.ndarray:
    """The rows for a whole utterance: one a period, one a frame with `repeat`, or one for each of `ends`."""
    found, wanted = feats.shape[1], extractor.feature_dim
    if found == wanted + _PITCH_COLUMNS:
        _log.warning(
            f"The features have {found} columns, and the extractor takes {wanted}: leaving out pitch"
        )
    elif found != wanted:
        raise ThconvError(
            f"the features have {found} columns, but the extractor takes {wanted}"
            + about_columns(found, wanted, len(feats))
        )
    if not np.isfinite(feats[:, :wanted]).all():
        raise ThconvError(
            "the features hold NaN or infinity, which would spoil the speaker's later i-vectors"
        )
    stage = Ivectors(extractor, speaker, count_all=repeat, ends=ends)
    rows = np.concatenate([stage.push(feats[:, :wanted], weights), stage.finish()])
    return rows[np.arange(len(feats)) // extractor.options.ivector_period] if repeat else rows
