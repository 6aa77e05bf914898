"""A model folder, ready to turn samples into the network's output."""

from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..backends import get_backend
from ..errors import ThconvError
from ..formats.names import Filename
from ..network.network import Network
from ..network.offline.chunks import ChunkOptions
from ..walk import Skip
from .cutting import Cutting, choose_cutting
from .front_end import Adaptation, FrontEnd
from .layouts import find_folder
from .parts import Overrides, find_parts
from .stream import AudioStream

_KEY = "the samples"


def read_model_folder(folder: Filename, **options: Any) -> "ModelFolder":
    """Read a folder in any layout that `thconv compute-audio` takes.

    The keywords are those of `read_network`, and that command's options for what a folder lacks or should
    have otherwise: `dither`, `allow_downsample`, `mfcc_config`, `extractor_dir` and so on.
    """
    return open_model(folder, options)


def open_model(folder: Filename, options: dict[str, Any], with_ivectors: bool = True) -> "ModelFolder":
    """Without `with_ivectors` the caller has i-vectors of its own, and no extractor is looked for."""
    given = {one.name: options.pop(one.name) for one in fields(Overrides) if one.name in options}
    scoring = {
        name: options.pop(name) for name in ("use_priors", "acoustic_scale", "apply_exp") if name in options
    }
    found, backend = find_folder(folder), get_backend(**options)
    nnet = found.read_nnet()
    parts = find_parts(found, nnet, Overrides(**given), with_ivectors)
    parts.check_complete()
    network = Network(nnet, backend, parts.frame_subsampling_factor, parts.output_node, **scoring)
    return ModelFolder(FrontEnd(parts, network), network)


class ModelFolder:
    """Samples are one channel on the 16-bit scale. Each utterance is a speaker of its own."""

    def __init__(self, front_end: FrontEnd, network: Network) -> None:
        self.front_end = front_end
        self.network = network
        self.sample_rate = front_end.features.sample_frequency

    def cutting(self, looped: bool | None = None, **chunking: Any) -> Cutting:
        return choose_cutting(self.front_end.parts, self.network, looped, ChunkOptions(**chunking))

    def compute(
        self, samples: ArrayLike, sample_rate: float, *, looped: bool | None = None, **chunking: int
    ) -> np.ndarray:
        """What `thconv compute-audio` writes, under the same options. Less than a frame gives no rows."""
        front_end, cutting = self.front_end, self.cutting(looped, **chunking)
        raw, adaptation, feats = self._features(samples, sample_rate, cutting.looped)
        if embedding := front_end.embedding:
            sizes = embedding.parts.chunk_size, embedding.parts.min_chunk_size
            [(_, vector)] = self.network.xvectors({_KEY: feats}, chunk_size=sizes[0], min_chunk_size=sizes[1])
            return embedding.finished(vector)
        if not len(raw):
            return np.zeros((0, self.network.output_dim), np.float32)
        options: dict[str, Any] = {"looped": cutting.looped, **vars(cutting.options)}
        if (ivectors := adaptation.ivectors(raw)) is not None:
            options |= {"online_ivectors": {_KEY: ivectors}, "online_ivector_period": front_end.period}
        [(_, rows)] = self.network.compute_all({_KEY: feats}, **options)
        return rows

    def features(self, samples: ArrayLike, sample_rate: float, *, looped: bool | None = None) -> np.ndarray:
        """What the network's `input` gets in `compute`: a row for each frame, or for each one of speech."""
        return self._features(samples, sample_rate, self.cutting(looped).looped)[-1]

    def stream(self, sample_rate: float, **chunking: int) -> AudioStream:
        """Start an utterance whose samples will arrive in pieces."""
        parts = self.front_end.parts
        if parts.embedding or parts.recording.subtract_mean:
            what = "gives an embedding of" if parts.embedding else "subtracts the mean of"
            raise ThconvError(
                f"{parts.folder.path} {what} a whole recording, so it has no stream", advice="use compute"
            )
        return AudioStream(self.front_end, self.network, sample_rate, self.cutting(True, **chunking).options)

    def _features(
        self, samples: ArrayLike, rate: float, live: bool
    ) -> tuple[np.ndarray, Adaptation, np.ndarray]:
        raw = self.front_end.raw_features(samples, rate, live)
        adaptation = Adaptation(self.front_end, [raw])
        try:
            return raw, adaptation, adaptation.features(raw) if len(raw) or self.front_end.embedding else raw
        except Skip as reason:
            raise ThconvError(reason.text, ("the recording",), kind="too little speech") from None
