"""Kaldi's rspecifiers and wspecifiers: `OPTIONS:FILENAME`, with `hdf5` beside `ark` and `scp`."""

import re
from typing import NamedTuple

from ...errors import ThconvError

_FORMS = ("ark", "scp", "hdf5")
_READ_OPTIONS = ("p", "np", "o", "no", "s", "ns", "cs", "ncs", "bg", "b", "t")
_WRITE_OPTIONS = ("b", "t", "f", "nf", "p")
_WRITE_FORMS = (["ark"], ["scp"], ["hdf5"], ["ark", "scp"], ["hdf5", "scp"])
_SPECIFIER = re.compile(r"([a-z0-9]+, *)*(ark|scp|hdf5)(, *[a-z0-9]+)*:")


class Specifier(NamedTuple):
    form: str  # ark, scp or hdf5
    filename: str
    options: frozenset[str]  # those that are on, of p, o, s, cs, t and nf
    script: str | None = None  # the second name of `ark,scp` or `hdf5,scp`


def is_specifier(text: str) -> bool:
    """Whether `text` names a table rather than a single file."""
    return bool(_SPECIFIER.match(text))


def parse_rspecifier(text: str) -> Specifier:
    forms, options, filename = _split(text, _READ_OPTIONS)
    if len(forms) != 1:
        raise ThconvError(f"'{text}' must name just one of ark, scp and hdf5 to read from")
    return Specifier(forms[0], filename, options)


def parse_wspecifier(text: str) -> Specifier:
    forms, options, filename = _split(text, _WRITE_OPTIONS)
    if forms not in _WRITE_FORMS:
        known = "; ".join(map(",".join, _WRITE_FORMS))
        raise ThconvError(f"'{text}' must name one of these to write to: {known}")
    if len(forms) == 1:
        return Specifier(forms[0], filename, options)
    filename, comma, script = filename.partition(",")
    if not comma:
        raise ThconvError(f"'{text}' needs two file names, as in {forms[0]},scp:FILE,SCP")
    return Specifier(forms[0], filename, options, script)


def _split(text: str, known: tuple[str, ...]) -> tuple[list[str], frozenset[str], str]:
    if not is_specifier(text):
        raise ThconvError(f"'{text}' is not a table; expected ark:FILE, scp:FILE or hdf5:FILE")
    head, _, filename = text.partition(":")
    words = [word.strip() for word in head.split(",")]
    options: set[str] = set()
    for word in words:
        if word not in known + _FORMS:
            raise ThconvError(f"'{text}' has the unknown option '{word}'; known are {', '.join(known)}")
        # Of an option and its opposite, the later one wins.
        options -= {word.removeprefix("n"), "n" + word, "t" if word == "b" else word}
        options.add(word)
    return [word for word in words if word in _FORMS], frozenset(options), filename
