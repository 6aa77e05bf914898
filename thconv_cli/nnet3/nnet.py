"""An nnet3 file, `.raw` or `.mdl`, as it is stored. Nodes may be unused, and may form cycles."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field, replace
from typing import Any

import numpy as np

from ..errors import ThconvError, located
from ..formats.matrices import read_stored
from ..formats.names import Filename
from ..formats.tokens import Reader, Writer, open_reader
from ..records import Record, Value
from .components import Component
from .descriptors import Descriptor, parse_descriptor
from .transitions import TransitionModel

FIRST_TOKENS = ("<Nnet3>", "<TransitionModel>")

_KEYS_OF_NODE = {
    "input-node": ("name", "dim"),
    "component-node": ("name", "component", "input"),
    "dim-range-node": ("name", "input-node", "dim-offset", "dim"),
    "output-node": ("name", "input"),
}


class NodeLine(Value):
    kind: str  # a key of _KEYS_OF_NODE
    input: Descriptor | None = None
    component: str = ""
    dim: int = 0  # of an input or a dim-range node
    dim_offset: int = 0
    objective: str = "linear"  # of an output

    @property
    def sources(self) -> list[str]:
        """The nodes that it names as its input."""
        return list(self.input.node_names()) if self.input else []

    def text(self, name: str) -> str:
        """Its line in a file."""
        values = {
            "input-node": f"dim={self.dim}",
            "component-node": f"component={self.component} input={self.input}",
            "dim-range-node": f"input-node={self.input} dim-offset={self.dim_offset} dim={self.dim}",
            "output-node": f"input={self.input} objective={self.objective}",
        }
        return f"{self.kind} name={name} {values[self.kind]}"


class AcousticModel(Record):
    """What a .mdl file holds around its network."""

    transitions: TransitionModel
    left_context: int  # as stored: Kaldi too works the contexts out again
    right_context: int
    priors: np.ndarray  # not logs; perhaps empty


class Nnet(Record):
    """Lines, nodes and components are in the file's order."""

    name: str  # of the file, for messages
    lines: tuple[str, ...]  # the text that describes the nodes
    nodes: dict[str, NodeLine]  # what it says
    components: dict[str, Component]
    acoustic_model: AcousticModel | None = None  # None in a .raw file
    places: dict[str, str] = field(default_factory=dict)  # the config's line for each "node X", "component X"

    @property
    def priors(self) -> np.ndarray | None:
        return self.acoustic_model.priors.astype(np.float32) if self.acoustic_model else None

    @property
    def num_pdfs(self) -> int | None:
        """That of the transition model, if there is one."""
        return self.acoustic_model.transitions.num_pdfs if self.acoustic_model else None

    @property
    def num_parameters(self) -> int:
        """What training updates, in all branches: the count that nnet3-info gives."""
        return sum(array.size for c in self.components.values() for array in c.parameters.values())

    def names_of(self, kind: str) -> list[str]:
        return [name for name, node in self.nodes.items() if node.kind == kind]

    def read_by(self, names: Iterable[str]) -> set[str]:
        """These nodes, and all that they depend on."""
        found, unvisited = set(), list(names)
        while unvisited:
            if (name := unvisited.pop()) not in found:
                found.add(name)
                unvisited += self.nodes[name].sources
        return found

    def component_at(self, path: str) -> Component:
        """By its name or, for member 2 of a composite, `name.2`."""
        name, _, number = path.rpartition(".")
        return self.components.get(path) or self.components[name].members[int(number)]

    def learning_rate_factor(self, path: str) -> float:
        """How fast Kaldi trains that component, beside others. It is 0 if the stored rate is."""
        component, holder = self.component_at(path), path.rpartition(".")[0]
        own = component.get("LearningRateFactor", 1.0) if component.get("LearningRate", 1) else 0.0
        return own if path in self.components else own * self.learning_rate_factor(holder)

    def all_components(self) -> Iterator[tuple[str, Component]]:
        """Each with its path for `component_at`. The members of a composite follow it."""
        for name, component in self.components.items():
            yield name, component
            yield from ((f"{name}.{number}", member) for number, member in enumerate(component.members))

    def with_components(self, change: Callable[[str, Component], Component]) -> "Nnet":
        """A copy in which each of `all_components` is `change(path, component)`."""

        def changed(path: str, component: Component) -> Component:
            if members := tuple(changed(f"{path}.{n}", member) for n, member in enumerate(component.members)):
                component = component.with_token("NumComponents", members)
            with located(f"component {path}"):
                return change(path, component)

        return replace(self, components={name: changed(name, c) for name, c in self.components.items()})

    def place_of(self, kind: str, name: str) -> str:
        """For a message about a "node" or a "component"."""
        return f"{self.places.get(f'{kind} {name}', self.name)}: {kind} {name}"

    def is_from_config(self, component: str) -> bool:
        return f"component {component}" in self.places

    def with_nodes(self, nodes: Mapping[str, NodeLine]) -> "Nnet":
        lines = tuple(node.text(name) for name, node in nodes.items())
        return replace(self, lines=lines, nodes=dict(map(parse_node, lines)))

    def as_raw(self) -> "Nnet":
        return replace(self, acoustic_model=None)

    def with_parameters(self, changes: Mapping[str, Mapping[str, Any]]) -> "Nnet":
        """A copy with new values, by component and then by token. See `Component.with_fields`."""
        components = dict(self.components)
        for name, values in changes.items():
            if name not in components:
                raise ThconvError(f"{self.name} has no component called {name!r}")
            with located(f"component {name}"):
                components[name] = components[name].with_fields(values)
        return replace(self, components=components)

    @classmethod
    def read(cls, reader: Reader) -> "Nnet":
        try:
            transitions = TransitionModel.read(reader) if reader.peek_token() == "<TransitionModel>" else None
            if transitions and reader.at_end():
                raise ThconvError(
                    f"{reader.name} holds only a transition model: it has no network, or is truncated",
                    kind="wrong file",
                )
            if not reader.accept("<Nnet3>"):
                raise reader.explained(
                    reader.unexpected("an nnet3 model, which starts with <Nnet3>"), "network"
                )
            lines, nodes = _read_nodes(reader)
            components = _read_components(reader)
            acoustic_model = _read_acoustic_model(reader, transitions) if transitions else None
        except ThconvError as error:
            rest = reader.peek_word()
            is_cut = reader.peek(len(rest) + 1) == rest  # nothing is left, or only the start of a token
            if is_cut and error.kind != "wrong file":
                raise error.advised("the model is truncated") from None
            raise
        for name, node in nodes.items():
            if node.kind == "component-node" and node.component not in components:
                raise ThconvError(f"{reader.name}: node {name} uses the absent component {node.component}")
            if unknown := [source for source in node.sources if source not in nodes]:
                raise ThconvError(f"{reader.name}: node {name} reads {unknown[0]}, but there is no such node")
        return cls(reader.name, lines, nodes, components, acoustic_model)

    def write(self, writer: Writer) -> None:
        writer.exact = True
        if self.acoustic_model:
            self.acoustic_model.transitions.write(writer)
        writer.write_token("<Nnet3>")
        writer.write_bytes(os.fsencode("\n".join(("", *self.lines, "\n"))))  # text, even in a binary file
        writer.write_token("<NumComponents>")
        writer.write_int(len(self.components))
        writer.end_line()
        for name, component in self.components.items():
            writer.write_token("<ComponentName>")
            writer.write_token(name)
            component.write(writer)
            writer.end_line()
        writer.write_token("</Nnet3>")
        if self.acoustic_model:
            _write_acoustic_model(writer, self.acoustic_model)


