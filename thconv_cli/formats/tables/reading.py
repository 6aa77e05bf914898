"""Reading a table from its first entry to its last."""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from inspect import GEN_CLOSED, getgeneratorstate
from operator import length_hint
from typing import Any, Self, TypeAlias

from ...errors import ThconvError
from ..claims import OutputIsInput, has_files_to_protect, note_hidden_inputs
from ..names import parse_input
from ..source import NotYet
from ..streams import is_special
from ..tokens import Reader, open_reader
from .entries import Value, ValueKind, read_entry, read_usual_entries
from .hdf5 import open_hdf5_reader
from .script import ScriptLoader, note_files, script_batches, script_lines
from .specifiers import Specifier, parse_rspecifier

log = logging.getLogger(__name__)

Entries: TypeAlias = Generator[tuple[str, Value], None, None]


class Table:
    """The (key, value) entries of an open table, to be walked once. It closes at its end, or with `with`.

    The walk ends only when the input is known to be whole: a command that fed it has exited with 0.
    """

    def __init__(
        self,
        name: str,
        specifier: Specifier,
        entries: Entries,
        closer: ExitStack,
        read_ahead: Callable[[float], object] | None = None,
    ) -> None:
        self.name = name
        self.listeners: list[Callable[[str | None], None]] = []  # told each key, then None at the end
        self._specifier = specifier
        self._entries = entries
        self._closer = closer
        self._read_ahead = read_ahead

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self._entries.close()
        self._closer.__exit__(*details)

    def __next__(self) -> tuple[str, Value]:
        return next(iter(self))

    def __iter__(self) -> Iterator[tuple[str, Value]]:
        for entry in self._entries:
            if self.listeners:
                for listener in self.listeners:
                    listener(entry[0])
            yield entry
        for listener in self.listeners:
            listener(None)

    def is_ready(self, within_seconds: float = 0.0) -> bool:
        """Whether the whole of the next entry, the end or a fault is here, or comes that soon.

        A file is always ready. An scp is ready when its next line has come.
        """
        try:
            if self._read_ahead and getgeneratorstate(self._entries) != GEN_CLOSED:
                self._read_ahead(within_seconds)
        except NotYet:
            return False
        except ThconvError:
            pass  # the walk will meet it again
        return True

    def count(self) -> int | None:
        """The number of entries, if that can be known without reading them."""
        form, filename = self._specifier[:2]
        with suppress(ThconvError):  # the walk will report the fault in its place
            if form == "hdf5":
                with open_hdf5_reader(filename) as file:
                    return sum(1 for _ in file)
            if form == "scp" and can_reread(filename):
                with open_reader(filename) as reader:
                    return sum(1 for _ in script_lines(reader))
        return None


def read_table(rspecifier: str, kind: ValueKind = "matrix") -> Table:
    """Open a table. Nothing is waited for until its first entry is asked for."""
    specifier = parse_rspecifier(rspecifier)
    permissive = "p" in specifier.options
    if specifier.form == "scp" and not can_reread(specifier.filename):
        note_hidden_inputs()
    elif specifier.form == "scp" and has_files_to_protect():
        with open_reader(specifier.filename) as script:
            note_files(script_lines(script))
    closer, reader = ExitStack(), None
    read_ahead: Callable[[float], object] | None = None
    if specifier.form == "hdf5":
        file = closer.enter_context(open_hdf5_reader(specifier.filename))
        entries: Entries = ((key, file.require(key, kind)) for key in file)
    else:
        reader = closer.enter_context(open_reader(specifier.filename, detect=False))
        if specifier.form == "scp":
            entries = _script_entries(reader, kind, permissive)
            read_ahead = partial(_await_line, reader)
        else:
            archive = _Archive(reader, kind)
            entries, read_ahead = archive.entries(), archive.read_ahead
    entries = then_close(entries, closer)
    if permissive and specifier.form != "scp":
        entries = until_fault(entries)
    return Table(rspecifier, specifier, entries, closer, None if reader and reader.is_file else read_ahead)


def can_reread(rxfilename: str) -> bool:
    name = parse_input(rxfilename)
    return name.kind == "file" and not is_special(name.target)


def archive_entries(reader: Reader, kind: ValueKind) -> Entries:
    while entry := read_entry(reader, kind):
        yield entry


class _Archive:
    """The general reader takes turns with the short cut, and only it waits or reports a fault."""

    def __init__(self, reader: Reader, kind: ValueKind) -> None:
        self._reader = reader
        self._kind = kind
        self._batch: Iterator[tuple[str, Value]] = iter(())  # being walked
        self._next_batch: list[tuple[str, Value]] | None = None  # if it has been read ahead

    def entries(self) -> Entries:
        while batch := self._read_batch() if self._next_batch is None else self._next_batch:
            self._batch, self._next_batch = iter(batch), None
            yield from self._batch

    def read_ahead(self, seconds: float) -> None:
        if self._next_batch is None and not length_hint(self._batch):
            self._next_batch = self._reader.attempt(self._read_batch, seconds)

    def _read_batch(self) -> list[tuple[str, Value]]:
        if batch := read_usual_entries(self._reader, self._kind):
            return batch
        return [entry] if (entry := read_entry(self._reader, self._kind)) else []


def _await_line(reader: Reader, seconds: float) -> None:
    reader.attempt(lambda: reader.at_end() or reader.read_through(b"\n"), seconds, rewind=True)


def until_fault(entries: Entries) -> Entries:
    """A permissive archive: it ends, with a warning, at the first entry that cannot be read."""
    try:
        yield from entries
    except OutputIsInput:
        raise
    except ThconvError as error:
        log.warning(error.advised("the table ends here, since it is permissive"))


def _script_entries(reader: Reader, kind: ValueKind, permissive: bool) -> Entries:
    with closing(ScriptLoader(reader.name, kind, permissive)) as loader:
        for lines in script_batches(reader):
            yield from loader.load_batch(lines)


def then_close(entries: Entries, closer: ExitStack) -> Entries:
    """Close the input within the walk, so that a failed command is seen before any output is finished."""
    with closer:
        yield from entries
