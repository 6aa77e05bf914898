"""Writing a table, an entry at a time."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ...errors import ThconvError
from ..claims import may_overwrite, note_use
from ..compression import compress as compress_matrix
from ..matrices import encode_array
from ..names import Filename, parse_output
from ..streams import Output, is_special, open_output, staged
from ..tokens import BINARY_MARK, open_writer
from .entries import encode_key
from .hdf5 import ADDRESS, open_hdf5_writer
from .script import ScriptLine, read_script
from .specifiers import Specifier, parse_wspecifier

log = logging.getLogger(__name__)

# Stores one entry, and returns its address for an scp line. An array without axes is an integer.
_Store: TypeAlias = Callable[[str, np.ndarray], str]


class TableWriter:
    def __init__(self, store: _Store, script: Output | BytesIO | None, live: bool) -> None:
        self._store = store
        self._script = script
        self._live = live

    def write(self, key: str, value: np.ndarray | int) -> None:
        """Add a matrix, a vector or an integer."""
        address = self._store(key, np.asarray(value, np.int32 if isinstance(value, int) else np.float32))
        if self._script:
            self._script.write(os.fsencode(f"{key} {address}\n"))
            if self._live:
                self._script.flush()


@contextmanager
def write_table(wspecifier: str, *, compress: bool = False, streaming: bool = False) -> Iterator[TableWriter]:
    """Open a table for writing. With `streaming` it must be a bare archive, and each entry shows at once.

    A new archive grows in place. One that holds data, and any scp or HDF5 file, is replaced on success.
    But an archive that is read meanwhile is overwritten, if it is certain that no input needs it.
    """
    specifier = parse_wspecifier(wspecifier)
    _check(specifier, wspecifier, streaming)
    binary = "t" not in specifier.options
    live = streaming or _is_read_meanwhile(specifier)
    with ExitStack() as closer:
        # Opened first and so finished last: an scp never lists an archive that is incomplete.
        script = None if specifier.script is None else closer.enter_context(open_output(specifier.script))
        store: _Store
        addresses: Output | BytesIO | None = script
        if specifier.form == "hdf5":
            store = closer.enter_context(open_hdf5_writer(specifier.filename, compress))
        elif specifier.form == "scp":
            lines = read_script(specifier.filename)
            store = partial(_store_as_listed, lines, specifier, closer, binary, compress)
        else:
            in_place = may_overwrite(specifier.filename) and (live or not _holds_data(specifier.filename))
            if live and not in_place:
                log.info(f"An input may still need {specifier.filename}, so it is replaced only at the end")
                if script:  # or its reader would look the new offsets up in the old archive
                    addresses = closer.enter_context(_held_back(script))
            output = closer.enter_context(open_output(specifier.filename, in_place=in_place))
            store = partial(_store_in_archive, output, live, binary, compress)
        yield TableWriter(store, addresses, live)
        if script:
            script.flush()  # if the disk is full, then before the archive that an old scp lists is replaced


@contextmanager
def _held_back(output: Output) -> Iterator[BytesIO]:
    yield (held := BytesIO())
    output.write(held.getvalue())


def _check(specifier: Specifier, text: str, streaming: bool) -> None:
    if streaming and (specifier.form != "ark" or specifier.script is not None):
        raise ThconvError(f"streaming repeats keys, so it writes to ark:FILE alone, not to '{text}'")
    if specifier.script is None:
        return
    if parse_output(specifier.filename).kind != "file":
        raise ThconvError(f"in '{text}' the first name must be a plain file, for the scp to point into")
    if (specifier.form == "hdf5") != bool(ADDRESS.fullmatch(specifier.filename + ":0")):
        raise ThconvError(f"in '{text}': an scp tells HDF5 files from archives by the ending .h5 or .hdf5")


def _is_read_meanwhile(specifier: Specifier) -> bool:
    """Whether each entry must be flushed: someone waits at the end of a pipe, or the option `f` says so."""
    if specifier.options & {"f", "nf"}:
        return "f" in specifier.options
    names = [parse_output(name) for name in (specifier.filename, specifier.script) if name is not None]
    return any(name.kind != "file" or is_special(name.target) for name in names)


def _holds_data(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _store_in_archive(
    output: Output, flush: bool, binary: bool, compress: bool, key: str, value: np.ndarray
) -> str:
    start = encode_key(key) + b" "
    offset = output.position + len(start)
    try:
        output.write(start + BINARY_MARK if binary else start, *_encode(value, binary, compress))
        if flush:
            output.flush()
    except ThconvError as error:
        raise error.at(f"key {key}") from None
    return f"{output.name}:{offset}"


def _store_as_listed(
    lines: dict[str, ScriptLine],
    specifier: Specifier,
    closer: ExitStack,
    binary: bool,
    compress: bool,
    key: str,
    value: np.ndarray,
) -> str:
    """`scp:FILE` as a wspecifier: the scp says where each entry goes. Old files are replaced last."""
    if key in lines:
        target: Filename = lines[key].target
        if (name := parse_output(target)).kind == "file" and _holds_data(name.target):
            note_use(name, writing=True)
            target = Path(closer.enter_context(staged(name.target)))
        with open_writer(target, binary) as writer:
            writer.write_bytes(b"".join(_encode(value, binary, compress)))
    elif "p" not in specifier.options:
        raise ThconvError(f"{specifier.filename} does not say where to write {key}")
    return ""


def _encode(value: np.ndarray, binary: bool, compress: bool) -> Iterable[bytes | memoryview]:
    if value.ndim == 0:
        return [b"\4" + value.astype("<i4").tobytes() if binary else b"%d \n" % value]
    if compress and binary and value.ndim == 2 and value.size:
        return compress_matrix(value)
    return encode_array(value, binary)
