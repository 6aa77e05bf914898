"""Opening Kaldi's extended file names as byte streams, so that no failure passes unseen."""

import fcntl
import os
import re
import select
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from io import BufferedReader
from subprocess import PIPE, Popen, TimeoutExpired
from typing import IO, cast

from ..errors import ThconvError
from .claims import note_use
from .folders import unquoted
from .names import Filename, Name, parse_input, parse_output
from .output import Output, write_fault
from .replacing import all_or_nothing, staged
from .signatures import about_folder

_PIPE_BYTES = 1 << 18  # Linux's 64 kB holds less than one utterance, so both ends keep waking each other
_SECONDS_TO_STOP = 1.0  # what a command gets to end by itself, and then to clean up after SIGTERM


_STANDARD_PATHS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}

# The user's own values of the variables that the program has set for itself; None for those that had none.
users_variables: dict[str, str | None] = {}


@contextmanager
def open_input(rxfilename: Filename) -> Iterator[BufferedReader]:
    """A file, `-`, `command |` or `file:offset`. A command is read to its end, and must succeed."""
    name = parse_input(rxfilename)
    note_use(name, writing=False)
    if name.kind == "standard":
        if sys.stdin is None:
            raise ThconvError("cannot read stdin: it is closed")
        _widen_pipe(sys.stdin.buffer)
        yield cast(BufferedReader, sys.stdin.buffer)
    else:
        opened = _input_command(name) if name.kind == "command" else _input_file(name)
        with opened as stream, unquoted(rxfilename):
            yield stream


@contextmanager
def open_output(wxfilename: Filename, *, in_place: bool = False) -> Iterator[Output]:
    """A file, `-` or `| command`. Unless `in_place`, a file appears under its name only once complete."""
    name = parse_output(wxfilename)
    note_use(name, writing=True)
    if name.kind == "standard":
        if sys.stdout is None:
            raise ThconvError("cannot write stdout: it is closed")
        _widen_pipe(sys.stdout.buffer)
        output = Output(sys.stdout.buffer, name.shown)
        try:
            yield output
        except ThconvError:
            with suppress(OSError, ThconvError):
                output.flush()  # the entries that were finished
            raise
        output.flush()
    elif name.kind == "command":
        with _output_command(name) as output:
            yield output
    else:
        staging = nullcontext(name.target) if in_place or is_special(name.target) else staged(name.target)
        with staging as path, _output_file(path, name.shown) as output:
            yield output


@contextmanager
def open_outputs(wxfilenames: Sequence[Filename]) -> Iterator[list[Output]]:
    """Outputs that belong together: if one of them fails, no file is replaced."""
    with ExitStack() as closer:
        yield [closer.enter_context(open_output(name)) for name in wxfilenames]
        with all_or_nothing():
            closer.close()


def output_status(wxfilename: Filename) -> os.stat_result | None:
    """Of the file, device or pipe that an output leads to. None for a command, and for a new file."""
    name = parse_output(wxfilename)
    with suppress(OSError, AttributeError):
        if name.kind != "command":
            return os.stat(name.target if name.kind == "file" else sys.stdout.fileno())
    return None


