"""The parts that an object can be taken apart into."""

from ..errors import ThconvError
from ..plan.component import ConvolutionComponent
from ..plan.computation import ConvolutionComputation
from ..plan.config import ConvolutionConfig
from ..plan.io import ConvolutionComputationIo
from ..plan.model import ConvolutionModel
from ..plan.plan import Plan
from .objects import Object, Writable, describe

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

_PARTS_OF = {Plan: _PLAN_PARTS, ConvolutionComponent: ("model", "params", "bias")}
_PART_ITSELF = {
    ConvolutionComputation: "computation",
    ConvolutionModel: "model",
    ConvolutionComputationIo: "io",
}


def part_of(found: Object, part: str | None) -> Writable:
    """The named part, or all of the object for None. All that a config holds is its model."""
    whole = found.model if isinstance(found, ConvolutionConfig) else found
    if part is None or part == _PART_ITSELF.get(type(whole)):
        return whole
    parts = _PARTS_OF.get(type(whole), ())
    if part not in parts:
        others = f"; its parts are {', '.join(parts)}" if parts else ""
        raise ThconvError(f"{describe(found)} has no part '{part}'{others}")
    return getattr(whole, part.replace("-", "_"))
