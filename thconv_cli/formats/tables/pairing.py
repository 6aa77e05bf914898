"""Pairing tables by key. The first table drives, and each of the others is its partner.

An archive is read in step with the first table, and must hold the same keys in the same order. An scp,
an HDF5 file or an archive marked as sorted (`ark,s,cs`) is looked up, and may hold more.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from ...errors import ThconvError
from .entries import Value, ValueKind
from .lookup import open_lookup
from .mapping import Lookup
from .reading import Table, read_table
from .specifiers import parse_rspecifier


class Unpaired(ThconvError):
    """A key is in one table but not, or not in its turn, in another."""


class Partner(Protocol):
    def take(self, key: str) -> Value:
        """The partner of the first table's current entry. An entry that is skipped needs none."""


@contextmanager
def open_partner(
    rspecifier: str, first: Table, kind: ValueKind = "matrix", *, same_keys: bool = False
) -> Iterator[Partner]:
    """With `same_keys`, not even a table that is looked up may hold more than the first."""
    specifier = parse_rspecifier(rspecifier)
    if specifier.form == "ark" and (same_keys or "s" not in specifier.options):
        with read_table(rspecifier, kind) as table:
            yield _InStep(table, first)
    else:
        with open_lookup(rspecifier, kind) as lookup:
            yield _LookedUp(lookup, rspecifier, first, same_keys)


class _InStep:
    def __init__(self, table: Table, first: Table) -> None:
        self._entries = iter(table)
        self._name = table.name
        self._first_name = first.name
        self._passed: set[str] = set()  # keys of the first table since the last take
        first.listeners.append(self._follow)

    def take(self, key: str) -> Value:
        self._passed.discard(key)
        entry = self._next_entry()
        if entry is None:
            raise Unpaired(f"{self._name} ends with no entry for {key}, which {self._first_name} has")
        if entry[0] != key:
            raise Unpaired(
                f"{self._name} has {entry[0]} where {self._first_name} has {key}; "
                "archives must hold the same keys in the same order, but an scp need not"
            )
        return entry[1]

    def _follow(self, key: str | None) -> None:
        if key is not None:
            self._passed.add(key)
        elif entry := self._next_entry():
            raise Unpaired(f"{self._first_name} ends with no entry for {entry[0]}, which {self._name} has")

    def _next_entry(self) -> tuple[str, Value] | None:
        entry = next((entry for entry in self._entries if entry[0] not in self._passed), None)
        self._passed.clear()
        return entry


class _LookedUp:
    def __init__(self, lookup: Lookup, name: str, first: Table, same_keys: bool) -> None:
        self._lookup = lookup
        self._name = name
        self._first_name = first.name
        self._seen: set[str] = set()
        if same_keys:
            first.listeners.append(self._follow)

    def take(self, key: str) -> Value:
        if (value := self._lookup.get(key)) is None:
            raise Unpaired(f"{self._name} has no entry for {key}, which {self._first_name} has")
        return value

    def _follow(self, key: str | None) -> None:
        if key is not None:
            self._seen.add(key)
        elif spare := next((other for other in self._lookup if other not in self._seen), None):
            raise Unpaired(f"{self._first_name} has no entry for {spare}, which {self._name} has")
