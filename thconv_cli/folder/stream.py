"""A live utterance, from samples to the rows of a folder's network."""

import numpy as np
from numpy.typing import ArrayLike

from ..errors import Option, ThconvError
from ..features.ivectors import Ivectors
from ..network.ivectors import OnlineIvectors
from ..network.job.checks import check_can_loop
from ..network.live.streams import Stream
from ..network.network import Network
from ..network.offline.chunks import ChunkOptions, LoopedOptions
from .front_end import FrontEnd


class AudioStream:
    """The rows that `push` and `finish` return, joined, are those of `compute(looped=True)`."""

    def __init__(self, front_end: FrontEnd, network: Network, rate: float, options: ChunkOptions) -> None:
        if front_end.normalizes_by_speaker:
            raise ThconvError(
                f"{front_end.parts.folder.path} normalizes by a speaker's whole audio, which a stream lacks",
                advice=f"give {Option('global_cmvn_stats')} for online CMVN",
            )
        check_can_loop(network)
        looped = LoopedOptions(**vars(options))
        self._frames, self._cmvn = front_end.frames(rate, live=True), front_end.online_cmvn()
        self._network: Stream | _WithIvectors = (
            _WithIvectors(front_end, network, looped)
            if front_end.extractor
            else Stream(network.streams(looped.extra_left(True)))
        )

    def push(self, samples: ArrayLike) -> np.ndarray:
        """Take any number of samples, and return the rows that have become known."""
        return self._advance(self._frames.push(samples))

    def finish(self) -> np.ndarray:
        """End the utterance, and return its last rows."""
        return np.concatenate([self._advance(self._frames.finish()), self._network.finish()])

    def _advance(self, raw: np.ndarray) -> np.ndarray:
        feats = self._cmvn.push(raw) if self._cmvn else raw
        return (
            self._network.push(feats) if isinstance(self._network, Stream) else self._network.push(feats, raw)
        )


class _WithIvectors:
    """A looped network whose frames wait for their i-vectors, which look some way ahead."""

    def __init__(self, front_end: FrontEnd, network: Network, options: LoopedOptions) -> None:
        assert front_end.extractor
        self._ivectors, self._columns = Ivectors(front_end.extractor), front_end.extractor.feature_dim
        # The i-vectors still needed, up to row `_num_rows`. At first, a blank for the network's checks.
        self._rows, self._num_rows = np.zeros((1, network.ivector_dim), np.float32), 0
        blank = OnlineIvectors(self._rows, front_end.period)
        rule = options.ivector_rule(network.schedule, blank)
        assert rule
        self._rows_at, self._lead = rule.rows_at, network.live[1].ivector_lead
        self._stream = Stream(network.streams(options.extra_left(True)), self._at)
        self._slack = (
            network.right_context + 2 * network.schedule.period
        )  # frames that may yet be waiting in it
        self._waiting, self._num_sent = np.zeros((0, front_end.dim), np.float32), 0

    def push(self, feats: np.ndarray, raw: np.ndarray) -> np.ndarray:
        self._keep(self._ivectors.push(raw[:, : self._columns]))
        waiting = np.concatenate([self._waiting, feats])
        needed = self._rows_at(self._num_sent + self._lead + np.arange(len(waiting) + 1))
        count = int(needed[:-1].searchsorted(self._num_rows))
        output = self._stream.push(waiting[:count])
        self._waiting, self._num_sent = waiting[count:].copy(), self._num_sent + count
        if count:
            self._rows = self._rows[
                -max(1, self._num_rows - self._rows_at(np.array(self._num_sent - self._slack))) :
            ]
        return output

    def finish(self) -> np.ndarray:
        self._keep(self._ivectors.finish())
        return np.concatenate([self._stream.push(self._waiting), self._stream.finish()])

    def _keep(self, rows: np.ndarray) -> None:
        self._rows, self._num_rows = np.concatenate([self._rows, rows]), self._num_rows + len(rows)

    def _at(self, times: range) -> np.ndarray:
        return self._rows[np.minimum(self._rows_at(np.arange(times.start, times.stop)) - self._num_rows, -1)]
