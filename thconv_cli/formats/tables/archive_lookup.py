"""Looking keys up in an archive, which has no index: it is read as far as is needed."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from io import BufferedReader
from typing import Any

from ...errors import ThconvError
from ..names import parse_input
from ..streams import open_input
from ..tokens import Reader, open_reader
from .entries import Value, ValueKind, read_entry
from .mapping import Lookup
from .reading import Entries, archive_entries, then_close, until_fault
from .specifiers import Specifier


class FileLookup(Lookup):
    """Reads on in an archive until the key turns up, and remembers where the entries that it passes start.

    It needs no lock, which a fork could leave held: threads that read on together note the same offsets.
    """

    def __init__(self, specifier: Specifier, kind: ValueKind) -> None:
        super().__init__()
        self._name = name = parse_input(specifier.filename)
        self._stream: BufferedReader = self._closer.enter_context(open_input(specifier.filename))
        self._stream.seek(0)  # so that every reader counts from the start of the file
        start = name.offset or 0
        self._specifier = specifier._replace(filename=f"{os.path.realpath(name.target)}:{start}")
        self._kind = kind
        self._offsets: dict[str, int] = {}
        self._frontier = start, b""  # the offset of the first unread entry, and the key before it
        self._is_all_read = False

    def __reduce__(self) -> tuple[type, tuple]:
        return FileLookup, (self._specifier, self._kind)

    def find(self, key: str) -> Value | None:
        value = self._read_until(key)
        if value is not None or key not in self._offsets:
            return value
        reader = self._reader_at(self._offsets[key])
        if (entry := read_entry(reader, self._kind)) is None or entry[0] != key:
            raise ThconvError(f"the file has changed since {key} was found in it", (reader.name,))
        return entry[1]

    def __iter__(self) -> Iterator[str]:
        self._read_until(None)
        return iter(self._offsets)

    def __len__(self) -> int:
        self._read_until(None)
        return len(self._offsets)

    def _reader_at(self, offset: int) -> Reader:
        reader = Reader(self._stream, self._name.shown, detect=False)
        if offset:
            reader.seek(offset)
        return reader

    def _read_until(self, wanted: str | None) -> Value | None:
        """Read on until `wanted` has an offset or the file ends. Its value, if that was passed."""
        (start, last), options = self._frontier, self._specifier.options
        if self._is_all_read or wanted in self._offsets:
            return None
        reader = self._reader_at(start)
        for key, value in _as_options_say(archive_entries(reader, self._kind), options):
            _check_turn(reader, options, key, last, is_new=self._offsets.get(key, start) == start)
            self._offsets[key] = start
            start, last = self._frontier = reader.position, os.fsencode(key)
            if key == wanted:
                return value
        self._is_all_read = True
        return None


class PipeLookup(Lookup):
    """Reads on in a pipe until the key turns up, and keeps the values that it passes.

    It forgets those that the options promise will not be asked for again: `o` (each key once), or `s,cs`
    (the table and the requests are sorted). Pickling reads the pipe to its end. So does a fork, if the pipe
    comes from a command, which ends by itself, and if nothing may be forgotten to save memory.
    """

    def __init__(self, specifier: Specifier, kind: ValueKind) -> None:
        super().__init__()
        self._options = specifier.options
        self._forgets = {"s", "cs"} <= self._options
        self._held: dict[str, Value] = {}
        self._last_read = self._last_asked = b""
        self._fault: ThconvError | None = None
        self._lock, self._is_ours = threading.RLock(), True
        self._reader = self._closer.enter_context(open_reader(specifier.filename, detect=False))
        # At its end the command must have succeeded, or the keys that it did not reach would seem absent.
        entries = then_close(archive_entries(self._reader, kind), self._closer)
        self._entries: Entries | None = _as_options_say(entries, self._options)  # None after the last
        self.reads_on_before_fork = parse_input(specifier.filename).kind == "command" and not (
            self._forgets or "o" in self._options
        )
        _pipes[id(self)] = self

    def __exit__(self, *details: Any) -> None:
        self.reads_on_before_fork = False
        super().__exit__(*details)

    def __reduce__(self) -> tuple[type, tuple]:
        with self._lock:
            self.read_all()
            return _HeldLookup, (self._held.copy(),)

    def __contains__(self, key: object) -> bool:
        with self._lock:
            return isinstance(key, str) and self._read_until(key)

    def find(self, key: str) -> Value | None:
        with self._lock:
            if not self._read_until(key):
                return None
            return self._held.pop(key) if "o" in self._options else _own_copy(self._held[key])

    def __iter__(self) -> Iterator[str]:
        with self._lock:
            self.read_all()
            return iter(list(self._held))

    def is_ready(self, within_seconds: float = 0.0) -> bool:
        with self._lock:
            is_open = self._entries and self._is_ours and not self._fault
            return not is_open or self._reader.has_more_soon(within_seconds)

    def read_all(self) -> None:
        with self._lock:
            while self._read_one():
                pass

    def leave_to_parent(self) -> None:
        """After a fork: another thread may have held the lock, and the pipe is not ours to read or close."""
        self._lock, self._is_ours = threading.RLock(), False
        self._closer = ExitStack()

    def _read_until(self, key: str) -> bool:
        wanted = os.fsencode(key)
        if self._forgets and wanted < self._last_asked:
            raise ThconvError(f"{self._reader.name} has the option cs, but {key} is asked for out of order")
        self._last_asked = wanted
        while True:
            while self._forgets and self._held and os.fsencode(oldest := next(iter(self._held))) < wanted:
                del self._held[oldest]
            if key in self._held:
                return True
            if _is_past(self._options, self._last_read, key) or not self._read_one():
                return False

    def _read_one(self) -> bool:
        if self._fault:
            raise self._fault  # or the entries after it would seem to be absent
        if self._entries is None:
            return False
        if not self._is_ours:
            raise ThconvError(
                f"{self._reader.name} is a pipe that another process is reading",
                advice="call len() on the lookup before the fork, or look keys up in a file",
            )
        try:
            if (entry := next(self._entries, None)) is None:
                self._entries = None
                return False
            key, value = entry
            _check_turn(self._reader, self._options, key, self._last_read, is_new=key not in self._held)
        except ThconvError as error:
            self._fault = error
            raise
        self._held[key], self._last_read = value, os.fsencode(key)
        return True


class _HeldLookup(Lookup):
    """The values that a pipe gave."""

    def __init__(self, values: dict[str, Value]) -> None:
        super().__init__()
        self._values = values

    def find(self, key: str) -> Value | None:
        return _own_copy(self._values.get(key))

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)


def _own_copy(value: Value) -> Value:
    """A caller may change what it gets, as it may with a value from a file."""
    return value.copy() if hasattr(value, "copy") else value


def _as_options_say(entries: Entries, options: frozenset[str]) -> Entries:
    return until_fault(entries) if "p" in options else entries


def _is_past(options: frozenset[str], last_read: bytes, wanted: str) -> bool:
    return "s" in options and last_read > os.fsencode(wanted)


def _check_turn(reader: Reader, options: frozenset[str], key: str, last_read: bytes, is_new: bool) -> None:
    if not is_new:
        raise reader.error("the key has come twice, so the table cannot be looked up")
    if _is_past(options, last_read, key):
        raise reader.error("the table has the option s, but is not sorted")


def _read_commands_to_their_ends() -> None:
    for lookup in list(_pipes.values()):
        if lookup.reads_on_before_fork:
            with suppress(ThconvError):  # the lookup raises it again when a key is missed
                lookup.read_all()


def _leave_pipes_to_parent() -> None:
    for lookup in list(_pipes.values()):
        lookup.leave_to_parent()


_pipes: "weakref.WeakValueDictionary[int, PipeLookup]" = weakref.WeakValueDictionary()
os.register_at_fork(before=_read_commands_to_their_ends, after_in_child=_leave_pipes_to_parent)
