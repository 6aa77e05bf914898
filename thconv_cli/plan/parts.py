"""The parts that an object can be taken apart into."""

from ..errors import ThconvError
from .component import ConvolutionComponent
from .computation import ConvolutionComputation
from .config import ConvolutionConfig
from .io import ConvolutionComputationIo
from .model import ConvolutionModel
from .objects import Object, Writable, describe
from .plan import Plan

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
