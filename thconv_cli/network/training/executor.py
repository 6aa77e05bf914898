"""The offline executor on tensors, with each component's arithmetic inside that component's submodule."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from math import gcd
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...backends.base import Backend
from ...backends.pytorch import autograd
from ...backends.pytorch.array_ops import TorchArrayOps, on_device
from ...nnet3.nnet import Nnet
from ...records import Record
from ..compiled.program import Program
from ..compiled.weights import Weights
from ..graph.nodes import INPUT, count_readers, with_bodies
from ..graph.schedule import Schedule
from ..offline.chunks import Chunk, ChunkOptions
from ..offline.run import Run
from ..ops.base import Function, Graph, Node, Op, Site, Tap
from ..ops.convolution import ConvOp
from ..ops.frame_ops import FrameOp
from ..ops.scan import Scan
from ..ops.times import Edge, Window
from .components import RANDOM_TYPES, ComponentModule, Visit
from .frames import needed_frames

_needed_frames = lru_cache(16)(needed_frames)


class Call(Record):
    """What differs from one call to the next. The program outlives moves, casts and replicas of a module."""

    submodule: Callable[[str], ComponentModule]  # of a component
    feats: Tensor
    allow_tf32: bool


class _Pair(NamedTuple):
    """A ReLU, and the batch-norm that alone reads it."""

    relu: Node
    norm: Node


_current: ContextVar[tuple[Call, Schedule, Chunk]] = ContextVar("call")


class Executor(Record):
    """Holds no tensors. `algorithm` is that of the native kernels, or None to use only torch's."""

    nnet: Nnet
    graph: Graph
    schedule: Schedule
    ivector_dim: int
    algorithm: str | None = "auto"

    def arrays(self) -> dict[str, dict[str, np.ndarray]]:
        """What the file gives each component that has a submodule."""
        arrays: dict[str, dict[str, np.ndarray]] = {}
        for node in filter(_is_called, with_bodies(self.graph)):
            arrays.setdefault(node.component, {}).update(node.op.arrays if node.op else {})
        return arrays

    def run(self, call: Call, ivectors: Tensor | None) -> Tensor:
        """Each sequence is one chunk. Every frame is computed, repeats too, so hooks see times in a row."""
        program, (batch, num_frames, _) = self._program, call.feats.shape
        (chunk,) = ChunkOptions().cut(self.schedule, num_frames)
        frames = program.backend.take(call.feats.transpose(0, 1), chunk.sources(chunk.window), 0)
        token = _current.set((call, program.schedule, chunk))
        try:
            return Run(program, chunk.window, chunk.outputs, batch, ivectors).push(frames).transpose(0, 1)
        finally:
            _current.reset(token)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_program"}

    @cached_property
    def _program(self) -> Program:
        """A random node, even one that reads nothing, differs from frame to frame, as the input does."""
        graph, clock = dict(self.graph), Edge(INPUT, window=Window(required=()))
        for name, node in self.graph.items():
            if name in self.schedule.constant and self._type(node) in RANDOM_TYPES:
                graph[name] = replace(node, edges=(*node.edges, clock))
        schedule = Schedule(graph, self.schedule.step, self.schedule.modulus)
        on_tensors = _on_tensors(self.graph, self.algorithm, list(self._relus_before_batch_norms()))
        return Program.bind(on_tensors, schedule, Weights(_Tensors()))

    def _relus_before_batch_norms(self) -> Iterator[_Pair]:
        readers = count_readers(self.graph)
        for node in self.graph.values():
            if self._type(node) == "BatchNormComponent":
                source = self.graph[node.edges[0].source]
                if self._type(source) == "RectifiedLinearComponent" and readers[source.name] == 1:
                    yield _Pair(source, node)

    def _type(self, node: Node) -> str:
        return self.nnet.component_at(node.component).type if _is_called(node) else ""


def _is_called(node: Node) -> bool:
    """Whether it runs inside its component's submodule: if it has arrays, or is all of a frame-wise one."""
    is_whole = isinstance(node.op, FrameOp) and "/" not in node.name and len(node.edges) == 1
    return bool(node.component and node.op and (node.op.arrays or is_whole))


