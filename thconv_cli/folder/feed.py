"""A table of clips as one of features."""

from collections.abc import Generator, Iterable, Iterator
from itertools import groupby

import numpy as np

from ..features.recordings import Clip, Derived
from ..formats.tables import Table
from ..network.job.ivectors import IvectorTables
from ..walk import Skip, Walk
from .front_end import Adaptation, FrontEnd


class Feed:
    """Turns a table of clips into one of features. `ivectors` holds those of the latest entry."""

    def __init__(self, front_end: FrontEnd, channel: int = -1, live: bool = False) -> None:
        self._front_end, self._live = front_end, live
        self._channel = channel if channel >= 0 else front_end.parts.recording.channel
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
            own: Iterable[tuple[str, np.ndarray]] = raw(entries)
            own = list(own) if self._front_end.normalizes_by_speaker else own
            adaptation = Adaptation(self._front_end, (feats for _, feats in own))
            for key, feats in own:
                with walk.handling(key, clips):
                    if (ivectors := adaptation.ivectors(feats)) is not None:
                        self._latest.clear()
                        self._latest[key] = ivectors
                    yield key, adaptation.features(feats)

    def _raw_features(self, clip: Clip) -> np.ndarray:
        samples, rate = clip.samples(self._front_end.features, self._channel)
        if (seconds := len(samples) / rate) < (least := self._front_end.parts.recording.min_duration):
            raise Skip(f"it is too short: {seconds:g} s, where the features' config asks for {least:g}")
        if not len(feats := self._front_end.raw_features(samples, rate, self._live)):
            raise Skip(f"it is too short: {len(samples)} samples make no frame")
        return feats