def as_nnet(source: Filename | Nnet) -> Nnet:
    """The network in a `.raw` or `.mdl` file, unless it has been read already."""
    if isinstance(source, Nnet):
        return source
    with open_reader(source) as reader:
        return Nnet.read(reader)


def _read_nodes(reader: Reader) -> tuple[tuple[str, ...], dict[str, NodeLine]]:
    lines, nodes = [], {}
    while not reader.accept("<NumComponents>"):
        line_number = reader.line_number
        lines.append(reader.read_line())
        text = lines[-1].partition("#")[0]
        if not text:
            continue
        try:
            name, node = parse_node(text)
            if name in nodes:
                raise ThconvError(f"there are two nodes called {name}")
        except ThconvError as error:
            raise reader.explained(error.at(reader.place(line_number))) from None
        nodes[name] = node
    return tuple(lines), nodes


def parse_node(text: str) -> tuple[str, NodeLine]:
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
    objective = values.get("objective", "linear")
    values = {key: values[key] for key in _KEYS_OF_NODE[kind]}
    source = values.get("input") or values.get("input-node")
    return values["name"], NodeLine(
        kind,
        input=parse_descriptor(source) if source else None,
        component=values.get("component", ""),
        dim=int(values.get("dim", 0)),
        dim_offset=int(values.get("dim-offset", 0)),
        objective=objective,
    )


def _read_components(reader: Reader) -> dict[str, Component]:
    components = {}
    for _ in range(reader.read_int()):
        reader.expect("<ComponentName>")
        name = reader.read_token("the name of a component")
        if name in components:
            raise reader.error(f"there are two components called {name}")
        reader.context = f"component {name}"
        components[name] = Component.read(reader)
        reader.context = ""
    reader.expect("</Nnet3>")
    return components


def _read_acoustic_model(reader: Reader, transitions: TransitionModel) -> AcousticModel:
    reader.expect("<LeftContext>")
    left_context = reader.read_int()
    reader.expect("<RightContext>")
    right_context = reader.read_int()
    reader.expect("<Priors>")
    return AcousticModel(transitions, left_context, right_context, read_stored(reader, "vector", np.float32))


def _write_acoustic_model(writer: Writer, model: AcousticModel) -> None:
    for token, context in (("<LeftContext>", model.left_context), ("<RightContext>", model.right_context)):
        writer.write_token(token)
        writer.write_int(context)
    writer.write_token("<Priors>")
    writer.write_array(model.priors, model.priors.dtype == np.float64)
