"""Tables of audio: a wav.scp, a WAV archive or one file, perhaps cut by `segments` and ordered by speaker."""

import logging
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from io import BytesIO
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import ThconvError
from ..formats.names import parse_input
from ..formats.signatures import about_bytes
from ..formats.source import quote
from ..formats.tables import Table, open_lookup, read_table
from ..formats.tables.specifiers import is_specifier, parse_rspecifier
from ..formats.text import numbered_lines
from ..formats.tokens import open_reader
from ..formats.waves import AudioFile, read_audio
from ..walk import Skip
from .extra import library
from .frames import rate_fault
from .spectral import SpectralOptions

_LEAST_SEGMENT, _MOST_OVERSHOOT = 0.1, 0.5  # seconds, as in extract-segments
_BLOCK = 1 << 18  # samples
_SCP_LINE = re.compile(rb"\S+[ \t]+[^\0\n]*(\.\w+|\||:\d+)\s*(\n|$)")

_log = logging.getLogger(__name__)


class Span(NamedTuple):
    start: float
    end: float  # -1 for the recording's
    channel: int


class Clip(NamedTuple):
    """An utterance that is not yet decoded. `fetch` may raise Skip."""

    key: str
    fetch: Callable[[], tuple[AudioFile, Span | None]]
    speaker: object

    def samples(self, options: SpectralOptions, channel: int = -1) -> tuple[np.ndarray, int]:
        """One channel on the 16-bit scale, and its rate, which the options allow; or Skip says why not."""
        soundfile, (audio, span) = library("soundfile"), self.fetch()
        if not audio.data:
            raise Skip(f"{audio.name} is empty")
        try:
            file = soundfile.SoundFile(BytesIO(audio.data))
        except soundfile.LibsndfileError as error:
            raise Skip(_why_unreadable(audio, error.error_string)) from None
        with file:
            if fault := rate_fault(options, file.samplerate):
                raise Skip(fault)
            try:
                samples = self._decode(file, span, span.channel if span and span.channel >= 0 else channel)
            except soundfile.LibsndfileError as error:
                raise Skip(f"{audio.name} is damaged or cut short ({error.error_string})") from None
        if not len(samples):
            raise Skip(f"{audio.name} is empty: it holds no samples")
        if not np.isfinite(samples).all():
            raise Skip(f"{audio.name} holds NaN or infinity")
        if audio.missing_bytes:
            _log.warning(
                f"{self.key}: {audio.name} is cut short, {audio.missing_bytes} bytes before the end that its "
                "header gives; using what there is"
            )
        return samples, file.samplerate

    def _decode(self, file: Any, span: Span | None, channel: int) -> np.ndarray:
        if channel >= file.channels:
            raise Skip(f"channel {channel} was asked for, but they count from 0 and it has {file.channels}")
        if channel < 0 and file.channels > 1:
            _log.warning(f"{self.key} has {file.channels} channels: using the first; --channel chooses")
        first, end = _sample_range(span, file.frames, file.samplerate) if span else (0, file.frames)
        if first:
            file.seek(first)
        blocks, left = [np.zeros(0, np.float32)], end - first
        while left and len(block := file.read(min(left, _BLOCK), "float32", always_2d=True)):
            blocks.append(block[:, max(channel, 0)] * np.float32(32768))
            left -= len(block)
        return np.concatenate(blocks)


class Derived(Table):
    """Entries that are made from other tables, which `closer` holds open."""

    def __init__(
        self, name: str, entries: Generator, count: Callable[[], int | None], closer: ExitStack | None = None
    ) -> None:
        super().__init__(name, parse_rspecifier("ark:"), entries, closer or ExitStack(), None)
        self._count = count

    def count(self) -> int | None:
        return self._count()


