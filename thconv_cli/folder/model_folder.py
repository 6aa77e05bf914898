"""A model folder, ready to turn samples into the network's output."""

import logging
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..features.extra import library
from ..formats.names import Filename
from ..network.network import Network, read_network
from ..network.offline.chunks import ChunkOptions
from .front_end import FrontEnd
from .layouts import Overrides, find_parts
from .stream import AudioStream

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

    def stream(self, sample_rate: float, **chunking: int) -> AudioStream:
        """Start an utterance whose samples will arrive in pieces."""
        return AudioStream(self.front_end, self.network, sample_rate, ChunkOptions(**chunking))
