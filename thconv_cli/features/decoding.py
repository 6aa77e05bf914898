"""From the bytes of an audio file to all its samples, or to the reason why not.

A file may be several files joined. Each part goes through libsndfile from its first sample to its last, with
no seeking, since many formats cannot seek and MP3 seeks inexactly. A WAV of 16-bit PCM needs no decoder.
"""

import os
import re
import shlex
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from io import SEEK_END, BytesIO
from typing import Any, NamedTuple

import numpy as np

from ..formats.signatures import about_bytes
from ..formats.source import quote
from ..formats.waves import ID3_TAG, STARTS, AudioFile, find_wave, format_of
from ..walk import Skip
from .extra import library
from .samples import FULL_SCALE, LOUDEST

_BLOCK = 1 << 16  # samples
_UNKNOWN_LENGTH = 1 << 62  # libsndfile gives more than this
_CUT_SHORT = "is cut short or damaged"
_PCM_IN_WAV, _MPEG_IN_WAV = 1, (0x50, 0x55)
_DECODED = ("WAV", "RF64", "Wave64", "AIFF", "AU", "CAF", "SPHERE", "FLAC", "Ogg", "MP3")

_AAC = re.compile(rb"\xff[\xf0\xf1\xf8\xf9]")
_MP3_FRAME = re.compile(rb"\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd]")  # of layer 2 or 3
_SCP_LINE = re.compile(rb"\S+[ \t]+[^\0\n]*(\.\w+|\||:\d+)\s*(\n|$)")
# What may follow the sound: ID3v1, padding, and APE or Lyrics3 tags, which run to the next file or the end.
_TRAILER = re.compile(rb"(?s)TAG.{125}|\0+\Z|(APETAGEX|LYRICSBEGIN).*?(?=ID3[\x02-\x04]\0|\Z)")
# An MP3 that states its length may end in a frame of nothing but padding, which the decoder leaves unread.
_LAST_FRAME = re.compile(rb"(?s)\xff.{0,1440}?(?=ID3[\x02-\x04]\0|TAG|APETAGEX|LYRICSBEGIN|\Z)")
# How libsndfile's log tells that a header of AIFF, AU, RF64 or Wave64 promises more than the file holds.
_OVERSTATED = re.compile(r"(?:SSND|Data Size|Riff size|riff) +: (\d+) \(should be (\d+)\)")


class Sound(NamedTuple):
    samples: np.ndarray  # one channel on the 16-bit scale: int16 or float32
    rate: int
    num_channels: int
    flaw: str = ""  # why these may not be all of its samples, to follow the file's name


def decode(audio: AudioFile, channel: int) -> Sound:
    """One channel of the file; or Skip says why there is none."""
    if not audio.data:
        raise Skip(f"{audio.name} is empty")
    parts = list(_Decoder(audio, channel).parts())
    if not any(len(part.samples) for part in parts):
        flaw = "".join(part.flaw for part in parts[:1])
        raise Skip(f"{audio.name} {flaw or 'is empty'}: it holds no samples")
    if len(rates := sorted({part.rate for part in parts})) > 1:
        raise Skip(
            f"{audio.name} is joined from parts of different rates, {rates[0]} and {rates[-1]} Hz; "
            "give each part as a recording of its own"
        )
    samples = parts[0].samples if len(parts) == 1 else np.concatenate([part.samples for part in parts])
    flaw = next((part.flaw for part in parts if part.flaw), "")
    return Sound(samples, rates[0], max(part.num_channels for part in parts), flaw)


