"""One entry of an archive: a key, one whitespace byte, then an object that says if it is binary.

Keys are bytes. In memory they are strings that `os.fsencode` turns back into the same bytes.
"""

import os
import re
from codecs import BOM_UTF8
from typing import Any, Literal, TypeAlias

from ...errors import ThconvError
from .. import native
from ..integers import read_integers
from ..limits import MAX_TOKEN_BYTES
from ..matrices import FLOAT_MATRIX_HEADER, Kind, read_array, read_float_matrix
from ..tokens import BINARY_MARK, Reader
from ..waves import read_audio

# Integers are an alignment. A token is the speaker in an utt2spk line, and tokens are a spk2utt line.
ValueKind: TypeAlias = Kind | Literal["integers", "token", "tokens", "audio"]
Value: TypeAlias = Any  # a float32 or int32 array, a string for a token, a list of them, or an AudioFile

_KEY = re.compile(rb"[^\x00-\x20\x7f]{1,%d}" % MAX_TOKEN_BYTES)
_USUAL_VALUE = re.compile(rb"\0B(%b)" % FLOAT_MATRIX_HEADER)
_USUAL_ENTRY = re.compile(rb"([!-~]{1,%d}) %b" % (MAX_TOKEN_BYTES, _USUAL_VALUE.pattern))
_KEY_RULE = f"1 to {MAX_TOKEN_BYTES} bytes without whitespace or control codes"


def encode_key(key: str) -> bytes:
    data = os.fsencode(key)
    if not _KEY.fullmatch(data):
        raise ThconvError(f"{key[:60]!r} cannot be a key, which is {_KEY_RULE}")
    return data


def array_forms(kind: ValueKind) -> tuple[bool, bool]:
    """Whether binary matrices are of this kind, and whether binary vectors are."""
    return "matrix" in kind, "vector" in kind


def read_usual_entries(reader: Reader, kind: ValueKind) -> list[tuple[str, Value]]:
    """After a binary entry, a batch of those that the C can read without waiting. There may be none."""
    if not (native.binary and reader.binary and any(forms := array_forms(kind))):
        return []
    if reader.is_file:
        descriptor, start = reader.place_in_file
        batch, end = native.binary.read_entries(descriptor, start, *forms)
    else:
        start, (batch, end) = 0, native.binary.split_entries(reader.at_hand, *forms)
    reader.seek(reader.position + end - start)
    return batch


def read_entry(reader: Reader, kind: ValueKind) -> tuple[str, Value] | None:
    """The next key and value, or None at the end of the archive."""
    if "matrix" in kind and (usual := reader.take(_USUAL_ENTRY)):
        key = usual[1].decode()
        reader.context = f"key {key}"
        return key, read_float_matrix(reader, usual[2])
    reader.context = ""
    reader.skip(BOM_UTF8)
    if reader.at_end():
        return None
    word = reader.peek_word()
    if word.startswith(BINARY_MARK) or word == b"[":
        raise reader.error("expected a key, found a bare object; is this a single file, not an archive?")
    if not _KEY.fullmatch(word) or word == b"\x89HDF":
        raise reader.unexpected(f"a key ({_KEY_RULE})")
    key = os.fsdecode(reader.read_bytes(len(word)))
    reader.context = f"key {key}"
    if kind == "integers":
        if reader.peek(1) in b" \t":  # but not the line's end, which is that of an empty vector
            reader.read_bytes(1, "integers after the key")
    elif kind not in ("token", "tokens"):
        reader.read_bytes(1, f"a {kind.replace('audio', 'WAV')} after the key")
    if kind == "audio" and reader.peek(4) != b"RIFF":
        raise reader.unexpected("a WAV after the key (a wav.scp is read as scp:FILE)")
    return key, read_value(reader, kind)


def read_value(reader: Reader, kind: ValueKind) -> Value:
    if "matrix" in kind and (usual := reader.take(_USUAL_VALUE)):
        return read_float_matrix(reader, usual[1])
    if kind == "audio":
        return read_audio(reader)
    if kind == "integers":
        reader.start_object()
        return read_integers(reader)
    if kind != "token" and kind != "tokens":
        reader.start_object()
        try:
            return read_array(reader, kind)
        except ThconvError as error:
            raise error if error.kind else reader.explained(error, "arrays") from None
    line = reader.line_number
    words = reader.read_to_line_end().split()
    if kind == "tokens":
        return list(map(os.fsdecode, words))
    if len(words) != 1:
        raise reader.error(f"expected one word after the key, found {len(words)}", line)
    return os.fsdecode(words[0])
