"""A network as it is written, with all its branches, laid out as boxes and arrows.

Recipes name the nodes of a layer alike, as `tdnn1.affine` and `tdnn1.relu`. Such a run of nodes is one box.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, groupby

from ..errors import ThconvError
from ..network.creation import node_dims
from ..network.graph.nodes import depth_first
from ..nnet3.descriptors import Descriptor
from ..nnet3.nnet import Nnet
from ..records import Value


class Arrow(Value):
    source: int  # the number of a box; an arrow from the same or a later row closes a recurrence
    offsets: tuple[int, ...]  # in time, as the descriptors give them


class Box(Value):
    name: str
    contents: str  # a lone node's type, or the rest of each node's name
    dim: int | None  # of its last node; None if the widths do not fit in some branch
    is_port: bool  # an input or an output
    row: int
    column: int
    arrows: tuple[Arrow, ...]  # those that end here


def boxes_of(nnet: Nnet) -> list[Box]:
    def layer_of(name: str) -> tuple[str, bool]:
        is_port = nnet.nodes[name].kind in ("input-node", "output-node")
        return name if is_port else name.partition(".")[0], is_port

    layers = [(*key, list(names)) for key, names in groupby(nnet.nodes, layer_of)]
    reads = _reads(nnet, [names for *_, names in layers])
    places, dims = _places(reads), {}
    with suppress(ThconvError):
        dims = node_dims(nnet)
    return [
        Box(
            layer if names[1:] else names[0],
            ", ".join(name.partition(".")[2] or name for name in names)
            if names[1:]
            else _type(nnet, names[0]),
            dims.get(names[-1]),
            is_port,
            *places[number],
            tuple(Arrow(source, tuple(sorted(offsets))) for source, offsets in reads[number].items()),
        )
        for number, (layer, is_port, names) in enumerate(layers)
    ]


def _type(nnet: Nnet, name: str) -> str:
    node = nnet.nodes[name]
    return nnet.components[node.component].type.removesuffix("Component") if node.component else node.kind


def _reads(nnet: Nnet, layers: list[list[str]]) -> list[dict[int, set[int]]]:
    """For each layer, the offsets at which it reads others, or itself through a recurrence."""
    number_of = {name: number for number, names in enumerate(layers) for name in names}
    reads: list[dict[int, set[int]]] = [defaultdict(set) for _ in layers]
    for name, node in nnet.nodes.items():
        for source, offset, is_optional in _terms(node.input) if node.input else ():
            if number_of[source] != number_of[name] or (offset and is_optional):
                reads[number_of[name]][number_of[source]].add(offset)
    return reads


def _terms(
    descriptor: Descriptor, offset: int = 0, is_optional: bool = False
) -> Iterator[tuple[str, int, bool]]:
    if descriptor.is_node:
        yield descriptor.name, offset, is_optional
    for operand in descriptor.operands:
        shift = int(descriptor.numbers[0]) if descriptor.name == "Offset" else 0
        yield from _terms(
            operand, offset + shift, is_optional or descriptor.name in ("IfDefined", "Failover")
        )


def _places(reads: list[dict[int, set[int]]]) -> dict[int, tuple[int, int]]:
    """Each layer's row and column. It stands below all that it reads, and right under one if it can."""
    readers = [[str(n) for n, sources in enumerate(reads) if layer in sources] for layer in range(len(reads))]
    roots = sorted(range(len(reads)), key=lambda layer: bool(reads[layer]))
    order = [*map(int, depth_first(map(str, roots), lambda layer: readers[int(layer)]))][::-1]
    rows: dict[int, int] = {}
    for layer in order:
        rows[layer] = max((rows[source] + 1 for source in reads[layer] if source in rows), default=0)
    for layer in reversed(order):  # A short branch, such as an i-vector's, moves down to where it is read.
        below = [rows[int(reader)] for reader in readers[layer] if rows[int(reader)] > rows[layer]]
        rows[layer] = min(below, default=rows[layer] + 1) - 1

    places: dict[int, tuple[int, int]] = {}
    for layer in sorted(rows, key=lambda layer: (rows[layer], not reads[layer], layer)):
        above = min((places[source][1] for source in reads[layer] if source in places), default=0)
        taken = set(places.values())
        places[layer] = next(
            place for column in count(above) if (place := (rows[layer], column)) not in taken
        )
    return places