def _on_tensors(graph: Graph, algorithm: str | None, pairs: Sequence[_Pair], in_scan: bool = False) -> Graph:
    pair_of = {node.name: pair for pair in pairs for node in pair}

    def changed(node: Node) -> Node:
        if isinstance(node.op, Scan):
            # The kernels pack weights at each call, which does not pay for the few rows of a step.
            return replace(node, op=replace(node.op, body=_on_tensors(node.op.body, None, (), in_scan=True)))
        is_ours = _is_called(node) or (node.op and node.op.arrays)
        return (
            replace(node, op=_OnTensors(node, algorithm, pair_of.get(node.name), in_scan))
            if is_ours
            else node
        )

    return {name: changed(node) for name, node in graph.items()}


class _OnTensors(Op):
    """A node's op, on the tensors that its component has when it is called."""

    node: Node
    algorithm: str | None
    pair: _Pair | None  # that it is part of
    in_scan: bool  # where, as in Kaldi, each step has statistics and masks of its own

    def bind(self, site: Site) -> Function:
        op = self.node.op
        if isinstance(op, FrameOp):
            compute, count = partial(_frame_op, op, site.backend), len(self.node.edges)
            return lambda times, taps: self._call(compute, times, *(tap.read(times) for tap in taps[:count]))
        assert isinstance(op, ConvOp)
        step, offsets = site.time_step or op.model.time_offsets_modulus or 1, op.model.all_time_offsets
        layer = autograd.name_layer(op.model, step, algorithm=self.algorithm)
        spare = ((offsets[-1] - offsets[0]) // step + 1) * step  # from the last output's first frame on

        def convolve(holder: Any, x: Tensor) -> Tensor:
            return autograd.convolve(
                layer, x, holder.weight, getattr(holder, "bias", None), _call().allow_tf32
            )

        def convolution(times: range, inputs: Sequence[Tap]) -> Tensor:
            frames = range(
                times[0] + offsets[0],
                times[-1] + offsets[0] + spare,
                gcd(step, op.model.time_offsets_modulus),
            )
            return self._call(convolve, times, inputs[0].read(frames))

        return convolution

    def _call(self, compute: Callable[..., Tensor], times: range, *inputs: Tensor) -> Tensor:
        if not self.node.component:
            return compute(None, *inputs)
        is_fused = bool(self.pair and _can_fuse(self.pair))
        if is_fused and self.pair and self.node is self.pair.relu:
            return inputs[0]
        visit = Visit(compute, times, lambda: None if self.in_scan else _needed(self.node), is_fused)
        holder = _call().submodule(self.node.component)
        return holder(*(x.transpose(0, 1) for x in inputs), visit=visit).transpose(0, 1)


def _needed(node: Node) -> np.ndarray | None:
    _, schedule, chunk = _current.get()
    return _needed_frames(schedule, chunk.window, chunk.outputs).get(node.name)


def _can_fuse(pair: _Pair) -> bool:
    """Whether the batch-norm may do the ReLU's work too, which saves time and memory. No hook may miss it."""
    relu, norm = (_call().submodule(node.component) for node in pair)
    return norm.training and _needed(pair.norm) is None and not (relu.has_hooks or norm.has_hooks)


def _call() -> Call:
    return _current.get()[0]


def _frame_op(op: FrameOp, backend: Backend, holder: Any, *inputs: Tensor) -> Tensor:
    tensors = {name: backend.upload(getattr(holder, name, array)) for name, array in op.arrays.items()}
    return op.apply(backend, *inputs, **tensors)


class _Tensors(TorchArrayOps, Backend):
    """Makes tensors like the features of the call, and takes others as they are, so that gradients pass."""

    def zeros(self, shape: tuple[int, ...]) -> Tensor:
        feats = _call().feats
        return torch.zeros(shape, dtype=feats.dtype, device=feats.device)

    def mask(self, flags: np.ndarray) -> Tensor:
        feats = _call().feats
        return on_device(flags.astype(np.int64), feats.device).to(feats.dtype)

    def upload(self, array: Any) -> Tensor:
        if isinstance(array, Tensor):
            return array
        feats = _call().feats
        return torch.from_numpy(array.copy()).to(feats.device, feats.dtype, non_blocking=True)

    def _kernel(self, *_: Any) -> Any:
        raise AssertionError("convolutions run on `autograd`")
