"""A model folder, ready to turn samples into the network's output."""

import logging
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ThconvError
from ..features.extra import library
from ..features.ivectors import Ivectors
from ..formats.names import Filename
from ..network.live.stream import Stream
from ..network.network import Network, read_network
from ..network.offline.chunks import ChunkOptions, looped_ivectors
from ..network.offline.ivectors import OnlineIvectors
from .front_end import FrontEnd
from .layouts import Overrides, find_parts

_log = logging.getLogger(__name__)


def read_model_folder(folder: Filename, **options: Any) -> "ModelFolder":
    """Read a folder in Kaldi's online layout or Vosk's, or a plain experiment folder.

    The keywords are those of `read_network`, and `thconv compute-audio`'s options for what a folder lacks
    or should have otherwise: `dither`, `allow_downsample`, `mfcc_config`, `extractor_dir` and so on.
    """
    library("kaldi_native_fbank")
    given = {one.name: options.pop(one.name) for one in fields(Overrides) if one.name in options}
    parts = find_parts(folder, Overrides(**given))
    network = read_network(parts.model, parts.frame_subsampling_factor, **options)
    front_end = FrontEnd(parts, network)
    for warning in front_end.warnings:
        _log.warning(warning)
    return ModelFolder(front_end, network)


class ModelFolder:
    """Samples are one channel on the 16-bit scale. Each utterance is a speaker of its own."""

    def __init__(self, front_end: FrontEnd, network: Network) -> None:
        self.front_end = front_end
        self.network = network
        self.sample_rate = front_end.features.sample_frequency

    def compute(
        self, samples: ArrayLike, sample_rate: float, *, looped: bool = False, **chunking: int
    ) -> np.ndarray:
        """What `thconv compute-audio` writes, under the same options. Less than a frame gives no rows."""
        front_end = self.front_end
        if not len(raw := front_end.frames(sample_rate, live=looped).whole(samples)):
            return np.zeros((0, self.network.output_dim), np.float32)
        [(key, feats, ivectors)] = front_end.inputs([("the samples", raw)])
        options: dict[str, Any] = {"looped": looped, **chunking}
        if ivectors is not None:
            options |= {"online_ivectors": {key: ivectors}, "online_ivector_period": front_end.period}
        [(_, rows)] = self.network.compute_all({key: feats}, **options)
        return rows

    def stream(self, sample_rate: float, **chunking: int) -> "AudioStream":
        """Start an utterance whose samples will arrive in pieces."""
        return AudioStream(self.front_end, self.network, sample_rate, ChunkOptions(**chunking))


class AudioStream:
    """The rows that `push` and `finish` return, joined, are those of `compute(looped=True)`."""

    def __init__(self, front_end: FrontEnd, network: Network, rate: float, options: ChunkOptions) -> None:
        if front_end.normalizes_by_speaker:
            raise ThconvError(
                f"{front_end.parts.folder} normalizes by a speaker's whole audio, which a stream lacks. "
                "Give global_cmvn_stats for online CMVN"
            )
        self._frames, self._cmvn = front_end.frames(rate, live=True), front_end.online_cmvn()
        self._network: Stream | _WithIvectors = (
            _WithIvectors(front_end, network, options)
            if front_end.extractor
            else network.looped_stream(None, options)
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

    def __init__(self, front_end: FrontEnd, network: Network, options: ChunkOptions) -> None:
        assert front_end.extractor
        self._ivectors, self._columns = Ivectors(front_end.extractor), front_end.extractor.feature_dim
        # The i-vectors still needed, up to row `_num_rows`. At first, a blank for the network's checks.
        self._rows, self._num_rows = np.zeros((1, network.ivector_dim), np.float32), 0
        blank = OnlineIvectors(self._rows, front_end.period)
        network.looped_stream(blank, options)  # it refuses what cannot run looped
        rule = looped_ivectors(network.schedule, blank, options)
        assert rule
        self._rows_at, self._lead = rule.rows_at, network.stepper.program_for(1).schedule.ivector_lead
        self._stream = Stream(network.stepper, None, self._at, options.extra_left(True))
        self._waiting, self._num_sent = np.zeros((0, front_end.dim), np.float32), 0

    def push(self, feats: np.ndarray, raw: np.ndarray) -> np.ndarray:
        self._keep(self._ivectors.push(raw[:, : self._columns]))
        waiting = np.concatenate([self._waiting, feats])
        needed = self._rows_at(self._num_sent + self._lead + np.arange(len(waiting) + 1))
        count = int(needed[:-1].searchsorted(self._num_rows))
        output = self._stream.push(waiting[:count])
        self._waiting, self._num_sent = waiting[count:].copy(), self._num_sent + count
        if count:
            self._rows = self._rows[-max(1, self._num_rows - needed[count]) :]
        return output

    def finish(self) -> np.ndarray:
        self._keep(self._ivectors.finish())
        return np.concatenate([self._stream.push(self._waiting), self._stream.finish()])

    def _keep(self, rows: np.ndarray) -> None:
        self._rows, self._num_rows = np.concatenate([self._rows, rows]), self._num_rows + len(rows)

    def _at(self, times: np.ndarray) -> np.ndarray:
        return self._rows[np.minimum(self._rows_at(times) - self._num_rows, -1)]
