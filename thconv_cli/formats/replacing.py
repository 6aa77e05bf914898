"""Putting finished files in place, so that either all of a job's files are new or none is."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from ..errors import ThconvError
from .output import write_fault

# Each file that has been put in place, with the hidden name of the one that it replaced, if there was one.
_replaced: ContextVar[list[tuple[str, str | None]] | None] = ContextVar("replaced", default=None)


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """If the block fails, undo each `staged` that has ended in it. A block inside another one joins it."""
    if _replaced.get() is not None:
        yield
        return
    replaced: list[tuple[str, str | None]] = []
    token = _replaced.set(replaced)
    try:
        yield
    except BaseException:
        for final, old in reversed(replaced):
            with suppress(OSError):
                if old:
                    os.replace(old, final)  # which does nothing if they are still links to one file
                os.unlink(old or final)
        raise
    else:
        for old in filter(None, (old for _, old in replaced)):
            with suppress(OSError):
                os.unlink(old)
    finally:
        _replaced.reset(token)


@contextmanager
def staged(path: str) -> Iterator[str]:
    """The path to write instead of a plain file: a hidden neighbour, renamed on success and else removed."""
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise ThconvError(f"cannot write {path}: Permission denied")
    final = os.path.realpath(path)  # Kaldi's storage folders are links, to be written through
    temporary = _neighbour(final, "tmp")
    try:
        yield temporary
        try:
            _replace(temporary, final)
        except OSError as error:
            raise write_fault(path, error) from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def _replace(temporary: str, final: str) -> None:
    if exists := os.path.isfile(final):
        os.chmod(temporary, stat.S_IMODE(os.stat(final).st_mode))
    if (replaced := _replaced.get()) is not None:
        old = _neighbour(final, "old") if exists else None
        replaced.append((final, old))
        if old:
            try:
                os.link(final, old)  # unlike a move, it never leaves a reader without the file
            except OSError:
                os.rename(final, old)
    os.replace(temporary, final)


def _neighbour(path: str, ending: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".thconv-{name[:50]}-{os.urandom(6).hex()}.{ending}")
