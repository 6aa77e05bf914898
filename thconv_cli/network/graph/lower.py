"""From the nodes, descriptors and components of a file to a graph of ops, with nothing merged."""

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from math import lcm

import numpy as np

from ...errors import ThconvError, located
from ...formats.limits import MAX_DIM, check_limit
from ...formats.text import did_you_mean
from ...nnet3.descriptors import Descriptor
from ...nnet3.nnet import Nnet, NodeLine
from ..limits import MAX_CONTEXT
from ..ops.base import Op
from ..ops.frame_ops import Append, DimRange, Identity, IfDefined, ScaleOffset, Sum
from ..ops.time_ops import AtTimeZero, Fill, Round
from ..ops.times import Edge
from .meanings import COMPONENT_TYPES
from .nodes import INPUT, IVECTOR, OUTPUT, Graph, Node


def lower(nnet: Nnet, output_node: str) -> Graph:
    """The graph of all that `output_node` reads. That may be any node, not only an output-node."""
    if output_node not in nnet.nodes:
        outputs = ", ".join(sorted(nnet.names_of("output-node")))
        raise ThconvError(
            f"there is no node called {output_node!r}. The output nodes are {outputs}, "
            f"or any hidden node: choose with --output-node{did_you_mean(output_node, nnet.nodes)}"
        )
    if INPUT not in nnet.names_of("input-node"):
        raise ThconvError(
            f"the network has no input-node called {INPUT!r}, so there is nowhere to put features"
        )

    builder = _Builder(nnet)
    for name in _needed_in_order(nnet, output_node):
        with located(f"node {name}"):
            builder.add_line(name, nnet.nodes[name])
    builder.add(OUTPUT, Identity(), [Edge(output_node)])
    return builder.graph


def _needed_in_order(nnet: Nnet, output_node: str) -> list[str]:
    """The nodes that it depends on, each after those that it reads."""
    needed = nnet.read_by([output_node])
    sources = {name: line.sources for name, line in nnet.nodes.items() if name in needed}
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise ThconvError(
            f"the network is recurrent ({cycle}), but only feed-forward ones are supported"
        ) from None


def followed_by(graph: Graph, name: str, op: Op) -> Graph:
    """The graph with one more op, which keeps the dimension, before its output."""
    *nodes, output = graph.values()
    nodes += [Node(name, op, output.edges, output.dim), replace(output, edges=(Edge(name),))]
    return {node.name: node for node in nodes}


def modulus(nnet: Nnet, output_node: str) -> int:
    """What Kaldi makes chunk sizes a multiple of. All outputs count, but not one that is replaced."""
    live = nnet.read_by([output_node, *(name for name in nnet.names_of("output-node") if name != "output")])
    return lcm(*(line.input.modulus for name, line in nnet.nodes.items() if line.input and name in live))


class _Builder:
    def __init__(self, nnet: Nnet) -> None:
        self.graph: Graph = {INPUT: Node(INPUT, None, (), nnet.nodes[INPUT].dim)}
        self._nnet = nnet
        self._line_name = ""
        self._shared: dict[tuple[Op, tuple[Edge, ...]], str] = {}

    def add(self, name: str, op: Op, inputs: Sequence[Edge], component: str = "") -> Edge:
        edges = (replace(inputs[0], window=op.window), *inputs[1:])
        dim = op.output_dim([self._dim(edge) for edge in edges])
        check_limit("its dimension", dim, MAX_DIM)
        if not op.window.lattice:  # pooling reads only the frames that there are, however wide it is
            offsets = [edge.shift + edge.window.offsets[end] for edge in edges for end in (0, -1)]
            check_limit("its greatest time offset", max(map(abs, offsets)), MAX_CONTEXT)
        self.graph[name] = Node(name, op, edges, dim, component)
        return Edge(name)

    def add_line(self, name: str, line: NodeLine) -> None:
        self._line_name = name
        if line.input is None:
            if name not in (INPUT, IVECTOR):
                raise ThconvError(f"only the inputs {INPUT!r} and {IVECTOR!r} can be given")
            self.graph[name] = Node(name, None, (), line.dim)
            return
        edge = self._descriptor(line.input)
        if line.kind == "component-node":
            self._add_component(name, line.component, edge)
        elif line.kind == "dim-range-node":
            if not 0 < line.dim <= self._dim(edge) - line.dim_offset:
                wanted = f"{line.dim} columns from column {line.dim_offset}"
                raise ThconvError(f"it takes {wanted}, but {edge.source} has {self._dim(edge)}")
            self.add(name, DimRange(line.dim_offset, line.dim), [edge])
        else:
            self.add(name, Identity(), [edge])

    def _add_component(self, name: str, component_name: str, edge: Edge) -> None:
        component = self._nnet.components[component_name]
        with located(f"component {component_name}"):
            if component.type not in COMPONENT_TYPES:
                raise ThconvError(f"its type, {component.type}, is not supported")
            input_dim, ops = COMPONENT_TYPES[component.type](component)
            if input_dim != self._dim(edge):
                raise ThconvError(f"it takes {input_dim} columns, but its input has {self._dim(edge)}")
        for op in ops[:-1]:
            edge = self.add(self._new_name(), op, [edge], component_name)
        self.add(name, ops[-1], [edge], component_name)

    def _descriptor(self, descriptor: Descriptor) -> Edge:
        if descriptor.is_node:
            return Edge(descriptor.name)
        inputs = [self._descriptor(operand) for operand in descriptor.operands]
        match descriptor.name, descriptor.index, descriptor.numbers:
            case ("Offset", _, (frames,) | (frames, 0)):
                return inputs[0].shifted(int(frames))
            case ("ReplaceIndex", "t", (t,)):
                return self._part(AtTimeZero(), [inputs[0].shifted(int(t))])
            case ("ReplaceIndex", "x", (0,)) | ("Round", _, (1,)):
                return inputs[0]
            case ("Round", _, (period,)):
                return self._part(Round(int(period)), inputs)
            case ("Const", _, (value, dim)):
                return self._part(Fill(value, int(dim)), [Edge(INPUT)])
            case ("Scale", _, (factor,)):
                return self._part(ScaleOffset(np.array([factor], np.float32)), inputs)
            case ("IfDefined", _, _):
                return self._part(IfDefined(), inputs)
            case ("Append", _, _):
                return self._part(Append(), inputs)
            case ("Sum", _, _):
                if len(dims := {self._dim(edge) for edge in inputs}) > 1:
                    raise ThconvError(f"the terms of a Sum have different dimensions: {sorted(dims)}")
                return self._part(Sum((1.0,) * len(inputs)), inputs)
            case ("Offset" | "ReplaceIndex", _, _):
                raise ThconvError(f"{descriptor.name} of the x index is not supported")
        raise ThconvError(f"the descriptor {descriptor.name} is not supported")

    def _part(self, op: Op, inputs: Sequence[Edge]) -> Edge:
        """A node for a part of a descriptor, shared with any that differs only by an offset.

        Kaldi writes Offset(Sum(a, b), 2) as Sum(Offset(a, 2), Offset(b, 2)), so one sum can stand many times.
        """
        shift = inputs[0].shift if op.window.period == 1 else 0
        edges = tuple(edge.shifted(-shift) for edge in inputs)
        if (op, edges) not in self._shared:
            self._shared[op, edges] = self.add(self._new_name(), op, edges).source
        return Edge(self._shared[op, edges], shift)

    def _new_name(self) -> str:
        return f"{self._line_name}/{len(self.graph)}"

    def _dim(self, edge: Edge) -> int:
        return self.graph[edge.source].dim
