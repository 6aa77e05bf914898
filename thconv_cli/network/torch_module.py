"""A network as a trainable torch module: its own graph and executor, with tensors for its arrays."""

from ..backends.pytorch.autograd import convolve  # isort: skip (first, since it says how to install torch)

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..backends.base import Backend
from ..backends.pytorch.array_ops import TorchArrayOps
from ..backends.pytorch.passes import choose_form
from ..errors import ThconvError
from ..layer.frames import FrameRows
from ..nnet3.nnet import Nnet
from .graph.nodes import INPUT, OUTPUT, Graph, Node, with_bodies
from .graph.schedule import Schedule
from .ops.base import Function, Op, Site, Tap
from .ops.convolution import ConvOp
from .ops.frame_ops import FrameOp
from .ops.scan import Scan
from .runtime.chunks import ChunkOptions, cut_utterance
from .runtime.program import Program
from .runtime.run import Run

# The module that is being called, and its features. The program outlives moves, casts and replicas of it.
_call: ContextVar[tuple["NetworkModule", Tensor]] = ContextVar("call")


class NetworkModule(nn.Module):
    """(batch, frames, input_dim) and (batch, ivector_dim) to (batch, rows, output_dim), as `Network.compute`.

    Component `tdnn1.affine` has the tensors `tdnn1.affine.weight` and `.bias`, or `.scale` and `.offset`.
    What Kaldi trains is a parameter. The rest, such as an LDA or a batch-norm, is a buffer.
    """

    def __init__(
        self, nnet: Nnet, graph: Graph, schedule: Schedule, ivector_dim: int, allow_tf32: bool
    ) -> None:
        super().__init__()
        self.input_dim = graph[INPUT].dim
        self.output_dim = graph[OUTPUT].dim
        self.ivector_dim = ivector_dim
        self.allow_tf32 = allow_tf32
        self._graph = graph
        self._schedule = schedule
        for node in with_bodies(graph):
            for name, array in _arrays(node).items() if node.component else ():
                holder, tensor = self._holder(node.component), torch.tensor(array, dtype=torch.float32)
                if nnet.component_at(node.component).parameters:
                    holder.register_parameter(name, nn.Parameter(tensor))
                else:
                    holder.register_buffer(name, tensor)

    def forward(self, feats: Tensor, ivector: Tensor | None = None) -> Tensor:
        """A matrix is taken as one utterance, and gives a matrix. One i-vector serves a whole batch."""
        if feats.ndim == 2:
            return self.forward(feats[None], ivector)[0]
        self._check(feats, ivector)
        batch, num_frames, _ = feats.shape
        if not batch * num_frames:
            return feats.new_zeros(batch, len(range(0, num_frames, self._schedule.step)), self.output_dim)

        (chunk,) = cut_utterance(self._schedule, num_frames, None, ChunkOptions())
        frames = self._program.backend.take(feats.transpose(0, 1), chunk.sources(chunk.window), 0)
        ivectors = None if ivector is None else ivector.expand(batch, -1)
        token = _call.set((self, feats))
        try:
            run = Run(self._program, chunk.window, chunk.outputs, batch, ivectors, chunk.varying)
            return run.push(frames).transpose(0, 1)
        finally:
            _call.reset(token)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_program"}

    @cached_property
    def _program(self) -> Program:
        return Program.bind(_on_tensors(self._graph), self._schedule, _Tensors(), self.ivector_dim, None)

    def _check(self, feats: Tensor, ivector: Tensor | None) -> None:
        if feats.ndim != 3 or feats.shape[2] != self.input_dim:
            raise ThconvError(
                f"the features have the shape {tuple(feats.shape)}, "
                f"but must be (batch, frames, {self.input_dim})"
            )
        wanted = len(feats), self.ivector_dim
        if not self.ivector_dim:
            if ivector is not None:
                raise ThconvError("an i-vector was given, but the model takes none")
        elif ivector is None or ivector.shape not in (wanted, wanted[1:]):
            found = "none" if ivector is None else tuple(ivector.shape)
            raise ThconvError(f"the model needs i-vectors of the shape {wanted}, but has {found}")

    def _holder(self, component: str) -> Any:
        """The submodule at this dotted name, made if need be. `add_module` would refuse `type` or `to`."""
        module: Any = self
        for part in component.split("."):
            if part not in module._modules:
                module._modules[part] = nn.Module()
            module = module._modules[part]
        return module


def _arrays(node: Node) -> dict[str, np.ndarray]:
    return node.op.arrays if node.op else {}


def _on_tensors(graph: Graph) -> Graph:
    def changed(node: Node) -> Node:
        if isinstance(node.op, Scan):
            return replace(node, op=replace(node.op, body=_on_tensors(node.op.body)))
        return replace(node, op=_OnTensors(node)) if _arrays(node) else node

    return {name: changed(node) for name, node in graph.items()}


@dataclass
class _OnTensors(Op):
    """A node's op, on the tensors that its component has when it is called."""

    node: Node

    def bind(self, site: Site) -> Function:
        op, component, arrays = self.node.op, self.node.component, _arrays(self.node)

        def frame_op(times: range, inputs: Sequence[Tap]) -> Tensor:
            assert isinstance(op, FrameOp)
            holder = _call.get()[0]._holder(component) if component else None
            tensors = {
                name: site.backend.upload(getattr(holder, name, array)) for name, array in arrays.items()
            }
            return op.apply(site.backend, *(tap.read(times) for tap in inputs), **tensors)

        if not isinstance(op, ConvOp):
            return frame_op
        step = site.time_step or op.model.time_offsets_modulus or 1
        passes = choose_form(FrameRows(op.model, frame_subsampling_factor=step).computation)

        def convolution(times: range, inputs: Sequence[Tap]) -> Tensor:
            module, first = _call.get()[0], times[0] + op.model.all_time_offsets[0]
            holder, stop = module._holder(component), first + (len(times) + passes.span) * step
            x = inputs[0].read(range(first, stop, gcd(step, op.model.time_offsets_modulus)))
            return convolve(passes, x, holder.weight, getattr(holder, "bias", None), module.allow_tf32)

        return convolution


class _Tensors(TorchArrayOps, Backend):
    """Makes tensors like the features of the call, and takes others as they are, so that gradients pass."""

    def zeros(self, shape: tuple[int, ...]) -> Tensor:
        return _call.get()[1].new_zeros(shape)

    def upload(self, array: Any) -> Tensor:
        return array if isinstance(array, Tensor) else _call.get()[1].new_tensor(array)

    def _kernel(self, *_: Any) -> Any:
        raise AssertionError("convolutions run on `Passes`")
