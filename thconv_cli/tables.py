"""Tables as Python callers get them: matrices and vectors alike, with or without `with`."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, get_args, overload

from numpy.typing import ArrayLike

from .arguments import as_pairs
from .errors import ThconvError
from .formats import tables
from .formats.tables import Lookup, Table, TableWriter, ValueKind, WrittenKind


def read_table(rspecifier: str, kind: ValueKind = "matrix or vector") -> Table:
    """The (key, array) pairs of a table, read as they are asked for.

    `kind="integers"` reads alignments, `kind="token"` an utt2spk, and `kind="tokens"` a spk2utt.
    """
    _check_kind(kind, *get_args(ValueKind))
    return tables.read_table(rspecifier, kind)


def open_lookup(rspecifier: str, kind: ValueKind = "matrix or vector") -> Lookup:
    """A table as a mapping, whose values are read when they are asked for. Workers may share it."""
    _check_kind(kind, *get_args(ValueKind))
    return tables.open_lookup(rspecifier, kind)


@overload
def write_table(
    wspecifier: str, *, kind: WrittenKind = ..., compress: bool = False
) -> AbstractContextManager[TableWriter]: ...
@overload
def write_table(
    wspecifier: str, entries: Iterable | Mapping, *, kind: WrittenKind = ..., compress: bool = False
) -> int: ...
def write_table(
    wspecifier: str,
    entries: Iterable[tuple[str, ArrayLike]] | Mapping[str, ArrayLike] | None = None,
    *,
    kind: WrittenKind = "matrix or vector",
    compress: bool = False,
) -> int | AbstractContextManager[TableWriter]:
    """Write (key, array) pairs or a mapping, and count them. Given none, open the table for `with`.

    The arrays are stored as float32, or with `kind="integers"` as Kaldi's alignments are.
    """
    _check_kind(kind, WrittenKind)
    opening = tables.write_table(wspecifier, kind=kind, compress=compress)
    if entries is None:
        return opening
    count = 0
    with opening as table:
        for key, values in as_pairs(entries):
            table.write(key, values)
            count += 1
    return count


def _check_kind(kind: str, *literals: Any) -> None:
    if kind not in (known := [name for literal in literals for name in get_args(literal)]):
        raise ThconvError(f"kind is {kind!r}, but must be one of {', '.join(map(repr, known))}")
