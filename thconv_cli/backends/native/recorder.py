"""Collects the operations on one row as instructions for kernels/step.c.

An operand lies in a space: the temporaries, the constants, the row that is being made, or one that it reads.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

OPERATIONS = (
    *("copy", "exp", "log", "sqrt", "tanh", "sigmoid", "add", "subtract", "multiply", "divide", "maximum"),
    *("where", "sum", "largest", "take"),
)
TEMPORARY, CONSTANTS, RESULT, FIRST_READ = range(4)
_LINE = 16  # floats


@dataclass
class Buffer:
    layout: np.ndarray  # never touched: it is there for NumPy to work out views
    space: int
    offset: int


class View(NamedTuple):
    buffer: Buffer
    layout: np.ndarray


class Recorder:
    def __init__(self) -> None:
        self._instructions: list[tuple[tuple[int, ...], list[tuple]]] = []
        self._constants = [np.zeros(0, np.float32)]
        self._num_constants = self._num_temporaries = 0

    def __len__(self) -> int:
        return len(self._instructions)

    def new(self, shape: tuple[int, ...], space: int = TEMPORARY) -> View:
        layout, offset = np.empty(shape, np.float32), 0
        if space == TEMPORARY:
            offset = self._num_temporaries
            self._num_temporaries += layout.size + -layout.size % _LINE
        return View(Buffer(layout, space, offset), layout)

    def constant(self, values: ArrayLike) -> View:
        array = np.array(values, np.float32, order="C", ndmin=1)
        buffer = Buffer(array, CONSTANTS, self._num_constants)
        self._constants.append(array.ravel())
        self._num_constants += array.size
        return View(buffer, array)

    def deliver(self, view: View) -> None:
        """End an op. A whole temporary is computed in the result's place; anything else is copied there."""
        buffer, layout = view
        if buffer.space == TEMPORARY and layout.flags.c_contiguous and layout.size == buffer.layout.size:
            buffer.space, buffer.offset = RESULT, 0
        else:
            self.add_map("copy", [self.new(layout.shape, RESULT), view])
        self._num_temporaries = 0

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

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """The instructions and the constants."""
        table = np.zeros((len(self), 3 + 4 * 5), np.int32)
        for row, (head, operands) in zip(table, self._instructions, strict=True):
            numbers = [*head, *(n for b, at, *rest in operands for n in (b.space, b.offset + at, *rest))]
            row[: len(numbers)] = numbers
        return table, np.concatenate(self._constants)

    def _add(
        self, operation: str, views: list[View], axes: list[tuple[int, list[int]]], widths: list[int]
    ) -> None:
        """The C loops over two axes. Any further ones take an instruction for each index."""
        *others, outer, inner = [(1, [0] * len(views))] * (2 - len(axes)) + axes
        for index in np.ndindex(*(size for size, _ in others)) if views[0].layout.size else ():
            starts = [
                _offset(view) + sum(i * steps[k] for i, (_, steps) in zip(index, others, strict=True))
                for k, view in enumerate(views)
            ]
            operands = zip((view.buffer for view in views), starts, outer[1], inner[1], widths, strict=True)
            self._instructions.append(((OPERATIONS.index(operation), outer[0], inner[0]), list(operands)))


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
