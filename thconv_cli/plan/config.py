"""The config line of a TimeHeightConvolutionComponent, which may be spread over lines with comments."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from math import isfinite
from typing import Any

from ..errors import ThconvError, located
from ..formats.matrices import parse_float
from ..formats.text import did_you_mean, numbered_lines
from ..formats.tokens import Reader
from .index_text import parse_int32
from .limits import memory_limit_as_float32

TYPE = "TimeHeightConvolutionComponent"
MANDATORY = ("num-filters-in", "num-filters-out", "height-in", "height-out")

_KEY = re.compile(r"(?<!\S)([A-Za-z][^\s=]*)\s*=")


def parse_config(text: str, name: str = "the config") -> dict[str, Any]:
    return config_from_lines(numbered_lines(Reader.from_bytes(os.fsencode(text), name)), name)


def config_from_lines(lines: Iterable[tuple[int, str]], name: str) -> dict[str, Any]:
    """The values by key, each checked on its own."""
    values: dict[str, Any] = {}
    for number, line in lines:
        if line.startswith("component-node"):
            continue  # It comes along when a layer is grepped out of a network's config.
        with located(f"{name}, line {number}"):
            if line.split()[:1] == ["component"]:
                if values:
                    raise ThconvError("a second component starts here, but the config must describe one")
                line = line.removeprefix("component")
            for key, value in _parse_line(line):
                values.setdefault(key, value)  # Of a repeated key the first wins, as in Kaldi.
    return values


def keys_and_values(line: str) -> Iterator[tuple[str, str]]:
    """A value runs up to the next key, so it may hold spaces. It loses its quotes."""
    before, *parts = _KEY.split(line)
    if before.strip():
        raise ThconvError(f"expected key=value, found {before.strip()[:40]!r}")
    for key, text in zip(parts[::2], map(str.strip, parts[1::2]), strict=True):
        yield key, text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _parse_line(line: str) -> Iterator[tuple[str, Any]]:
    for key, text in keys_and_values(line.removesuffix("\\")):
        if key not in _PARSERS:
            raise ThconvError(f"unknown key {key[:40]!r}{did_you_mean(key, _PARSERS)}")
        with located(key):
            value = parse_value(key, text)
        yield key, value


def parse_value(key: str, text: str) -> Any:
    return _PARSERS[key](text)


def _rising_ints(text: str) -> list[int]:
    values = [parse_int32(word) for word in text.split(",")]
    for earlier, later in pairwise(values):
        if earlier >= later:
            raise ThconvError(f"the values must be sorted and distinct, but {later} follows {earlier}")
    return values


def _pairs(text: str) -> list[tuple[int, ...]]:
    pairs = [pair.split(",") for pair in text.split(";")]
    for pair in pairs:
        if len(pair) != 2:
            raise ThconvError(f"expected time,height pairs such as -1,0;0,0, found {','.join(pair)[:40]!r}")
    return [tuple(map(parse_int32, pair)) for pair in pairs]


def parse_number(text: str) -> float:
    value = parse_float(os.fsencode(text))
    if value is None or not isfinite(value):
        raise ThconvError(f"expected a number, found {text[:40]!r}")
    return value


def _not_negative(text: str) -> float:
    if (value := parse_number(text)) < 0:
        raise ThconvError(f"the value is {text}, but must not be negative")
    return abs(value)  # -0 as 0


def _memory_limit(text: str) -> float:
    memory_limit_as_float32(value := parse_number(text))
    return value


def _history(text: str) -> float:
    if (value := parse_number(text)) <= 1:
        raise ThconvError(f"the value is {text}, but must be greater than 1")
    return value


def parse_boolean(text: str) -> bool:
    if not re.fullmatch(r"[tTfF]\S*", text):  # Kaldi looks only at the first letter.
        raise ThconvError(f"expected true or false, found {text[:40]!r}")
    return text[0] in "tT"


def _component_type(text: str) -> str:
    if text != TYPE:
        raise ThconvError(f"expected {TYPE}, found {text[:40]!r}")
    return text


_PARSERS: dict[str, Callable[[str], Any]] = {
    "name": str,
    "type": _component_type,
    **dict.fromkeys((*MANDATORY, "height-subsample-out", "rank-in", "rank-out"), parse_int32),
    "offsets": _pairs,
    "time-offsets": _rising_ints,
    "height-offsets": _rising_ints,
    "required-time-offsets": lambda text: None if text == "undef" else _rising_ints(text),
    "max-memory-mb": _memory_limit,
    "param-stddev": parse_number,
    "bias-stddev": _not_negative,
    "init-unit": parse_boolean,
    **dict.fromkeys(("learning-rate", "learning-rate-factor", "max-change", "l2-regularize"), _not_negative),
    "use-natural-gradient": parse_boolean,
    "alpha-in": parse_number,
    "alpha-out": parse_number,
    "num-minibatches-history": _history,
}
