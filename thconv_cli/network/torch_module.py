"""A network as a trainable torch module: its own graph and executor, with tensors for its arrays."""

from ..backends.pytorch.autograd import convolve  # isort: skip (first, since it says how to install torch)

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..backends.base import Backend, Epilogue
from ..backends.pytorch.array_ops import TorchArrayOps
from ..backends.pytorch.passes import Form, choose_form
from ..errors import ThconvError
from ..nnet3.nnet import Nnet
from ..plan.computation import ConvolutionComputation
from .graph.nodes import INPUT, OUTPUT, Graph, Node
from .graph.schedule import Schedule
from .ops.base import Op
from .ops.convolution import ConvOp
from .ops.frame_ops import ScaleOffset
from .runtime.chunks import ChunkOptions, cut_utterance
from .runtime.program import Program
from .runtime.run import Run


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
        self._forms: dict[ConvolutionComputation, Form] = {}
        for node in graph.values():
            for name, array in _arrays(node).items():
                holder, tensor = self._holder(node.component), torch.tensor(array, dtype=torch.float32)
                if nnet.components[node.component].parameters:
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

        # Bound afresh, so that it follows whatever has moved, cast or replaced the tensors since.
        backend = _TrainingBackend(self._forms, self.allow_tf32, feats.device, feats.dtype)
        graph = {name: replace(node, op=self._op_on_tensors(node)) for name, node in self._graph.items()}
        program = Program.bind(graph, self._schedule, backend, self.ivector_dim, None)

        # Cutting a column of frame numbers shows which frame stands at each time of the window.
        (chunk,) = cut_utterance(self._schedule, np.arange(num_frames)[:, None], None, ChunkOptions())
        frames = backend.take(feats.transpose(0, 1), chunk.frames[:, 0], 0)
        ivectors = None if ivector is None else ivector.expand(batch, -1)
        run = Run(program, chunk.window, chunk.outputs, batch, ivectors, chunk.varying)
        return run.push(frames).transpose(0, 1)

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

    def _holder(self, component: str) -> nn.Module:
        """The submodule at this dotted name, made if need be. `add_module` would refuse `type` or `to`."""
        module: Any = self
        for part in component.split("."):
            if part not in module._modules:
                module._modules[part] = nn.Module()
            module = module._modules[part]
        return module

    def _op_on_tensors(self, node: Node) -> Op | None:
        tensors = {name: getattr(self._holder(node.component), name) for name in _arrays(node)}
        if isinstance(node.op, ConvOp):
            return replace(node.op, params=tensors["weight"], epilogue=Epilogue(tensors.get("bias")))
        return ScaleOffset(**tensors) if tensors else node.op


def _arrays(node: Node) -> dict[str, np.ndarray]:
    """What a node of the unoptimised graph has from its component, by torch's names."""
    arrays: dict[str, np.ndarray | None] = {}
    if isinstance(node.op, ConvOp):
        arrays = {"weight": node.op.params, "bias": node.op.epilogue.bias}
    elif isinstance(node.op, ScaleOffset) and node.component:
        arrays = {"scale": node.op.scale, "offset": node.op.offset}
    return {name: array for name, array in arrays.items() if array is not None}


@dataclass
class _TrainingBackend(TorchArrayOps, Backend):
    """Takes tensors as they are, so that gradients reach them."""

    forms: dict[ConvolutionComputation, Form]
    allow_tf32: bool
    device: torch.device
    dtype: torch.dtype

    def upload(self, array: Any) -> Tensor:
        return (
            array if isinstance(array, Tensor) else torch.tensor(array, dtype=self.dtype, device=self.device)
        )

    def prepare(self, computation: ConvolutionComputation, params: Any, epilogue: Any = None) -> Any:
        if computation not in self.forms:
            self.forms[computation] = choose_form(computation)
        return _TrainingKernel(self.forms[computation], params, epilogue.bias, self.allow_tf32)


@dataclass
class _TrainingKernel:
    """As much of a `Kernel` as the unoptimised graph uses: a bias, but no other epilogue."""

    form: Form
    params: Tensor
    bias: Tensor | None
    allow_tf32: bool

    def forward(self, x: Tensor, num_images: int, *, residual: None) -> Tensor:
        return convolve(self.form, x, self.params, self.bias, num_images, self.allow_tf32)

    def limit_packed_weights(self, growth: float) -> None:
        """It packs none."""
