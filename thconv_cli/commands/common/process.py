"""What only `main` may do, since it holds for the whole process: signals, BLAS threads and the heap."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path

from ...formats.limits import MAX_THREADS
from ...formats.streams import users_variables
from .config_files import values_of

_BLAS_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def tune_process(args: list[str]) -> None:
    """Before NumPy is imported, since its BLAS reads the thread count from the environment as it loads.

    Only the NumPy backend gives it more than one. BLAS's idle threads spin, and so take the cores of ours.
    """
    *_, count = "1", *values_of("--num-threads", args)
    usable = count.isdecimal() and len(count) < 10 and 1 <= int(count) <= MAX_THREADS
    users_variables.update({name: os.environ.get(name) for name in _BLAS_VARIABLES})
    os.environ.update(dict.fromkeys(_BLAS_VARIABLES, count if usable and _runs_on_numpy(args) else "1"))
    keep_freed_arrays()


def _runs_on_numpy(args: list[str]) -> bool:
    """The kernels are looked for but not imported, since their package imports NumPy."""
    *_, backend = "auto", *values_of("--backend", args)
    folder = Path(__file__).parents[2] / "backends"
    return backend == "numpy" or not PathFinder.find_spec("_kernels", [str(folder)])


def keep_freed_arrays() -> None:
    """Make the process keep one block's freed arrays for the next, rather than fault their pages in anew.

    glibc gives free memory back once it has twice the largest array that it has seen freed. So show it
    one that is just under the 32 MiB that it counts. No page is touched.
    """
    bytes(31 << 20)


class _Signalled(BaseException):
    """Unwinds the program."""


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Stop commands and remove unfinished files, then die of the signal: only so does a script stop too."""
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
