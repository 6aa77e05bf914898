"""All that comes before a folder's network: features, their normalization, and online i-vectors."""

from collections.abc import Generator, Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from ..errors import ThconvError
from ..features.cmvn import OnlineCmvn, normalized, read_stats, total_stats
from ..features.extractor import Extractor
from ..features.frames import Frames
from ..features.ivectors import Speaker, extract
from ..features.recordings import Clip, Derived
from ..formats.signatures import about_columns
from ..formats.tables import Table
from ..network.network import Network
from ..network.offline.ivectors import IvectorTables
from ..walk import Skip, Walk
from .layouts import Parts


def missing_parts(parts: Parts, ivector_dim: int) -> list[str]:
    """Each with the option that supplies it."""
    features = "the features' options (--mfcc-config or --fbank-config, such as conf/mfcc_hires.conf)"
    extractor = "the i-vector extractor (--extractor-dir, such as exp/nnet3/extractor)"
    return [features] * (not parts.features) + [extractor] * bool(ivector_dim and not parts.extractor)


class FrontEnd:
    """The parts of a folder, read and checked against its network. It keeps neither that nor any state."""

    def __init__(self, parts: Parts, network: Network, with_ivectors: bool = True) -> None:
        ivector_dim, model = network.ivector_dim * with_ivectors, network.nnet.name
        if missing := missing_parts(parts, ivector_dim):
            raise ThconvError(f"{parts.folder} lacks {' and '.join(missing)}")
        assert parts.features
        self.parts, self.features = parts, parts.features
        self.dim = self.features.dim + (parts.pitch.dim if parts.pitch else 0)
        if self.dim != network.input_dim:
            advice = about_columns(self.dim, network.input_dim, 0)
            if not parts.pitch and network.input_dim == self.dim + 3:
                advice = ". If the other 3 are pitch, give --pitch-config"
            raise ThconvError(
                f"the features of {parts.features_config or parts.folder} have {self.dim} columns"
                f"{' with pitch' * bool(parts.pitch)}, but {model} takes {network.input_dim}{advice}"
            )
        self.global_stats = read_stats(parts.global_stats) if parts.cmvn and parts.global_stats else None
        if self.global_stats is not None and (found := len(self.global_stats) // 2) != self.dim:
            raise ThconvError(
                f"{parts.global_stats} is for {found} columns, but the features have {self.dim}"
            )
        if parts.cmvn:
            parts.cmvn.skipped(self.dim)
        self.extractor = (
            Extractor(parts.extractor, parts.ivector_options) if ivector_dim and parts.extractor else None
        )
        self.period = parts.ivector_options.ivector_period
        extractor = self.extractor
        if extractor and (
            extractor.dim != ivector_dim or extractor.feature_dim not in (self.features.dim, self.dim)
        ):
            raise ThconvError(
                f"{extractor.files.ivector_extractor} makes i-vectors of dimension {extractor.dim} from "
                f"{extractor.feature_dim} columns, but {model} takes {ivector_dim}, "
                f"and the features have {self.dim}"
            )

    @property
    def warnings(self) -> list[str]:
        if not self.extractor:
            return []
        ids = [
            Path(file).parent / "final.ie.id"
            for file in (self.parts.model, self.extractor.files.ivector_extractor)
        ]
        if len({path.read_bytes().strip() for path in ids if path.is_file()}) < 2:
            return []
        return [f"{ids[0]} and {ids[1]} differ: the model was trained with another extractor"]

    def frames(self, rate: float, live: bool) -> Frames:
        return Frames(self.features, rate, self.parts.pitch, live)

    def online_cmvn(self, speaker_stats: np.ndarray | None = None) -> OnlineCmvn | None:
        if not self.parts.cmvn or self.global_stats is None:
            return None
        return OnlineCmvn(self.parts.cmvn, self.global_stats, speaker_stats)

    @property
    def normalizes_by_speaker(self) -> bool:
        return bool(self.parts.cmvn) and self.global_stats is None

    def inputs(
        self, raw: Iterable[tuple[str, np.ndarray]]
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray | None]]:
        """The network's features and online i-vectors for the raw features of one speaker's utterances."""
        extractor, stats = self.extractor, np.zeros(2 * self.dim + 1)
        speaker = Speaker.new(extractor) if extractor else None
        if self.normalizes_by_speaker:
            raw = list(raw)
            stats += sum(total_stats(feats) for _, feats in raw)
        for key, feats in raw:
            ivectors = extract(extractor, feats[:, : extractor.feature_dim], speaker) if extractor else None
            if cmvn := self.online_cmvn(stats):
                feats, stats = cmvn.push(feats), stats + total_stats(feats)
            elif self.parts.cmvn:
                feats = normalized(feats, stats, self.parts.cmvn)
            yield key, feats, ivectors


class Feed:
    """Turns a table of clips into one of features. `ivectors` holds those of the latest entry."""

    def __init__(self, front_end: FrontEnd, channel: int = -1, live: bool = False) -> None:
        self._front_end, self._channel, self._live = front_end, channel, live
        self._latest: dict[str, np.ndarray] = {}
        self.ivectors = IvectorTables(
            None, None, self._latest if front_end.extractor else None, front_end.period
        )

    def table(self, clips: Table, walk: Walk) -> Table:
        """`walk` is told of the clips that are skipped."""
        return Derived(clips.name, self._entries(clips, walk), clips.count)

    def _entries(self, clips: Table, walk: Walk) -> Generator[tuple[str, np.ndarray], None, None]:
        def raw(entries: Iterable[tuple[str, Clip]]) -> Iterator[tuple[str, np.ndarray]]:
            for key, clip in entries:
                with walk.handling(key, clips):
                    yield key, self._raw_features(clip)

        for _, entries in groupby(clips, lambda entry: entry[1].speaker):
            for key, feats, ivectors in self._front_end.inputs(raw(entries)):
                if ivectors is not None:
                    self._latest.clear()
                    self._latest[key] = ivectors
                yield key, feats

    def _raw_features(self, clip: Clip) -> np.ndarray:
        samples, rate = clip.samples(self._front_end.features, self._channel)
        if not len(feats := self._front_end.frames(rate, self._live).whole(samples)):
            raise Skip(f"it is too short: {len(samples)} samples make no frame")
        return feats
