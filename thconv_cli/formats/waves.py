"""Audio as a table's value. Only its extent and its format are found here; features/decoding.py decodes it.

A WAV is "RIFF", a length, "WAVE", then chunks: a name, a length, and the bytes, padded to an even number.
"""

import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .source import Source

_PIECE_BYTES = 1 << 20
_UNKNOWN = 0xFFFFFFFF
_SOX_UNKNOWN = range(0x7FFF0000, 0x80000000)  # it rounds 0x7FFFF000 down to whole samples
_CHUNK = re.compile(rb"(?s)(?!RIFF)([ -~]{4})(.{4})")

# How a file of each format starts. Each pattern is too long to occur by chance within audio.
STARTS = {
    name: b"(?s)" + pattern
    for name, pattern in {
        "WAV": rb"RIFF.{4}WAVE",
        "RF64": rb"RF64.{4}WAVE",
        "Wave64": rb"riff\x2e\x91\xcf\x11\xa5\xd6",
        "AIFF": rb"FORM.{4}AIF[FC]",
        "AU": rb"\.snd\0\0.{6}\0\0\0",
        "CAF": rb"caff\0\x01\0\0",
        "SPHERE": rb"NIST_1A\n",
        "FLAC": rb"fLaC[\0\x80]\0\0\x22",
        "Ogg": rb"OggS\0\x02",
        "MP3": rb"\xff[\xe0-\xff].{4}\0{7,32}(Xing|Info)",
        "MP4 or M4A": rb"\0\0..ftyp",
        "WebM or Matroska": rb"\x1a\x45\xdf\xa3.{1,8}\x42",
        "AVI": rb"RIFF.{4}AVI ",
        "WMA": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
        "AMR": rb"#!AMR[\n-]",
        "WavPack": rb"wvpk.{5}\x04",
        "Monkey's Audio": rb"MAC .\x0f",
        "FLV": rb"FLV\x01.\0\0\0",
    }.items()
}
ID3_TAG = re.compile(rb"(?s)ID3[\x02-\x04]\0.([\0-\x7f]{4})")
_ENTRY = rb" RIFF[\s\S]{4}WAVE"


class AudioFile(NamedTuple):
    name: str
    data: bytes


class Wave(NamedTuple):
    format: bytes  # the content of the chunk "fmt "
    header: bytes  # the chunks before "data"
    samples: memoryview
    missing_bytes: int  # of the samples that its header announces
    end: int  # in the file, after any chunks that follow the samples

    def mended(self) -> bytes:
        """As a file whose lengths are true."""
        padding = bytes(len(self.samples) % 2)
        sizes = len(self.header) + len(self.samples) + len(padding) + 12, len(self.samples)
        total, size = (min(one, _UNKNOWN).to_bytes(4, "little") for one in sizes)
        return b"".join([b"RIFF", total, b"WAVE", self.header, b"data", size, self.samples, padding])


def format_of(data: bytes | memoryview) -> str:
    """The name of the format that these bytes start a file of, or nothing."""
    found = next((name for name, start in STARTS.items() if re.match(start, data)), "")
    return found or ("MP3" if ID3_TAG.match(data) else "")


def read_audio(source: Source) -> AudioFile:
    """All of a file, whatever its format; or one WAV within an archive, which must be whole."""
    source.binary = True
    if not source.position or (source.peek(12)[11:] and not re.match(STARTS["WAV"], source.peek(12))):
        return AudioFile(source.name, _read(source))
    pieces = [_exactly(source, 12), _exactly(source, 8)]
    while not pieces[-1].startswith(b"data"):
        pieces += [_exactly(source, _padded(pieces[-1][4:])), _exactly(source, 8)]
    total, size = _number(pieces[0][4:8]), _number(pieces[-1][4:])
    if not _is_open(total, size):
        trailer = total + 8 - sum(map(len, pieces)) - size  # padding, and tags that follow the samples
        return AudioFile(source.name, b"".join([*pieces, _exactly(source, size), _read(source, trailer)]))
    is_empty = re.match(rb"[^\x00-\x20]+" + _ENTRY, source.peek(512))
    samples = b"" if is_empty else _read(source)
    if re.search(_ENTRY, samples):
        raise source.error("this WAV's header gives no length, so it takes in the entries after it").advised(
            "list the recordings in a wav.scp instead"
        )
    return AudioFile(source.name, b"".join([*pieces, samples]))


def find_wave(data: memoryview) -> Wave | None:
    """The WAV at the start of these bytes, or None if they end before its samples."""
    format_ = b""
    for name, start, size in _chunks(data, 12):
        if name == b"fmt ":
            format_ = bytes(data[start : start + size])
        elif name == b"data":
            break
    else:
        return None
    if _is_open(_number(data[4:8]), size):
        following = re.compile(STARTS["WAV"]).search(data, start)
        size = (following.start() if following else len(data)) - start
    end = start + size + (size % 2 and not re.match(STARTS["WAV"], data[start + size :]))
    for _, first, length in _chunks(data, end):
        if first + length <= len(data):
            end = first + length + length % 2
    samples = data[start : start + size]
    return Wave(format_, bytes(data[12 : start - 8]), samples, size - len(samples), end)


def _chunks(data: memoryview, position: int) -> Iterator[tuple[bytes, int, int]]:
    """The name of each chunk, and the start and the length of its content."""
    while found := _CHUNK.match(data, position):
        yield found[1], found.end(), _number(found[2])
        position = found.end() + _padded(found[2])


def _number(data: bytes | memoryview) -> int:
    return int.from_bytes(data, "little")


def _padded(length: bytes) -> int:
    return _number(length) + _number(length) % 2


def _is_open(total: int, size: int) -> bool:
    """Whether these are the lengths of a WAV that was written to a pipe, and so runs to the end."""
    return size in (0, _UNKNOWN) or size in _SOX_UNKNOWN or total in (0, _UNKNOWN)


def _exactly(source: Source, count: int) -> bytes:
    if len(data := _read(source, count)) < count:
        raise source.error("the archive is cut short: it ends within this WAV", kind="truncated")
    return data


def _read(source: Source, most: int = sys.maxsize) -> bytes:
    """Up to `most` bytes. Memory is taken as they come, not as a header claims."""
    pieces = []
    while most > 0:
        left = source.bytes_left()
        piece = np.empty(min(most, _PIECE_BYTES if left is None else left + 1), np.uint8).data
        pieces.append(piece[: (count := source.read_into(piece))])
        most = most - count if count == len(piece) else 0
    return b"".join(pieces)
