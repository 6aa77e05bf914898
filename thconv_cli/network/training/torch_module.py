"""A network as a trainable torch module: its own graph and executor, with tensors for its arrays."""

from ...backends.pytorch import autograd  # isort: skip (first, since it says how to install torch)

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from math import gcd
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...backends.base import Backend
from ...backends.pytorch.array_ops import TorchArrayOps, on_device
from ...errors import ThconvError, located
from ...formats.names import Filename
from ...nnet3.components import Component
from ...nnet3.nnet import Nnet
from ...nnet3.objects import write_object
from ..compiled.program import Program
from ..graph.nodes import INPUT, OUTPUT, Graph, Node, with_bodies
from ..graph.schedule import Schedule
from ..offline.chunks import ChunkOptions, cut_utterance
from ..offline.run import Run
from ..ops.base import Function, Op, Site, Tap
from ..ops.convolution import ConvOp
from ..ops.frame_ops import FrameOp
from ..ops.scan import Scan
from .stored import fields_for

# The module that is being called, and its features. The program outlives moves, casts and replicas of it.
_call: ContextVar[tuple["NetworkModule", Tensor]] = ContextVar("call")


class ComponentModule(nn.Module):
    """A component's tensors. The network calls it, so hooks see (batch, frames, dim), context included."""

    def forward(self, *inputs: Tensor, compute: Callable[..., Tensor]) -> Tensor:
        return compute(self, *(x.transpose(0, 1) for x in inputs)).transpose(0, 1)


