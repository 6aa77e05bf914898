"""All that comes before a folder's network: features, their normalization, and online i-vectors."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..errors import Option, ThconvError
from ..features.cmvn import OnlineCmvn, normalized, read_stats, total_stats
from ..features.extractor import Extractor
from ..features.frames import Frames
from ..features.ivectors import Speaker, extract
from ..features.resample import OFFLINE_CUTOFF, ONLINE_CUTOFF
from ..features.samples import Samples
from ..formats.folders import is_present, member
from ..formats.signatures import about_columns
from ..network.network import Network
from .embedding import Embedding
from .option_files import read_lines
from .parts import Parts

_DIAGNOSTICS = re.compile("Value|[Dd]eriv|SelfRepair")  # tokens of what a component only recorded in training


class FrontEnd:
    """The parts of a folder, read and checked against its network. It keeps neither that nor any state."""

    def __init__(self, parts: Parts, network: Network) -> None:
        parts.check_complete()
        assert parts.features
        self.parts, self.features, self.dim = parts, parts.features, parts.dim
        self._check_features(network)
        _check_weights(network)
        self.global_stats = read_stats(parts.global_stats) if parts.cmvn and parts.global_stats else None
        if self.global_stats is not None and (found := len(self.global_stats) // 2) != self.dim:
            raise ThconvError(
                f"{parts.global_stats} is for {found} columns, but the features have {self.dim}"
            )
        if parts.cmvn:
            parts.cmvn.skipped(self.dim)
        self.extractor = Extractor(parts.extractor, parts.ivector_options) if parts.extractor else None
        self.period = parts.ivector_options.ivector_period
        if self.extractor:
            self._check_extractor(self.extractor, network)
        self.embedding = Embedding(parts.embedding, network.output_dim) if parts.embedding else None

    def frames(self, rate: float, live: bool) -> Frames:
        """`live` ones are resampled, and have their pitch tracked, as in Kaldi's online programs and Vosk."""
        return Frames(self.features, rate, self.parts.pitch, live, ONLINE_CUTOFF if live else OFFLINE_CUTOFF)

    def raw_features(self, samples: Samples, rate: float, live: bool) -> np.ndarray:
        raw = self.frames(rate, live).whole(samples)
        if self.parts.recording.subtract_mean and len(raw):
            spectra = raw[:, : self.features.dim]
            spectra -= spectra.mean(0, np.float64)
        return raw

    def online_cmvn(self, speaker_stats: np.ndarray | None = None) -> OnlineCmvn | None:
        if not self.parts.cmvn or self.global_stats is None:
            return None
        return OnlineCmvn(self.parts.cmvn, self.global_stats, speaker_stats)

    @property
    def normalizes_by_speaker(self) -> bool:
        return bool(self.parts.cmvn) and self.global_stats is None

    def _check_features(self, network: Network) -> None:
        parts = self.parts
        if self.dim != network.input_dim:
            advice = about_columns(self.dim, network.input_dim, 0)
            if not parts.pitch and network.input_dim == self.dim + 3:
                advice = f". If the other 3 are pitch, give {Option('pitch_config')}"
            raise ThconvError(
                f"the features of {parts.features_config or parts.folder.path} have {self.dim} columns"
                f"{' with pitch' * bool(parts.pitch)}, but {network.nnet.name} takes {network.input_dim}"
                + advice
            )

    def _check_extractor(self, extractor: Extractor, network: Network) -> None:
        file = extractor.files.ivector_extractor
        if extractor.dim != network.ivector_dim or extractor.feature_dim not in (self.features.dim, self.dim):
            raise ThconvError(
                f"{file} makes i-vectors of dimension {extractor.dim} from {extractor.feature_dim} columns, "
                f"but {network.nnet.name} takes {network.ivector_dim}, and the features have {self.dim}"
            )
        paths = self.parts.folder.place("{model}/final.ie.id"), Path(file).with_name("final.ie.id")
        ids = (read_lines(member(path, path.parent)) for path in paths if is_present(path))
        if len({lines[0].text for lines in ids if lines}) > 1:
            raise ThconvError(
                f"{paths[0]} and {paths[1]} differ, so the model was trained with another extractor",
                advice=f"give that one as {Option('extractor_dir')}",
            )


class Adaptation:
    """What one speaker's utterances leave to the next: the statistics of CMVN and of i-vectors.

    If the front end normalizes by speaker, `everything` holds the raw features of all of them.
    """

    def __init__(self, front_end: FrontEnd, everything: Iterable[np.ndarray] = ()) -> None:
        self._front_end = front_end
        self._speaker = Speaker.new(front_end.extractor) if front_end.extractor else None
        self._stats = np.zeros(2 * front_end.dim + 1)
        if front_end.normalizes_by_speaker:
            self._stats += sum(map(total_stats, everything))

    def features(self, raw: np.ndarray) -> np.ndarray:
        """What the network's input gets for the next utterance. It may raise Skip."""
        front_end, options = self._front_end, self._front_end.parts.cmvn
        if front_end.embedding:
            return front_end.embedding.speech(raw)
        if cmvn := front_end.online_cmvn(self._stats):
            self._stats = self._stats + total_stats(raw)
            return cmvn.whole(raw)
        return normalized(raw, self._stats, options) if options else raw

    def ivectors(self, raw: np.ndarray) -> np.ndarray | None:
        """The online i-vectors of the next utterance."""
        extractor = self._front_end.extractor
        return extract(extractor, raw[:, : extractor.feature_dim], self._speaker) if extractor else None


def _check_weights(network: Network) -> None:
    for name in dict.fromkeys(node.component for node in network.lowered.values() if node.component):
        for token, value in network.nnet.component_at(name).fields.items():
            is_used = isinstance(value, np.ndarray) and not _DIAGNOSTICS.search(token)
            if is_used and not np.isfinite(value).all():
                raise ThconvError(
                    f"<{token}> holds NaN or infinity", (network.nnet.name, f"component {name}")
                )
