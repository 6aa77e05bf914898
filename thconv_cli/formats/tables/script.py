"""scp files: a key on each line, then where its object is.

utt1 feats.ark:17
utt2 feats.ark:8042[10:19,0:12]     rows and columns, ends included
utt3 gunzip -c utt3.mat.gz |
utt4 feats.h5:utt4
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import ThconvError
from ..claims import OutputIsInput, declare_input, note_use
from ..names import Name, parse_input
from ..ranges import cut_range, split_range
from ..source import quote
from ..text import numbered_lines
from ..tokens import Reader, open_reader
from . import hdf5
from .entries import Value, ValueKind, encode_key, read_value

log = logging.getLogger(__name__)

_KEY_AND_TARGET = re.compile(r"(\S+)\s+(.+)", re.ASCII)


class ScriptLine(NamedTuple):
    key: str
    target: str  # an extended file name or FILE.h5:dataset, and perhaps a range
    number: int


def script_lines(reader: Reader) -> Iterator[ScriptLine]:
    if reader.binary:
        raise reader.error("expected the lines of an scp file, found a binary object")
    for number, text in numbered_lines(reader, comments=False):
        if not (words := _KEY_AND_TARGET.match(text)):
            problem = f"expected a key and a file name, found only {quote(os.fsencode(text))}"
            raise reader.explained(reader.error(problem, number), "text")
        line = ScriptLine(words[1], words[2], number)
        try:
            encode_key(line.key)
        except ThconvError as error:
            raise reader.explained(error.at(reader.place(number))) from None
        yield line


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
    for name in {_locate(line)[0]._replace(shown="", offset=None) for line in lines}:
        note_use(name._replace(shown=name.target), writing=False)


class ScriptLoader:
    """Fetches what the lines of one scp point to. The last file stays open, as most lines share theirs."""

    def __init__(self, script_name: str, kind: ValueKind, permissive: bool) -> None:
        self._script_name = script_name
        self._kind = kind
        self._permissive = permissive
        self._closer = ExitStack()
        self._path: str | None = None
        self._file: Any = None  # a Reader, or an Hdf5Reader

    def load(self, line: ScriptLine) -> Value | None:
        """The line's object; or None, with a warning, if a permissive table cannot load it."""
        try:
            name, dataset, spans = _locate(line)
            value = self._fetch(name, dataset)
        except ThconvError as error:
            if not self._permissive or isinstance(error, OutputIsInput):
                raise error.at(self._place(line)).advised(self._advice(line)) from None
            log.warning(error.at(self._place(line)).advised("skipped, since the table is permissive"))
            return None
        return value if spans is None else cut_range(value, spans, self._place(line))

    def close(self) -> None:
        self._path = None
        self._closer.close()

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
        if dataset is None and name.offset is None:
            declare_input(name)  # a line may name stdin
            rxfilename = name.target + " |" if name.kind == "command" else name.target
            with open_reader(rxfilename, detect=False) as reader:
                return read_value(reader, self._kind)
        if name.target != self._path:
            self.close()
            self._file = self._closer.enter_context(
                hdf5.open_hdf5_reader(name.target)
                if dataset
                else open_reader(Path(name.target), detect=False)
            )
            self._path = name.target
        if dataset:
            return self._file.require(dataset, self._kind)
        self._file.seek(name.offset)
        return read_value(self._file, self._kind)


def _locate(line: ScriptLine) -> tuple[Name, str | None, str | None]:
    """The file or command of a line, the dataset if that is an HDF5 file, and the range if there is one."""
    ends_in_key = line.target.endswith(":" + line.key)  # as for HDF5, and a key may look like a range
    target, spans = (line.target, None) if ends_in_key else split_range(line.target)
    if address := hdf5.ADDRESS.fullmatch(target):
        return Name("file", address[1], address[1]), address[2], spans
    return parse_input(target), None, spans
