"""Tables as Python callers get them: matrices and vectors alike, with or without `with`."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import overload

from numpy.typing import ArrayLike

from .arguments import as_pairs, as_real
from .errors import ThconvError, located
from .formats import tables
from .formats.tables import Lookup, Table, TableWriter, ValueKind


def read_table(rspecifier: str, kind: ValueKind = "matrix or vector") -> Table:
    """The (key, array) pairs of a table, each read when it is asked for. `kind="token"` reads an utt2spk."""
    return tables.read_table(rspecifier, kind)


def open_lookup(rspecifier: str, kind: ValueKind = "matrix or vector") -> Lookup:
    """A table as a mapping, whose values are read when they are asked for."""
    return tables.open_lookup(rspecifier, kind)


@overload
def write_table(wspecifier: str, *, compress: bool = False) -> AbstractContextManager[TableWriter]: ...
@overload
def write_table(wspecifier: str, entries: Iterable | Mapping, *, compress: bool = False) -> int: ...
def write_table(
    wspecifier: str,
    entries: Iterable[tuple[str, ArrayLike]] | Mapping[str, ArrayLike] | None = None,
    *,
    compress: bool = False,
) -> int | AbstractContextManager[TableWriter]:
    """Write (key, array) pairs or a mapping, and count them. Given none, open the table for `with`."""
    opening = tables.write_table(wspecifier, compress=compress)
    if entries is None:
        return opening
    count = 0
    with opening as table:
        for key, values in as_pairs(entries):
            with located(key):
                if (array := as_real("the value", values)).ndim not in (1, 2):
                    raise ThconvError(
                        f"the value has the shape {array.shape}, but must be a matrix or a vector"
                    )
            table.write(key, array)
            count += 1
    return count
