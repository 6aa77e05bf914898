"""Finding the entries of a table by key: i-vectors, utt2spk, the partners of another table.

Threads and forked processes may share a lookup, and it can be pickled. Files are read by offset, so there is
no position to share. A pipe can be read only once, and by one of them at a time.
"""

import os
from collections.abc import Iterator
from contextlib import closing

from ..names import parse_input
from .archive_lookup import FileLookup, PipeLookup
from .entries import Value, ValueKind
from .hdf5 import open_hdf5_reader
from .mapping import Lookup
from .reading import can_reread
from .script import ScriptLine, ScriptLoader, note_files, read_script
from .specifiers import parse_rspecifier


def open_lookup(rspecifier: str, kind: ValueKind = "matrix") -> Lookup:
    form, filename, options, _ = specifier = parse_rspecifier(rspecifier)
    if form == "hdf5":
        return _Hdf5Lookup(filename, kind)
    if form == "scp":
        lines = read_script(filename)
        note_files(iter(lines.values()))
        return _ScriptLookup(lines, ScriptLoader(parse_input(filename).shown, kind, "p" in options))
    return (FileLookup if can_reread(filename) else PipeLookup)(specifier, kind)


class _Hdf5Lookup(Lookup):
    def __init__(self, path: str, kind: ValueKind) -> None:
        super().__init__()
        self._file = self._closer.enter_context(open_hdf5_reader(path))
        self._path = os.path.realpath(path)
        self._kind = kind

    def __reduce__(self) -> tuple[type, tuple]:
        return _Hdf5Lookup, (self._path, self._kind)

    def find(self, key: str) -> Value | None:
        return self._file.get(key, self._kind)

    def __iter__(self) -> Iterator[str]:
        return iter(self._file)


class _ScriptLookup(Lookup):
    def __init__(self, lines: dict[str, ScriptLine], loader: ScriptLoader) -> None:
        super().__init__()
        self._lines = lines
        self._loader = self._closer.enter_context(closing(loader))

    def __reduce__(self) -> tuple[type, tuple]:
        return _ScriptLookup, (self._lines, self._loader)

    def find(self, key: str) -> Value | None:
        return self._loader.load(self._lines[key]) if key in self._lines else None

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)
