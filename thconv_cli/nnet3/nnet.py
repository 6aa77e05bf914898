"""An nnet3 file, `.raw` or `.mdl`, as it is stored: node lines, components and priors."""

import re
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np

from ..errors import ThconvError
from ..formats.tokens import Reader
from ..network.graph.meanings import COMPONENT_TYPES
from .components import Component
from .descriptors import Descriptor, parse_descriptor

MAX_TRANSITION_MODEL_BYTES = 1 << 30

FIRST_TOKENS = ("<Nnet3>", "<TransitionModel>")

_KEYS_OF_NODE = {
    "input-node": ("name", "dim"),
    "component-node": ("name", "component", "input"),
    "dim-range-node": ("name", "input-node", "dim-offset", "dim"),
    "output-node": ("name", "input"),
}


@dataclass(frozen=True)
class NodeLine:
    kind: str  # a key of _KEYS_OF_NODE
    input: Descriptor | None = None
    component: str = ""
    dim: int = 0  # of an input or a dim-range node
    dim_offset: int = 0


@dataclass(frozen=True, eq=False)
class Nnet:
    name: str  # of the file, for messages
    nodes: dict[str, NodeLine]  # each after those that it reads
    components: dict[str, Component]
    priors: np.ndarray | None  # None in a .raw file, and perhaps empty in a .mdl

    @property
    def num_parameters(self) -> int:
        """What training updates, in all branches: the count that nnet3-info gives."""
        return sum(array.size for c in self.components.values() for array in c.parameters.values())

    def names_of(self, kind: str) -> list[str]:
        return [name for name, node in self.nodes.items() if node.kind == kind]

    @classmethod
    def read(cls, reader: Reader) -> "Nnet":
        try:
            is_acoustic_model = _skip_transition_model(reader)
            if not reader.accept("<Nnet3>"):
                raise reader.unexpected("an nnet3 model, which starts with <Nnet3>")
            nodes = _in_order(_read_nodes(reader), reader.name)
            components = _read_components(reader)
            priors = _read_priors(reader) if is_acoustic_model else None
        except ThconvError as error:
            rest = reader.peek_word()
            if reader.peek(len(rest) + 1) == rest:  # nothing is left, or only the start of a token
                raise ThconvError(f"{error}; the model is truncated") from None
            raise
        for name, node in nodes.items():
            if node.kind == "component-node" and node.component not in components:
                raise ThconvError(f"{reader.name}: node {name} uses the absent component {node.component}")
        return cls(reader.name, nodes, components, priors)


def _skip_transition_model(reader: Reader) -> bool:
    """Whether there is one."""
    if not reader.accept("<TransitionModel>"):
        return False
    closing = b"</TransitionModel>"
    if not reader.read_through(closing, MAX_TRANSITION_MODEL_BYTES).endswith(closing):
        raise reader.unexpected(closing.decode())
    return True


def _read_nodes(reader: Reader) -> dict[str, NodeLine]:
    nodes = {}
    while not reader.accept("<NumComponents>"):
        line_number = reader.line_number
        text = reader.read_line().partition("#")[0]
        if not text:
            continue
        try:
            name, node = _parse_node(text)
            if name in nodes:
                raise ThconvError(f"there are two nodes called {name}")
        except ThconvError as error:
            raise reader.error(str(error), line_number) from None
        nodes[name] = node
    return nodes


def _parse_node(text: str) -> tuple[str, NodeLine]:
    kind, *pieces = re.split(r"\s+([\w-]+)=", text)
    values = {key: value.strip(" \t\"'") for key, value in zip(pieces[::2], pieces[1::2], strict=True)}
    if kind not in _KEYS_OF_NODE:
        raise ThconvError(f"expected one of {', '.join(_KEYS_OF_NODE)}, found {kind[:40]!r}")
    for key in _KEYS_OF_NODE[kind]:
        if not values.get(key):
            raise ThconvError(f"this {kind} has no {key}=")
        if key.startswith("dim") and not re.fullmatch(r"[0-9]{1,9}", values[key]):
            raise ThconvError(f"{key} is {values[key]!r}, but must be a whole number")
    if not re.fullmatch(r"[^\s(),/]+", values["name"]):
        raise ThconvError(f"{values['name']!r} is not a valid name for a node")
    values = {key: values[key] for key in _KEYS_OF_NODE[kind]}
    source = values.get("input") or values.get("input-node")
    return values["name"], NodeLine(
        kind,
        input=parse_descriptor(source) if source else None,
        component=values.get("component", ""),
        dim=int(values.get("dim", 0)),
        dim_offset=int(values.get("dim-offset", 0)),
    )


def _in_order(nodes: dict[str, NodeLine], file_name: str) -> dict[str, NodeLine]:
    sources = {name: list(node.input.node_names()) if node.input else [] for name, node in nodes.items()}
    for name in nodes:
        if unknown := [source for source in sources[name] if source not in nodes]:
            raise ThconvError(f"{file_name}: node {name} reads {unknown[0]}, but there is no such node")
    try:
        return {name: nodes[name] for name in TopologicalSorter(sources).static_order()}
    except CycleError as error:
        raise ThconvError(
            f"{file_name}: the network is recurrent ({' -> '.join(error.args[1])}), "
            "but only feed-forward networks are supported"
        ) from None


def _read_components(reader: Reader) -> dict[str, Component]:
    components = {}
    for _ in range(reader.read_int()):
        reader.expect("<ComponentName>")
        name = reader.read_token("the name of a component")
        reader.context = f"component {name}"
        component_type = reader.read_token("the type of the component").strip("<>")
        if component_type not in COMPONENT_TYPES:
            raise reader.error(f"its type, {component_type}, is not supported")
        components[name] = Component.read(reader, component_type)
        reader.context = ""
    reader.expect("</Nnet3>")
    return components


def _read_priors(reader: Reader) -> np.ndarray:
    for token in ("<LeftContext>", "<RightContext>"):  # Kaldi too works these out again
        reader.expect(token)
        reader.read_int()
    reader.expect("<Priors>")
    return reader.read_vector()
