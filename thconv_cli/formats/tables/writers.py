"""Tables that are open for writing: each entry is checked, stored and listed."""

import os
from collections.abc import Callable
from io import BytesIO
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ...arguments import as_float32
from ...errors import ThconvError
from ..integers import as_integers
from ..output import Output

WrittenKind: TypeAlias = Literal["matrix or vector", "integers"]

# Stores one entry, and returns its address for an scp line. The array is float32 or int32.
Store: TypeAlias = Callable[[str, np.ndarray], str]


class TableWriter:
    """A table that is open for writing. An entry that is refused leaves no trace in it."""

    def __init__(self, store: Store, kind: WrittenKind) -> None:
        self._store = store
        self._kind = kind

    def write(self, key: str, value: ArrayLike) -> None:
        """Add a matrix or a vector; to a table of integers, a vector of them or a single one."""
        if not isinstance(key, str):
            raise ThconvError(f"a key must be text, but is {key!r:.40}")
        try:
            array = as_integers(value) if self._kind == "integers" else _as_floats(value)
        except ThconvError as error:
            raise error.at(key) from None
        self._store(key, array)


class FloatArchiveWriter(TableWriter):
    """The usual table, a binary archive of float32 arrays, with little work for each entry."""

    def __init__(
        self, store: Store, output: Output, header_of: Callable, script: "Script | None", borrow: bool
    ) -> None:
        super().__init__(store, "matrix or vector")
        self._output = output
        self._put = output.lend_block if borrow else output.write_block
        self._header_of = header_of
        self._script = script

    def write(self, key: str, value: Any) -> None:
        if not (header := self._header_of(key, value)):
            super().write(key, value)
            return
        try:
            self._put(header, value)
        except ThconvError as error:
            raise error.at(f"key {key}") from None
        if self._script:
            start = self._output.position - value.nbytes - len(header)
            self._script.add(key, f"{self._output.name}:{start + len(key) + 1}")


class Script(NamedTuple):
    """The scp that is written beside an archive or an HDF5 file."""

    output: Output | BytesIO

    def add(self, key: str, address: str) -> None:
        self.output.write(os.fsencode(f"{key} {address}\n"))

    def after(self, store: Store, key: str, value: np.ndarray) -> str:
        self.add(key, address := store(key, value))
        return address


def _as_floats(value: ArrayLike) -> np.ndarray:
    if (array := as_float32("the value", value)).ndim not in (1, 2):
        raise ThconvError(f"the value has the shape {array.shape}, but must be a matrix or a vector")
    return array
