"""Tables of audio: a wav.scp, a WAV archive or files, perhaps cut by `segments` and ordered by speaker."""

import logging
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from math import isfinite
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from ..backends.workers import IsReady
from ..errors import Message, Option, ThconvError
from ..formats.names import parse_input
from ..formats.source import quote
from ..formats.tables import Lookup, Table, open_lookup, read_table
from ..formats.tables.reading import can_reread
from ..formats.tables.script import ScriptLine, read_script, script_lines
from ..formats.tables.specifiers import is_specifier, parse_rspecifier
from ..formats.tokens import open_reader
from ..formats.waves import AudioFile, read_audio
from ..walk import Skip
from .decoding import Sound, decode
from .frames import rate_fault
from .samples import FAINT
from .spectral import SpectralOptions

_LEAST_SEGMENT, _MOST_OVERSHOOT = 0.1, 0.5  # seconds, as in extract-segments

_log = logging.getLogger(__name__)


class Span(NamedTuple):
    start: float
    end: float  # -1 for the recording's
    channel: int


class Recording:
    """An audio file. It keeps the channel that was decoded last, for the next of its segments."""

    def __init__(self, file: AudioFile) -> None:
        self.file = file
        self._last: tuple[int, Sound | Skip] | None = None
        self._lock = Lock()  # its segments may be on several threads

    def sound(self, key: str, channel: int) -> Sound:
        """`channel` may be -1, for the only one."""
        with self._lock:
            if not self._last or self._last[0] != channel:
                try:
                    self._last = channel, self._decoded(key, channel)
                except Skip as reason:
                    self._last = channel, Skip(reason.text)
            sound = self._last[1]
        if isinstance(sound, Skip):
            raise Skip(sound.text)
        return sound

    def _decoded(self, key: str, channel: int) -> Sound:
        sound = decode(self.file, max(channel, 0))
        if channel < 0 and sound.num_channels > 1:
            problem = f"{key} has {sound.num_channels} channels"
            _log.warning(Message(f"{problem}: using the first; {Option('channel')} chooses"))
        if sound.flaw:
            seconds = len(sound.samples) / sound.rate
            _log.warning(f"{key}: {self.file.name} {sound.flaw}; using the {seconds:.2f} s that there are")
        return sound


class Clip(NamedTuple):
    """An utterance that is not yet decoded. `fetch` may raise Skip."""

    key: str
    fetch: Callable[[], tuple[Recording, Span | None]]
    speaker: object

    def samples(self, options: SpectralOptions, channel: int = -1) -> tuple[np.ndarray, int]:
        """One channel on the 16-bit scale, and its rate, which the options allow; or Skip says why not."""
        recording, span = self.fetch()
        samples, rate, *_ = recording.sound(self.key, span.channel if span and span.channel >= 0 else channel)
        if fault := rate_fault(options, rate):
            raise Skip(fault)
        if span:
            samples = samples[slice(*_sample_range(span, len(samples), rate))]
        if samples.dtype.kind == "f" and max(samples.max(), -samples.min()) < FAINT:
            samples = samples.round()  # this is silence, which must not pass for floats on the wrong scale
        return samples, rate


class Derived(Table):
    """Entries that are made from other tables, which `closer` holds open.

    It is ready when all its `sources` are.
    """

    def __init__(
        self,
        name: str,
        entries: Generator,
        count: Callable[[], int | None],
        closer: ExitStack | None = None,
        sources: Sequence[IsReady] = (),
    ) -> None:
        super().__init__(name, parse_rspecifier("ark:"), entries, closer or ExitStack())
        self._count, self._sources = count, sources

    def is_ready(self, within_seconds: float = 0.0) -> bool:
        return all(is_ready(within_seconds) for is_ready in self._sources)

    def count(self) -> int | None:
        return self._count()