class _Decoder:
    def __init__(self, audio: AudioFile, channel: int) -> None:
        self._audio, self._name, self._channel = audio, audio.name, channel

    def parts(self) -> Iterator[Sound]:
        data, part = _after_tag(memoryview(self._audio.data)), None
        while data:
            kind = format_of(data) or ("MP3" if _MP3_FRAME.match(data) else "")
            if part and not kind:
                flaw = f"goes on for {len(data)} bytes after the end that its header gives"
                yield part._replace(samples=part.samples[:0], flaw=flaw)
                return
            part, used = self._wave(data) if kind == "WAV" else self._other(data, kind, part)
            yield part
            data = data[used:]
            while (rest := _after_tag(_after(_TRAILER, data))).nbytes < data.nbytes:
                data = rest

    def _wave(self, data: memoryview) -> tuple[Sound, int]:
        """A part, and how many bytes it takes up."""
        if not (wave := find_wave(data)):
            return self._stream(bytes(data), "WAV")[0], len(data)  # libsndfile forgives more
        code, channels, rate, _, _, bits = struct.unpack("<HHIIHH", wave.format[:16].ljust(16, b"\0"))
        if code == _PCM_IN_WAV and bits == 16 and channels:
            self._require_channel(channels)
            samples = np.frombuffer(wave.samples, "<i2", len(wave.samples) // (2 * channels) * channels)
            sound = Sound(samples[self._channel :: channels], rate, channels)
        else:
            sound = self._stream(wave.mended(), "MP3" if code in _MPEG_IN_WAV else "WAV")[0]
        if wave.missing_bytes:
            flaw = f"is cut short, {wave.missing_bytes} bytes before the end that its header gives"
            sound = sound._replace(flaw=flaw)
        return sound, wave.end

    def _other(self, data: memoryview, kind: str, previous: Sound | None) -> tuple[Sound, int]:
        following = re.compile(STARTS[kind]).search(data, 1) if kind in _DECODED else None
        data = data[: following.start()] if following else data
        if previous and kind == "MP3" and _LAST_FRAME.fullmatch(data) and not re.match(STARTS[kind], data):
            return previous._replace(samples=previous.samples[:0], flaw=_CUT_SHORT), len(data)
        sound, used = self._stream(bytes(data), kind)
        if _lacks_its_end(data, kind, len(sound.samples)):
            sound = sound._replace(flaw=_CUT_SHORT)
        if kind == "MP3" and re.match(STARTS[kind], data):
            used = len(data) - len(_after(_LAST_FRAME, data[used:]))
        return sound, max(used, 1) if kind == "MP3" else len(data)

    def _stream(self, data: bytes, kind: str) -> tuple[Sound, int]:
        """All that libsndfile gives, and how many bytes it has read by then."""
        soundfile, source = library("soundfile"), _Mp3Bytes(data) if kind == "MP3" else _Bytes(data)
        try:
            file = _sequential_file()(source)
        except soundfile.LibsndfileError as error:
            raise Skip(self._why_unreadable(data[:1024], kind, error.error_string)) from None
        with file:
            self._require_channel(file.channels)
            blocks, left, fault = [], file.frames, ""
            while left and not fault:
                # A read that fails does not say how far it got, but the NaNs that remain do.
                block = np.full((min(left, _BLOCK), file.channels), np.nan, np.float32)
                try:
                    count = file.buffer_read_into(block, "float32")
                except soundfile.LibsndfileError as error:
                    count, fault = np.count_nonzero(~np.isnan(block[:, -1])), error.error_string
                if not count:
                    break
                blocks.append(self._scaled(block[:count, self._channel]))
                left -= count
            if fault and source.tell() < len(data):
                raise Skip(f"{self._name} is damaged before byte {source.tell()} ({fault}); {self._advice()}")
            sizes = _OVERSTATED.findall(file.extra_info)
            is_short = 0 < left < _UNKNOWN_LENGTH or any(int(stated) > int(true) for stated, true in sizes)
            samples = np.concatenate(blocks) if blocks else np.zeros(0, np.float32)
            return Sound(
                samples, file.samplerate, file.channels, _CUT_SHORT * bool(fault or is_short)
            ), source.tell()

    def _require_channel(self, count: int) -> None:
        if self._channel >= count:
            raise Skip(f"channel {self._channel} was asked for, but they count from 0 and it has {count}")

    def _scaled(self, samples: np.ndarray) -> np.ndarray:
        if not np.isfinite(peak := float(abs(samples).max())):
            raise Skip(f"{self._name} holds NaN or infinity")
        if peak * FULL_SCALE > LOUDEST:
            raise Skip(
                f"{self._name} holds a sample of {peak:g}, but a file's floats must lie within -1 to 1"
            )
        return samples * np.float32(FULL_SCALE)

    def _why_unreadable(self, head: bytes, kind: str, reason: str) -> str:
        if kind == "SPHERE" and b"shorten" in head:
            return f"{self._name} is compressed SPHERE; {self._advice('sph2pipe -f wav')}"
        if kind in _DECODED:
            problem = f"{kind} that is damaged, cut short or in an unknown encoding ({reason})"
            return f"{self._name} is {problem}; {self._advice()}"
        if kind := kind or ("AAC" if _AAC.match(head) else ""):
            return f"{self._name} is {kind}, which thconv does not decode; {self._advice()}"
        advice = about_bytes("", head)
        if re.match(rb"\S+ RIFF", head):
            advice = "; this is an archive, which is read as ark:FILE"
        elif not advice and _SCP_LINE.match(head):
            advice = "; if it is an scp file, read it as scp:FILE"
        elif not advice and not head.isascii():
            advice = f"; if it is audio in another format, {self._advice()}"
        return f"{self._name} is not audio, such as WAV or FLAC: it starts with {quote(head)}{advice}"

    def _advice(self, program: str = "ffmpeg -i") -> str:
        path = os.path.abspath(self._name) if os.path.isfile(self._name) else "FILE"
        return f"convert it with `{program} {shlex.join([path, os.path.splitext(path)[0] + '.pcm.wav'])}`"


class _Bytes(BytesIO):
    """A damaged header can send libsndfile anywhere. An exception in its callback would print a traceback."""

    def seek(self, offset: int, whence: int = 0, /) -> int:
        with suppress(ValueError, OverflowError):
            super().seek(offset, whence)
        return self.tell()


class _Mp3Bytes(_Bytes):
    """A file that tells its length only before it is read.

    libsndfile asks then. Its MP3 decoder asks later, and would estimate the number of samples from the answer
    and stop there. With no answer it counts them.
    """

    _was_read = False

    def seek(self, offset: int, whence: int = 0, /) -> int:
        return super().seek(0) if whence == SEEK_END and self._was_read else super().seek(offset, whence)

    def readinto(self, buffer: Any, /) -> int:
        self._was_read = True
        return super().readinto(buffer)


@cache
def _sequential_file() -> Any:
    """A SoundFile seeks after every read, unless it says that it cannot."""
    return type("SequentialFile", (library("soundfile").SoundFile,), {"seekable": lambda self: False})


def _after(pattern: re.Pattern[bytes], data: memoryview) -> memoryview:
    return data[found.end() :] if (found := pattern.match(data)) else data


def _after_tag(data: memoryview) -> memoryview:
    """An ID3v2 tag gives its length in digits of seven bits. Some writers add zeros that it leaves out."""
    while tag := ID3_TAG.match(data):
        length = sum(digit << 7 * place for place, digit in enumerate(tag[1][::-1]))
        data = _after(re.compile(rb"(?s)(3DI.{7})?\0*(?=\xff|fLaC|ID3)"), data[tag.end() + length :])
    return data


def _lacks_its_end(data: memoryview, kind: str, num_samples: int) -> bool:
    """For the formats in which libsndfile takes whatever there is for the whole."""
    if kind == "SPHERE" and (stated := re.search(rb"sample_count -i (\d{1,18})", data[:1024])):
        return int(stated[1]) > num_samples
    if kind == "Ogg":  # the last page must be marked as such, and be as long as its table of lengths says
        page = (tail := bytes(data[-1 << 17 :]))[tail.rfind(b"OggS\0") :]
        return len(page) < 27 or not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    return False
