"""Tables in HDF5 files: one top-level dataset a key, in the order written, as ESPnet keeps them.

A key that cannot name such a dataset (it holds `/`, is `.`, or is not UTF-8) is percent-encoded, and the
dataset is marked with the attribute `percent_encoded`. In other programs' files, the datasets inside
groups are entries too, and their paths are their keys.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from typing import Any

import numpy as np

from ...errors import ThconvError
from ..claims import note_use
from ..integers import as_integers
from ..limits import MAX_ELEMENTS, check_limit
from ..names import Name, parse_input, parse_output
from ..replacing import staged
from ..streams import is_special
from .entries import ValueKind, encode_key

ADDRESS = re.compile(r"(.+?\.(?:h5|hdf5)):(\S+)", re.ASCII)  # FILE.h5:key, in an scp line
_MOST_COMPRESSION = 1100  # gzip reaches 1032
_ENCODED = "percent_encoded"
_CACHE_BYTES = 1 << 18  # of metadata on disk; it takes 15 times that in memory, and would grow to 32 MB


class Hdf5Reader:
    def __init__(self, file: Any, path: str) -> None:
        self._file = file
        self._path = path

    def __iter__(self) -> Iterator[str]:
        with _faults(f"cannot read {self._path}"):
            yield from self._keys_under(self._file, b"")

    def get(self, key: str, kind: ValueKind) -> np.ndarray | None:
        import h5py

        with _faults(f"{self._path}, key {key}"):
            plain = os.fsencode(key)
            for name in dict.fromkeys((_dataset_name(key), plain)):
                dataset = self._file.get(name)
                if isinstance(dataset, h5py.Dataset) and _is_encoded(name, dataset) == (name != plain):
                    return _read_dataset(dataset, kind)
        return None

    def require(self, key: str, kind: ValueKind) -> np.ndarray:
        if (value := self.get(key, kind)) is None:
            raise ThconvError(f"{self._path} has no dataset {key}")
        return value

    def _keys_under(self, group: Any, prefix: bytes) -> Iterator[str]:
        from urllib.parse import unquote_to_bytes

        import h5py

        for name in group:
            path = prefix + (name.encode() if isinstance(name, str) else name)
            member = group[name]
            if isinstance(member, h5py.Group):
                yield from self._keys_under(member, path + b"/")
                continue
            key = os.fsdecode(unquote_to_bytes(path) if _is_encoded(path, member) else path)
            encode_key(key)
            yield key


class _Storage(FileIO):
    """The file beneath a writer. It keeps a failed write to itself, since HDF5 crashes after seeing one."""

    fault: OSError | None = None

    def write(self, data: Any) -> int:
        unsent = memoryview(data)
        try:
            while unsent and not self.fault:
                unsent = unsent[super().write(unsent) :]
        except OSError as error:
            self.fault = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.fault = self.fault or error
        return size or 0


def _add_dataset(file: Any, key: str, array: np.ndarray, compress: bool) -> None:
    name = _dataset_name(key).decode()
    if name in file:
        raise ThconvError("the key has come twice, but an HDF5 table holds each key once")
    dataset = file.create_dataset(
        name, data=array, compression="gzip" if compress and array.size > 1 else None
    )
    if name.encode() != os.fsencode(key):
        dataset.attrs[_ENCODED] = 1


@contextmanager
def open_hdf5_reader(path: str) -> Iterator[Hdf5Reader]:
    note_use(_plain_file(parse_input(path)), writing=False)
    with _faults(f"cannot read {path} as HDF5"):
        file = _open(path, "r", locking=False)  # cluster file systems often have no locks
    with file:
        yield Hdf5Reader(file, path)


@contextmanager
def open_hdf5_writer(path: str, compress: bool) -> Iterator[Callable[[str, np.ndarray], str]]:
    """A function that stores an entry, and returns its address for an scp line.

    An unfinished HDF5 file cannot be opened, so this one gets its name only when it is complete.
    """
    from concurrent.futures import ThreadPoolExecutor

    def call(place: str, function: Callable[..., Any], *args: Any) -> Any:
        # Off the main thread, so that Ctrl-C cannot make one of the storage's writes fail.
        with _faults(place):
            result = worker.submit(function, *args).result()
            if storage.fault:
                raise storage.fault
        return result

    def store(key: str, array: np.ndarray) -> str:
        encode_key(key)
        call(f"{failure}, key {key}", _add_dataset, file, key, array, compress)
        return f"{path}:{key}"

    failure = f"cannot write {path}"
    note_use(_plain_file(parse_output(path)), writing=True)
    with staged(path) as temporary:
        with _faults(failure):
            storage = _Storage(temporary, "w+")
        with storage, ThreadPoolExecutor(1) as worker:
            file = worker.submit(_open, storage, "w", track_order=True).result()
            try:
                yield store
                call(failure, file.close)
            finally:
                worker.submit(file.close)


def _open(source: str | FileIO, mode: str, **options: Any) -> Any:
    import h5py

    file = h5py.File(source, mode, **options)
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.min_size = cache.initial_size = cache.max_size = _CACHE_BYTES
    file.id.set_mdc_config(cache)
    return file


def _plain_file(name: Name) -> Name:
    if name.kind != "file" or name.offset is not None or is_special(name.target):
        raise ThconvError(f"an HDF5 table must be a plain file, not {name.shown}")
    return name


def _dataset_name(key: str) -> bytes:
    """In UTF-8. It follows from the key's bytes, whatever the locale takes them for."""
    from urllib.parse import quote

    data = os.fsencode(key)
    if data == b".":
        return b"%2E"
    is_plain = b"/" not in data and data.decode(errors="ignore").encode() == data
    return data if is_plain else quote(data, safe="").encode()


def _is_encoded(name: bytes, dataset: Any) -> bool:
    return b"%" in name and _ENCODED in dataset.attrs


def _read_dataset(dataset: Any, kind: ValueKind) -> np.ndarray:
    found = {1: "vector", 2: "matrix"}.get(dataset.ndim)
    wanted, types = ("vector of integers", "iu") if kind == "integers" else (kind, "fiu")
    if not found or found not in wanted or dataset.dtype.kind not in types:
        raise ThconvError(
            f"expected a {wanted}, found a dataset of shape {dataset.shape} and type {dataset.dtype}",
            kind="wrong shape" if found and found not in wanted else "",
        )
    check_limit("the number of values", dataset.size, MAX_ELEMENTS)
    if (
        dataset.nbytes > _MOST_COMPRESSION * (dataset.id.get_storage_size() + _CACHE_BYTES)
        and not dataset.is_virtual
    ):
        raise ThconvError(f"its shape is {dataset.shape}, but the file holds next to none of those values")
    if kind == "integers":
        return as_integers(dataset[()])
    if dataset.size == 0:
        return np.zeros((0,) * dataset.ndim, np.float32)
    with np.errstate(over="ignore"):
        return dataset[()].astype(np.float32, copy=False)


@contextmanager
def _faults(place: str) -> Iterator[None]:
    """h5py reports a damaged file or a full disk through many kinds of exception."""
    try:
        yield
    except ThconvError as error:
        raise error.at(place) from None
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        number = getattr(error, "errno", None)
        raise ThconvError(f"{place}: {os.strerror(number) if number else error}") from None
