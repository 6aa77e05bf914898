"""Weighted sums of networks of one structure, as nnet3-average makes them. Scaling one is a sum of one.

Trainable weights are summed, and so are statistics, as totals over all the frames that they have seen.
So a scale changes a count but no mean. All else, such as a fixed layer, is taken from the first network.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from ..errors import ThconvError, located
from .components import Component
from .descriptors import normal_form
from .nnet import Nnet

_TOTALS = """Count OderivCount NumDimsSelfRepaired NumDimsProcessed SelfRepairTotal StatsCount EntropyStats
    PosteriorStats NumElementsClipped NumElementsZeroed NumElementsProcessed NumZeroingBoundaries"""
_COUNT_OF_AVERAGE = {
    **dict.fromkeys(("ValueAvg", "DerivAvg", "SelfRepairProb", "StatsMean", "StatsVar"), "Count"),
    "OderivRms": "OderivCount",
}
# These say what a component computes, as do the tokens that end in Dim and the shapes of its weights.
_STRUCTURE = """Model TimeOffsets ColumnMap Sizes NumBlocks NumRepeats Epsilon TargetRms AddLogStddev Scale
    NumHeads NumLeftInputs NumRightInputs NumLeftInputsRequired NumRightInputsRequired TimeStride KeyScale
    OutputContext InputPeriod OutputPeriod IncludeVarinance LeftContext RightContext NumLogCountFeatures
    OutputStddevs InputVectorization FiltXStep FiltYStep PoolXSize PoolYSize PoolZSize PoolXStep PoolYStep
    PoolZStep"""
_WEIGHTS = "LinearParams BiasParams Params FilterParams w_h Scales Offsets Bias Output StatsMean"


def scaled(nnet: Nnet, scale: float) -> Nnet:
    return weighted_sum([(scale, nnet)])


def weighted_sum(terms: Iterable[tuple[float, Nnet]]) -> Nnet:
    """It takes the networks one at a time, so that many need no more memory than two."""
    first = None
    sums: dict[str, dict[str, np.ndarray]] = {}
    for weight, nnet in terms:
        first = first or nnet
        for what, ours, theirs in _facts_side_by_side(first, nnet):
            if ours != theirs:
                raise ThconvError(
                    f"the networks differ in {what}: {first.name} has {ours}, but {nnet.name} has {theirs}"
                )
        for path, component in nnet.all_components():
            totals = sums.setdefault(path, {})
            with located(f"{nnet.name}: component {path}"):
                for token, total in _totals(component).items():
                    totals[token] = _added(
                        token, totals.get(token), weight * total if weight else np.zeros_like(total)
                    )
    assert first
    return first.with_components(lambda path, component: _with_totals(component, sums.pop(path)))


def _added(token: str, total: np.ndarray | None, term: np.ndarray) -> np.ndarray:
    """An empty average counts as zeros."""
    if total is None or not total.size:
        return term
    if term.size and term.shape != total.shape:
        raise ThconvError(f"its <{token}> has the shape {term.shape}, but an earlier one {total.shape}")
    return total + term if term.size else total


def _totals(component: Component) -> dict[str, np.ndarray]:
    """What adds up, in float64. A variance or a root mean square becomes a sum of squares."""
    tokens = {*_TOTALS.split(), *_COUNT_OF_AVERAGE, *component.parameters}
    totals = {token: np.asarray(value, float) for token, value in component.fields.items() if token in tokens}
    if "StatsVar" in totals:
        totals["StatsVar"] = _added(
            "StatsVar", totals["StatsVar"], np.square(component["StatsMean"], dtype=float)
        )
    if "OderivRms" in totals:
        totals["OderivRms"] = totals["OderivRms"] ** 2
    for token in totals.keys() & _COUNT_OF_AVERAGE:
        totals[token] = totals[token] * component[_COUNT_OF_AVERAGE[token]]
    return totals


def _with_totals(component: Component, totals: dict[str, np.ndarray]) -> Component:
    for token in totals.keys() & _COUNT_OF_AVERAGE:
        count = totals[_COUNT_OF_AVERAGE[token]]
        totals[token] = totals[token] / count if count else np.zeros_like(totals[token])
    if "StatsVar" in totals:
        totals["StatsVar"] = totals["StatsVar"] - totals["StatsMean"] ** 2
    if "OderivRms" in totals:
        totals["OderivRms"] = np.sqrt(totals["OderivRms"].clip(0))
    fields = dict(component.fields)
    for token in totals.keys() & fields:
        old = fields[token]
        with np.errstate(over="ignore"):
            new = (totals[token] + 0.0).astype(np.asarray(old).dtype)  # with no -0
        if token in component.parameters and not np.isfinite(new).all():
            raise ThconvError(f"its new <{token}> is not finite")
        fields[token] = new if isinstance(old, np.ndarray) else type(old)(new)
    if component.type == "BatchNormComponent" and not fields["Count"]:
        fields["TestMode"] = False  # or Kaldi would make up statistics when it reads the file
    return replace(component, fields=fields)


def _facts_side_by_side(a: Nnet, b: Nnet) -> Iterator[tuple[str, Any, Any]]:
    """Each thing that the two must share, with its value in each. The later ones assume the earlier."""
    if a is b:
        return
    for name in a.nodes | b.nodes:
        yield f"node {name}", _node_text(a, name), _node_text(b, name)
    pairs = zip_longest(a.all_components(), b.all_components(), fillvalue=("none", None))
    for number, ((path, ours), (other_path, theirs)) in enumerate(pairs, 1):
        yield f"component number {number}", path, other_path
        assert ours and theirs
        yield f"the type of component {path}", ours.type, theirs.type
        facts, other_facts = _structure(ours), _structure(theirs)
        for token in (token for token in facts if token in other_facts):  # an old file lacks some
            yield f"the <{token}> of component {path}", facts[token], other_facts[token]


def _node_text(nnet: Nnet, name: str) -> str:
    if (node := nnet.nodes.get(name)) is None:
        return "none"
    return repr(replace(node, input=node.input and normal_form(node.input)).text(name))


def _structure(component: Component) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for token, value in component.fields.items():
        if token in _WEIGHTS.split():
            facts[token] = f"the shape {value.shape}"
        elif token.endswith("Dim") or token in _STRUCTURE.split():
            facts[token] = (
                value.info() if token == "Model" else f"{value:.5g}" if isinstance(value, float) else value
            )
    if component.type == "NormalizeComponent":
        facts.setdefault("BlockDim", component.get("InputDim") or component["Dim"])
    return facts
