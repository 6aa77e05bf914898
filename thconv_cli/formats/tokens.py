"""Kaldi's stream of tokens, numbers, lists and matrices, in its text and binary forms.

    item        text            binary
    token       <Name>_         the same            (_ is one space)
    int, float  12_             byte 4, then the value; byte 8 for a double
    bool        T_              T
    ints        [_1_2_]         byte 4, a bare count, bare values
    pairs       [_-1,0_1,0_]    the same, with a count of pairs

A binary file starts with the bytes 0 and B. All binary values are little-endian.
"""

import os
import re
import struct
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BytesIO
from typing import Any, Protocol

import numpy as np

from ..errors import ThconvError
from .limits import MAX_ELEMENTS, MAX_TOKEN_BYTES
from .matrices import (
    Kind,
    encode_array,
    format_numbers,
    parse_float,
    read_array,
    read_block,
    read_bracketed,
    read_packed,
    read_stored,
)
from .names import Filename, parse_input
from .ranges import cut_range, split_range
from .source import NotYet, Source
from .streams import open_input, open_output

BINARY_MARK = b"\0B"
_INTEGER = re.compile(rb"[+-]?\d{1,20}")
_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")


class Double(float):
    """A number that is stored in 8 bytes."""


class Reader(Source):
    """Reads the items of an object. Text or binary is detected, unless `detect` is false."""

    def __init__(self, stream: BufferedIOBase, name: str, offset: int = 0, *, detect: bool = True) -> None:
        super().__init__(stream, name, offset)
        if detect:
            self.start_object()

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the input") -> "Reader":
        return cls(BytesIO(data), name)

    def start_object(self) -> None:
        """Read the mark that tells binary from text."""
        self.binary = self.skip(BINARY_MARK)
        if not self.binary:
            self.skip(BOM_UTF8)

    def at_end(self) -> bool:
        """Whether only whitespace is left, which is passed over."""
        self.skip_space()
        return not self.peek(1)

    def has_more_soon(self, within_seconds: float) -> bool:
        """Whether more than whitespace, the end or a fault is here, or comes that soon. Nothing is read."""
        try:
            self.attempt(self.at_end, within_seconds, rewind=True)
        except NotYet:
            return False
        except ThconvError:
            pass  # reading will meet it again
        return True

    def expect_end(self) -> None:
        if not self.at_end():
            raise self.unexpected("the end of the input")

    def peek_token(self) -> str:
        """The next token, left unread; empty at the end. Use it only where a token could stand."""
        self.skip_space()
        return os.fsdecode(self.peek_word())

    def read_token(self, what: str = "a token") -> str:
        self.skip_space()
        word = self.peek_word()
        if not word or _CONTROL.search(word):
            raise self.unexpected(what)
        if len(word) > MAX_TOKEN_BYTES:
            raise self.error(f"expected {what}, found a word past the limit of {MAX_TOKEN_BYTES} bytes")
        self.read_bytes(len(word))
        if self.binary and self.peek(1):
            self.read_bytes(1)  # in text the whitespace stays, so that a fault is placed on this line
        return os.fsdecode(word)

    def accept(self, token: str) -> bool:
        """Read `token` if it is next."""
        return self.peek_token() == token and bool(self.read_token())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(token)

    def read_int(self) -> int:
        if not self.binary:
            return self._int32(os.fsencode(self.read_token("an integer")))
        if not self.skip(b"\4"):
            raise self.unexpected("an integer")
        return int.from_bytes(self.read_bytes(4, "an integer"), "little", signed=True)

    def read_float(self, double: bool = False) -> float:
        """A float or a `Double`, as stored. Text is not rounded, and is a `Double` if `double` says so."""
        if not self.binary:
            word = os.fsencode(self.read_token("a number"))
            if (value := parse_float(word, double)) is None:
                raise self.unexpected("a number" if double else "a float32 number", word)
            return Double(value) if double else value
        for size, layout, kind in ((b"\4", "<f", float), (b"\x08", "<d", Double)):
            if self.skip(size):
                return kind(*struct.unpack(layout, self.read_bytes(size[0], "a number")))
        raise self.unexpected("a number")

    def read_bool(self) -> bool:
        self.skip_space()
        if self.peek(1) not in (b"T", b"F"):
            raise self.unexpected("T or F")
        return self.read_bytes(1) == b"T"

    def read_ints(self) -> tuple[int, ...]:
        if self.binary:
            return tuple(self._read_binary_list(1))
        return tuple(map(self._int32, read_bracketed(self, "a list of integers").split()))

    def read_pairs(self) -> tuple[tuple[int, int], ...]:
        if self.binary:
            values = self._read_binary_list(2)
            return tuple(zip(values[::2], values[1::2], strict=True))
        return tuple(map(self._pair, read_bracketed(self, "a list of pairs").split()))

    def read_vector(self) -> np.ndarray:
        return read_array(self, "vector")

    def read_matrix(self) -> np.ndarray:
        return read_array(self, "matrix")

    def read_doubles(self, kind: Kind) -> np.ndarray:
        """A matrix or vector in float64, with all the precision that is stored."""
        return read_stored(self, kind, np.float64).astype(np.float64, copy=False)

    def read_packed(self) -> np.ndarray:
        return read_packed(self)

    def read_line(self) -> str:
        """The rest of this line, trimmed. There must be one."""
        if not self.peek(1):
            raise self.unexpected("a line of text")
        return os.fsdecode(self.read_through(b"\n").strip())

    def _int32(self, word: bytes) -> int:
        if not _INTEGER.fullmatch(word) or not -(1 << 31) <= int(word) < 1 << 31:
            raise self.unexpected("a 32-bit integer", word)
        return int(word)

    def _pair(self, word: bytes) -> tuple[int, int]:
        first, _, second = word.partition(b",")
        if not (first and second):
            raise self.unexpected("a pair such as -1,0", word)
        return self._int32(first), self._int32(second)

    def _read_binary_list(self, width: int) -> list[int]:
        count = self.read_int()
        if not 0 <= count * width <= MAX_ELEMENTS:
            raise self.error(f"a list claims {count} entries, but may hold 0 to {MAX_ELEMENTS} values")
        return read_block(self, 4 * count * width).view("<i4").tolist()


