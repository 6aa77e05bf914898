"""A buffered stream to write to, whose faults name it and leave no half of a write in a file."""

import os
import stat
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import IO, Any, TypeAlias

from ..errors import ThconvError

Data: TypeAlias = Any  # a memoryview or a NumPy array, contiguous

_HELD_BYTES = 1 << 19  # ext4 took 80 kB writes at 1.15 times the cost; more would leave the cache
_LARGE_BYTES = 1 << 15  # from here on, a system call of its own costs less than a copy
_MOST_PIECES = 1024  # that one system call takes
_NOTHING = memoryview(b"")


class Output:
    """Each write, such as a table's entry, is a unit. Only a closed pipe stays a BrokenPipeError."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.name = name
        self.position = 0  # after the last write
        self.flushed = 0  # the position at the last flush
        self.fault: OSError | None = None  # it lasts, since what was held is lost
        self._stream = stream
        self._held: list[Data] = []  # two pieces for each write
        self._room = self._flush_at = _HELD_BYTES
        try:
            self._writev = partial(os.writev, stream.fileno())
        except OSError:  # it is in memory
            self._writev = partial(lambda pieces: stream.write(b"".join(pieces)))

    def flush_each_write(self) -> None:
        self._room = self._flush_at = 0

    def write(self, *pieces: bytes | memoryview) -> None:
        if pieces:
            self.write_block(b"".join(pieces[:-1]), memoryview(pieces[-1]))

    def write_block(self, header: bytes, data: Data) -> None:
        """One write of two pieces. Small data is copied, and large data is sent at once."""
        if data.nbytes < _LARGE_BYTES:
            self.lend_block(b"".join((header, data)), _NOTHING)
        else:
            self.lend_block(header, data)
            self.flush()

    def lend_block(self, header: bytes, data: Data) -> None:
        """The same with no copy, of data that will not change before the next flush."""
        self.position += len(header) + data.nbytes
        self._held += header, data
        if self.position >= self._flush_at:
            self.flush()

    def flush(self) -> None:
        if self.fault:
            raise write_fault(self.name, self.fault)
        if not (held := self._held):
            return
        pieces = held if len(held) <= _MOST_PIECES else [b"".join(held)]
        sent = 0
        try:
            self._held = []  # only now, so that a signal neither loses it nor has it sent twice
            sent = self._writev(pieces)
            if sent < self.position - self.flushed:
                everything = memoryview(b"".join(pieces))
                while sent < len(everything):
                    sent += self._writev([everything[sent:]])
        except OSError as error:
            self.fault, self._flush_at = error, 0
            ends = list(accumulate((memoryview(piece).nbytes for piece in held), initial=0))[::2]
            self._take_back(min(sent - end for end in ends if end <= sent))
            raise write_fault(self.name, error) from None
        self.flushed, self._flush_at = self.position, self.position + self._room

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
