"""The instructions of a step program, which a backend runs for many streams at once.

Every value is a row of a ring. A pass is told which new rows of each ring to compute for each stream, and
each instruction then takes the rows of all streams together. Between passes a stream keeps only its history:
the last `depth` rows of each ring. A row that is neither new nor in the history reads as zeros.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from .array_ops import Array
from .kernel import Kernel


class Ring(NamedTuple):
    """Row i is the value at time phase + i * step. With step 0 there is one row, which serves every time."""

    name: str
    dim: int
    phase: int
    step: int
    depth: int = 0
    column: int | None = None  # in a loop: where the loop's ring keeps the rows that are behind it


class Read(NamedTuple):
    """Rows of a ring, at `offsets` from the reader's time rounded down to `period`.

    Period 0 counts from 0.
    """

    ring: int
    offsets: Sequence[int]
    period: int = 1

    def anchor(self, times: Array) -> Array:
        return times if self.period == 1 else times - times % self.period if self.period else 0 * times


class Given(NamedTuple):
    """The rows come with each pass."""

    ring: int
    reads: tuple[()] = ()


class Product(NamedTuple):
    """A convolution of the first read, and perhaps a residual.

    For one output the kernel takes the rows at the offsets `frames`, `block` of them side by side.
    """

    ring: int
    reads: tuple[Read, ...]
    kernel: Kernel
    frames: range
    block: int


class RowOp(NamedTuple):
    """`function(ops, *rows, **arrays)` makes a row from one row of each read.

    Rows come as (any, any, column).
    """

    ring: int
    reads: tuple[Read, ...]
    function: Callable[..., Array]
    arrays: dict[str, np.ndarray]
    selects: bool = False  # whether its first read only chooses between others, and so may come as booleans


class Sum(NamedTuple):
    """Of all rows of the one read, whose offsets are a range."""

    ring: int
    reads: tuple[Read]


class Loop(NamedTuple):
    """A recurrence. The body runs on `width` rows of each stream at a time, and ends by appending
    the rings that have a `column`, which gives `ring`.
    """

    ring: int
    body: tuple[Product | RowOp, ...]
    width: int
    backward: bool

    @property
    def reads(self) -> tuple[Read, ...]:
        """Those of rings outside the loop."""
        own = {instruction.ring for instruction in self.body}
        return tuple(read for instruction in self.body for read in instruction.reads if read.ring not in own)


Instruction: TypeAlias = Given | Product | RowOp | Sum | Loop


class StepPass(NamedTuple):
    """One run of the instructions. `bounds` is (3, stream, ring): where new rows begin, restart and end.

    A product's tiles start afresh at the second. So a stream whose last piece and end share a pass gets the
    bits that two passes would give it.
    """

    bounds: np.ndarray
    num_rows: int  # the new ones of the last ring, over all streams
    given: list[np.ndarray]  # the new rows of each `Given`, stream after stream
    gaps: list[tuple[int, ...]]  # stream, ring, begin and end of rows that count as zeros
    histories: list[Array | None]  # None before a stream's first pass. They are left unchanged
    goes_on: list[bool]  # whether to make a stream's next history
    seconds: np.ndarray | None = None  # if given, the time that each ring takes is added to it


Step: TypeAlias = Callable[[StepPass], tuple[Array, list[Array | None]]]
"""Gives the new rows of the last ring, stream after stream, and the new histories.

The rows last only until the end of the `running()` that the call is made in.
"""


def flattened(code: Sequence[Instruction]) -> Iterator[Instruction]:
    for instruction in code:
        yield instruction
        yield from instruction.body if isinstance(instruction, Loop) else ()