class Sink(Protocol):
    def write(self, data: bytes | memoryview, /) -> object: ...


class Writer:
    """Writes the items of an object as Kaldi does. A binary one starts with the binary mark.

    While `exact` is set, numbers in text get the digits that restore them.
    """

    def __init__(self, stream: Sink, binary: bool) -> None:
        self.binary = binary
        self.exact = False
        self.write_bytes = stream.write
        if binary:
            self.write_bytes(BINARY_MARK)

    def write_token(self, token: str) -> None:
        self.write_bytes(os.fsencode(token) + b" ")

    def end_line(self) -> None:
        if not self.binary:
            self.write_bytes(b"\n")

    def write_int(self, value: int) -> None:
        self.write_bytes(struct.pack("<bi", 4, value) if self.binary else b"%d " % value)

    def write_float(self, value: float, double: bool = False) -> None:
        number = np.array(value, "<f8" if double else "<f4")
        if self.binary:
            self.write_bytes(bytes([number.itemsize]) + number.tobytes())
        else:
            self.write_bytes(format_numbers(b"%.7g ", number, self.exact))

    def write_bool(self, value: bool) -> None:
        self.write_bytes((b"T" if value else b"F") + (b"" if self.binary else b" "))

    def write_ints(self, values: Iterable[int]) -> None:
        self._write_list(np.array(list(values), "<i4").reshape(-1, 1), b"%d ")

    def write_pairs(self, pairs: Iterable[tuple[int, int]]) -> None:
        self._write_list(np.array(list(pairs), "<i4").reshape(-1, 2), b"%d,%d ")

    def write_array(self, array: np.ndarray, double: bool = False) -> None:
        """A matrix or a vector, by its number of axes."""
        for piece in encode_array(array, self.binary, "<f8" if double else "<f4", self.exact):
            self.write_bytes(piece)

    write_matrix = write_vector = write_array

    def _write_list(self, entries: np.ndarray, entry_format: bytes) -> None:
        if self.binary:
            self.write_int(len(entries))
            self.write_bytes(entries.tobytes())
        else:
            self.write_bytes(b"[ " + entry_format * len(entries) % tuple(entries.ravel().tolist()) + b"]\n")


@contextmanager
def open_reader(rxfilename: Filename, *, detect: bool = True) -> Iterator[Reader]:
    name = parse_input(rxfilename)
    with open_input(rxfilename) as stream:
        yield Reader(stream, name.shown, name.offset or 0, detect=detect)


@contextmanager
def open_writer(wxfilename: Filename, binary: bool = True) -> Iterator[Writer]:
    with open_output(wxfilename) as output:
        yield Writer(output, binary)


def load_one(rxfilename: Filename, read: Callable[[Reader], Any]) -> Any:
    """The one object in a file. Only `file:offset` may have more after it.

    As in Kaldi, the name of a matrix may end in a range.
    """
    name, spans = split_range(rxfilename) if isinstance(rxfilename, str) else (rxfilename, None)
    with open_reader(name) as reader:
        found = read(reader)
        if parse_input(name).offset is None:
            reader.expect_end()
    return found if spans is None else cut_range(found, spans, reader.name)


def load_array(rxfilename: Filename, kind: Kind = "matrix") -> np.ndarray:
    return load_one(rxfilename, lambda reader: read_array(reader, kind))


def save_array(array: np.ndarray, wxfilename: Filename, binary: bool = True) -> None:
    with open_writer(wxfilename, binary) as writer:
        writer.write_array(array)
