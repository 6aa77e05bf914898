"""Opening a table for writing: where its entries go, and when its files are replaced."""

import logging
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np

from ...errors import ThconvError
from .. import native
from ..claims import may_overwrite, note_use
from ..compression import compress as compress_matrix
from ..integers import encode_integers
from ..matrices import encode_array
from ..names import Filename, parse_output
from ..output import Output
from ..replacing import all_or_nothing, staged
from ..streams import is_special, open_output, output_status
from ..tokens import BINARY_MARK, open_writer
from .entries import encode_key
from .hdf5 import ADDRESS, open_hdf5_writer
from .script import ScriptLine, read_script
from .specifiers import Specifier, parse_wspecifier
from .writers import FloatArchiveWriter, Script, Store, TableWriter, WrittenKind

log = logging.getLogger(__name__)


@contextmanager
def write_table(
    wspecifier: str,
    *,
    kind: WrittenKind = "matrix or vector",
    compress: bool = False,
    streaming: bool = False,
    borrow: bool = False,
) -> Iterator[TableWriter]:
    """Open a table for writing. With `streaming` it must be a bare archive, and each entry shows at once.

    A new archive grows in place. One that holds data, and any scp or HDF5 file, is replaced on success.
    But an archive that is read meanwhile is overwritten, if it is certain that no input needs it.
    With `borrow` the caller promises never to change an array that it has written, which saves a copy.
    """
    specifier = parse_wspecifier(wspecifier)
    _check(specifier, wspecifier, streaming)
    binary = "t" not in specifier.options
    with ExitStack() as closer:
        # Opened first and so finished last: an scp never lists an archive that is incomplete.
        addresses = None if specifier.script is None else closer.enter_context(open_output(specifier.script))
        script = Script(addresses) if addresses else None
        store: Store
        output = None
        if specifier.form == "hdf5":
            store = closer.enter_context(open_hdf5_writer(specifier.filename, compress))
        elif specifier.form == "scp":
            lines = read_script(specifier.filename)
            store = partial(_store_as_listed, lines, specifier, closer, binary, compress)
        else:
            in_place = _grows_in_place(specifier, streaming)
            if addresses and not in_place and _is_stream(specifier.script):
                # Or else its reader would look the new offsets up in the old archive.
                script = Script(closer.enter_context(_held_back(addresses)))
            output = closer.enter_context(open_output(specifier.filename, in_place=in_place))
            store = partial(_store_in_archive, output, binary, compress)
        if streaming or _flushes_each(specifier):
            for stream in filter(None, (output, addresses)):
                stream.flush_each_write()
        store = partial(script.after, store) if script else store
        if output and native.binary and binary and not compress and kind != "integers":
            yield FloatArchiveWriter(store, output, native.binary.entry_header, script, borrow)
        else:
            yield TableWriter(store, kind)
        with all_or_nothing():
            closer.close()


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


def _flushes_each(specifier: Specifier) -> bool:
    """Whether someone may be waiting for each entry, or the option `f` says so."""
    if specifier.options & {"f", "nf"}:
        return "f" in specifier.options
    return _is_stream(specifier.filename) or _is_stream(specifier.script)


def _grows_in_place(specifier: Specifier, streaming: bool) -> bool:
    if not _holds_data(specifier.filename):
        return True
    if not (streaming or _is_read_meanwhile(specifier)):
        return False
    if not (is_safe := may_overwrite(specifier.filename)):
        log.info(f"An input may still need {specifier.filename}, so it is replaced only at the end")
    return is_safe


def _is_read_meanwhile(specifier: Specifier) -> bool:
    """Whether an archive is read as it grows: the option `f` says so, or its scp goes down a pipeline."""
    if specifier.options & {"f", "nf"}:
        return "f" in specifier.options
    status = None if specifier.script is None else output_status(specifier.script)
    return bool(status and stat.S_IFMT(status.st_mode) in (stat.S_IFIFO, stat.S_IFSOCK))


def _is_stream(wxfilename: str | None) -> bool:
    """Whether what is written is seen at once, rather than being renamed into place or thrown away."""
    if wxfilename is None:
        return False
    name, status = parse_output(wxfilename), output_status(wxfilename)
    if status and os.path.samestat(status, os.stat(os.devnull)):
        return False
    return name.kind != "file" or is_special(name.target)


def _holds_data(wxfilename: str) -> bool:
    is_plain = parse_output(wxfilename).kind == "file" and not is_special(wxfilename)
    return is_plain and os.path.isfile(wxfilename) and os.path.getsize(wxfilename) > 0


def _store_in_archive(output: Output, binary: bool, compress: bool, key: str, value: np.ndarray) -> str:
    start = encode_key(key) + b" "
    offset = output.position + len(start)
    try:
        output.write(start + BINARY_MARK if binary else start, *_encode(value, binary, compress))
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
        if _holds_data(lines[key].target):
            note_use(name := parse_output(target), writing=True)
            target = Path(closer.enter_context(staged(name.target)))
        with open_writer(target, binary) as writer:
            writer.write_bytes(b"".join(_encode(value, binary, compress)))
    elif "p" not in specifier.options:
        raise ThconvError(f"{specifier.filename} does not say where to write {key}")
    return ""


def _encode(value: np.ndarray, binary: bool, compress: bool) -> Iterable[bytes | memoryview]:
    if value.dtype.kind == "i":
        return [encode_integers(value, binary)]
    if compress and binary and value.ndim == 2 and value.size:
        return compress_matrix(value)
    return encode_array(value, binary)
