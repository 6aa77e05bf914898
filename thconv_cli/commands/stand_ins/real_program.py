"""Handing a command line over to the program that a stand-in hides."""

import os
import signal
import zlib
from typing import NoReturn

from ...errors import ThconvError
from ...formats.streams import users_variables
from ..common.logs import log
from .scripts import is_stand_in

# Someone's wrapper on PATH may lead back to a stand-in. So this holds a tag of the job, and how many programs
# it has been handed to. The tag keeps it from counting for the other jobs that run in this one's pipes.
_HANDED_OVER = "THCONV_HANDED_OVER"


def users_environment() -> dict[str, str]:
    return {name: value for name, value in (os.environ | users_variables).items() if value is not None}


class RealProgram:
    """The first of that name on PATH that is no stand-in. `path` is None if there is none."""

    def __init__(self, name: str, args: list[str]) -> None:
        self._name, self._args = name, args
        tag = str(zlib.crc32(os.fsencode(" ".join([name, *args[-3:]]))))
        earlier_tag, _, count = os.environ.get(_HANDED_OVER, "").partition(":")
        tried = int(count) if earlier_tag == tag and count.isdecimal() else 0
        self._note = f"{tag}:{tried + 1}"
        paths = (os.path.join(folder or ".", name) for folder in os.get_exec_path())
        found = [p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK) and not is_stand_in(p)]
        self.path = found[tried] if tried < len(found) else None

    def take_over(self, reason: str) -> NoReturn:
        """It becomes this process, with the same streams, and so its exit status is the job's."""
        if self.path is None:
            raise ThconvError(f"{reason}, and PATH has no other {self._name} to hand over to")
        log.info(f"Handing over to {self.path}: {reason}")
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that would be inherited
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execve(self.path, [self._name, *self._args], users_environment() | {_HANDED_OVER: self._note})
        except OSError as error:
            raise ThconvError(f"cannot run {self.path}: {error.strerror}") from None
