"""The one exception that bad input raises, and messages that suit both Python callers and shell users."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

# An option stands in a message in both its spellings, between code points that Unicode reserves for that.
_OPTION = re.compile("\ufdd0([^\ufdd1]*)\ufdd1([^\ufdd2]*)\ufdd2")


class Option(str):
    """A setting, for use in a message: `Option("use_gpu", "no")` reads `use_gpu='no'`, or `--use-gpu=no`."""

    def __new__(cls, name: str, value: object = None) -> Self:
        option, keyword = "--" + name.replace("_", "-"), f"{name}={'' if value is None else repr(value)}"
        if value is not None and value is not True:
            option += f"={'false' if value is False else value}"
        return super().__new__(cls, f"\ufdd0{option}\ufdd1{keyword}\ufdd2")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (self[:],)


class Message:
    """Text that may hold `Option`s, as for a log. `str` gives keywords, and `for_shell` options."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return _OPTION.sub(r"\2", self.text)


def for_shell(message: object) -> str:
    return _OPTION.sub(r"\1", message.text) if isinstance(message, Message) else str(message)


class ThconvError(Message, Exception):
    """A fault in what the user gave us. Its text is one line: the places, the problem, and any advice.

    `places` go from the outside in, such as a file and then a key. `kind` names a sort of fault that callers
    tell apart, such as "truncated": no code looks into the text.
    """

    def __init__(self, problem: str, places: tuple[str, ...] = (), advice: str = "", kind: str = "") -> None:
        self.problem, self.places, self.advice, self.kind = problem, places, advice, kind
        super().__init__(": ".join((*places, problem)) + (advice and f"; {advice}"))
        self.args = (str(self),)

    def at(self, place: str) -> Self:
        """The same fault, within one more place."""
        return type(self)(self.problem, (place, *self.places), self.advice, self.kind)

    def advised(self, advice: str) -> Self:
        """The same fault, with more advice."""
        return type(self)(
            self.problem, self.places, "; ".join(filter(None, (self.advice, advice))), self.kind
        )


@contextmanager
def located(place: str) -> Iterator[None]:
    """Name the place, such as a file or a key, in a fault from code that does not know it."""
    try:
        yield
    except ThconvError as error:
        raise error.at(place) from None
