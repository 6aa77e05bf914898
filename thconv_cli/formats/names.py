"""Kaldi's extended file names: `-`, `command |`, `| command`, `file:offset`, or a plain path."""

import os
import re
from typing import Literal, NamedTuple, TypeAlias

from ..errors import ThconvError

Filename: TypeAlias = str | os.PathLike[str]

_WITH_OFFSET = re.compile(r"(.+):([0-9]{1,18})", re.DOTALL)


class Name(NamedTuple):
    kind: Literal["standard", "command", "file"]
    target: str  # the path or the shell command
    shown: str  # how messages speak of it
    offset: int | None = None


def parse_input(rxfilename: Filename) -> Name:
    """What an rxfilename stands for. A Path object is always a plain file."""
    text = _checked(rxfilename)
    if not isinstance(rxfilename, str):
        return Name("file", text, text)
    if text in ("", "-"):
        return Name("standard", "-", "stdin")
    if text.lstrip().startswith("|"):
        raise ThconvError(f"'{text}' is an output command; an input command ends with the bar: 'command |'")
    if text.rstrip().endswith("|"):
        return Name("command", text.rstrip()[:-1].strip(), f"'{text.strip()}'")
    if match := _WITH_OFFSET.fullmatch(text):
        return Name("file", match[1], text, int(match[2]))
    return Name("file", text, text)


def parse_output(wxfilename: Filename) -> Name:
    """What a wxfilename stands for. A Path object is always a plain file."""
    text = _checked(wxfilename)
    if not isinstance(wxfilename, str):
        return Name("file", text, text)
    if text in ("", "-"):
        return Name("standard", "-", "stdout")
    if text.rstrip().endswith("|"):
        raise ThconvError(f"'{text}' is an input command; an output command starts with the bar: '| command'")
    if text.lstrip().startswith("|"):
        return Name("command", text.lstrip()[1:].strip(), f"'{text.strip()}'")
    if _WITH_OFFSET.fullmatch(text):
        raise ThconvError(f"cannot write to {text}: a name that ends in ':digits' is read as a byte offset")
    if text != text.strip():
        raise ThconvError(f"cannot write to '{text}': the name starts or ends with a space")
    return Name("file", text, text)


def _checked(filename: Filename) -> str:
    text = os.fspath(filename)
    if "\0" in text:
        raise ThconvError(f"the file name {text!r} holds a NUL byte")
    return text
