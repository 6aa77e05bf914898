"""Arrays that have shapes but no values, and that tell a recorder what is done to them.

They take part in NumPy's functions, so the ops work on them as they are. That compiles an op to row
instructions.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..array_ops import ArrayOps
from .recorder import FIRST_READ, Recorder, View


def trace(
    recorder: Recorder, function: Callable[..., Any], dims: Sequence[int], **arrays: np.ndarray
) -> None:
    """Record what `function(ops, *rows, **arrays)` does to one row of each of these widths."""
    rows = (Traced(recorder, recorder.new((1, 1, dim), space)) for space, dim in enumerate(dims, FIRST_READ))
    recorder.deliver(function(_TracedOps(), *rows, **arrays).view)


class _TracedOps(ArrayOps):
    def concat(self, arrays: Sequence[Any], axis: int) -> "Traced":
        recorder, shape, start = arrays[0].recorder, list(arrays[0].shape), 0
        shape[axis] = sum(part.shape[axis] for part in arrays)
        result = Traced(recorder, recorder.new(tuple(shape)))
        for part in arrays:
            place = slice(start, start := start + part.shape[axis])
            part.mapped("copy", [part], result[(slice(None),) * (axis % len(shape)) + (place,)])
        return result

    def take(self, x: "Traced", indexes: np.ndarray, axis: int) -> "Traced":
        return x.by_rows("take", len(indexes), indexes)

    def dot(self, x: "Traced", y: "Traced") -> "Traced":
        return (x * y).sum(-1)

    def where(self, mask: "Traced", x: Any, otherwise: Any) -> "Traced":
        return mask.mapped("where", [mask, x, otherwise])

    def sigmoid(self, x: "Traced") -> "Traced":
        return x.mapped("sigmoid", [x])


class Traced(NDArrayOperatorsMixin):
    def __init__(self, recorder: Recorder, view: View) -> None:
        self.recorder, self.view = recorder, view
        self.shape = view.layout.shape

    def __getitem__(self, index: Any) -> "Traced":
        return self._as(self.view.layout[index])

    def swapaxes(self, one: int, other: int) -> "Traced":
        return self._as(self.view.layout.swapaxes(one, other))

    def reshape(self, *shape: int) -> "Traced":
        layout = self.view.layout.reshape(shape)
        is_view = not layout.size or np.may_share_memory(layout, self.view.layout)
        return self._as(layout) if is_view else self.copy().reshape(*shape)

    def copy(self) -> "Traced":
        return self.mapped("copy", [self])

    def sum(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduced("sum", axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduced("largest", axis, keepdims)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: tuple = ()) -> "Traced":
        name = ufunc.__name__
        if name == "negative":
            name, inputs = "multiply", (self, -1.0)
        elif name == "power" and isinstance(inputs[1], float) and inputs[1] == 0.5:
            name, inputs = "sqrt", inputs[:1]
        elif name == "matmul":
            return (self[..., None, :] * inputs[1].swapaxes(-1, -2)[..., None, :, :]).sum(-1)
        return self.mapped(name, inputs, *out)

    def _as(self, layout: np.ndarray) -> "Traced":
        return Traced(self.recorder, View(self.view.buffer, layout))

    def _view_of(self, x: Any) -> View:
        return x.view if isinstance(x, Traced) else self.recorder.constant(x)

    def mapped(self, operation: str, inputs: Sequence[Any], out: "Traced | None" = None) -> "Traced":
        views = [self._view_of(x) for x in inputs]
        if out is None:
            out = Traced(
                self.recorder, self.recorder.new(np.broadcast_shapes(*(v.layout.shape for v in views)))
            )
        self.recorder.add_map(operation, [out.view, *views])
        return out

    def _reduced(self, operation: str, axis: int, keepdims: bool) -> "Traced":
        last, axis = len(self.shape) - 1, axis % len(self.shape)
        rows = self if axis == last else self._as(np.moveaxis(self.view.layout, axis, last))
        result = rows.by_rows(operation, 1)
        return result._as(np.moveaxis(result.view.layout, last, axis)) if keepdims else result[..., 0]

    def by_rows(self, operation: str, width: int, *constants: np.ndarray) -> "Traced":
        rows = self if self.view.layout.strides[-1] == 4 else self.copy()
        result = self.recorder.new((*self.shape[:-1], width))
        self.recorder.add_rows(operation, [result, rows.view, *map(self._view_of, constants)])
        return Traced(self.recorder, result)
