"""The rule that keeps inputs safe: no file that holds data is changed until no input can need it.

The command line is declared before any work starts, and a file that is both read and written is refused.
Files that come to light later, such as those that a piped scp lists, are noted as they are opened. What a
command or a pipe reads never comes to light. So unless `may_overwrite` allows it, a file is replaced only
on success, and a late refusal loses nothing. Outside `exclusive_files` no input is known.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ..errors import ThconvError
from .names import Name


@dataclass
class _Claims:
    # Regular files by device and inode, so that links and other spellings are seen through.
    inputs: dict[tuple[int, int], str] = field(default_factory=dict)
    outputs: dict[tuple[int, int], str] = field(default_factory=dict)
    declared: set[str] = field(default_factory=set)  # "stdin", "stdout" and the real paths of outputs
    has_hidden_inputs: bool = False


_claims: ContextVar[_Claims | None] = ContextVar("claims", default=None)


@contextmanager
def exclusive_files() -> Iterator[None]:
    token = _claims.set(_Claims())
    try:
        yield
    finally:
        _claims.reset(token)


def declare_input(name: Name) -> None:
    """Note an input of the command line."""
    if name.kind == "standard" or name.target == "/dev/stdin":
        _declare_once("stdin", "two inputs are stdin ('-'), but only one may be")
    note_use(name, writing=False)


def declare_output(name: Name) -> None:
    """Note an output of the command line."""
    if name.kind == "standard" or name.target == "/dev/stdout":
        _declare_once("stdout", "two outputs are stdout ('-'), but only one may be")
    elif name.kind == "file" and name.target != os.devnull:
        _declare_once(os.path.realpath(name.target), f"two outputs are the same file, {name.shown}")
    note_use(name, writing=True)


def note_use(name: Name, *, writing: bool) -> None:
    """Refuse a file that is both read and written."""
    claims = _claims.get()
    if claims is None:
        return
    try:
        status = (
            None if name.kind == "command" else os.stat(name.target if name.kind == "file" else int(writing))
        )
    except OSError:
        return  # a new output, or a fault that opening it will report
    if not (status and stat.S_ISREG(status.st_mode)):
        claims.has_hidden_inputs |= not (writing or (status and stat.S_ISDIR(status.st_mode)))
        return
    file = (status.st_dev, status.st_ino)
    (claims.outputs if writing else claims.inputs).setdefault(file, name.shown)
    if file in claims.inputs and file in claims.outputs:
        raise OutputIsInput(
            f"the output {claims.outputs[file]} is also an input ({claims.inputs[file]}); "
            "write to another file"
        )


def note_hidden_inputs() -> None:
    """Some input will name files that cannot be listed beforehand."""
    if claims := _claims.get():
        claims.has_hidden_inputs = True


def may_overwrite(path: str) -> bool:
    """Whether a file can be written in place: it holds nothing, or all inputs are known and it is none."""
    claims = _claims.get()
    return not (os.path.isfile(path) and os.path.getsize(path)) or bool(
        claims and not claims.has_hidden_inputs
    )


def has_files_to_protect() -> bool:
    """Whether some output exists already, and so could turn out to be an input."""
    claims = _claims.get()
    return bool(claims and claims.outputs)


class OutputIsInput(ThconvError):
    """Fatal even where a permissive table would pass over an entry that it cannot open."""


def _declare_once(what: str, complaint: str) -> None:
    if claims := _claims.get():
        if what in claims.declared:
            raise ThconvError(complaint)
        claims.declared.add(what)
