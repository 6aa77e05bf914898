"""One component of a network, or a part of it, to be used on its own."""

import numpy as np

from ..errors import ThconvError, located
from ..formats.text import did_you_mean
from ..nnet3.components import Component
from ..nnet3.nnet import Nnet
from ..plan.model import ConvolutionModel
from .graph.meanings import COMPONENT_TYPES
from .ops.convolution import ConvOp


def component_part(nnet: Nnet, name: str, part: str | None) -> Component | ConvolutionModel | np.ndarray:
    """The component for None. An affine or TDNN layer has the parts of a convolution of height 1."""
    if name not in nnet.components:
        raise ThconvError(f"there is no component called {name!r}{did_you_mean(name, nnet.components)}")
    component = nnet.components[name]
    if part is None:
        return component
    with located(f"component {name}"):
        op = COMPONENT_TYPES[component.type](component).ops[0]
    parts: dict[str, ConvolutionModel | np.ndarray] = {}
    if isinstance(op, ConvOp):
        parts = {"model": op.model, "params": op.params}
        if op.epilogue.bias is not None:
            parts["bias"] = op.epilogue.bias
    if part not in parts:
        others = f"; its parts are {', '.join(parts)}" if parts else ""
        raise ThconvError(f"component {name}, a {component.type}, has no part '{part}'{others}")
    return parts[part]
