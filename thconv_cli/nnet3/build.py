"""From a config to a network with random weights, as nnet3-init makes it."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from math import prod
from pathlib import Path

import numpy as np

from ..errors import Option, ThconvError, located
from ..formats.matrices import Kind
from ..formats.names import Filename
from ..formats.text import did_you_mean, numbered_lines
from ..formats.tokens import load_array, open_reader
from ..records import Record
from .components import Component
from .descriptors import Descriptor, normal_form, parse_descriptor
from .initial import Gaussian, initial_fields
from .lines import Line, reading
from .memory import check_fits_in_memory
from .nnet import Nnet, NodeLine

_KINDS = ("component", "component-node", "input-node", "output-node", "dim-range-node")
_NOT_OF_ONE_LAYER = re.compile(
    r"(input|output|dim-range)-node\s|component\s.*\btype=['\"]?(?!TimeHeight)\w+Component"
)
_READ_NOTHING = ("DropoutMaskComponent", "ConstantComponent")  # their nodes name themselves as input


def is_network_config(lines: Iterable[tuple[int, str]]) -> bool:
    """That of one layer holds only a convolution, and perhaps `component-node` lines."""
    return any(_NOT_OF_ONE_LAYER.match(text) for _, text in lines)


class NetworkConfig(Record):
    name: str  # of the file
    lines: tuple[tuple[int, str], ...]  # with their numbers

    @classmethod
    def read(cls, rxfilename: Filename) -> "NetworkConfig":
        with open_reader(rxfilename) as reader:
            if reader.binary or reader.peek_token().startswith("<"):
                raise reader.unexpected("the config of a network")
            return cls(reader.name, tuple(numbered_lines(reader)))

    def build(self, seed: int = 0, base: Nnet | None = None) -> Nnet:
        """The network, or `base` with these lines added. Only the widths of its nodes are left unchecked.

        A component of an old name is replaced where it stands. A node of an old name moves to the end.
        """
        nodes: dict[str, NodeLine] = {}
        components: dict[str, Component] = {}
        places: dict[str, str] = {}
        for number, text in self.lines:
            with reading(text, place := f"{self.name}, line {number}") as line:
                if line.kind not in _KINDS:
                    raise ThconvError(f"expected one of {', '.join(_KINDS)}, found {line.kind[:40]!r}")
                name, what = line.name("name"), "component" if line.kind == "component" else "node"
                if (first := places.setdefault(f"{what} {name}", place)) != place:
                    raise ThconvError(f"there is a {what} called {name} already, in {first}", ("name",))
                if what == "node":
                    nodes[name] = _node(line)
                else:
                    component_type = line.get("type", str)
                    components[name] = Component(
                        component_type, initial_fields(component_type, line, self._array)
                    )

        nnet = base or Nnet(self.name, (), {}, {})
        kept = {name: node for name, node in nnet.nodes.items() if name not in nodes}
        nnet = replace(nnet, nodes=kept | nodes, components=nnet.components | components, places=places)
        check_structure(nnet)
        # A layer that is added later must not repeat the numbers of the first.
        rng = np.random.default_rng([seed % 2**64, len(base.components) if base else 0])
        with located(self.name):
            return replace(nnet, components=_drawn(nnet.components, rng)).with_nodes(nnet.nodes)

    def _array(self, name: str, kind: Kind) -> np.ndarray:
        """The file is sought from the working folder, as in Kaldi, and then beside the config.

        A config may have been downloaded, so it runs no command, and no message quotes a file that it names.
        """
        if name.endswith("|"):
            raise ThconvError(
                "a config cannot run a command", advice="write its output to a file, and name that"
            )
        beside = Path(self.name).parent / Path(name).name
        path = next(filter(os.path.isfile, (Path(name), beside)), None)
        if path is None:
            raise ThconvError(
                f"there is no file {name}, neither from the working folder nor beside the config"
            )
        try:
            array = load_array(path, kind)
        except ThconvError:
            raise ThconvError(f"cannot read {path} as a {kind} in Kaldi's format") from None
        if not (array.size and np.isfinite(array).all()):
            raise ThconvError(f"the {kind} in {path} is {'not finite' if array.size else 'empty'}")
        return array


def check_structure(nnet: Nnet) -> None:
    """Refuse nodes that do not fit together, whatever their widths."""
    for kind in ("input-node", "output-node"):
        if not nnet.names_of(kind):
            advice = f"if the config adds to a model, name that with {Option('base')}"
            raise ThconvError(f"the network has no {kind}", (nnet.name,), advice)
    for name, node in nnet.nodes.items():
        with located(nnet.place_of("node", name)):
            _check_references(nnet, node)
    required = {
        name: node.input.node_names(but_in=("IfDefined", "Failover"))
        for name, node in nnet.nodes.items()
        if node.input and not (node.component and nnet.components[node.component].type in _READ_NOTHING)
    }
    try:
        TopologicalSorter(required).prepare()
    except CycleError as error:
        cycle = error.args[1][1:]
        raise ThconvError(
            f"the cycle through {', '.join(cycle)} has no IfDefined or Failover, so it can never start",
            (nnet.place_of("node", cycle[0]),),
        ) from None


def _check_references(nnet: Nnet, node: NodeLine) -> None:
    if node.component and node.component not in nnet.components:
        close = did_you_mean(node.component, nnet.components)
        raise ThconvError(f"there is no component called {node.component}{close}", ("component",))
    key = "input-node" if node.kind == "dim-range-node" else "input"
    for source in node.sources:
        if source not in nnet.nodes:
            raise ThconvError(
                f"there is no node called {source[:80]}{did_you_mean(source, nnet.nodes)}", (key,)
            )
        if (kind := nnet.nodes[source].kind) == "output-node" or kind == node.kind == "dim-range-node":
            raise ThconvError(f"a {node.kind} cannot read the {kind} {source}", (key,))


def _node(line: Line) -> NodeLine:
    if line.kind == "input-node":
        return NodeLine(line.kind, dim=line.dim("dim"))
    if line.kind == "dim-range-node":
        source = Descriptor(line.name("input-node"))
        return NodeLine(
            line.kind, source, dim=line.dim("dim"), dim_offset=line.integer("dim-offset", least=0)
        )
    descriptor = line.get("input", lambda text: normal_form(parse_descriptor(text)))
    if line.kind == "component-node":
        return NodeLine(line.kind, descriptor, line.name("component"))
    if (objective := line.get("objective", str, "linear")) not in ("linear", "quadratic"):
        raise ThconvError(f"expected linear or quadratic, found {objective[:40]!r}", ("objective",))
    return NodeLine(line.kind, descriptor, objective=objective)


def _drawn(components: dict[str, Component], rng: np.random.Generator) -> dict[str, Component]:
    """The components with their new arrays made. They follow Kaldi's distributions, but not its generator."""
    values = [value for component in components.values() for value in component.fields.values()]
    size = sum(prod(value.shape) for value in values if isinstance(value, Gaussian))
    check_fits_in_memory(f"the network's {size} new values", 4 * size)
    return {
        name: replace(
            c, fields={t: v.draw(rng) if isinstance(v, Gaussian) else v for t, v in c.fields.items()}
        )
        for name, c in components.items()
    }
