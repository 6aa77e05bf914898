"""One entry of an archive: a key, one whitespace byte, then an object that says if it is binary.

Keys are bytes. In memory they are strings that `os.fsencode` turns back into the same bytes.
"""

import os
import re
from codecs import BOM_UTF8
from typing import Any, Literal, TypeAlias

from ..errors import ThconvError
from .limits import MAX_TOKEN_BYTES
from .matrices import Kind, read_array
from .tokens import BINARY_MARK, Reader

ValueKind: TypeAlias = Kind | Literal["token"]  # a token is the speaker in an utt2spk line
Value: TypeAlias = Any  # a float32 array, or a string for a token

_KEY = re.compile(rb"[^\x00-\x20\x7f]{1,%d}" % MAX_TOKEN_BYTES)
_USUAL_KEY = re.compile(rb"([!-~]{1,%d}) \0B" % MAX_TOKEN_BYTES)  # with the start of a binary object
_KEY_RULE = f"1 to {MAX_TOKEN_BYTES} bytes without whitespace or control codes"


def encode_key(key: str) -> bytes:
    data = os.fsencode(key)
    if not _KEY.fullmatch(data):
        raise ThconvError(f"{key[:60]!r} cannot be a key, which is {_KEY_RULE}")
    return data


def read_entry(reader: Reader, kind: ValueKind) -> tuple[str, Value] | None:
    """The next key and value, or None at the end of the archive."""
    reader.context = ""
    if kind != "token" and (usual := reader.take(_USUAL_KEY)):
        key = usual[1].decode()
        reader.context, reader.binary = f"key {key}", True
        return key, read_array(reader, kind)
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
    if kind != "token":
        reader.read_bytes(1, f"a {kind} after the key")
    return key, read_value(reader, kind)


def read_value(reader: Reader, kind: ValueKind) -> Value:
    if kind != "token":
        reader.start_object()
        return read_array(reader, kind)
    line = reader.line_number
    words = reader.read_through(b"\n").split()
    if len(words) != 1:
        raise reader.error(f"expected one word after the key, found {len(words)}", line)
    return os.fsdecode(words[0])
