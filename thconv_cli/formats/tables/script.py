"""scp files: a key on each line, then where its object is.

utt1 feats.ark:17
utt2 feats.ark:8042[10:19,0:12]     rows and columns, ends included
utt3 gunzip -c utt3.mat.gz |
utt4 feats.h5:utt4
"""

import logging
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import ThconvError
from .. import native
from ..claims import OutputIsInput, declare_input, note_use
from ..limits import MAX_TOKEN_BYTES
from ..names import Filename, Name, parse_input
from ..ranges import cut_range, split_range
from ..source import quote
from ..streams import open_input
from ..text import lines_of, numbered_blocks
from ..tokens import Reader, open_reader
from . import hdf5
from .entries import Value, ValueKind, array_forms, encode_key, read_value

log = logging.getLogger(__name__)

_KEY_AND_TARGET = re.compile(r"(\S+)\s+(.+)", re.ASCII)
_USUAL_LINES = re.compile(rb"(?:[!-~]{1,%d}+ [!-~]++(?:\n|\Z))++" % MAX_TOKEN_BYTES)
_USUAL_TARGET = re.compile(r"([^:|]+)(?<!\.h5)(?<!\.hdf5):([0-9]{1,18})")  # a byte of an archive
_OPEN_FILES = 32  # a shuffled scp goes to and fro between the archives of all the jobs that wrote it


class ScriptLine(NamedTuple):
    key: str
    target: str  # an extended file name or FILE.h5:dataset, and perhaps a range
    number: int


def script_lines(reader: Reader) -> Iterator[ScriptLine]:
    return chain.from_iterable(script_batches(reader))


def script_batches(reader: Reader) -> Iterator[list[ScriptLine]]:
    """Runs of lines that are two ASCII words each. Any other line comes alone."""
    if reader.binary:
        raise reader.error("expected the lines of an scp file, found a binary object")
    for first, block in numbered_blocks(reader):
        if _USUAL_LINES.fullmatch(text := b"\n".join(block)):
            words = text.decode().split()
            yield list(map(ScriptLine._make, zip(words[::2], words[1::2], count(first), strict=False)))
        else:
            yield from ([_parse(reader, *line)] for line in lines_of(block, first, reader, comments=False))


def _parse(reader: Reader, number: int, text: str) -> ScriptLine:
    if not (words := _KEY_AND_TARGET.match(text)):
        problem = f"expected a key and a file name, found only {quote(os.fsencode(text))}"
        raise reader.explained(reader.error(problem, number), "text")
    try:
        encode_key(words[1])
    except ThconvError as error:
        raise reader.explained(error.at(reader.place(number))) from None
    return ScriptLine(words[1], words[2], number)


def read_script(rxfilename: str) -> dict[str, ScriptLine]:
    """The lines of an scp by key, for looking up."""
    lines: dict[str, ScriptLine] = {}
    with open_reader(rxfilename) as reader:
        for line in script_lines(reader):
            first = lines.setdefault(line.key, line)
            if first is not line:
                raise reader.error(f"the key {line.key} is also on line {first.number}", line.number)
    return lines


def note_files(lines: Iterator[ScriptLine]) -> None:
    """Refuse now, rather than when its turn comes, a listed file that this command is to write."""
    names: set[tuple[Any, str]] = set()
    for line in lines:
        usual = _USUAL_TARGET.fullmatch(line.target)
        names.add(("file", usual[1]) if usual else _locate(line)[0][:2])
    for kind, target in names:
        note_use(Name(kind, target, target), writing=False)


