"""Finding the entries of a table by key: i-vectors, utt2spk, the partners of another table."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any, Self

from ...errors import ThconvError
from ..names import parse_input
from ..tokens import Reader, open_reader
from .entries import Value, ValueKind
from .hdf5 import Hdf5Reader, open_hdf5_reader
from .reading import Entries, archive_entries, can_reread, until_fault
from .script import ScriptLoader, note_files, read_script
from .specifiers import Specifier, parse_rspecifier


class Lookup(Mapping[str, Value]):
    """A table as a mapping. It closes with `with`, or when it is dropped."""

    closer: ExitStack

    @abstractmethod
    def find(self, key: str) -> Value | None: ...

    def __getitem__(self, key: str) -> Value:
        if (value := self.find(key)) is None:
            raise KeyError(key)
        return value

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self.closer.__exit__(*details)


def open_lookup(rspecifier: str, kind: ValueKind = "matrix") -> Lookup:
    form, filename, options, _ = specifier = parse_rspecifier(rspecifier)
    lookup: Lookup
    with ExitStack() as closer:
        if form == "hdf5":
            lookup = _Hdf5Lookup(closer.enter_context(open_hdf5_reader(filename)), kind)
        elif form == "scp":
            loader = ScriptLoader(parse_input(filename).shown, kind, "p" in options)
            lookup = _ScriptLookup(filename, closer.enter_context(closing(loader)))
        else:
            lookup = _ArchiveLookup(
                closer.enter_context(open_reader(filename, detect=False)), specifier, kind
            )
        lookup.closer = closer.pop_all()
    return lookup


class _Hdf5Lookup(Lookup):
    def __init__(self, file: Hdf5Reader, kind: ValueKind) -> None:
        self._file = file
        self._kind = kind

    def find(self, key: str) -> Value | None:
        return self._file.get(key, self._kind)

    def __iter__(self) -> Iterator[str]:
        return iter(self._file)


class _ScriptLookup(Lookup):
    def __init__(self, rxfilename: str, loader: ScriptLoader) -> None:
        self._lines = read_script(rxfilename)
        self._loader = loader
        note_files(iter(self._lines.values()))

    def find(self, key: str) -> Value | None:
        return self._loader.load(self._lines[key]) if key in self._lines else None

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)


class _ArchiveLookup(Lookup):
    """Reads on until the key turns up, and remembers what it passes.

    Of a file it keeps only offsets. Of a pipe it must keep the values, less those that the options
    promise will not be asked for again: `o` (each key once), or `s,cs` (table and requests are sorted).
    """

    def __init__(self, reader: Reader, specifier: Specifier, kind: ValueKind) -> None:
        self._reader = reader
        self._kind = kind
        self._options = specifier.options
        self._keeps_offsets = kind != "token" and can_reread(specifier.filename)
        self._held: dict[str, Value] = {}
        self._last_read = self._last_asked = b""
        entries: Entries = archive_entries(reader, kind)
        self._entries = until_fault(entries) if "p" in self._options else entries

    def find(self, key: str) -> Value | None:
        wanted = os.fsencode(key)
        forgets = {"s", "cs"} <= self._options
        if forgets and wanted < self._last_asked:
            raise ThconvError(f"{self._reader.name} has the option cs, but {key} is asked for out of order")
        self._last_asked = wanted
        while True:
            while forgets and self._held and os.fsencode(oldest := next(iter(self._held))) < wanted:
                del self._held[oldest]
            if key in self._held:
                return self._recall(key)
            if ("s" in self._options and self._last_read > wanted) or not self._read_one():
                return None

    def __iter__(self) -> Iterator[str]:
        while self._read_one():
            pass
        return iter(list(self._held))

    def _read_one(self) -> bool:
        start = self._reader.position
        if (entry := next(self._entries, None)) is None:
            return False
        key, value = entry
        if key in self._held:
            raise self._reader.error("the key has come twice, so the table cannot be looked up")
        if "s" in self._options and os.fsencode(key) < self._last_read:
            raise self._reader.error("the table has the option s, but is not sorted")
        self._last_read = os.fsencode(key)
        self._held[key] = start if self._keeps_offsets else value
        return True

    def _recall(self, key: str) -> Value:
        held = self._held.pop(key) if "o" in self._options else self._held[key]
        if not self._keeps_offsets:
            return held
        resume = self._reader.position
        self._reader.seek(held)
        _, value = next(archive_entries(self._reader, self._kind))
        self._reader.seek(resume)
        return value
