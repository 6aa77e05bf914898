"""Audio as a table's value. Only its extent is found here; features/recordings.py decodes it.

A WAV is "RIFF", a length, "WAVE", then chunks: a name, a length, and the bytes, padded to an even number.
"""

import re
import sys
from typing import NamedTuple

from .source import Source

_PIECE_BYTES = 1 << 20
_UNKNOWN = 0xFFFFFFFF
_SOX_UNKNOWN = range(0x7FFF0000, 0x80000000)  # it rounds 0x7FFFF000 down to whole samples
_NEXT_ENTRY = re.compile(rb"[^\x00-\x20]+ RIFF[\s\S]{4}WAVE")


class AudioFile(NamedTuple):
    name: str
    data: bytes
    missing_bytes: int = 0  # of the samples that its header announces


def read_audio(source: Source) -> AudioFile:
    """One WAV, which other entries may follow; or else all that is left, whatever its format."""
    source.binary = True
    if not re.fullmatch(rb"RIFF[\s\S]{4}WAVE", source.peek(12)):
        return AudioFile(source.name, b"".join(_pieces(source)))
    header = source.read_bytes(12)
    total = int.from_bytes(header[4:8], "little")
    while len(chunk := b"".join(_pieces(source, 8))) == 8 and not chunk.startswith(b"data"):
        size = int.from_bytes(chunk[4:], "little")
        header += b"".join([chunk, *_pieces(source, size + size % 2)])
    if len(chunk) < 8:
        return AudioFile(source.name, header + chunk)
    size = int.from_bytes(chunk[4:], "little")
    is_open = size in (0, _UNKNOWN) or size in _SOX_UNKNOWN or total in (0, _UNKNOWN)  # written to a pipe
    if is_open and not _NEXT_ENTRY.match(source.peek(512)):
        pieces, missing = _pieces(source), 0
    else:
        pieces = _pieces(source, size)
        missing = size - sum(map(len, pieces))
        _pieces(source, total - len(header) - size)  # padding, and tags that follow the samples
    found = min(sum(map(len, pieces)), _UNKNOWN)
    lengths = [count.to_bytes(4, "little") for count in (min(len(header) + found, _UNKNOWN), found)]
    return AudioFile(
        source.name, b"".join([b"RIFF", lengths[0], header[8:], b"data", lengths[1], *pieces]), missing
    )


def _pieces(source: Source, most: int = sys.maxsize) -> list[memoryview]:
    """Up to `most` bytes. Memory is taken as they come, not as a header claims."""
    pieces = []
    while most > 0:
        piece = memoryview(bytearray(min(most, _PIECE_BYTES)))
        pieces.append(piece[: (count := source.read_into(piece))])
        most = most - count if count == len(piece) else 0
    return pieces
