"""nnet3-copy's edits: one directive a line, such as `rename-node old-name=output-1 new-name=output`."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NoReturn

import numpy as np

from ..errors import ThconvError
from ..formats.text import did_you_mean
from .components import Component
from .lines import Line, reading
from .nnet import Nnet

_log = logging.getLogger(__name__)

_DROPOUTS = ("DropoutComponent", "DropoutMaskComponent", "GeneralDropoutComponent")
HAVE_TEST_MODE = ("BatchNormComponent", *_DROPOUTS, "SpecAugmentTimeMaskComponent")


def edited(nnet: Nnet, edits: Iterable[tuple[str, str]]) -> Nnet:
    """The network after these directives, each given with its place for messages."""
    for place, text in edits:
        with reading(text, place) as line:
            if line.kind not in _DIRECTIVES:
                known = did_you_mean(line.kind, _DIRECTIVES) or f"; those are {', '.join(_DIRECTIVES)}"
                raise ThconvError(f"{line.kind[:40]!r} is not an edit{known}")
            nnet = _DIRECTIVES[line.kind](nnet, line)
    return nnet


def with_learning_rate(nnet: Nnet, rate: float) -> Nnet:
    return replace(nnet, components={name: _with_rate(c, rate) for name, c in nnet.components.items()})


def with_test_mode(nnet: Nnet, types: Iterable[str], on: bool) -> Nnet:
    """Turn it on for any of `HAVE_TEST_MODE`, or off for batch-norms."""
    changed = {
        name: component.with_token("TestMode", on, before="Continuous")
        for name, component in nnet.components.items()
        if component.type in types
    }
    return replace(nnet, components=nnet.components | changed)


def _with_rate(component: Component, rate: float) -> Component:
    """What is stored is the rate times the component's factor. A composite hands that on to its members."""
    if "LearningRate" not in component.fields:
        return component
    rate = float(np.float32(rate)) * float(np.float32(component.get("LearningRateFactor", 1)))
    if component.members:
        component = component.with_token(
            "NumComponents", tuple(_with_rate(m, rate) for m in component.members)
        )
    return component.with_fields({"LearningRate": rate})


def matching(names: Iterable[str], pattern: str) -> list[str]:
    """`*` is the only wildcard."""
    escaped = pattern.replace("[", "[[]").replace("?", "[?]")
    return [name for name in names if fnmatchcase(name, escaped)]


def _changing(
    nnet: Nnet, line: Line, applies: Callable[[Component], bool], change: Callable[[Component], Component]
) -> Nnet:
    """Change the components that the line names, where that applies to them."""
    pattern = line.get("name", str, "*")
    names = [name for name in matching(nnet.components, pattern) if applies(nnet.components[name])]
    if not names:
        _log.warning(f"{line.kind} changes nothing: it applies to no component called {pattern}")
    return replace(nnet, components=nnet.components | {name: change(nnet.components[name]) for name in names})


def _is_trainable(component: Component) -> bool:
    return "LearningRate" in component.fields


def _set_learning_rate(nnet: Nnet, line: Line) -> Nnet:
    rate = line.number("learning-rate", least=0)
    return _changing(nnet, line, _is_trainable, lambda component: _with_rate(component, rate))


def _set_learning_rate_factor(nnet: Nnet, line: Line) -> Nnet:
    factor = line.number("learning-rate-factor", least=0)

    def change(component: Component) -> Component:
        others = {token: value for token, value in component.fields.items() if token != "LearningRateFactor"}
        return replace(component, fields=others if factor == 1 else {"LearningRateFactor": factor} | others)

    return _changing(nnet, line, _is_trainable, change)


def _set_dropout_proportion(nnet: Nnet, line: Line) -> Nnet:
    change = {"DropoutProportion": line.number("proportion", least=0, most=1)}
    return _changing(nnet, line, lambda c: c.type in _DROPOUTS, lambda c: c.with_fields(change))


def _convert_to_fixed_affine(nnet: Nnet, line: Line) -> Nnet:
    return _changing(
        nnet,
        line,
        lambda c: c.type in ("AffineComponent", "NaturalGradientAffineComponent"),
        lambda c: Component(
            "FixedAffineComponent", {token: c[token] for token in ("LinearParams", "BiasParams")}
        ),
    )


def _rename_node(nnet: Nnet, line: Line) -> Nnet:
    old, new = line.get("old-name", str), line.name("new-name")
    if old not in nnet.nodes:
        raise ThconvError(f"there is no node called {old[:80]}{did_you_mean(old, nnet.nodes)}", ("old-name",))
    if new in nnet.nodes and new != old:
        raise ThconvError(
            f"there is a node called {new} already", ("new-name",), "rename or remove that one first"
        )
    return nnet.with_nodes(
        {
            new if name == old else name: replace(node, input=node.input and node.input.renamed(old, new))
            for name, node in nnet.nodes.items()
        }
    )


def _remove_output_nodes(nnet: Nnet, line: Line) -> Nnet:
    outputs = nnet.names_of("output-node")
    removed = matching(outputs, pattern := line.get("name", str))
    if removed == outputs:
        raise ThconvError(f"{pattern} would remove every output", ("name",))
    if not removed:
        _log.warning(f"{line.kind} changes nothing: there is no output called {pattern}")
    return nnet.with_nodes({name: node for name, node in nnet.nodes.items() if name not in removed})


def _remove_orphan_nodes(nnet: Nnet, line: Line) -> Nnet:
    needed = nnet.read_by(nnet.names_of("output-node"))
    if not line.flag("remove-orphan-inputs", False):
        needed.update(nnet.names_of("input-node"))
    return nnet.with_nodes({name: node for name, node in nnet.nodes.items() if name in needed})


def _remove_orphan_components(nnet: Nnet, _: Line) -> Nnet:
    used = {node.component for node in nnet.nodes.values()}
    return replace(nnet, components={name: c for name, c in nnet.components.items() if name in used})


def _refuse(_: Nnet, line: Line) -> NoReturn:
    raise ThconvError(f"thconv does not have the edit {line.kind}", advice="Kaldi's nnet3-copy does")


_DIRECTIVES: dict[str, Callable[[Nnet, Line], Nnet]] = {
    "rename-node": _rename_node,
    "set-learning-rate": _set_learning_rate,
    "set-learning-rate-factor": _set_learning_rate_factor,
    "set-dropout-proportion": _set_dropout_proportion,
    "convert-to-fixed-affine": _convert_to_fixed_affine,
    "remove-output-nodes": _remove_output_nodes,
    "remove-orphans": lambda nnet, line: _remove_orphan_components(_remove_orphan_nodes(nnet, line), line),
    "remove-orphan-nodes": _remove_orphan_nodes,
    "remove-orphan-components": _remove_orphan_components,
    "apply-svd": _refuse,
    "reduce-rank": _refuse,
}