class NetworkModule(nn.Module):
    """(batch, frames, input_dim) and (batch, ivector_dim) to (batch, rows, output_dim), as `Network.compute`.

    Component `tdnn1.affine` has the tensors `tdnn1.affine.weight` and `.bias`, or `.scale` and `.offset`.
    What Kaldi trains is a parameter. The rest, such as an LDA or a batch-norm, is a buffer.
    With `parts`, the output's columns come as a tuple of those widths.
    """

    def __init__(
        self,
        nnet: Nnet,
        graph: Graph,
        schedule: Schedule,
        ivector_dim: int,
        allow_tf32: bool,
        parts: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.input_dim = graph[INPUT].dim
        self.output_dim = graph[OUTPUT].dim
        self.ivector_dim = ivector_dim
        self.allow_tf32 = allow_tf32
        self._nnet, self._graph, self._schedule, self._parts = nnet, graph, schedule, list(parts)
        for component, arrays in self._arrays().items():
            holder = self._holder(component)
            for name, array in arrays.items():
                if nnet.component_at(component).parameters:
                    holder.register_parameter(name, nn.Parameter(torch.tensor(array, dtype=torch.float32)))
                else:
                    holder.register_buffer(name, torch.tensor(array, dtype=torch.float32))

    def forward(self, feats: Tensor, ivector: Tensor | None = None) -> Any:
        """A matrix is taken as one utterance, and gives a matrix. One i-vector serves a whole batch."""
        autograd.refuse_tracing()
        run = torch.compiler.disable(self._run) if torch.compiler.is_dynamo_compiling() else self._run
        output = run(feats[None], ivector)[0] if feats.ndim == 2 else run(feats, ivector)
        return output.split(self._parts, -1) if self._parts else output

    def write_model(self, wxfilename: Filename, binary: bool = True) -> None:
        """Write the file that the network came from, with these weights and all else as it was."""
        changes: dict[str, dict[str, Any]] = defaultdict(dict)
        for path, old in self._arrays().items():
            tensors = {name: getattr(self._holder(path), name, None) for name in {*old, "bias"}}
            new = {
                name: t.detach().cpu().float().numpy() for name, t in tensors.items() if isinstance(t, Tensor)
            }
            name = path if path in self._nnet.components else path.rpartition(".")[0]
            with located(f"component {path}"):
                for token, value in fields_for(self._nnet.component_at(path), old, new).items():
                    changes[name][f"{path}.{token}".removeprefix(f"{name}.")] = value
        write_object(self._nnet.with_parameters(changes), wxfilename, binary)

    def refresh_batch_norm(self, batches: Iterable[Tensor | Sequence[Tensor]]) -> None:
        """Set every batch-norm's statistics from these features, or (features, i-vectors).

        Each normalises by all that it has seen so far, so the later ones see what they will in the end.
        """
        with ExitStack() as hooks, torch.no_grad():
            for path in self._arrays():
                if (component := self._nnet.component_at(path)).type == "BatchNormComponent":
                    hooks.enter_context(self._holder(path).register_forward_pre_hook(_Moments(component)))
            for batch in batches:
                self(batch) if isinstance(batch, Tensor) else self(*batch)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_program"}

    @cached_property
    def _program(self) -> Program:
        return Program.bind(_on_tensors(self._graph), self._schedule, _Tensors(), self.ivector_dim)

    def _run(self, feats: Tensor, ivector: Tensor | None) -> Tensor:
        self._check(feats, ivector)
        batch, num_frames, _ = feats.shape
        if not batch * num_frames:
            return feats.new_zeros(batch, len(range(0, num_frames, self._schedule.step)), self.output_dim)
        (chunk,) = cut_utterance(self._schedule, num_frames, None, ChunkOptions())
        frames = self._program.backend.take(feats.transpose(0, 1), chunk.sources(chunk.window), 0)
        ivectors = None if ivector is None else ivector.expand(batch, -1)
        token = _call.set((self, feats))
        try:  # every frame is computed, repeats too, so that hooks see times in a row
            return (
                Run(self._program, chunk.window, chunk.outputs, batch, ivectors).push(frames).transpose(0, 1)
            )
        finally:
            _call.reset(token)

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

    def _arrays(self) -> dict[str, dict[str, np.ndarray]]:
        """What the file gave each component that has a submodule."""
        arrays: dict[str, dict[str, np.ndarray]] = {}
        for node in filter(_is_called, with_bodies(self._graph)):
            arrays.setdefault(node.component, {}).update(node.op.arrays if node.op else {})
        return arrays

    def _holder(self, component: str) -> Any:
        """The submodule at this dotted name, made if need be. `add_module` would refuse `type` or `to`."""
        module: Any = self
        for part in component.split("."):
            if part not in module._modules:
                module._modules[part] = ComponentModule()
            module = module._modules[part]
        return module


class _Moments:
    """A hook that keeps a batch-norm at the mean and variance of all its inputs."""

    def __init__(self, component: Component) -> None:
        self._rms, self._epsilon = component["TargetRms"], component["Epsilon"]
        self._count = 0
        self._sums: Any = 0

    def __call__(self, holder: Any, inputs: tuple[Tensor]) -> None:
        x = inputs[0].reshape(-1, len(holder.scale)).double()
        self._count += len(x)
        self._sums = self._sums + torch.stack([x.sum(0), x.square().sum(0)])
        mean, mean_square = self._sums / self._count
        scale = self._rms * ((mean_square - mean.square()).clamp(min=0) + self._epsilon).rsqrt()
        holder.scale.copy_(scale)
        holder.offset.copy_(-mean * scale)


def _is_called(node: Node) -> bool:
    """Whether it runs inside its component's submodule: if it has arrays, or is all of a frame-wise one."""
    is_whole = isinstance(node.op, FrameOp) and "/" not in node.name and len(node.edges) == 1
    return bool(node.component and node.op and (node.op.arrays or is_whole))


def _on_tensors(graph: Graph, in_scan: bool = False) -> Graph:
    def changed(node: Node) -> Node:
        if isinstance(node.op, Scan):
            return replace(node, op=replace(node.op, body=_on_tensors(node.op.body, in_scan=True)))
        return (
            replace(node, op=_OnTensors(node, in_scan))
            if _is_called(node) or (node.op and node.op.arrays)
            else node
        )

    return {name: changed(node) for name, node in graph.items()}


class _OnTensors(Op):
    """A node's op, on the tensors that its component has when it is called."""

    node: Node
    in_scan: bool

    def bind(self, site: Site) -> Function:
        op = self.node.op
        if isinstance(op, FrameOp):
            compute = partial(_frame_op, op, site.backend)
            return lambda times, inputs: self._call(compute, *(tap.read(times) for tap in inputs))
        assert isinstance(op, ConvOp)
        step, offsets = site.time_step or op.model.time_offsets_modulus or 1, op.model.all_time_offsets
        layer = autograd.name_layer(op.model, step, native=not self.in_scan)
        spare = ((offsets[-1] - offsets[0]) // step + 1) * step  # from the last output's first frame on

        def convolve(holder: Any, x: Tensor) -> Tensor:
            return autograd.convolve(
                layer, x, holder.weight, getattr(holder, "bias", None), _call.get()[0].allow_tf32
            )

        def convolution(times: range, inputs: Sequence[Tap]) -> Tensor:
            frames = range(
                times[0] + offsets[0],
                times[-1] + offsets[0] + spare,
                gcd(step, op.model.time_offsets_modulus),
            )
            return self._call(convolve, inputs[0].read(frames))

        return convolution

    def _call(self, compute: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        if not self.node.component:
            return compute(None, *inputs)
        holder = _call.get()[0]._holder(self.node.component)
        return holder(*(x.transpose(0, 1) for x in inputs), compute=compute).transpose(0, 1)


def _frame_op(op: FrameOp, backend: Backend, holder: Any, *inputs: Tensor) -> Tensor:
    tensors = {name: backend.upload(getattr(holder, name, array)) for name, array in op.arrays.items()}
    return op.apply(backend, *inputs, **tensors)


class _Tensors(TorchArrayOps, Backend):
    """Makes tensors like the features of the call, and takes others as they are, so that gradients pass."""

    def zeros(self, shape: tuple[int, ...]) -> Tensor:
        feats = _call.get()[1]
        return torch.zeros(shape, dtype=feats.dtype, device=feats.device)

    def mask(self, flags: np.ndarray) -> Tensor:
        feats = _call.get()[1]
        return on_device(flags.astype(np.int64), feats.device).to(feats.dtype)

    def upload(self, array: Any) -> Tensor:
        if isinstance(array, Tensor):
            return array
        feats = _call.get()[1]
        return torch.from_numpy(array.copy()).to(feats.device, feats.dtype, non_blocking=True)

    def _kernel(self, *_: Any) -> Any:
        raise AssertionError("convolutions run on `autograd`")
