"""Opening Kaldi's extended file names as byte streams, so that no failure passes unseen."""

import fcntl
import os
import re
import select
import signal
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader, BufferedWriter
from subprocess import PIPE, Popen, TimeoutExpired
from typing import IO, cast

from ..errors import ThconvError
from .claims import note_use
from .folders import unquoted
from .names import Filename, Name, parse_input, parse_output
from .signatures import about_folder

_BUFFER_BYTES = 1 << 20  # ext4 took writes of this size at two thirds of the cost of 80 kB ones
_PIPE_BYTES = 1 << 18  # Linux's 64 kB holds less than one utterance, so both ends keep waking each other
_SECONDS_TO_STOP = 1.0  # what a command gets to end by itself, and then to clean up after SIGTERM


_STANDARD_PATHS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}

# The user's own values of the variables that the program has set for itself; None for those that had none.
users_variables: dict[str, str | None] = {}


class _Buffer(BufferedWriter):
    def close(self) -> None:
        """Leave the stream beneath, and whatever was not flushed, alone: it may be stdout, or blocked."""


class Output:
    """A buffered stream to write to, whose faults name it. Only a closed pipe stays a BrokenPipeError."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.name = name
        self.position = 0  # after the last write that was whole
        self.failed = False
        self._buffer = _Buffer(getattr(stream, "raw", stream), _BUFFER_BYTES)

    def write(self, *pieces: bytes | memoryview) -> None:
        try:
            self.position += sum(map(self._buffer.write, pieces))
        except OSError as error:
            raise self._fault(error) from None

    def flush(self) -> None:
        try:
            self._buffer.flush()
        except OSError as error:
            raise self._fault(error) from None

    def _fault(self, error: OSError) -> Exception:
        self.failed = True
        return write_fault(self.name, error)


def write_fault(name: str, error: OSError) -> Exception:
    if isinstance(error, BrokenPipeError):
        return error
    return ThconvError(f"cannot write {name}: {os.strerror(error.errno) if error.errno else error}")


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
        yield output
        output.flush()
    elif name.kind == "command":
        with _output_command(name) as output:
            yield output
    else:
        with staged(name.target, in_place=in_place) as path, _output_file(path, name.shown) as output:
            yield output


@contextmanager
def open_outputs(wxfilenames: Sequence[Filename]) -> Iterator[list[Output]]:
    """Outputs that belong together: no file is put in place until all the others have taken their data."""
    with ExitStack() as closer:
        # Commands are opened last and so finished first, as only then is it known whether they failed.
        in_order = sorted(enumerate(wxfilenames), key=lambda item: parse_output(item[1]).kind == "command")
        outputs = {number: closer.enter_context(open_output(name)) for number, name in in_order}
        yield [outputs[number] for number in range(len(outputs))]
        for output in outputs.values():
            output.flush()


def is_special(path: str) -> bool:
    """Whether a path leads to a device, a pipe or an inherited stream, rather than to a file of its own."""
    return _inherited(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def _inherited(path: str) -> int | None:
    """The descriptor that a path such as /dev/stdout stands for. Opening the path would empty its file."""
    path = _STANDARD_PATHS.get(path, path)
    return int(found[2]) if (found := re.fullmatch(r"/(dev|proc/self)/fd/([0-9]{1,9})", path)) else None


@contextmanager
def staged(path: str, *, in_place: bool = False) -> Iterator[str]:
    """The path to write instead of `path`: a hidden neighbour, renamed on success and removed otherwise.

    Devices and named pipes are always written in place.
    """
    exists = os.path.exists(path)
    if in_place or is_special(path):
        yield path
        return
    if exists and not os.access(path, os.W_OK):
        raise ThconvError(f"cannot write {path}: Permission denied")
    final = os.path.realpath(path)  # Kaldi's storage folders are links, to be written through
    folder, name = os.path.split(final)
    temporary = os.path.join(folder, f".thconv-{name[:50]}-{os.urandom(6).hex()}.tmp")
    try:
        yield temporary
        try:
            if exists:
                os.chmod(temporary, stat.S_IMODE(os.stat(final).st_mode))
            os.replace(temporary, final)
        except OSError as error:
            raise write_fault(path, error) from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)


@contextmanager
def _input_file(name: Name) -> Iterator[BufferedReader]:
    try:
        stream = open(name.target, "rb")  # noqa: SIM115
    except OSError as error:
        raise ThconvError(f"cannot read {name.target}: {error.strerror}{about_folder(name.target)}") from None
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
            if descriptor is None and stream.tell() > output.position:
                stream.truncate(output.position)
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
            if not output.failed or process.wait() in (-signal.SIGPIPE, 128 + signal.SIGPIPE):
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
    try:
        _widen_pipe(getattr(process, piped))
        yield process
    except BaseException:
        for number in (signal.SIGTERM, signal.SIGKILL):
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
