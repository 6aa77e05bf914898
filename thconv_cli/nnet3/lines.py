"""A line of a network's config or of a list of edits: a kind, and then `key=value` pairs in any order."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any, TypeVar

from ..errors import ThconvError, located
from ..formats.limits import MAX_DIM, check_limit
from ..formats.text import did_you_mean
from ..plan.config import keys_and_values, parse_boolean, parse_number
from ..plan.index_text import parse_int32

_T = TypeVar("_T")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")


class Line:
    """Gives each value as the type that is asked for. A key with no default is required."""

    def __init__(self, text: str) -> None:
        self.kind, rest = [*text.split(None, 1), ""][:2]
        self._values: dict[str, str] = {}
        self._asked: set[str] = set()
        for key, value in keys_and_values(rest):
            self._values.setdefault(key, value)  # Of a repeated key the first counts, as in Kaldi.

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def get(self, key: str, parse: Callable[[str], _T], default: _T | None = None) -> _T:
        self._asked.add(key)
        if key in self._values:
            with located(key):
                return parse(self._values[key])
        if default is None:
            unasked = [other for other in self._values if other not in self._asked]
            misspelt = [f"is {other} meant for it?" for other in unasked if did_you_mean(other, [key])]
            raise ThconvError(f"the line lacks {key}=", advice="".join(misspelt[:1]))
        return default

    def name(self, key: str) -> str:
        return self.get(key, _name)

    def flag(self, key: str, default: bool) -> bool:
        return self.get(key, parse_boolean, default)

    def integer(self, key: str, default: int | None = None, least: float = 1) -> int:
        return self.get(key, lambda text: _within(parse_int32(text), least, inf), default)

    def dim(self, key: str, default: int | None = None) -> int:
        check_limit(key, dim := self.integer(key, default), MAX_DIM)
        return dim

    def integers(self, key: str) -> tuple[int, ...]:
        return self.get(key, lambda text: tuple(map(parse_int32, re.split("[,:]", text))))

    def number(self, key: str, default: float | None = None, least: float = -inf, most: float = inf) -> float:
        return float(self.get(key, lambda text: _within(parse_number(text), least, most), default))

    def positive(self, key: str, default: float) -> float:
        if (value := self.number(key, default)) <= 0:
            raise ThconvError(f"the value is {value:g}, but must be above 0", (key,))
        return value

    def check_all_used(self) -> None:
        for key in self._values:
            if key not in self._asked:
                known = (
                    did_you_mean(key, self._asked) or f"; it takes {', '.join(sorted(self._asked)) or 'none'}"
                )
                raise ThconvError(f"this line cannot have the key {key[:40]!r}{known}")


@contextmanager
def reading(text: str, place: str) -> Iterator[Line]:
    """The line, whose faults name the place. At the end, a key that nobody asked for is one too."""
    with located(place):
        yield (line := Line(text))
        line.check_all_used()


def _name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ThconvError(
            f"expected a letter or _, followed by letters, digits or any of _-., but found {text[:40]!r}"
        )
    return text


def _within(value: Any, least: float, most: float) -> Any:
    if not least <= value <= most:
        wanted = f"at least {least:g}" if most == inf else f"from {least:g} to {most:g}"
        raise ThconvError(f"the value is {value:g}, but must be {wanted}")
    return value
