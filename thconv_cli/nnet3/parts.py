"""The parts that an object can be taken apart into."""

from ..errors import Option, ThconvError, located
from ..formats.text import did_you_mean
from ..plan.computation import ConvolutionComputation
from ..plan.io import ConvolutionComputationIo
from ..plan.model import ConvolutionModel
from ..plan.plan import Plan
from .build import NetworkConfig
from .components import Component
from .nnet import Nnet
from .objects import MAKE_A_MODEL, ConvolutionConfig, Object, Writable, describe

_PLAN_PARTS = (
    "computation",
    "model",
    "io",
    "input-indexes",
    "output-indexes",
    "input-indexes-modified",
    "output-indexes-modified",
)
PARTS = (*_PLAN_PARTS, "params", "bias")

_PART_ITSELF = {
    ConvolutionComputation: "computation",
    ConvolutionModel: "model",
    ConvolutionComputationIo: "io",
}


def component_part(nnet: Nnet, name: str, part: str | None) -> Writable:
    if name not in nnet.components:
        raise ThconvError(f"there is no component called {name!r}{did_you_mean(name, nnet.components)}")
    with located(f"component {name}"):
        return part_of(nnet.components[name], part)


def part_of(found: Object, part: str | None) -> Writable:
    """The named part, or all of the object for None. All that a config holds is its model."""
    if isinstance(found, NetworkConfig):
        raise ThconvError("this is the config of a network, which has no weights", advice=MAKE_A_MODEL)
    whole = found.model if isinstance(found, ConvolutionConfig) else found
    if part is None or part == _PART_ITSELF.get(type(whole)):
        return whole
    if isinstance(whole, Nnet):
        raise ThconvError(
            f"a network has no part '{part}': name one of its layers with {Option('component')}"
        )
    parts: tuple[str, ...] = _PLAN_PARTS if isinstance(whole, Plan) else ()
    if isinstance(whole, Component) and whole.is_linear:
        parts = ("model", "params") if whole.bias is None else ("model", "params", "bias")
    if part not in parts:
        others = f"; its parts are {', '.join(parts)}" if parts else ""
        raise ThconvError(f"{describe(found)} has no part '{part}'{others}")
    return getattr(whole, part.replace("-", "_"))
