"""A buffered stream to write to, whose faults name it and leave no half of a write in a file."""

import os
import stat
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import IO, Any, TypeAlias

from ..errors import ThconvError

Data: TypeAlias = Any  # a memoryview or a NumPy array, contiguous

_HELD_BYTES = 1 << 18  # what is gathered for one system call; it should fit in a core's cache
_LARGE_BYTES = 1 << 15  # from here on, a system call of its own costs less than a copy


class Output:
    """Each write, such as a table's entry, is a unit. Only a closed pipe stays a BrokenPipeError."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.name = name
        self.position = 0  # after the last write that was whole
        self.fault: OSError | None = None  # it lasts, since what was held is lost
        self.holds_writes = True  # if not, each is sent at once
        self._stream = stream
        self._held: list[bytes] = []
        self._flush_at = _HELD_BYTES
        try:
            self._writev = partial(os.writev, stream.fileno())
        except OSError:  # it is in memory
            self._writev = partial(lambda pieces: sum(map(stream.write, pieces)))

    def write(self, *pieces: bytes | memoryview) -> None:
        if pieces:
            self.write_block(b"".join(pieces[:-1]), memoryview(pieces[-1]))

    def write_block(self, header: bytes, data: Data) -> None:
        """One write of two pieces. If the data is large, it is sent without being copied."""
        if (size := data.nbytes) >= _LARGE_BYTES or not self.holds_writes:
            self._send(header, data)
            return
        self._held.append(b"".join((header, data)))
        self.position += len(header) + size
        if self.position >= self._flush_at:
            self.flush()

    def flush(self) -> None:
        if self._held or self.fault:
            self._send(b"", memoryview(b""))

    def _send(self, header: bytes, data: Data) -> None:
        """Send what is held, and then one more write."""
        if self.fault:
            raise write_fault(self.name, self.fault)
        held, start = self._held, self.position
        first = b"".join([*held, header]) if held else header
        size, sent = len(first) + data.nbytes, 0
        end = start + len(header) + data.nbytes
        try:
            self._held = []  # only now, so that a signal neither loses it nor has it sent twice
            sent = self._writev((first, data))
            while sent < size:
                rest = memoryview(data).cast("B")[max(sent - len(first), 0) :] if data.nbytes else b""
                sent += self._writev((first[sent:], rest))
        except OSError as error:
            self.fault, self.holds_writes = error, False
            whole = max(length for length in accumulate(map(len, held), initial=0) if length <= sent)
            self._take_back(sent - whole)
            raise write_fault(self.name, error) from None
        self.position, self._flush_at = end, end + _HELD_BYTES

    def _take_back(self, count: int) -> None:
        """Cut our last bytes off a file, unless another process has added to it since."""
        with suppress(OSError):
            descriptor = self._stream.fileno()
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode) and status.st_size == os.lseek(descriptor, 0, os.SEEK_CUR):
                os.ftruncate(descriptor, os.lseek(descriptor, -count, os.SEEK_CUR))


def write_fault(name: str, error: OSError) -> Exception:
    if isinstance(error, BrokenPipeError):
        return error
    return ThconvError(f"cannot write {name}: {os.strerror(error.errno) if error.errno else error}")
