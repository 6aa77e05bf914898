"""Live utterances, from samples to the rows of a folder's network. Each stage takes all streams at once."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from ..errors import Option, ThconvError
from ..features.cmvn import Window
from ..features.frames import Frames, Piece, compute_pieces
from ..features.ivectors import Ivectors, Progress
from ..features.samples import Samples
from ..network.ivectors import LoopedIvectors, OnlineIvectors
from ..network.job.checks import check_can_loop
from ..network.live.streams import StreamState
from ..network.network import Network
from ..network.offline.chunks import LoopedOptions
from .front_end import FrontEnd


class RecentIvectors:
    """A stream's online i-vectors from row `first` on, as a rule. The last stands for all later ones."""

    def __init__(self, looped: LoopedIvectors, rows: np.ndarray, first: int = 0) -> None:
        self.looped, self.rows, self.first = looped, rows, first

    def __call__(self, times: range) -> np.ndarray:
        wanted = self.looped.rows_at(np.arange(times.start, times.stop))
        return self.rows.take(wanted - self.first, 0, mode="clip")


class AudioState(NamedTuple):
    """All that a stream owns. It is never changed."""

    frames: Frames
    window: Window | None
    progress: Progress | None
    waiting: np.ndarray  # features, until the i-vectors that go with them are known
    network: StreamState
    samples: Samples = b""  # of the next `advance`
    piece: Piece | None = None  # those samples, checked
    has_ended: bool = False


class AudioStreams:
    """The streams of one folder at one sample rate, as functions from states to states."""

    def __init__(self, front_end: FrontEnd, network: Network, rate: float, options: LoopedOptions) -> None:
        self._front_end, self._rate, self._cmvn = front_end, rate, front_end.online_cmvn()
        self._ivectors = Ivectors(front_end.extractor) if front_end.extractor else None
        self._network, self._lead = network.streams(options.extra_left(True)), network.live[1].ivector_lead
        no_rows = np.zeros((0, network.ivector_dim), np.float32)
        online = OnlineIvectors(no_rows, front_end.period) if self._ivectors else None
        looped = options.ivector_rule(network.schedule, online)
        self._new = AudioState(
            front_end.frames(rate, live=True),
            self._cmvn.start if self._cmvn else None,
            self._ivectors.start if self._ivectors else None,
            np.zeros((0, front_end.dim), np.float32),
            self._network.start(RecentIvectors(looped, no_rows) if looped else None),
        )

    def start(self, ivector: object) -> AudioState:
        return self._new._replace(frames=self._front_end.frames(self._rate, live=True))

    def given(self, state: AudioState, samples: Samples, ivector: object = None) -> AudioState:
        """With one more piece, which is checked but not yet computed."""
        if ivector is not None:
            raise ThconvError("an i-vector was given, but a folder's streams take only samples")
        return AudioState(*state[:5], samples, state.frames.prepare(samples))

    def ended(self, state: AudioState) -> AudioState:
        """To be finished by the next `advance`."""
        piece = state.frames.prepare(state.samples, last=True)
        self._network.check_length(piece.state.tail.num_frames)
        return state._replace(piece=piece, has_ended=True)

    def advance(self, states: Sequence[AudioState]) -> tuple[list[AudioState], list[np.ndarray]]:
        """Compute all that is due. It gives each stream's new state, and its new rows."""
        if not states:
            return [], []
        lasts = [state.has_ended for state in states]
        frames, raw = self._raw_features(states)
        windows, feats = self._normalized(states, raw)
        progress, ivectors = self._new_ivectors(states, raw, lasts)
        waiting, fed = zip(*map(self._fed, states, feats, ivectors), strict=True)
        networks, rows = self._network.advance(fed)
        parts = zip(frames, windows, progress, waiting, networks, strict=True)
        return [AudioState(*own, has_ended=last) for own, last in zip(parts, lasts, strict=True)], rows

    def _raw_features(self, states: Sequence[AudioState]) -> tuple[list[Frames], list[np.ndarray]]:
        frames, pieces = [copy(state.frames) for state in states], [s.piece for s in states if s.piece]
        return frames, list(map(Frames.commit, frames, pieces, compute_pieces(pieces)))

    def _normalized(
        self, states: Sequence[AudioState], raw: list[np.ndarray]
    ) -> tuple[Sequence[Window | None], list[np.ndarray]]:
        if not self._cmvn:
            return [None] * len(states), raw
        return self._cmvn.advance([state.window for state in states if state.window], raw)

    def _new_ivectors(
        self, states: Sequence[AudioState], raw: list[np.ndarray], lasts: list[bool]
    ) -> tuple[Sequence[Progress | None], Sequence[np.ndarray | None]]:
        if not self._ivectors:
            return [None] * len(states), [None] * len(states)
        pieces = [own[:, : self._ivectors.start.frames.shape[2]] for own in raw]
        return self._ivectors.advance([state.progress for state in states if state.progress], pieces, lasts)

    def _fed(
        self, state: AudioState, feats: np.ndarray, ivectors: np.ndarray | None
    ) -> tuple[np.ndarray, StreamState]:
        """The features that must go on waiting, and the network's state with the others."""
        network, rule = state.network, state.network.ivectors
        feats = np.concatenate([state.waiting, feats])
        count = len(feats)
        if isinstance(rule, RecentIvectors) and ivectors is not None:
            # The row that each frame brings, from the oldest that the network still holds to the newest.
            held, rows = sum(map(len, network.pieces)), np.concatenate([rule.rows, ivectors])
            times = np.arange(-held, count + self._lead + 1) + network.num_frames
            wanted = rule.looped.rows_at(times) - rule.first
            if not state.has_ended:
                count = int(wanted[held + self._lead : -1].searchsorted(len(rows)))
            spent = max(0, min(int(wanted[0]), len(rows) - 1))
            rule = RecentIvectors(rule.looped, rows[spent:], rule.first + spent)
        network = self._network.given(network, feats[:count], rule)
        return feats[count:].copy(), self._network.ended(network) if state.has_ended else network


def check_can_stream(front_end: FrontEnd, network: Network) -> None:
    parts = front_end.parts
    if parts.embedding or parts.recording.subtract_mean:
        what = "gives an embedding of" if parts.embedding else "subtracts the mean of"
        raise ThconvError(
            f"{parts.folder.path} {what} a whole recording, so it has no stream", advice="use compute"
        )
    if front_end.normalizes_by_speaker:
        raise ThconvError(
            f"{parts.folder.path} normalizes by a speaker's whole audio, which a stream lacks",
            advice=f"give {Option('global_cmvn_stats')} for online CMVN",
        )
    check_can_loop(network)
