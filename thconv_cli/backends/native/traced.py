"""Arrays that have shapes but no values, and that tell a recorder what is done to them.

They take part in NumPy's functions, so `ArrayOps` and the ops work on them as they are.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .recorder import OPERATIONS, NotRecordable, Recorder, View


class Traced(NDArrayOperatorsMixin):
    def __init__(self, recorder: Recorder, view: View) -> None:
        self.recorder, self.view = recorder, view
        self.shape, self.flags = view.layout.shape, view.layout.flags

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        return (self[number] for number in range(len(self)))

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise NotRecordable

    def __getitem__(self, index: Any) -> "Traced":
        return self._as(self.view.layout[index])

    def swapaxes(self, one: int, other: int) -> "Traced":
        return self._as(self.view.layout.swapaxes(one, other))

    def reshape(self, *shape: int) -> "Traced":
        layout = self.view.layout.reshape(shape)
        is_view = not layout.size or np.may_share_memory(layout, self.view.layout)
        return self._as(layout) if is_view else self.copy().reshape(*shape)

    def copy(self) -> "Traced":
        return self._mapped("copy", [self])

    def sum(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduced("sum", axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduced("largest", axis, keepdims)

    def take(self, indexes: np.ndarray, axis: int) -> "Traced":
        if axis == 0:
            return self._joined([self[index : index + 1] for index in indexes.tolist()], 0)
        return self._by_rows("take", len(indexes), indexes)

    def lstm_cell(self, peepholes: np.ndarray) -> "Traced":
        return self._by_rows("lstm", 2 * peepholes.shape[1], peepholes.ravel())

    @staticmethod
    def product(arguments: tuple, x: Any, residual: Any, shape: tuple[int, int]) -> "Traced":
        """Of a kernel, with these `arguments` for `_kernels.record`. One of the operands is traced."""
        traced = x if isinstance(x, Traced) else residual
        result = traced.recorder.new(shape)
        operands = [traced._view_of(operand) for operand in (x, residual) if operand is not None]
        traced.recorder.add_product(arguments, [result, *operands])
        return Traced(traced.recorder, result)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: tuple = ()) -> "Traced":
        name = ufunc.__name__
        if name == "negative":
            name, inputs = "multiply", (self, -1.0)
        elif name == "power" and isinstance(inputs[1], float) and inputs[1] == 0.5:
            name, inputs = "sqrt", inputs[:1]
        if method != "__call__" or name not in OPERATIONS:
            raise NotRecordable
        return self._mapped(name, inputs, *out)

    def __array_function__(self, function: Any, types: Any, args: tuple, kwargs: dict) -> "Traced":
        if function is np.concatenate:
            return self._joined(*args)
        if function is np.where:
            return self._mapped("where", args)
        if function is np.einsum and args[0] == "...i,...i":
            return (args[1] * args[2]).sum(-1)
        raise NotRecordable

    def _as(self, layout: np.ndarray) -> "Traced":
        return Traced(self.recorder, View(self.view.buffer, layout))

    def _view_of(self, x: Any) -> View:
        return x.view if isinstance(x, Traced) else self.recorder.constant(x)

    def _mapped(self, operation: str, inputs: Sequence[Any], out: "Traced | None" = None) -> "Traced":
        views = [self._view_of(x) for x in inputs]
        if out is None:
            out = Traced(
                self.recorder, self.recorder.new(np.broadcast_shapes(*(v.layout.shape for v in views)))
            )
        self.recorder.add_map(operation, [out.view, *views])
        return out

    def _joined(self, parts: Sequence[Any], axis: int) -> "Traced":
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        result, start = Traced(self.recorder, self.recorder.new(tuple(shape))), 0
        for part in parts:
            place = slice(start, start := start + part.shape[axis])
            self.recorder.move(
                self._view_of(part), result[(slice(None),) * (axis % len(shape)) + (place,)].view
            )
        return result

    def _reduced(self, operation: str, axis: int, keepdims: bool) -> "Traced":
        last, axis = len(self.shape) - 1, axis % len(self.shape)
        rows = self if axis == last else self._as(np.moveaxis(self.view.layout, axis, last))
        result = rows._by_rows(operation, 1)
        return result._as(np.moveaxis(result.view.layout, last, axis)) if keepdims else result[..., 0]

    def _by_rows(self, operation: str, width: int, *constants: np.ndarray) -> "Traced":
        rows = self if self.view.layout.strides[-1] == 4 else self.copy()
        result = self.recorder.new((*self.shape[:-1], width))
        self.recorder.add_rows(operation, [result, rows.view, *map(self._view_of, constants)])
        return Traced(self.recorder, result)
