"""The network's inputs in online2-wav-nnet3-latgen-faster, which feeds itself a recording in pieces.

After each piece that program computes the chunks whose frames have all come, with the newest i-vector that it
can have. Only the i-vectors depend on the pieces, and counting tells how. So nothing is fed in pieces here.
"""

from collections.abc import Generator
from contextlib import ExitStack
from math import floor, lcm
from typing import NamedTuple

import numpy as np

from ..errors import ThconvError
from ..features.ivectors import Speaker, extract
from ..features.recordings import Clip, Derived, Recording
from ..features.spectral import SpectralOptions
from ..formats.tables import Table, open_lookup, read_table
from ..formats.tables.specifiers import parse_rspecifier
from ..formats.waves import AudioFile
from ..network.ivectors import OnlineIvectors
from ..network.job.job import Job, Utterance
from ..network.network import Network
from ..network.offline.chunks import LoopedOptions
from ..records import Value
from ..walk import Skip, Work
from .front_end import Adaptation, FrontEnd


class Feeding(Value):
    """That program's options of these names. A `chunk_length` of 0 or less makes a recording one piece."""

    chunk_length: float = 0.18
    use_most_recent_ivector: bool = True

    def piece_ends(self, num_samples: int, rate: int) -> np.ndarray:
        """The samples that have come after each piece but the last. Kaldi multiplies in single precision."""
        size = float(np.float32(rate) * np.float32(self.chunk_length))
        step = max(1, int(min(size, num_samples))) if self.chunk_length > 0 else num_samples
        return np.arange(step, num_samples, step)


def frames_ready(num_samples: np.ndarray, rate: int, features: SpectralOptions) -> np.ndarray:
    """How many frames Kaldi's online features have after each of these numbers of samples, if more follow."""
    if rate != (wanted := round(features.sample_frequency)):
        # The resampler counts in ticks, which divide both periods. It holds back half its filter's width.
        ticks = lcm(rate, wanted)
        held = floor(np.float32(6 / min(rate, wanted)) * np.float32(ticks))
        num_samples = np.maximum(0, -((held - num_samples * (ticks // rate)) // (ticks // wanted)))
    length, shift = features.window_size, features.window_shift
    start = 0 if features.snip_edges else shift // 2 - length // 2
    return np.maximum(0, (num_samples - start - length) // shift + 1)


class _Speaker:
    """What one line of spk2utt carries from utterance to utterance."""

    def __init__(self, front_end: FrontEnd) -> None:
        self.cmvn = Adaptation(front_end)
        self.ivectors = Speaker.new(front_end.extractor) if front_end.extractor else None


class _Entry(NamedTuple):
    file: AudioFile | None
    speaker: _Speaker
    is_permissive: bool


class Simulation:
    """`work` is for a walk over `entries`. The front end must have no pitch."""

    def __init__(
        self, front_end: FrontEnd, network: Network, cutting: LoopedOptions, feeding: Feeding
    ) -> None:
        self.front_end, self._feeding = front_end, feeding
        rule = cutting.ivector_rule(network.live[1], np.zeros(0))
        assert rule and not front_end.parts.pitch
        self._chunk_size, self._right_context = rule.chunk_size, rule.right_context
        self.job = Job(network, cutting)

    def entries(self, spk2utt: str, audio: str) -> Table:
        """The utterances in the order of `spk2utt`. Both are rspecifiers."""
        is_permissive = "p" in parse_rspecifier(audio).options

        def found() -> Generator[tuple[str, _Entry], None, None]:
            for _, keys in speakers:
                speaker = _Speaker(self.front_end)
                for key in keys:
                    yield key, _Entry(files.get(key), speaker, is_permissive)

        with ExitStack() as closer:
            speakers = closer.enter_context(read_table(spk2utt, "tokens"))
            files = closer.enter_context(open_lookup(audio, "audio"))
            return Derived(
                audio, found(), lambda: None, closer.pop_all(), [speakers.is_ready, files.is_ready]
            )

    def work(self) -> Work:
        job, bytes_a_frame = self.job, 2 * self.front_end.features.window_shift
        job.pack()

        def about_frames(entry: _Entry) -> int:
            return len(entry.file.data) // bytes_a_frame if entry.file else 0

        return Work(job.batching, self._inputs, job.compute, job.values_a_frame, about_frames)

    def _inputs(self, key: str, entry: _Entry) -> Utterance:
        samples, rate = self._samples(key, entry)
        front_end, speaker = self.front_end, entry.speaker
        if not len(raw := front_end.raw_features(samples, rate, live=True)):
            raise ThconvError(f"it is too short: {len(samples)} samples make no frame")
        ready = frames_ready(self._feeding.piece_ends(len(samples), rate), rate, front_end.features)
        ivectors = self._ivectors(raw, ready, speaker.ivectors) if speaker.ivectors else None
        return self.job.checked(speaker.cmvn.features(raw), ivectors)

    def _samples(self, key: str, entry: _Entry) -> tuple[np.ndarray, int]:
        """As in Kaldi, only an absent recording is skipped, or a damaged one of a permissive table."""
        if entry.file is None:
            raise Skip("there is no such recording")
        recording = Recording(entry.file)
        if entry.is_permissive:
            recording.sound(key, 0)
        try:
            return Clip(key, lambda: (recording, None), None).samples(self.front_end.features, 0)
        except Skip as reason:
            raise ThconvError(reason.text) from None

    def _ivectors(self, raw: np.ndarray, ready: np.ndarray, speaker: Speaker) -> OnlineIvectors:
        """A row for each chunk. `ready` has the number of frames after each piece but the last."""
        extractor, size, right = self.front_end.extractor, self._chunk_size, self._right_context
        assert extractor
        # For each chunk, the piece that completes it, and the frames that the splice has let through by then.
        pieces = ready.searchsorted(np.arange(0, len(raw), size) + size + right)
        seen = np.append(np.maximum(0, ready - extractor.splice.right_context), len(raw))[pieces]
        if self._feeding.use_most_recent_ivector:
            solved = np.unique(seen[seen > 0])
        else:
            solved = np.arange(1, seen[-1] + 1, extractor.options.ivector_period)
        ends = sorted({*solved.tolist(), int(seen[-1])} - {0})  # the speaker keeps every frame that was seen
        rows = np.pad(extract(extractor, raw, speaker, ends=ends), ((1, 0), (0, 0)))  # zeros until the first
        chosen = solved.searchsorted(seen, "right")
        # A looped chunk reads the row that holds at the end of its input, so the rows start that much later.
        return OnlineIvectors(rows[np.pad(chosen, (1 + right // size, 0), "edge")], size)
