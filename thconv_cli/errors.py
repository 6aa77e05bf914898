"""The one exception that bad input raises."""

from collections.abc import Iterator
from contextlib import contextmanager


class ThconvError(Exception):
    """A fault in what the user gave us. Its text is one line: where, what was found, what was wanted."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Name the place, such as a file or a key, in a fault from code that does not know it."""
    try:
        yield
    except ThconvError as error:
        raise ThconvError(f"{place}: {error}") from None
