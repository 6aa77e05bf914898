"""The adjoint of `Network.compute`, one utterance at a time."""

from .torch_module import NetworkModule  # isort: skip (first, since it says how to install torch)

from dataclasses import replace

import numpy as np
import torch

from ...backends.base import Backend
from ...backends.pytorch.settings import borrowed_settings
from ...errors import ThconvError
from ...nnet3.components import Component
from ...nnet3.nnet import Nnet
from ...nnet3.sums import scaled
from .components import ComponentModule
from .stored import fields_for

_MOST_IN_FLOAT32 = 16  # utterances, whose derivatives are then added to totals in float64


class Derivatives:
    """Takes over a module in eval mode. The derivatives by all its parameters, frozen ones too, add up."""

    def __init__(self, module: NetworkModule, backend: Backend, by_input: bool, by_params: bool) -> None:
        self._backend, self._by_input = backend, by_input
        self._device = getattr(backend, "device", "cpu")
        self._module = module.to(self._device).requires_grad_(by_params)
        module.executor = replace(module.executor, algorithm=getattr(backend, "algorithm", None))
        self._totals: dict[torch.Tensor, np.ndarray] = {}
        self._count = 0

    def add(
        self, feats: np.ndarray, ivector: np.ndarray | None, output_deriv: np.ndarray
    ) -> np.ndarray | None:
        """Returns the derivative by the features, if that was asked for."""
        module = self._module
        if feats.shape[1] != module.input_dim:
            raise ThconvError(
                f"the features have {feats.shape[1]} columns, but the model takes {module.input_dim}"
            )
        if ivector is not None and len(ivector) != module.ivector_dim:
            raise ThconvError(
                f"the i-vector has dimension {len(ivector)}, but the model takes {module.ivector_dim}"
            )
        with self._backend.running(), borrowed_settings(module.allow_tf32, self._backend.num_threads):
            x = torch.tensor(feats, device=self._device, requires_grad=self._by_input)
            y = module(x, None if ivector is None else torch.tensor(ivector, device=self._device))
            if y.shape != output_deriv.shape:
                raise ThconvError(
                    f"the output derivative has the shape {output_deriv.shape}, but needs {tuple(y.shape)}"
                )
            if (
                y.requires_grad
            ):  # Given the derivative itself, `backward` would import SymPy to check its shape.
                (y * torch.tensor(output_deriv, device=self._device)).sum().backward()
        self._count += 1
        if self._count % _MOST_IN_FLOAT32 == 0:
            self._carry()
        if not self._by_input:
            return None
        return np.zeros_like(feats) if x.grad is None else x.grad.cpu().numpy()

    def as_network(self, alpha: float) -> Nnet:
        """The network scaled by 0, with `alpha` times the derivatives for its weights."""
        self._carry()
        holders = dict(self._module.submodules(ComponentModule))

        def filled(path: str, component: Component) -> Component:
            parameters = holders[path].named_parameters(recurse=False) if path in holders else ()
            totals = {name: alpha * self._totals[p] for name, p in parameters if p in self._totals}
            zeros = {name: np.zeros_like(total) for name, total in totals.items()}
            return component.with_fields(fields_for(component, zeros, totals))

        try:
            return scaled(self._module.executor.nnet, 0).with_components(filled)
        except ThconvError as error:
            raise error.at("the derivative by the parameters") from None

    def _carry(self) -> None:
        for parameter in self._module.parameters():
            if parameter.grad is not None:
                if parameter not in self._totals:
                    self._totals[parameter] = np.zeros(parameter.shape)
                self._totals[parameter] += parameter.grad.cpu().numpy()
                parameter.grad = None