def read_clips(audio: str, segments: str | None = None, spk2utt: str | None = None) -> Table:
    """A `Clip` for each utterance, in the order of `spk2utt`, or else of `segments`, or else of `audio`.

    `audio` is an rspecifier, or one file whose stem is its key. Without `spk2utt` no two share a speaker.
    """
    library("soundfile")
    if is_specifier(audio) and parse_rspecifier(audio).form == "hdf5":
        raise ThconvError(f"{audio} cannot hold audio; give scp:wav.scp, a WAV archive or one audio file")
    with ExitStack() as closer:
        if is_specifier(audio) and not (segments or spk2utt):
            table = closer.enter_context(read_table(audio, "audio"))
            whole = ((key, Clip(key, partial(_whole, {key: file}.get, key), object())) for key, file in table)
            return Derived(audio, whole, table.count, closer.pop_all())
        files = closer.enter_context(open_lookup(audio, "audio")) if is_specifier(audio) else _one_file(audio)
        find = lru_cache(1)(files.get)  # a recording's segments mostly follow one another
        fetchers: Iterator[tuple[str, Callable]]
        if segments:
            lines = closer.enter_context(open_reader(segments))
            fetchers = (
                (line.split()[0], partial(_segment, find, line.split()[1:], f"{lines.name}, line {number}"))
                for number, line in numbered_lines(lines, comments=False)
            )
        else:
            fetchers = ((key, partial(_whole, find, key)) for key in (() if spk2utt else files))
        if spk2utt:
            listed: dict[str, Any] = dict(fetchers)
            speakers = closer.enter_context(read_table(spk2utt, "tokens"))
            other: Callable = partial(_unlisted, segments) if segments else partial(_whole, find)
            clips = (
                (key, Clip(key, listed.get(key) or partial(other, key), speaker))
                for speaker, keys in speakers
                for key in keys
            )
        else:
            clips = ((key, Clip(key, fetch, object())) for key, fetch in fetchers)
        return Derived(spk2utt or segments or audio, clips, lambda: None, closer.pop_all())


def _one_file(rxfilename: str) -> dict[str, AudioFile]:
    name = parse_input(rxfilename)
    stem = Path(name.target).stem if name.kind == "file" else {"standard": "stdin"}.get(name.kind, name.kind)
    with open_reader(rxfilename, detect=False) as reader:
        return {re.sub(r"[\x00-\x20\x7f]", "_", stem): read_audio(reader)}


def _whole(find: Callable[[str], AudioFile | None], key: str) -> tuple[AudioFile, None]:
    if (file := find(key)) is None:
        raise Skip(f"there is no recording {key}")
    return file, None


def _unlisted(segments: object, key: str) -> tuple[AudioFile, None]:
    raise Skip(f"{segments} has no line for it")


def _segment(find: Callable[[str], AudioFile | None], words: list[str], place: str) -> tuple[AudioFile, Span]:
    try:
        recording, start, end, channel = words if len(words) == 4 else [*words, "-1"]
        span = Span(float(start), float(end), int(channel))
    except ValueError:
        raise Skip(f"{place}: expected UTTERANCE RECORDING START END [CHANNEL]") from None
    if not (
        isfinite(span.start + span.end) and span.start >= 0 and (span.end == -1 or span.end > span.start)
    ):
        raise Skip(f"{place}: the times are {start} and {end}, but must rise from 0 or more; -1 is the end")
    return _whole(find, recording)[0], span


def _sample_range(span: Span, num_samples: int, rate: int) -> tuple[int, int]:
    duration = num_samples / rate
    if max(span.start, span.end - _MOST_OVERSHOOT) > duration:
        raise Skip(f"its segment is {span.start:g} to {span.end:g} s, but the recording ends at {duration:g}")
    first = int(span.start * rate + 0.5)
    end = num_samples if span.end < 0 else min(num_samples, int(span.end * rate + 0.5))
    if end - first < round(_LEAST_SEGMENT * rate):
        raise Skip(
            f"its segment is too short: {(end - first) / rate:g} s, where {_LEAST_SEGMENT} is the least"
        )
    return first, end


def _why_unreadable(audio: AudioFile, reason: str) -> str:
    head = audio.data[:1024]
    if re.match(rb"RIFF|fLaC|OggS|NIST_1A", head):
        advice = "; for compressed SPHERE use 'sph2pipe -f wav FILE |'" if b"shorten" in head else ""
        return (
            f"{audio.name} is audio that is damaged, cut short or in an unknown encoding ({reason}){advice}"
        )
    advice = about_bytes("", head)
    if re.match(rb"\S+ RIFF", head):
        advice = "; this is an archive, which is read as ark:FILE"
    elif not advice and _SCP_LINE.match(head):
        advice = "; if it is an scp file, read it as scp:FILE"
    return f"{audio.name} is not audio, such as WAV or FLAC: it starts with {quote(head)}{advice}"
