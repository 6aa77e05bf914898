"""A model folder, ready to turn samples into the network's output."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np

from ..backends import get_backend
from ..errors import ThconvError
from ..features.samples import Samples
from ..formats.names import Filename
from ..network.live.streams import Stream, StreamPool
from ..network.network import Network
from ..network.offline.chunks import ChunkOptions, LoopedOptions
from ..walk import Skip
from .cutting import Cutting, choose_cutting
from .front_end import Adaptation, FrontEnd
from .job import AudioJob
from .layouts import find_folder
from .parts import Overrides, find_parts
from .stream import AudioStreams, check_can_stream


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
        self, samples: Samples, sample_rate: float, *, looped: bool | None = None, **chunking: int
    ) -> np.ndarray:
        """What `thconv compute-audio` writes, under the same options. Less than a frame gives no rows."""
        cutting = self.cutting(looped, **chunking)
        job = AudioJob(self.front_end, self.network, cutting)
        raw = self.front_end.raw_features(samples, sample_rate, cutting.looped)
        if not (len(raw) or self.front_end.embedding):
            return np.zeros((0, self.network.output_dim), np.float32)
        with _no_skipping():
            return job.compute_one(raw)

    def features(self, samples: Samples, sample_rate: float, *, looped: bool | None = None) -> np.ndarray:
        """What the network's `input` gets in `compute`: a row for each frame, or for each one of speech."""
        raw = self.front_end.raw_features(samples, sample_rate, self.cutting(looped).looped)
        if not (len(raw) or self.front_end.embedding):
            return raw
        with _no_skipping():
            return Adaptation(self.front_end, [raw]).features(raw)

    def stream(self, sample_rate: float, **chunking: int) -> Stream:
        """Start an utterance whose samples will arrive in pieces.

        Its rows are those of a looped `compute`.
        """
        return Stream(self._streams(sample_rate, chunking))

    def stream_pool(self, sample_rate: float, **chunking: int) -> StreamPool:
        """Serve many such streams, computed together."""
        return StreamPool(self._streams(sample_rate, chunking))

    def _streams(self, sample_rate: float, chunking: dict[str, int]) -> AudioStreams:
        check_can_stream(self.front_end, self.network)
        options = LoopedOptions(**vars(self.cutting(True, **chunking).options))
        return AudioStreams(self.front_end, self.network, sample_rate, options)


@contextmanager
def _no_skipping() -> Iterator[None]:
    try:
        yield
    except Skip as reason:
        raise ThconvError(reason.text, ("the recording",)) from None
