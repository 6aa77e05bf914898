"""Collects row operations and products as instructions for kernels/replay_binding.c.

Space 0 holds what is passed between instructions, space 1 the constants, and the rest inputs and outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

OPERATIONS = (
    *("copy", "exp", "log", "sqrt", "tanh", "add", "subtract", "multiply", "divide", "maximum", "where"),
    *("sum", "largest", "take", "lstm", "product"),
)
SCRATCH, CONSTANTS, MAX_SPACES = 0, 1, 14
_LINE = 16  # floats
_MOST_INSTRUCTIONS = 5000


class NotRecordable(Exception):
    """The function does something that the C cannot, so it has to be called each time."""


@dataclass(eq=False)
class Buffer:
    layout: np.ndarray  # never touched: it is there for NumPy to work out views
    space: int = SCRATCH
    offset: int = 0
    last_use: int = -1
    home: "View | None" = None  # where in another buffer it lies, if it has no room of its own


class View(NamedTuple):
    buffer: Buffer
    layout: np.ndarray

    @property
    def is_movable(self) -> bool:
        """Whether it is a whole result that may yet be written anywhere."""
        is_whole = self.layout.flags.c_contiguous and self.layout.size == self.buffer.layout.size
        return is_whole and self.buffer.space == SCRATCH and not self.buffer.home


class _Operand(NamedTuple):
    buffer: Buffer
    numbers: tuple[int, ...]  # its offset in the buffer, two strides and its width

    def at_home(self) -> "_Operand":
        if not (home := self.buffer.home):
            return self
        return _Operand(home.buffer, (self.numbers[0] + _offset(home), *self.numbers[1:])).at_home()


class Recorder:
    def __init__(self) -> None:
        self.products: list[tuple] = []
        self._instructions: list[tuple[tuple[int, ...], list[_Operand]]] = []
        self._constants = [np.zeros(_LINE, np.float32)]
        self._num_constants = _LINE

    def new(self, shape: tuple[int, ...], space: int = SCRATCH) -> View:
        layout = np.empty(shape, np.float32)
        if layout.size >= 1 << 30 or space >= MAX_SPACES:
            raise NotRecordable
        return View(Buffer(layout, space), layout)

    def constant(self, values: ArrayLike) -> View:
        array = np.array(values, np.float32, order="C", ndmin=1)
        buffer = Buffer(array, CONSTANTS, self._num_constants)
        self._constants.append(array.ravel())
        self._num_constants += array.size
        return View(buffer, array)

    def move(self, view: View, target: View) -> None:
        """A copy or, where it can, an order to compute it there in the first place."""
        if view.is_movable and target.layout.flags.c_contiguous and view.layout.shape == target.layout.shape:
            view.buffer.home = target
        else:
            self.add_map("copy", [target, view])

    def add_map(self, operation: str, views: list[View]) -> None:
        """One that works value by value. The first view is its result, to which the others broadcast."""
        axes = _merged_axes(views[0].layout.shape, [view.layout for view in views])
        has_rows = bool(axes) and all(step <= 1 for step in axes[-1][1]) and axes[-1][1][0] == 1
        width, steps = axes.pop() if has_rows else (1, [0] * len(views))
        self._add(operation, views, axes, [width if step else 1 for step in steps])

    def add_rows(self, operation: str, views: list[View]) -> None:
        """One that takes whole rows, which are the last axis of each view."""
        axes = _merged_axes(views[0].layout.shape[:-1], [view.layout[..., 0] for view in views])
        self._add(operation, views, axes, [view.layout.shape[-1] for view in views])

    def add_product(self, arguments: tuple, views: list[View]) -> None:
        if any(view.layout.shape[1] > 1 and view.layout.strides[1] != 4 for view in views):
            raise NotRecordable
        self.products.append(arguments)
        numbers = [(_offset(v), 0, v.layout.strides[0] // 4, v.layout.shape[1]) for v in views]
        self._append("product", (len(views[1].layout), len(views[0].layout)), views, numbers)

    def finish(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The instructions, the constants, and the size of the scratch space."""
        table = np.zeros((len(self._instructions), 3 + 4 * 5), np.int32)
        for number, (_, operands) in enumerate(self._instructions):
            operands[:] = map(_Operand.at_home, operands)
            for operand in operands:
                operand.buffer.last_use = number
        size, live = 0, list[Buffer]()
        for number, (head, operands) in enumerate(self._instructions):
            if (result := operands[0].buffer).space == SCRATCH and result not in live:
                live = sorted(
                    (buffer for buffer in live if buffer.last_use >= number), key=lambda b: b.offset
                )
                for other in live:  # the first gap that it fits
                    if result.offset + result.layout.size > other.offset:
                        result.offset = other.offset + other.layout.size + -other.layout.size % _LINE
                live.append(result)
                size = max(size, result.offset + result.layout.size)
            row = [*head, *(n for b, (at, *rest) in operands for n in (b.space, b.offset + at, *rest))]
            table[number, : len(row)] = row
        return table, np.concatenate(self._constants), size

    def _add(
        self, operation: str, views: list[View], axes: list[tuple[int, list[int]]], widths: list[int]
    ) -> None:
        """The C loops over two axes. Any further ones take an instruction for each index."""
        if not views[0].layout.size:
            return
        *others, outer, inner = [(1, [0] * len(views))] * (2 - len(axes)) + axes
        offsets = [_offset(view) for view in views]
        for index in np.ndindex(*(size for size, _ in others)):
            starts = [
                at + sum(i * steps[k] for i, (_, steps) in zip(index, others, strict=True))
                for k, at in enumerate(offsets)
            ]
            numbers = list(zip(starts, outer[1], inner[1], widths, strict=True))
            self._append(operation, (outer[0], inner[0]), views, numbers)

    def _append(
        self, operation: str, counts: tuple[int, int], views: list[View], numbers: Sequence[tuple]
    ) -> None:
        if len(self._instructions) >= _MOST_INSTRUCTIONS:
            raise NotRecordable
        operands = [_Operand(view.buffer, own) for view, own in zip(views, numbers, strict=True)]
        self._instructions.append(((OPERATIONS.index(operation), *counts), operands))


def _offset(view: View) -> int:
    return (
        view.layout.__array_interface__["data"][0] - view.buffer.layout.__array_interface__["data"][0]
    ) // 4


def _merged_axes(shape: tuple[int, ...], layouts: list[np.ndarray]) -> list[tuple[int, list[int]]]:
    """The fewest axes that walk all these, broadcast to `shape`: each one's size and strides."""
    axes: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(shape, -len(shape)):
        if size != 1:
            steps = [a.strides[axis] // 4 if a.ndim >= -axis and a.shape[axis] > 1 else 0 for a in layouts]
            if axes and axes[-1][1] == [step * size for step in steps]:
                size *= axes.pop()[0]
            axes.append((size, steps))
    return axes