class ScriptLoader:
    """Fetches what the lines of one scp point to. Threads and forked processes may share it.

    Relative paths start at the working directory in which it was made.
    """

    def __init__(self, script_name: str, kind: ValueKind, permissive: bool, folder: str = "") -> None:
        self._script_name = script_name
        self._kind = kind
        self._forms = array_forms(kind)
        self._permissive = permissive
        self._folder = folder or _working_directory()
        self._open = lru_cache(_OPEN_FILES)(partial(_OpenFile, self._folder))

    def __reduce__(self) -> tuple[type, tuple]:
        return ScriptLoader, (self._script_name, self._kind, self._permissive, self._folder)

    def load(self, line: ScriptLine) -> Value | None:
        """The line's object; or None, with a warning, if a permissive table cannot load it."""
        try:
            if usual := _USUAL_TARGET.fullmatch(line.target):
                return self._read_at(usual[1], int(usual[2]))
            name, dataset, spans = _locate(line)
            value = self._fetch(name, dataset)
        except ThconvError as error:
            if not self._permissive or isinstance(error, OutputIsInput):
                raise error.at(self._place(line)).advised(self._advice(line)) from None
            log.warning(error.at(self._place(line)).advised("skipped, since the table is permissive"))
            return None
        return value if spans is None else cut_range(value, spans, self._place(line))

    def load_batch(self, lines: list[ScriptLine]) -> Iterator[tuple[str, Value]]:
        """The entries for one of `script_batches`. The C follows the lines into an open archive."""
        done = 0
        while done < len(lines):
            line = lines[done]
            done += 1
            if (value := self.load(line)) is None:
                continue
            yield line.key, value
            if native.binary and done < len(lines) and (usual := _USUAL_TARGET.fullmatch(line.target)):
                file, prefix = self._open(usual[1]), usual[1] + ":"
                while batch := native.binary.read_listed(file.descriptor, prefix, lines, done, *self._forms):
                    done += len(batch)
                    yield from batch

    def close(self) -> None:
        self._open.cache_clear()

    def _place(self, line: ScriptLine) -> str:
        return f"{self._script_name}, line {line.number}, key {line.key}"

    def _advice(self, line: ScriptLine) -> str:
        with suppress(ThconvError):
            name = _locate(line)[0]
            beside = os.path.join(os.path.dirname(self._script_name), name.target)
            if not os.path.exists(name.target) and os.path.exists(beside):
                return f"an scp's paths are relative to the working directory, so {beside} was not tried"
            if name.offset and os.path.isfile(name.target) and name.offset >= os.path.getsize(name.target):
                return f"the file ends before byte {name.offset}: was it written again after the scp?"
        return ""

    def _fetch(self, name: Name, dataset: str | None) -> Value:
        if dataset:
            file = self._open(name.target, is_hdf5=True)
            return file.handle.require(dataset, self._kind)
        if name.offset is not None:
            return self._read_at(name.target, name.offset)
        declare_input(name)  # a line may name stdin
        rxfilename: Filename = name.target + " |" if name.kind == "command" else name.target
        if name.kind == "file":
            rxfilename = _from_folder(self._folder, name.target)
        with open_reader(rxfilename, detect=False) as reader:
            return read_value(reader, self._kind)

    def _read_at(self, path: str, offset: int) -> Value:
        file = self._open(path)
        usual = native.binary and native.binary.read_value(file.descriptor, offset, *self._forms)
        if usual is not None:
            return usual
        reader = Reader(file.handle, path, detect=False)
        reader.seek(offset)
        return read_value(reader, self._kind)


class _OpenFile:
    """An archive or an HDF5 file. It closes when the last thread that is reading it lets go."""

    def __init__(self, folder: str, path: str, is_hdf5: bool = False) -> None:
        path = _from_folder(folder, path)
        closer = ExitStack()
        opening: Any = hdf5.open_hdf5_reader(path) if is_hdf5 else open_input(Path(path))
        self.handle: Any = closer.enter_context(opening)
        self.descriptor = -1 if is_hdf5 else self.handle.fileno()
        weakref.finalize(self, closer.close)


def _from_folder(folder: str, path: str) -> str:
    """The path as it was written, for the sake of messages, unless the working directory has changed."""
    return path if _working_directory() == folder else os.path.join(folder, path)


def _working_directory() -> str:
    with suppress(OSError):  # it may have been removed, which does no harm to absolute paths
        return os.getcwd()
    return ""


def _locate(line: ScriptLine) -> tuple[Name, str | None, str | None]:
    """The file or command of a line, the dataset if that is an HDF5 file, and the range if there is one."""
    ends_in_key = line.target.endswith(":" + line.key)  # as for HDF5, and a key may look like a range
    target, spans = (line.target, None) if ends_in_key else split_range(line.target)
    if address := hdf5.ADDRESS.fullmatch(target):
        return Name("file", address[1], address[1]), address[2], spans
    return parse_input(target), None, spans
