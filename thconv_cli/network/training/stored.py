"""The way back: from the arrays of a component's ops to the fields of its file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import ThconvError
from ...nnet3.components import Component
from ..graph.meanings import lacks_statistics

# The tokens that an array may have come from. No component has two of one list.
_TOKENS = {
    "weight": ("LinearParams", "Params", "FilterParams", "w_h"),
    "bias": ("BiasParams",),
    "scale": ("Scales", "Params", "w_h", "Output"),
    "offset": ("Offsets", "Bias"),
}


def fields_for(
    component: Component, old: Mapping[str, np.ndarray], new: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """The changes, for `Component.with_fields`, after which its arrays are `new`; perhaps none."""
    fields: dict[str, Any] = {}
    for name in _changed(old, new):
        if name == "weight" and component.is_linear:
            fields |= component.stored_params(new[name])
        elif tokens := [token for token in _TOKENS[name] if token in component.fields]:
            fields[tokens[0]] = new[name]
        else:
            raise ThconvError(f"its {name} has changed, but a {component.type} stores none")
    return fields


def batch_norm_fields(
    component: Component, old: Mapping[str, np.ndarray], new: Mapping[str, np.ndarray], count: float
) -> dict[str, Any]:
    """Likewise for a batch-norm, which stores statistics. `count` is their weight, or 0 if unknown."""
    if not _changed(old, new):
        return {}
    rms, epsilon = component["TargetRms"], component["Epsilon"]
    scale, offset = new["scale"].astype(float), new["offset"].astype(float)
    with np.errstate(divide="ignore"):
        variance = (rms / scale) ** 2 - epsilon
    if (scale * rms <= 0).any() or (variance < -1e-5 * epsilon).any():
        raise ThconvError(
            "a batch-norm stores a mean and a variance, so its scale must be above 0 "
            f"and at most <TargetRms> / sqrt(<Epsilon>), but it spans {scale.min():g} to {scale.max():g}"
        )
    return {
        "StatsMean": -offset / scale,
        "StatsVar": variance.clip(0),
        "Count": count or component["Count"] or 1,
    }


def with_some_statistics(component: Component) -> Component:
    """A batch-norm that has seen no data gets those that we run it with. Kaldi would make up random ones."""
    if not lacks_statistics(component):
        return component
    zeros = np.zeros(component["BlockDim"])
    return component.with_fields({"Count": 1, "StatsMean": zeros, "StatsVar": zeros + 1})


def _changed(old: Mapping[str, np.ndarray], new: Mapping[str, np.ndarray]) -> list[str]:
    for name, array in new.items():
        if name not in old or array.shape != old[name].shape:
            wanted = f"one of the shape {old[name].shape}" if name in old else "none"
            raise ThconvError(f"its {name} has the shape {array.shape}, but the file can hold {wanted}")
    changed = [
        name for name in old if name not in new or not np.array_equal(new[name], old[name], equal_nan=True)
    ]
    for name in changed:
        if name not in new or not np.isfinite(new[name]).all():
            raise ThconvError(f"its {name} is {'not finite' if name in new else 'gone'}")
    return changed
