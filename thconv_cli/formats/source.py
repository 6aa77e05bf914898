"""Bytes with look-ahead and a known place, which never waits for more than it was asked for."""

import os
import re
import select
import stat
from collections.abc import Callable
from io import DEFAULT_BUFFER_SIZE, BufferedIOBase
from time import monotonic
from typing import TypeVar

from ..errors import ThconvError
from .limits import MAX_LINE_BYTES, MAX_TOKEN_BYTES
from .signatures import Wanted, identify

_PIECE_BYTES = 1 << 13
_HEADER_BYTES = 1 << 8  # before what is likely to be a large matrix, since what is read ahead is copied twice
_BATCH_BYTES = 1 << 16  # after a small one
_PIPE_BYTES = 1 << 18
_SPACE = re.compile(rb"\s*")
_LINE_END = re.compile(rb"[\r\n]")
_WORD = re.compile(rb"\S*")
_Found = TypeVar("_Found")


class NotYet(Exception):
    """An attempt to read has run out of time."""


class Source:
    """A stream under a name. Faults are placed by line in text, and by byte in binary.

    A file is read by offset and never moved, so other sources, threads and forked processes may share it.
    """

    def __init__(self, stream: BufferedIOBase, name: str, offset: int = 0) -> None:
        self.name = name
        self.binary = False
        self.context = ""  # what is being read, for messages: "key utt1", "component cnn1"
        self._stream = stream
        self.is_file = _is_file(stream)
        self._origin = stream.tell() - offset if self.is_file else 0  # stdin may start anywhere in its file
        self._buffer = self._head = b""
        self._next = 0  # the first unread byte of the buffer
        self._buffer_offset = offset  # where the buffer starts in the stream
        self._lines_dropped: int | None = None if offset else 0  # unknown after a jump or binary data
        self._look_ahead = _HEADER_BYTES
        self._attempt: tuple[float, list[bytes]] | None = None  # its deadline, and what has come during it

    @property
    def position(self) -> int:
        return self._buffer_offset + self._next

    @property
    def place_in_file(self) -> tuple[int, int]:
        """The descriptor of a file, and the offset of the next unread byte."""
        return self._stream.fileno(), self._origin + self.position

    @property
    def at_hand(self) -> memoryview:
        """What has been received but not read."""
        return memoryview(self._buffer)[self._next :]

    @property
    def line_number(self) -> int | None:
        """The line of the next unread byte, or None where lines have no meaning."""
        if self.binary or self._lines_dropped is None:
            return None
        return 1 + self._lines_dropped + self._buffer.count(b"\n", 0, self._next)

    def place(self, line: int | None = None) -> str:
        """The file, what is being read, and `line` if it is given, or else the next unread byte."""
        line = line or self.line_number
        within = f"line {line}" if line else f"byte {self.position}"
        return ", ".join(filter(None, (self.name, self.context, within)))

    def error(self, problem: str, line: int | None = None, kind: str = "") -> ThconvError:
        return self.explained(ThconvError(problem, (self.place(line),), kind=kind))

    def explained(self, error: ThconvError, wanted: Wanted = "") -> ThconvError:
        """The same fault. If the input is a known sort of wrong file, its kind and its advice say so."""
        ahead = self._buffer[self._next : self._next + _PIECE_BYTES]
        if error.kind == "wrong file" or not (found := identify(wanted, self._head, ahead)):
            return error
        return ThconvError(error.problem, error.places, error.advice, "wrong file").advised(found)

    def unexpected(self, wanted: str, found: bytes | None = None) -> ThconvError:
        """The error for finding something else than `wanted`: `found`, or what comes next."""
        if found is None:
            found = self.peek(1)
            found = self._buffer[self._next :].split(b"\n")[0].rstrip() or found
        if not found:
            return self.error(f"expected {wanted}, but the input ends", kind="truncated")
        return self.explained(self.error(f"expected {wanted}, found {quote(found)}"), "object")

    def seek(self, offset: int) -> None:
        if 0 <= offset - self._buffer_offset <= len(self._buffer):
            self._next = offset - self._buffer_offset
        elif self.is_file:
            self._buffer, self._next, self._buffer_offset = b"", 0, offset
        else:
            raise self.error(f"cannot go to byte {offset}")
        self._lines_dropped = None

    def peek(self, count: int) -> bytes:
        """The next `count` bytes, left unread; fewer only at the end of the input."""
        while len(self._buffer) - self._next < count and self._fill():
            pass
        return self._buffer[self._next : self._next + count]

    def skip(self, prefix: bytes) -> bool:
        """Pass over `prefix` if it is next. Waits only while what has arrived agrees with it."""
        while not self._buffer.startswith(prefix, self._next):
            if not prefix.startswith(self._buffer[self._next : self._next + len(prefix)]) or not self._fill():
                return False
        self._next += len(prefix)
        return True

    def take(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        """Pass over `pattern` if it has already arrived: a short cut for the usual form of something."""
        if self._next == len(self._buffer):
            self._fill(self._look_ahead)
        if match := pattern.match(self._buffer, self._next):
            self._next = match.end()
        return match

    def skip_space(self) -> None:
        while True:
            self._next = self._match_end(_SPACE)
            if self._next < len(self._buffer) or not self._fill():
                return

    def peek_word(self) -> bytes:
        """What stands before the next whitespace, left unread. Of a long run, just past the limit."""
        while True:
            end = self._match_end(_WORD)
            word = self._buffer[self._next : end]
            if end < len(self._buffer) or len(word) > MAX_TOKEN_BYTES or not self._fill():
                return word[: MAX_TOKEN_BYTES + 1]

    def read_bytes(self, count: int, what: str = "more data") -> bytes:
        """Exactly `count` bytes. For long runs there is `read_into`."""
        data = self.peek(count)
        self._next += len(data)
        if len(data) < count:
            raise self.unexpected(what)
        return data

    def read_through(self, mark: bytes, limit: int = MAX_LINE_BYTES) -> bytes:
        """Everything up to and with the next `mark`, or up to the end of the input if there is none."""
        pieces, size = [], 0
        while True:
            found = self._buffer.find(mark, self._next)
            end = found + len(mark) if found >= 0 else max(self._next, len(self._buffer) - len(mark) + 1)
            pieces.append(self._buffer[self._next : end])
            size += end - self._next
            self._next = end
            if size > limit:
                line = self.line_number
                start = line and line - sum(piece.count(b"\n") for piece in pieces)
                raise self.error(f"found no {quote(mark)} within the limit of {limit} bytes", start)
            if found >= 0:
                return b"".join(pieces)
            if not self._fill():
                return b"".join(pieces) + self.read_bytes(len(self._buffer) - self._next)

    def read_to_line_end(self) -> bytes:
        """The rest of this line, with its end if it has one. That is a line feed or a carriage return."""
        while not (end := _LINE_END.search(self._buffer, self._next)):
            if (size := len(self._buffer) - self._next) > MAX_LINE_BYTES:
                raise self.error(f"found no end of the line within the limit of {MAX_LINE_BYTES} bytes")
            if not self._fill(max(size, _PIECE_BYTES)):
                return self.read_bytes(size)
        return self.read_bytes(end.end() - self._next)

    def read_lines(self) -> bytes:
        """Some whole lines: from a file all that are at hand, and from a pipe only the next one."""
        text = self.read_through(b"\n")
        if self.is_file and (end := self._buffer.rfind(b"\n", self._next)) >= 0:
            text += self.read_bytes(end + 1 - self._next)
        return text

    def read_into(self, view: memoryview) -> int:
        """Fill `view` straight from the stream. Returns how many bytes came: fewer only at the end."""
        held = self._buffer[self._next : self._next + len(view)]
        count = len(held)
        view[:count] = held
        self._next += count
        self._lines_dropped = None
        self._look_ahead = _HEADER_BYTES if len(view) > _PIECE_BYTES else _BATCH_BYTES
        if count == len(view):
            return count
        self._buffer_offset += self._next
        self._buffer, self._next = b"", 0
        while count < len(view) and (arrived := self._receive_into(view[count:])):
            count += arrived
            self._buffer_offset += arrived
        return count

    def attempt(self, read: Callable[[], _Found], seconds: float, *, rewind: bool = False) -> _Found:
        """What `read()` gives, or NotYet if it would wait for longer than `seconds`.

        If it raises anything, or if `rewind` is set, all that it has read is unread again.
        """
        before = self._buffer, self._next, self._buffer_offset, self._lines_dropped, self.binary
        arrived: list[bytes] = []
        self._attempt = monotonic() + seconds, arrived
        try:
            return read()
        except BaseException:
            rewind = True
            raise
        finally:
            self._attempt = None
            if rewind:
                held, self._next, self._buffer_offset, self._lines_dropped, self.binary = before
                self._buffer = b"".join([held, *arrived])

    def bytes_left(self) -> int | None:
        """How much is unread, if this is a file."""
        if not self.is_file:
            return None
        descriptor, offset = self.place_in_file
        return os.fstat(descriptor).st_size - offset

    def _can_read(self, seconds: float) -> bool:
        try:
            return bool(select.select([self._stream], [], [], seconds)[0])
        except (OSError, ValueError):  # it is in memory
            return True

    def _match_end(self, pattern: re.Pattern[bytes]) -> int:
        match = pattern.match(self._buffer, self._next)
        assert match  # the patterns match an empty run too
        return match.end()

    def _receive(self, size: int) -> bytes:
        """Whatever has arrived, up to `size` bytes. `read1` keeps nothing back that `select` would miss."""
        if self._attempt and not self._can_read(max(0, self._attempt[0] - monotonic())):
            raise NotYet
        try:
            if self.is_file:
                end = self._origin + self._buffer_offset + len(self._buffer)
                return os.pread(self._stream.fileno(), size, end)
            piece = self._stream.read1(size)
        except OSError as error:
            raise self.error(f"cannot read: {error.strerror}") from None
        if self._attempt:
            self._attempt[1].append(piece)
        return piece

    def _receive_into(self, view: memoryview) -> int:
        """The same, when the buffer is empty, and as a rule without a copy."""
        if not self.is_file and (self._attempt or len(view) <= DEFAULT_BUFFER_SIZE):
            piece = self._receive(min(len(view), _PIPE_BYTES))
            view[: len(piece)] = piece
            return len(piece)
        try:
            if self.is_file:
                descriptor, offset = self.place_in_file
                return os.preadv(descriptor, [view], offset)
            return self._stream.readinto1(view)  # which passes its own buffer by, as the view is larger
        except OSError as error:
            raise self.error(f"cannot read: {error.strerror}") from None

    def _fill(self, size: int = _PIECE_BYTES) -> bool:
        """Add whatever has arrived to the buffer, waiting only if nothing has. False at the end."""
        piece = self._receive(size)
        if self._lines_dropped is not None:
            if len(self._head) == self._buffer_offset + len(self._buffer) < _PIECE_BYTES:
                self._head += piece
            line = self.line_number
            self._lines_dropped = line and line - 1
        self._buffer_offset += self._next
        self._buffer, self._next = self._buffer[self._next :] + piece, 0
        return bool(piece)


def _is_file(stream: BufferedIOBase) -> bool:
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:  # it is in memory
        return False


def quote(data: bytes) -> str:
    """The start of some input, fit for a one-line message."""
    length = 40 if data[:40].decode("latin-1").isprintable() else 12
    return repr(data[:length])[1:] + ("..." if len(data) > length else "")
