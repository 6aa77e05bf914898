"""Tables of decoding graphs, whose entries are passed on as bytes and never interpreted.

A binary entry is an OpenFst vector FST: a header, then for each state its final weight, a count and that many
arcs. A text entry is a line for each arc or final state, and then an empty line.
"""

import logging
import os
import struct
from collections.abc import Generator
from typing import IO

from ...errors import ThconvError, located
from ..streams import open_input
from ..tokens import open_reader
from .script import script_lines
from .specifiers import parse_rspecifier

log = logging.getLogger(__name__)

_START = b"\xd6\xfd\xb2\x7e\6\0\0\0vector\x08\0\0\0standard"  # the magic number, and the two types
_HEADER = struct.Struct("<iiQqqq")  # version, flags, properties, start, and the numbers of states and arcs
_STATE = struct.Struct("<fq")
_SYMBOLS = struct.Struct("<qq")  # the next free number, and how many there are
_LENGTH = struct.Struct("<i")
_ARC_BYTES = 16
_MOST_BYTES = 1 << 31  # of one read: a count that needs more is damaged


def read_graphs(rspecifier: str) -> Generator[tuple[str, bytes], None, None]:
    """Each key with its graph, as that would follow the key and a space in an archive."""
    form, filename, options, _ = parse_rspecifier(rspecifier)
    if form == "scp":
        with open_reader(filename, detect=False) as script:
            for line in script_lines(script):
                try:
                    with located(f"{line.key} in {rspecifier}"), open_input(line.target) as stream:
                        graph = _read_graph(stream)
                except ThconvError as error:
                    _pass_over(error, options)
                else:
                    yield line.key, graph
        return
    with open_input(filename) as stream:
        try:
            while key := _read_key(stream):
                with located(f"{key} in {rspecifier}"):
                    graph = _read_graph(stream)
                yield key, graph
        except ThconvError as error:
            _pass_over(error, options)


def _pass_over(error: ThconvError, options: frozenset[str]) -> None:
    if "p" not in options:
        raise error
    log.warning(error.advised("it is passed over, since the table is permissive"))


def _read_key(stream: IO[bytes]) -> str:
    key = bytearray()
    while (byte := stream.read(1)) and not (key and byte.isspace()):
        key += byte.strip()
    return os.fsdecode(bytes(key))


def _read_graph(stream: IO[bytes]) -> bytes:
    data = bytearray()

    def take(count: int) -> bytes:
        if not 0 <= count < _MOST_BYTES or len(piece := stream.read(count)) < count:
            raise ThconvError("the graph is truncated or damaged")
        data.extend(piece)
        return piece

    if take(1).isspace():
        if not data.endswith(b"\n"):
            stream.readline()
        lines = iter(lambda: stream.readline().strip(), b"")
        return b"\n".join([b"", *lines, b"\n"])
    take(len(_START) - 1)
    if data != _START:
        raise ThconvError("expected a graph: a vector FST with standard arcs")
    _, flags, _, _, num_states, _ = _HEADER.unpack(take(_HEADER.size))
    for _ in range((flags & 3).bit_count()):  # symbol tables, of inputs and of outputs
        take(_LENGTH.size)  # a magic number
        take(*_LENGTH.unpack(take(_LENGTH.size)))  # a name
        for _ in range(_SYMBOLS.unpack(take(_SYMBOLS.size))[1]):
            take(_LENGTH.unpack(take(_LENGTH.size))[0] + 8)  # a symbol and its number
    for _ in range(num_states):
        take(_STATE.unpack(take(_STATE.size))[1] * _ARC_BYTES)
    return bytes(data)
