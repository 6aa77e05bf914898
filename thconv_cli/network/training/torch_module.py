"""A network as a trainable torch module: its own graph and executor, with tensors for its arrays."""

from ...backends.pytorch import autograd  # isort: skip (first, since it says how to install torch)

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ...errors import ThconvError
from ...formats.names import Filename
from ...nnet3.components import Component
from ...nnet3.edit import matching
from ...nnet3.nnet import Nnet
from ...nnet3.objects import write_object
from ..graph.nodes import INPUT, OUTPUT
from ..graph.schedule import Schedule
from ..ops.base import Graph
from .components import MODULE_TYPES, BatchNorm, ComponentModule, Dropout
from .executor import Call, Executor
from .stored import with_some_statistics
from .updates import step_towards_orthonormal

_Kind = TypeVar("_Kind", bound=ComponentModule)


class NetworkModule(nn.Module):
    """(batch, frames, input_dim) and (batch, ivector_dim) to (batch, rows, output_dim).

    It starts in eval mode, where it computes what `Network.compute` does. After `train()`, batch-norm,
    dropout and masking act as in Kaldi's training.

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
        self.executor, self._parts = Executor(nnet, graph, schedule, ivector_dim), list(parts)
        arrays = self.executor.arrays()
        self._paths = list(arrays)
        for path in arrays:
            self._add(path, arrays)
        self.eval()

    def forward(self, feats: Tensor, ivector: Tensor | None = None) -> Any:
        """A matrix is taken as one utterance, and gives a matrix. One i-vector serves a whole batch."""
        autograd.refuse_tracing()
        run = torch.compiler.disable(self._run) if torch.compiler.is_dynamo_compiling() else self._run
        output = run(feats[None], ivector)[0] if feats.ndim == 2 else run(feats, ivector)
        return output.split(self._parts, -1) if self._parts else output

    def write_model(self, wxfilename: Filename, binary: bool = True) -> None:
        """Write the network's file with these weights and statistics, and with all else as it was."""
        holders = dict(self.submodules(ComponentModule))

        def trained(path: str, component: Component) -> Component:
            return with_some_statistics(
                component.with_fields(holders[path].changed_fields()) if path in holders else component
            )

        write_object(self.executor.nnet.with_components(trained), wxfilename, binary)

    def constrain_orthonormal(self) -> None:
        """Move each matrix that has an `orthonormal-constraint` a step towards it, unless it is frozen.

        Call it after the optimizer's step. Kaldi does so after one minibatch in four.
        """
        for path, holder in self.submodules(ComponentModule):
            scale = self.executor.nnet.component_at(path).get("OrthonormalConstraint")
            if scale and (weight := holder.get_parameter("weight")).requires_grad:
                step_towards_orthonormal(weight, scale)

    def set_dropout_proportion(self, proportion: float, name: str = "*") -> None:
        """Set it for the dropout components of this name, which may hold `*`, as a dropout schedule does."""
        if not 0 <= proportion <= 1:
            raise ThconvError(f"the dropout proportion is {proportion}, but must be from 0 to 1")
        holders = dict(self.submodules(Dropout))
        for path in matching(holders, name):
            holders[path].proportion = float(proportion)

    def refresh_batch_norm(self, batches: Iterable[Tensor | Sequence[Tensor]]) -> None:
        """Set every batch-norm's statistics from these features, or (features, i-vectors), with no dropout.

        Each normalises by all that it has seen so far, so the later ones see what they will in the end.
        """
        modes = [(module, module.training) for module in self.modules()]
        norms = [holder for _, holder in self.submodules(BatchNorm)]
        for norm in norms:
            norm.count, norm.is_refreshing = 0.0, True
        try:
            self.eval()
            with torch.no_grad():
                for batch in batches:
                    self(batch) if isinstance(batch, Tensor) else self(*batch)
        finally:
            for module, mode in modes:
                module.training = mode
            for norm in norms:
                norm.is_refreshing = False

    def submodules(self, kind: type[_Kind]) -> Iterator[tuple[str, _Kind]]:
        """Those of this kind that stand for a component, each with its name."""
        return ((path, holder) for path in self._paths if isinstance(holder := self._submodule(path), kind))

    def _run(self, feats: Tensor, ivector: Tensor | None) -> Tensor:
        self._check(feats, ivector)
        batch, num_frames, _ = feats.shape
        if not batch * num_frames:
            return feats.new_zeros(
                batch, len(range(0, num_frames, self.executor.schedule.step)), self.output_dim
            )
        ivectors = None if ivector is None else ivector.expand(batch, -1)
        output = self.executor.run(Call(self._submodule, feats, self.allow_tf32), ivectors)
        for _, norm in self.submodules(BatchNorm):
            norm.end_minibatch()
        return output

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

    def _add(self, path: str, arrays: dict[str, Any]) -> None:
        """Make the submodules along a dotted name. `add_module` would refuse the part `type` or `to`."""
        module, parts, nnet = self._submodule(""), path.split("."), self.executor.nnet
        for depth, part in enumerate(parts, 1):
            if part not in module._modules:
                if (name := ".".join(parts[:depth])) in arrays:
                    component = nnet.component_at(name)
                    holder = MODULE_TYPES.get(component.type, ComponentModule)(component, arrays[name])
                    holder.set_learning_rate_factor(nnet.learning_rate_factor(name))
                module._modules[part] = holder if name in arrays else ComponentModule()
            module = module._modules[part]

    def _submodule(self, path: str) -> Any:
        module: Any = self
        for part in path.split(".") if path else ():
            module = module._modules[part]
        return module