def is_special(path: str) -> bool:
    """Whether a path leads to a device, a pipe or an inherited stream, rather than to a file of its own."""
    return _inherited(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def _inherited(path: str) -> int | None:
    """The descriptor that a path such as /dev/stdout stands for. Opening the path would empty its file."""
    path = _STANDARD_PATHS.get(path, path)
    return int(found[2]) if (found := re.fullmatch(r"/(dev|proc/self)/fd/([0-9]{1,9})", path)) else None


@contextmanager
def _input_file(name: Name) -> Iterator[BufferedReader]:
    try:
        stream = open(name.target, "rb")  # noqa: SIM115
    except OSError as error:
        advice = about_folder(name.target).removeprefix("; ")
        raise ThconvError(f"cannot read {name.target}: {error.strerror}", advice=advice) from None
    with stream:
        if name.offset:
            try:
                stream.seek(name.offset)
            except OSError:
                raise ThconvError(f"cannot go to byte {name.offset} of {name.target}") from None
        yield stream


@contextmanager
def _output_file(path: str, shown: str) -> Iterator[Output]:
    try:
        descriptor = _inherited(path)
        stream = open(path if descriptor is None else os.dup(descriptor), "wb", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise write_fault(shown, error) from None
    output = Output(stream, shown)
    try:
        yield output
        output.flush()
        try:
            stream.close()
        except OSError as error:
            raise write_fault(shown, error) from None
    except BaseException as ending:
        # A table keeps the entries that were whole before a fault or a signal. A signal waits for no pipe.
        with suppress(OSError, ValueError, ThconvError):
            if isinstance(ending, ThconvError) or os.path.isfile(path):
                output.flush()
        with suppress(OSError, ValueError):
            if descriptor is None and not output.fault and stream.tell() < output.position:
                stream.truncate(output.flushed)
        raise
    finally:
        with suppress(OSError):
            stream.close()


@contextmanager
def _input_command(name: Name) -> Iterator[BufferedReader]:
    with _running(name, "stdout") as process:
        stream = cast(BufferedReader, process.stdout)
        try:
            yield stream
        except ThconvError as error:
            # Input that is short or absent is most often the mark of a command that failed.
            if _has_hung_up(stream) and (status := _wait_briefly(process)):
                raise error.advised(f"the input command {name.shown} {_describe(status)}") from None
            raise
        while stream.read1():
            pass
        if status := process.wait():
            raise ThconvError(f"the input command {name.shown} {_describe(status)}")


@contextmanager
def _output_command(name: Name) -> Iterator[Output]:
    with _running(name, "stdin") as process:
        stream = cast(IO[bytes], process.stdin)
        output = Output(stream, name.shown)
        try:
            yield output
            output.flush()
            stream.close()
        except BrokenPipeError:
            if not output.fault or process.wait() in (-signal.SIGPIPE, 128 + signal.SIGPIPE):
                raise  # the pipe that closed is another one, or is further downstream
            how = _describe(process.returncode)
            raise ThconvError(f"the output command {name.shown} {how} before it had all the data") from None
        if status := process.wait():
            raise ThconvError(f"the output command {name.shown} {_describe(status)}")


@contextmanager
def _running(name: Name, piped: str) -> Iterator[Popen[bytes]]:
    """A shell command in a session of its own, so that all of its processes can be stopped together."""
    try:
        process = Popen(
            name.target,
            shell=True,
            env={name: value for name, value in (os.environ | users_variables).items() if value is not None},
            start_new_session=True,
            stdin=PIPE if piped == "stdin" else None,
            stdout=PIPE if piped == "stdout" else None,
        )
    except OSError as error:
        raise ThconvError(f"cannot run {name.shown}: {error.strerror}") from None
    owner = os.getpid()  # after a fork, the command is still the parent's
    try:
        _widen_pipe(getattr(process, piped))
        yield process
    except BaseException:
        for number in (signal.SIGTERM, signal.SIGKILL) if os.getpid() == owner else ():
            with suppress(OSError):
                os.killpg(process.pid, number)
            if _wait_briefly(process) is not None:
                break
        raise
    finally:
        with suppress(OSError):
            getattr(process, piped).close()


def _widen_pipe(stream: IO[bytes]) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # it is no pipe, or the user's allowance is spent
            if fcntl.fcntl(stream, fcntl.F_GETPIPE_SZ) < _PIPE_BYTES:
                fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _has_hung_up(pipe: IO[bytes]) -> bool:
    poll = select.poll()
    poll.register(pipe, select.POLLHUP)
    return bool(poll.poll(0))


def _wait_briefly(process: Popen[bytes]) -> int | None:
    with suppress(TimeoutExpired):
        process.wait(_SECONDS_TO_STOP)
    return process.returncode


def _describe(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
