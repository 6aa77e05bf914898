"""Ending on Ctrl-C or a scheduler's signal: quietly, with commands stopped and unfinished files removed."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Signalled(BaseException):
    """Unwinds the program."""


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Unwind, then die of the signal itself: only then does a calling shell script stop as well."""
    received: list[int] = []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        for other in _ENDING_SIGNALS:
            signal.signal(other, signal.SIG_IGN)  # a second Ctrl-C must not cut the cleaning short
        raise _Signalled

    def try_again(unraisable: "sys.UnraisableHookArgs") -> None:
        # Python drops an exception that is raised in a finalizer, and h5py runs many of those.
        if unraisable.exc_type is _Signalled:
            signal.signal(signal.SIGALRM, unwind)
            signal.setitimer(signal.ITIMER_REAL, 0.001)
        else:
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = try_again
    try:
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, unwind)
        yield
    finally:
        if received:
            signal.signal(received[0], signal.SIG_DFL)
            signal.raise_signal(received[0])