def read_clips(audio: str | Sequence[str], segments: str | None = None, spk2utt: str | None = None) -> Table:
    """A `Clip` for each utterance, in the order of `spk2utt`, or else of `segments`, or else of `audio`.

    `audio` is an rspecifier, or files whose stems are their keys. Without `spk2utt` no two share a speaker.
    """
    names = [audio] if isinstance(audio, str) else audio
    if len(names) > 1 and (table_name := next(filter(is_specifier, names), None)):
        raise ThconvError(
            f"{table_name} is one of several inputs", advice="give one table, or only audio files"
        )
    audio = names[0] if len(names) == 1 else "the list of audio files"
    if is_specifier(audio) and parse_rspecifier(audio).form == "hdf5":
        raise ThconvError(f"{audio} cannot hold audio; give scp:wav.scp, a WAV archive or one audio file")
    with ExitStack() as closer:
        if is_specifier(audio) and not (segments or spk2utt):
            table = closer.enter_context(read_table(audio, "audio"))
            whole = (
                (key, Clip(key, partial(_whole, {key: Recording(file)}.get, key), object()))
                for key, file in table
            )
            return Derived(audio, whole, table.count, closer.pop_all(), [table.is_ready])
        files = closer.enter_context(open_lookup(audio, "audio")) if is_specifier(audio) else _Files(names)
        sources: list[IsReady] = [files.is_ready] if isinstance(files, Lookup) else []

        @lru_cache(1)  # a recording's segments mostly follow one another
        def find(key: str) -> Recording | None:
            return None if (file := files.get(key)) is None else Recording(file)

        fetchers: Iterator[tuple[str, Callable]]
        if segments:
            name = parse_input(segments).shown
            lines: Iterable[ScriptLine]
            if spk2utt:
                lines = read_script(segments).values()
            else:
                lines = script_lines(reader := closer.enter_context(open_reader(segments)))
                sources += [] if reader.is_file else [reader.has_more_soon]
            fetchers = ((line.key, partial(_segment, find, line, name)) for line in lines)
        else:
            fetchers = ((key, partial(_whole, find, key)) for key in (() if spk2utt else files))
        if spk2utt:
            listed: dict[str, Any] = dict(fetchers)
            speakers = closer.enter_context(read_table(spk2utt, "tokens"))
            sources.append(speakers.is_ready)
            other: Callable = partial(_unlisted, segments) if segments else partial(_whole, find)
            clips = (
                (key, Clip(key, listed.get(key) or partial(other, key), speaker))
                for speaker, keys in speakers
                for key in keys
            )
        else:
            clips = ((key, Clip(key, fetch, object())) for key, fetch in fetchers)
        return Derived(spk2utt or segments or audio, clips, lambda: None, closer.pop_all(), sources)


class _Files(Mapping[str, AudioFile]):
    """Audio files by their stems. A stream, and a file that cannot be opened, is read at once."""

    def __init__(self, rxfilenames: Sequence[str]) -> None:
        self._names: dict[str, str] = {}
        for rxfilename in rxfilenames:
            name = parse_input(rxfilename)
            stem = (
                Path(name.target).stem
                if name.kind == "file"
                else {"standard": "stdin"}.get(name.kind, name.kind)
            )
            if (key := re.sub(r"[\x00-\x20\x7f]", "_", stem)) in self._names:
                raise ThconvError(
                    f"{self._names[key]} and {rxfilename} would both have the key {key}",
                    advice="list them under keys of their own in a wav.scp, and give scp:wav.scp",
                )
            self._names[key] = rxfilename
        self._held: dict[str, AudioFile] = {}
        self._held = {
            key: self[key]
            for key, name in self._names.items()
            if not (can_reread(name) and os.access(name, os.R_OK))
        }

    def __getitem__(self, key: str) -> AudioFile:
        if key in self._held:
            return self._held[key]
        with open_reader(self._names[key], detect=False) as reader:
            return read_audio(reader)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _whole(find: Callable[[str], Recording | None], key: str) -> tuple[Recording, None]:
    if (file := find(key)) is None:
        raise Skip(f"there is no recording {key}")
    return file, None


def _unlisted(segments: object, key: str) -> tuple[Recording, None]:
    raise Skip(f"{segments} has no line for it")


def _segment(find: Callable[[str], Recording | None], line: ScriptLine, name: str) -> tuple[Recording, Span]:
    words, place = re.findall(r"\S+", line.target, re.ASCII), f"{name}, line {line.number}"
    try:
        recording, start, end, channel = words if len(words) == 4 else [*words, "-1"]
        span = Span(float(start), float(end), int(channel))
    except ValueError:
        found = quote(os.fsencode(f"{line.key} {line.target}"))
        raise Skip(f"{place}: expected UTTERANCE RECORDING START END [CHANNEL], found {found}") from None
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
