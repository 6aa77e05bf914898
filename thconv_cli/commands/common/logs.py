"""Kaldi-style lines on stderr: `LOG (thconv forward) ...`, and likewise VLOG[1], WARNING and ERROR.

`log.info` writes LOG, and `log.debug` writes VLOG[1] under --verbose. The library's own loggers, named
after its modules, come out the same way.
"""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ...errors import for_shell

log = logging.getLogger("thconv_cli")

_LABELS = {logging.DEBUG: "VLOG[1]", logging.INFO: "LOG", logging.WARNING: "WARNING"}


def print_line(line: str) -> None:
    """Write one line to stderr. Control codes from file names are escaped, so it stays one line."""
    escaped = re.sub(r"[\x00-\x1f\x7f]", lambda code: repr(code[0])[1:-1], line)
    if sys.stderr:
        with suppress(OSError):  # a lost log must not lose the data as well
            sys.stderr.write(escaped + "\n")


class _Handler(logging.Handler):
    program = "thconv"
    clear_terminal: Callable[[], None] | None = None  # set while a progress bar is showing

    def emit(self, record: logging.LogRecord) -> None:
        if self.clear_terminal:
            self.clear_terminal()
        text = record.getMessage() if record.args else for_shell(record.msg)
        print_line(f"{_LABELS.get(record.levelno, 'ERROR')} ({self.program}) {text}")


handler = _Handler()


@contextmanager
def logging_as(program: str) -> Iterator[None]:
    handler.program = program
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
