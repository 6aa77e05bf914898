"""Writing a table, an entry at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeAlias

import numpy as np

from ..errors import ThconvError
from .compression import compress as compress_matrix
from .entries import encode_key
from .hdf5 import ADDRESS, open_hdf5_writer
from .names import parse_output
from .script import ScriptLine, read_script
from .specifiers import Specifier, parse_wspecifier
from .streams import Output, open_output
from .tokens import Writer, open_writer

# Stores one entry, and returns its address for an scp line. An array without axes is an integer.
_Store: TypeAlias = Callable[[str, np.ndarray], str]


class TableWriter:
    def __init__(self, store: _Store, script: Output | None) -> None:
        self._store = store
        self._script = script

    def write(self, key: str, value: np.ndarray | int) -> None:
        """Add a matrix, a vector or an integer. It is flushed, unless the table has the option `nf`."""
        encode_key(key)
        address = self._store(key, np.asarray(value, np.int32 if isinstance(value, int) else np.float32))
        if self._script:
            self._script.write(os.fsencode(f"{key} {address}\n"))
            self._script.flush()


@contextmanager
def write_table(wspecifier: str, *, compress: bool = False, streaming: bool = False) -> Iterator[TableWriter]:
    """Open a table for writing. With `streaming` it must be a bare archive, and each entry shows at once.

    A new archive grows in place. One that holds data, and any scp or HDF5 file, is replaced on success.
    """
    specifier = parse_wspecifier(wspecifier)
    _check(specifier, wspecifier, streaming)
    binary = "t" not in specifier.options
    with ExitStack() as closer:
        # Opened first and so finished last: an scp never lists an archive that is incomplete.
        script = None if specifier.script is None else closer.enter_context(open_output(specifier.script))
        store: _Store
        if specifier.form == "hdf5":
            store = closer.enter_context(open_hdf5_writer(specifier.filename, compress)).write
        elif specifier.form == "scp":
            store = partial(_store_as_listed, read_script(specifier.filename), specifier, binary, compress)
        else:
            in_place = streaming or _is_read_meanwhile(specifier) or not _holds_data(specifier.filename)
            output = closer.enter_context(open_output(specifier.filename, in_place=in_place))
            flush = streaming or script is not None or "nf" not in specifier.options
            store = partial(_store_in_archive, output, flush, binary, compress)
        yield TableWriter(store, script)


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
    """Whether the scp goes down a pipe, to someone who will follow its offsets at once."""
    return specifier.script is not None and parse_output(specifier.script).kind != "file"


def _holds_data(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _store_in_archive(
    output: Output, flush: bool, binary: bool, compress: bool, key: str, value: np.ndarray
) -> str:
    try:
        compressed = _compressed(value) if compress and binary else None
        output.write(os.fsencode(key) + b" ")
        offset = output.position
        _write_value(Writer(output, binary), value, compressed)
        if flush:
            output.flush()
    except ThconvError as error:
        raise ThconvError(f"{error} (at key {key})") from None
    return f"{output.name}:{offset}"


def _store_as_listed(
    lines: dict[str, ScriptLine],
    specifier: Specifier,
    binary: bool,
    compress: bool,
    key: str,
    value: np.ndarray,
) -> str:
    """`scp:FILE` as a wspecifier: the scp says where each entry goes."""
    if key in lines:
        with open_writer(lines[key].target, binary) as writer:
            _write_value(writer, value, _compressed(value) if compress and binary else None)
    elif "p" not in specifier.options:
        raise ThconvError(f"{specifier.filename} does not say where to write {key}")
    return ""


def _compressed(value: np.ndarray) -> list[bytes] | None:
    return compress_matrix(value) if value.ndim == 2 and value.size else None


def _write_value(writer: Writer, value: np.ndarray, compressed: list[bytes] | None) -> None:
    if compressed:
        writer.write_bytes(b"".join(compressed))
    elif value.ndim:
        writer.write_array(value)
    else:
        writer.write_int(int(value))
        writer.write_bytes(b"" if writer.binary else b"\n")
