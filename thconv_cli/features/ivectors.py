"""Online i-vectors, as ivector-extract-online2 computes them, for one stream or for many together.

The rows have the same bits however the frames arrive, and whichever streams share the work.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ..backends.workers import stop_if_unwanted
from ..errors import ThconvError
from ..formats.signatures import about_columns
from .cmvn import OnlineCmvn, Window, total_stats
from .extractor import Extractor
from .solver import Evidence, fastest_solver

_BLOCK = 2000  # frames of a whole utterance that go through all stages at once
_PITCH_COLUMNS = 3

_log = logging.getLogger(__name__)


@dataclass
class Speaker:
    """What an utterance leaves to the speaker's next. The prior is not in it."""

    cmvn_stats: np.ndarray
    stats: np.ndarray  # see Terms.no_stats

    @classmethod
    def new(cls, extractor: Extractor) -> "Speaker":
        return cls(np.zeros_like(extractor.global_stats), extractor.terms.no_stats())


class Progress(NamedTuple):
    """A stream's state. It is never changed."""

    window: Window
    stats: np.ndarray
    frames: np.ndarray  # (2, frames, D), normalized and raw: those that no row has seen, with their context
    num_seen: int = 0


class Ivectors:
    """Row r has seen the frames up to r * period, and is known once the splice's right context has come.

    It keeps no state, so streams share it. Each begins as an utterance of `speaker`, or of a new one.
    """

    def __init__(self, extractor: Extractor, speaker: Speaker | None = None) -> None:
        self._extractor, self._options, self._solver = extractor, extractor.options, fastest_solver()
        self._left, self._right = extractor.splice.left_context, extractor.splice.right_context
        speaker = speaker or Speaker.new(extractor)
        self._cmvn = OnlineCmvn(extractor.cmvn, extractor.global_stats, speaker.cmvn_stats)
        self.start = Progress(
            self._cmvn.start, speaker.stats, np.zeros((2, 0, extractor.feature_dim), np.float32)
        )

    def advance(
        self, states: Sequence[Progress], pieces: Sequence[np.ndarray], lasts: Sequence[bool]
    ) -> tuple[list[Progress], list[np.ndarray]]:
        """For each stream, its state after its next piece of features, and its new rows."""
        states = self.given(states, pieces, lasts)
        return self.solved(states, list(map(self.due, states)))

    def given(
        self, states: Sequence[Progress], pieces: Sequence[np.ndarray], lasts: Sequence[bool]
    ) -> list[Progress]:
        """With more frames, which are normalized, but which no row has seen yet."""
        windows, normalized = self._cmvn.advance([state.window for state in states], pieces)
        after = []
        for state, window, own, raw, last in zip(states, windows, normalized, pieces, lasts, strict=True):
            frames = np.concatenate([state.frames, (own, raw)], 1, dtype=np.float32)
            if not len(state.window.frames):
                frames = np.concatenate([frames[:, :1].repeat(self._left, 1), frames], 1)
            if last:
                frames = np.concatenate([frames, frames[:, -1:].repeat(self._right, 1)], 1)
            after.append(Progress(window, state.stats, frames, state.num_seen))
        return after

    def num_ready(self, state: Progress) -> int:
        """The frames that no row has seen, and whose context has come."""
        return max(0, state.frames.shape[1] - self._left - self._right)

    def due(self, state: Progress) -> np.ndarray:
        """The ends for `solved` that give a row for each period."""
        period = self._options.ivector_period
        return np.arange(period if state.num_seen else 1, self.num_ready(state) + 1, period)

    def solved(
        self, states: Sequence[Progress], ends: Sequence[np.ndarray], weights: np.ndarray | None = None
    ) -> tuple[list[Progress], list[np.ndarray]]:
        """Each stream gets a row for each of its rising `ends`, which has seen that many more frames.

        `weights` are those of the frames that this sees, stream after stream.
        """
        counts = [int(own[-1]) if len(own) else 0 for own in ends]
        after, rows = list(states), [np.zeros((0, self._extractor.dim), np.float32)] * len(states)
        if not any(counts):
            return after, rows
        gaussians, posteriors, projected = self._evidence(states, counts, weights)
        for number, (begin, end) in enumerate(pairwise(accumulate(counts, initial=0))):
            if begin < end:
                window, stats, frames, num_seen = states[number]
                evidence = Evidence(gaussians[begin:end], posteriors[begin:end], projected[begin:end])
                rows[number] = self._solver.adapt(
                    self._extractor.terms, evidence, ends[number], stats := stats.copy()
                )
                after[number] = Progress(
                    window, stats, frames[:, end - begin :].copy(), num_seen + end - begin
                )
        return after, rows

    def _evidence(
        self, states: Sequence[Progress], counts: list[int], weights: np.ndarray | None
    ) -> Evidence:
        """That of so many frames of each stream. A frame's context lies around it, so nothing is spliced."""
        extractor, frames = self._extractor, np.concatenate([state.frames for state in states], 1)
        skipped = [state.frames.shape[1] - count for state, count in zip(states, counts, strict=True)]
        starts = np.repeat([*accumulate(skipped[:-1], initial=0)], counts) + np.arange(sum(counts))
        starts *= extractor.feature_dim
        z = y = self._solver.multiply(frames[0], starts, extractor.projection)
        if not self._options.online_cmvn_iextractor:
            y = self._solver.multiply(frames[1], starts, extractor.projection)
        gaussians, scores = self._solver.rank(
            np.hstack([z, z * z]), extractor.gaussians, extractor.terms.num_selected
        )
        return Evidence(gaussians, self._posteriors(scores, np.ones(1) if weights is None else weights), y)

    def _posteriors(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Pruned, and scaled so that a frame's sum to its weight times --posterior-scale."""
        shares, weights = np.exp(np.subtract(scores, scores[:, :1], dtype=float)), weights[:, None]
        least = np.minimum(self._options.min_post / np.maximum(abs(weights), 1e-30), 0.99)
        shares *= shares > least
        shares[:, 1:] *= shares[:, 1:] >= least * shares.sum(1, keepdims=True)
        shares *= self._options.posterior_scale * weights / shares.sum(1, keepdims=True)
        return shares.astype(np.float32)


def carry_over(extractor: Extractor, speaker: Speaker, feats: np.ndarray, state: Progress) -> None:
    """Make `speaker` remember an utterance of these features, which has ended in this state."""
    most, dim = extractor.options.max_remembered_frames, extractor.dim
    cmvn_stats, stats = speaker.cmvn_stats + total_stats(feats), state.stats.copy()
    stats[-dim:] = 0
    for own, count, limit in (
        (cmvn_stats, cmvn_stats[-1], most),
        (stats, stats[-dim - 1], most * extractor.options.posterior_scale),
    ):
        if count > limit:
            own *= limit / count
    speaker.cmvn_stats, speaker.stats = cmvn_stats, stats


def extract(
    extractor: Extractor,
    feats: np.ndarray,
    speaker: Speaker | None = None,
    weights: np.ndarray | None = None,
    repeat: bool = False,
    ends: Sequence[int] | None = None,
) -> np.ndarray:
    """The rows for a whole utterance: one a period, or one a frame with `repeat`.

    With `ends`, which rise, there is instead a row after each of those numbers of frames.
    """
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
    stage, feats = Ivectors(extractor, speaker), feats[:, :wanted]
    state, blocks = stage.start, []
    for start in range(0, len(feats) or 1, _BLOCK):
        stop_if_unwanted()
        is_last = start + _BLOCK >= len(feats)
        [state] = stage.given([state], [feats[start : start + _BLOCK]], [is_last])
        if ends is None:
            due = stage.due(state)
        else:
            due = np.array(ends, int) - state.num_seen
            due = due[(due > 0) & (due <= stage.num_ready(state))]
        if repeat and is_last:  # then Kaldi's speaker also remembers the frames after the last row
            due = np.append(due, stage.num_ready(state))
        own = None if weights is None else weights[state.num_seen :][: due.max(initial=0)]
        [state], new = stage.solved([state], [due], own)
        blocks += new
    if speaker:
        carry_over(extractor, speaker, feats, state)
    rows = np.concatenate(blocks)
    return rows[np.arange(len(feats)) // extractor.options.ivector_period] if repeat else rows
