"""Turns each node of a scheduled graph into ONNX's operators. Values are (time, image, column).

Each node also gets a mask, which is 1 where it is computable. Only optional reads use those, so a plain
network's are left out in the end, as are the frames of a convolution that only another reads.
"""

from collections.abc import Callable
from functools import cache, reduce
from math import gcd
from operator import mul
from typing import Any

import numpy as np
from onnx import TensorProto

from ...errors import ThconvError
from ..graph.nodes import INPUT, IVECTOR, OUTPUT
from ..graph.schedule import Schedule
from ..ops.base import Graph, Node
from ..ops.convolution import ConvOp
from ..ops.frame_ops import FrameOp, in_blocks
from ..ops.scan import Scan
from ..ops.time_ops import Attention, AtTimeZero, Ones, Phase, Pool, Round
from ..ops.times import Edge, round_up
from ..ops.timing import ByPhase, Either, Onward, Recurrence
from . import layers
from .symbols import Builder, Symbol, port
from .timeline import Span, Timeline

Reader = Callable[[Edge, int], Symbol]  # what an edge gives at an offset from each of a node's times


class Emitter:
    def __init__(self, builder: Builder, graph: Graph, schedule: Schedule) -> None:
        self._builder, self._graph, self._schedule = builder, graph, schedule
        self._feats = Symbol(builder, INPUT, (0, 0, graph[INPUT].dim))
        sizes = self._feats.then("Shape")
        self._batch = sizes.then("Gather", [0], shape=(1,))
        self._num_frames = sizes.then("Gather", 1, shape=())
        self._timeline = Timeline(builder, schedule, self._num_frames)
        self._spans = self._timeline.spans
        self._values: dict[str, Symbol] = {}
        self._images: dict[str, Symbol] = {}  # the same values, of those that a Conv gave
        self._masks: dict[str, Symbol] = {}

    def output(self) -> Symbol:
        for name, node in self._graph.items():
            self._masks[name] = self._mask(node)
            self._values[name] = self._value(node)
        if not (step := self._schedule.step):
            return self._values[OUTPUT].then("Squeeze", [0])
        num_rows = ((self._num_frames - 1) / step + 1)[..., None]
        y = self._values[OUTPUT]
        return y.then("Slice", [0], num_rows, [0], shape=y.shape).swapaxes(0, 1)

    def _value(self, node: Node) -> Symbol:
        op, span, builder = node.op, self._spans[node.name], self._builder

        def read(edge: Edge, offset: int = 0) -> Symbol:
            return self._read(self._readable(edge), edge, span, offset)

        match op:
            case None if node.name == INPUT:
                frames = self._timeline.times(span).then("Clip", 0, self._num_frames - 1)
                return self._feats.swapaxes(0, 1).then("Gather", frames, shape=self._feats.shape)
            case None:
                return Symbol(builder, IVECTOR).then("Unsqueeze", [0], shape=(0, 0, node.dim))
            case Ones():
                return self._for_each_image(self._masks[node.name], 1, node.dim)
            case Phase(period):
                phases = (
                    self._timeline.times(span).then("Mod", period).then("Unsqueeze", [1, 2], shape=(0, 1, 1))
                )
                return self._for_each_image(
                    phases.then("Equal", np.arange(period)).then("Cast", to=TensorProto.FLOAT), 1, period
                )
            case AtTimeZero() | Round():
                return read(node.edges[0])
            case Pool():
                return self._pooled(self._readable(node.edges[0]), node.edges[0], span)
            case Scan():
                return self._scan(op, [read(edge) for edge in node.edges[1:]], span.step, node.dim)
            case ConvOp() if (
                op.model.height_in > 1
                and layers.fills_its_rectangle(op)
                and not self._is_constant(node.edges[0])
            ):
                self._images[node.name] = self._convolution(op, node.edges, span)
                return layers.as_frames(self._images[node.name])
        return _frame_by_frame(builder, node, read)

    def _mask(self, node: Node) -> Symbol:
        span, timeline, step = self._spans[node.name], self._timeline, self._schedule.step
        times = timeline.times(span)
        if node.name == INPUT:
            last = self._num_frames - 1
            first, last = (
                (-self._schedule.context[0], last / step * step + self._schedule.context[1])
                if step
                else (0, last)
            )
            return timeline.as_mask(
                times.then("GreaterOrEqual", first).then("And", times.then("LessOrEqual", last))
            )
        everywhere, timing = timeline.as_mask(times.then("Equal", times)), node.op and node.op.timing
        if isinstance(timing, Recurrence):
            return everywhere

        def allowed(edge: Edge) -> Symbol:
            mask = self._masks[edge.source]
            if edge.window.lattice:
                return self._pooled(mask, edge, span).then("Min", 1.0)
            return reduce(
                mul, (self._read(mask, edge, span, offset) for offset in edge.window.required), everywhere
            )

        masks = [allowed(edge) for edge in node.edges]
        if isinstance(timing, ByPhase):
            turns = (
                timeline.as_mask(times.then("Mod", timing.period).then("Equal", k))
                for k in range(timing.period)
            )
            masks = [turn * mask for turn, mask in zip(turns, masks[-timing.period :], strict=True)]
        if not isinstance(timing, Either):
            return reduce(mul, masks, everywhere)
        mask = self._builder.add("Max", everywhere * 0.0, *masks)
        return (
            mask.then("CumSum", 0, reverse=int(timing.backward)).then("Min", 1.0)
            if isinstance(timing, Onward)
            else mask
        )

    def _is_constant(self, edge: Edge) -> bool:
        return edge.source in self._schedule.constant

    def _readable(self, edge: Edge) -> Symbol:
        """The source's values; for an optional read, with zeros where they are not computable."""
        x = self._values[edge.source]
        return self._builder.where(self._masks[edge.source], x, 0.0) if edge.window.has_optional_frames else x

    def _read(self, x: Symbol, edge: Edge, span: Span, offset: int) -> Symbol:
        timeline, held, period = self._timeline, self._spans[edge.source], edge.window.period
        if self._is_constant(edge):
            shape = self._builder.concat([timeline.count(span)[..., None], self._builder.constant([1, 1])], 0)
            return x.then("Expand", shape, shape=x.shape)
        if period == 1:
            return timeline.read(x, held, span.shifted(edge.shift + offset))
        times = timeline.times(span)
        return timeline.gather(
            x, held, (times - times.then("Mod", period) if period else times * 0) + edge.shift + offset
        )

    def _for_each_image(self, x: Symbol, count: int, dim: int) -> Symbol:
        shape = self._builder.concat(
            [self._builder.constant([count]), self._batch, self._builder.constant([dim])], 0
        )
        return x.then("Expand", shape, shape=(0, 0, dim))

    def _convolution(self, op: ConvOp, edges: tuple[Edge, ...], span: Span) -> Symbol:
        model, offsets = op.model, op.model.all_time_offsets
        step = span.step if span.size > 1 or span.growth else 0
        frame_step = gcd(step, model.time_offsets_modulus) or 1
        count = ((span.size - 1) * step + offsets[-1] - offsets[0]) // frame_step + 1
        frames = Span(span.start + offsets[0], frame_step, count, span.growth * step // frame_step)
        images = self._read_images(edges[0], model.height_in, frames)
        residual = self._read_images(edges[1], model.height_out, span) if edges[1:] else None
        return layers.over_time(op, images, frame_step, step, residual)

    def _read_images(self, edge: Edge, height: int, span: Span) -> Symbol:
        images = self._images.get(edge.source)
        if (
            not images
            or images.shape[3] != height
            or edge.window.has_optional_frames
            or self._is_constant(edge)
        ):
            return layers.as_images(self._read(self._readable(edge), edge, span, 0), height)
        return self._timeline.read(images, self._spans[edge.source], span.shifted(edge.shift), axis=2)

    def _pooled(self, x: Symbol, edge: Edge, span: Span) -> Symbol:
        """Differences of running sums, in double so that they do not cancel."""
        timeline, held, lattice, offsets = (
            self._timeline,
            self._spans[edge.source],
            edge.window.lattice,
            edge.window.offsets,
        )
        if self._is_constant(edge):
            return self._read(x, edge, span, 0) * float(len(offsets))
        first = round_up(held.start - edge.shift, lattice) + edge.shift - lattice  # a zero comes first
        count = (held.start + (held.size - 1) * held.step - first) // lattice + 1
        on_lattice = Span(first, lattice, count, -(-held.growth * held.step // lattice))
        sums = timeline.read(x, held, on_lattice).then("Cast", to=TensorProto.DOUBLE).then("CumSum", 0)

        def through(offset: int) -> Symbol:
            places = ((timeline.times(span) + (edge.shift + offset - first)) / lattice).then(
                "Clip", 0, timeline.count(on_lattice) - 1
            )
            return sums.then("Gather", places, shape=x.shape)

        return (through(offsets[-1]) - through(offsets[0] - lattice)).then("Cast", to=TensorProto.FLOAT)

    def _scan(self, op: Scan, inputs: list[Symbol], step: int, dim: int) -> Symbol:
        body, backward = Builder(self._builder), op.rule.backward
        depth = max(map(abs, op.window.offsets)) // step
        history, given = body.new((0, 0, dim)), [body.new((0, x.shape[-1])) for x in inputs]
        values = {
            name: x.then("Unsqueeze", [0], shape=(0, *x.shape))
            for name, x in zip(op.body, given, strict=False)
        }

        def frames(first: int, stop: int, x: Symbol = history) -> Symbol:
            return x.then("Slice", [first], [stop], [0], shape=x.shape)

        def read(edge: Edge, offset: int = 0) -> Symbol:
            if not (delay := (edge.shift + offset) // step):
                return values[edge.source]
            place = delay - 1 if backward else depth + delay
            return frames(place, place + 1)[..., op.columns[edge.source]]

        for name, node in op.body.items():
            if node.op:
                values[name] = _frame_by_frame(body, node, read)
        new = body.concat([values[name] for name in op.kept], -1)
        parts = [new, frames(0, depth - 1)] if backward else [frames(1, depth), new]
        state = body.concat(parts, 0) if depth > 1 else new
        ports = [
            port(history.name, [depth, "batch", dim]),
            *(port(x.name, ["batch", x.shape[1]]) for x in given),
        ]
        results = [(state, port(body.new().name, [depth, "batch", dim]))]
        results += [(new.then("Squeeze", [0]), port(body.new().name, ["batch", dim]))]
        zeros = self._for_each_image(self._builder.constant(0.0), depth, dim)
        return self._builder.add_scan(body.graph(ports, results), [zeros, *inputs], (0, 0, dim), backward)


def _frame_by_frame(builder: Any, node: Node, read: Reader) -> Symbol:
    """The ops that need only their inputs at fixed offsets, in a scan or outside one."""
    op, edges = node.op, node.edges
    match op:
        case FrameOp():
            return op.apply(builder, *(read(edge, 0) for edge in edges), **op.arrays)
        case ConvOp():
            frames = [read(edges[0], offset) for offset in op.model.all_time_offsets]
            return layers.spliced(builder, op, frames, read(edges[1], 0) if edges[1:] else None)
        case Attention():
            return op.attend(builder, cache(lambda offset: in_blocks(read(edges[0], offset), op.head_dim)))
    raise ThconvError(
        f"node {node.name} cannot be exported: ONNX has no form for its {type(op).__name__} here"
    )
