"""A folder's job on a table of clips. Reading only fetches bytes: all arithmetic is in `compute`.

Utterances of different speakers share no state. Those of one speaker adapt it in their order,
whichever threads compute them. Their raw features and their network need no order.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from itertools import groupby
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from ..features.recordings import Clip, Derived, Recording, Span
from ..features.spectral import SpectralOptions
from ..formats.tables import Table
from ..network.ivectors import OnlineIvectors
from ..network.job.ivectors import IvectorTables
from ..network.job.job import Job, Utterance
from ..network.network import Network
from ..network.offline.chunks import XvectorOptions, cutting_of
from ..walk import Skip, Work
from .cutting import Cutting
from .front_end import Adaptation, FrontEnd

_Value = TypeVar("_Value")

_COMPRESSION = 8  # about what an encoder saves


class Speaker:
    """`waiting` holds all its entries, if their features are normalized together, until they are computed.

    `unadapted` holds those that are prepared and have yet to adapt it. Whoever has the lock takes the first.
    """

    def __init__(self) -> None:
        self.waiting: list[Entry] = []
        self.unadapted: deque[Entry] = deque()
        self.adaptation: Adaptation | None = None
        self.lock = Lock()


class Entry:
    """An utterance, whose `stage` is its clip, then its raw features, then its inputs, or else its fault.

    Each stage replaces the one before. So a batch that is computed again does not adapt a speaker twice.
    """

    def __init__(self, clip: Clip, speaker: Speaker, features: SpectralOptions) -> None:
        self.speaker, self.lock = speaker, Lock()
        self.ivectors: np.ndarray | OnlineIvectors | None = None  # if a table gives them
        self.stage: Clip | np.ndarray | Utterance | Exception
        if isinstance(fetched := _attempt(clip.fetch), Exception):
            self.stage, self.about_frames = fetched, 0
        else:
            self.stage = clip._replace(fetch=lambda: fetched)
            self.about_frames = round(_about_seconds(*fetched, features) * 1000 / features.frame_shift)


class AudioJob:
    """Like a network's `Job`, it keeps the weights only as the kernels pack them."""

    def __init__(self, front_end: FrontEnd, network: Network, cutting: Cutting, channel: int = -1) -> None:
        self._front_end, self._live = front_end, cutting.looped
        self._channel = channel if channel >= 0 else front_end.parts.recording.channel
        self._ivector_dim, self._name = network.ivector_dim, network.nnet.name
        if sizes := front_end.parts.embedding:
            self._job = Job(network, XvectorOptions(sizes.chunk_size, sizes.min_chunk_size))
        else:
            self._job = Job(network, cutting_of(cutting.looped, **vars(cutting.options)))

    def entries(self, clips: Table) -> Table:
        """The table for `work`."""
        features = self._front_end.features

        def fetched() -> Generator[tuple[str, Entry], None, None]:
            for _, own in groupby(clips, lambda pair: pair[1].speaker):
                speaker = Speaker()
                pairs = ((key, Entry(clip, speaker, features)) for key, clip in own)
                if self._front_end.normalizes_by_speaker:
                    held = deque(pairs)
                    speaker.waiting = [entry for _, entry in held]
                    while held:
                        yield held.popleft()
                else:
                    yield from pairs

        return Derived(clips.name, fetched(), clips.count, sources=[clips.is_ready])

    def work(self, tables: IvectorTables) -> Work:
        """`tables` has the i-vectors, if the front end makes none."""
        if not self._front_end.extractor:
            tables.check_against(self._ivector_dim, self._name)

        def prepare(key: str, entry: Entry) -> Entry:
            entry.ivectors = tables.either(key)
            entry.speaker.unadapted.append(entry)
            return entry

        job = self._job
        job.pack()
        return Work(
            job.batching, prepare, self._compute, job.values_a_frame, lambda entry: entry.about_frames
        )

    def compute_one(self, raw: np.ndarray) -> np.ndarray:
        """The result for the raw features of an utterance that is a speaker of its own. It may raise Skip."""
        return self._results([self._inputs(raw, Adaptation(self._front_end, [raw]), None)])[0]

    def _compute(self, batch: Sequence[Entry]) -> list[Any]:
        for entry in batch:
            self._decode(entry)
        stages = list(map(self._advanced, batch))
        results = iter(self._results([stage for stage in stages if isinstance(stage, Utterance)]))
        return [next(results) if isinstance(stage, Utterance) else stage for stage in stages]

    def _results(self, batch: list[Utterance]) -> list[np.ndarray]:
        results, embedding = self._job.compute(batch) if batch else [], self._front_end.embedding
        return list(map(embedding.finished, results)) if embedding else results

    def _decode(self, entry: Entry) -> None:
        with entry.lock:
            if isinstance(entry.stage, Clip):
                entry.stage = _attempt(self._raw_features, entry.stage)

    def _advanced(self, entry: Entry) -> object:
        """Its inputs, or its fault.

        Earlier utterances of its speaker go first, if no thread has done them.
        """
        speaker = entry.speaker
        with speaker.lock:
            if not speaker.adaptation:
                for one in speaker.waiting:
                    self._decode(one)
                everything = [one.stage for one in speaker.waiting if isinstance(one.stage, np.ndarray)]
                speaker.adaptation, speaker.waiting = Adaptation(self._front_end, everything), []
            while isinstance(entry.stage, np.ndarray):
                self._decode(first := speaker.unadapted.popleft())
                if isinstance(first.stage, np.ndarray):
                    first.stage = _attempt(self._inputs, first.stage, speaker.adaptation, first.ivectors)
        return entry.stage

    def _raw_features(self, clip: Clip) -> np.ndarray:
        samples, rate = clip.samples(self._front_end.features, self._channel)
        if (seconds := len(samples) / rate) < (least := self._front_end.parts.recording.min_duration):
            raise Skip(f"it is too short: {seconds:g} s, where the features' config asks for {least:g}")
        if not len(raw := self._front_end.raw_features(samples, rate, self._live)):
            raise Skip(f"it is too short: {len(samples)} samples make no frame")
        return raw

    def _inputs(
        self, raw: np.ndarray, adaptation: Adaptation, ivectors: np.ndarray | OnlineIvectors | None
    ) -> Utterance:
        if (rows := adaptation.ivectors(raw)) is not None:
            ivectors = OnlineIvectors(rows, self._front_end.period)
        return self._job.checked(adaptation.features(raw), ivectors)


def _about_seconds(recording: Recording, span: Span | None, features: SpectralOptions) -> float:
    """A guess that needs no decoding. It only sizes batches."""
    data = recording.file.data
    seconds = len(data) / 2 / features.sample_frequency * (1 if data[:4] == b"RIFF" else _COMPRESSION)
    return min(seconds, span.end - span.start) if span and span.end > 0 else seconds


def _attempt(step: Callable[..., _Value], *arguments: Any) -> _Value | Exception:
    """A fault is kept for its own utterance's turn, whichever thread has met it."""
    try:
        return step(*arguments)
    except Exception as fault:
        return fault
