"""ONNX's values as arrays. In a shape, 0 stands for an axis of time or images, as it does in a Reshape."""

from collections.abc import Sequence
from itertools import count
from math import prod
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ...backends.array_ops import ArrayOps

END = 1 << 62


def port(name: str, shape: Sequence[str | int]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


class Symbol:
    __array_ufunc__ = None  # so that NumPy's arrays leave an operator to this class

    def __init__(self, builder: "Builder", name: str, shape: tuple[int, ...] = ()) -> None:
        self.builder, self.name, self.shape = builder, name, shape

    def then(
        self, operator: str, *others: Any, shape: tuple[int, ...] | None = None, **attributes: Any
    ) -> "Symbol":
        return self.builder.add(operator, self, *others, shape=shape, **attributes)

    def __add__(self, other: Any) -> "Symbol":
        return self.then("Add", other)

    def __sub__(self, other: Any) -> "Symbol":
        return self.then("Sub", other)

    def __mul__(self, other: Any) -> "Symbol":
        return self.then("Mul", other)

    def __truediv__(self, other: Any) -> "Symbol":
        return self.then("Div", other)

    def __pow__(self, exponent: float) -> "Symbol":
        return self.then("Sqrt") if exponent == 0.5 else self.then("Pow", exponent)

    def __matmul__(self, matrix: np.ndarray) -> "Symbol":
        return self.then("MatMul", matrix, shape=(*self.shape[:-1], matrix.shape[-1]))

    __radd__, __rmul__ = __add__, __mul__

    def __getitem__(self, index: tuple) -> "Symbol":
        """`[..., start:stop]` or `[..., None]`."""
        if index[-1] is None:
            return self.then("Unsqueeze", [-1], shape=(*self.shape, 1))
        columns = range(self.shape[-1])[index[-1]]
        return self.then(
            "Slice", [columns.start], [columns.stop], [-1], shape=(*self.shape[:-1], len(columns))
        )

    def reshape(self, *shape: int) -> "Symbol":
        """Of the axes after the first two."""
        rest = prod(self.shape[2:]) // abs(prod(shape[2:]))
        shape = tuple(rest if size < 0 else size for size in shape)
        return self if shape == self.shape else self.then("Reshape", list(shape), shape=shape)

    def transpose(self, *axes: int) -> "Symbol":
        return self.then("Transpose", perm=axes, shape=tuple(self.shape[axis] for axis in axes))

    def swapaxes(self, one: int, other: int) -> "Symbol":
        return self.transpose(*({one: other, other: one}.get(axis, axis) for axis in range(len(self.shape))))

    def sum(self, axis: int) -> "Symbol":
        return self.then("ReduceSum", [axis], keepdims=0, shape=tuple(np.delete(self.shape, axis).tolist()))


class Builder(ArrayOps):
    """Collects the nodes of one graph. The body of a Scan has a builder of its own, inside this one."""

    def __init__(self, outer: "Builder | None" = None) -> None:
        self._nodes: list[NodeProto] = []
        self._is_outermost = outer is None
        self._numbers: count[int] = outer._numbers if outer else count()
        self._constants: dict[Any, TensorProto] = outer._constants if outer else {}

    @property
    def num_bytes(self) -> int:
        return sum(4 * prod(tensor.dims) for tensor in self._constants.values())

    def new(self, shape: tuple[int, ...] = ()) -> Symbol:
        return Symbol(self, f"v{next(self._numbers)}", shape)

    def add(
        self, operator: str, *inputs: Any, shape: tuple[int, ...] | None = None, **attributes: Any
    ) -> Symbol:
        """Unless it is given, the shape is that of the inputs, broadcast. A list of ints becomes int64."""
        symbols = [x if isinstance(x, Symbol) else self.constant(x) for x in inputs]
        if shape is None:
            rank = max(len(x.shape) for x in symbols)
            sizes = zip(*((1,) * (rank - len(x.shape)) + x.shape for x in symbols), strict=True)
            shape = tuple(0 if 0 in axis else max(axis) for axis in sizes)
        result = self.new(shape)
        self._nodes.append(helper.make_node(operator, [x.name for x in symbols], [result.name], **attributes))
        return result

    def add_scan(
        self, body: GraphProto, inputs: Sequence[Symbol], shape: tuple[int, ...], backward: bool
    ) -> Symbol:
        """One state, then the sequences; it has one sequence for a result."""
        state, result, directions = self.new(), self.new(shape), [int(backward)] * (len(inputs) - 1)
        attributes: dict[str, Any] = {
            "scan_input_directions": directions,
            "scan_output_directions": directions[:1],
        }
        names = [x.name for x in inputs], [state.name, result.name]
        self._nodes.append(
            helper.make_node("Scan", *names, body=body, num_scan_inputs=len(directions), **attributes)
        )
        return result

    def constant(self, values: Any) -> Symbol:
        array = np.asarray(values)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32, copy=False)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 16 else len(self._constants)
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, self.new().name)
        return Symbol(self, self._constants[key].name, array.shape)

    def graph(self, inputs: list[ValueInfoProto], outputs: list[tuple[Symbol, ValueInfoProto]]) -> GraphProto:
        """Of the nodes that the outputs need."""
        nodes = [helper.make_node("Identity", [symbol.name], [output.name]) for symbol, output in outputs]
        needed = {symbol.name for symbol, _ in outputs}
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(
                    node.input, *(inner.input for given in node.attribute for inner in given.g.node)
                )
        for node in nodes:  # some versions of onnxruntime refuse a graph whose nodes share a name, even none
            node.name = f"{node.op_type}_{next(self._numbers)}"
        constants = [
            tensor for tensor in self._constants.values() if self._is_outermost and tensor.name in needed
        ]
        return helper.make_graph(
            nodes[::-1], self.new().name, inputs, [output for _, output in outputs], constants
        )

    def concat(self, arrays: Sequence[Symbol], axis: int) -> Symbol:
        shape = list(arrays[0].shape)
        shape[axis] = sum(x.shape[axis] for x in arrays)
        return self.add("Concat", *arrays, axis=axis, shape=tuple(shape)) if arrays[1:] else arrays[0]

    def mask(self, flags: np.ndarray) -> Symbol:
        return self.constant(flags)

    def take(self, x: Symbol, indexes: np.ndarray, axis: int) -> Symbol:
        return x.then("Gather", indexes, axis=axis, shape=(*x.shape[:-1], len(indexes)))

    def dot(self, x: Symbol, y: Symbol) -> Symbol:
        return (x * y).sum(-1)

    def at_least(self, x: Symbol, floor: float) -> Symbol:
        return x.then("Max", float(floor)) if floor else x.then("Relu")

    def where(self, mask: Symbol, x: Symbol | float, otherwise: Symbol | float) -> Symbol:
        return self.add("Where", mask.then("Greater", 0.0), x, otherwise)

    def largest(self, x: Symbol) -> Symbol:
        return x.then("ReduceMax", axes=[-1], keepdims=0, shape=x.shape[:-1])

    def exp(self, x: Symbol) -> Symbol:
        return x.then("Exp")

    def log(self, x: Symbol) -> Symbol:
        return x.then("Log")

    def tanh(self, x: Symbol) -> Symbol:
        return x.then("Tanh")

    def sigmoid(self, x: Symbol) -> Symbol:
        return x.then("Sigmoid")

    def softmax(self, x: Symbol) -> Symbol:
        return x.then("Softmax", axis=-1)

    def log_softmax(self, x: Symbol) -> Symbol:
        return x.then("LogSoftmax", axis=-1)
