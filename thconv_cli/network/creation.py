"""New networks, from a config."""

import logging
from operator import index
from typing import Any

from ..errors import ThconvError, located
from ..formats.names import Filename
from ..nnet3.build import NetworkConfig
from ..nnet3.descriptors import Descriptor
from ..nnet3.nnet import Nnet, NodeLine, as_nnet
from .graph.meanings import Meaning, meaning_of
from .network import Network, read_network

_log = logging.getLogger(__name__)


def init_network(
    config: Filename, srand: int = 0, *, base: Filename | Network | None = None, **keywords: Any
) -> Network:
    """A network with random weights, as `thconv init` makes it. The keywords are those of `read_network`.

    With `base`, the config adds to that model, or replaces its nodes and components of the same names.
    """
    old = base.nnet if isinstance(base, Network) else None if base is None else as_nnet(base)
    return read_network(create(NetworkConfig.read(config), index(srand), old and old.as_raw()), **keywords)


def create(config: NetworkConfig, seed: int = 0, base: Nnet | None = None) -> Nnet:
    nnet = config.build(seed, base)
    node_dims(nnet)
    used = nnet.read_by(nnet.names_of("output-node"))
    unused = {
        "output needs the nodes": [name for name in nnet.nodes if name not in used],
        "node uses the components": sorted(
            nnet.components.keys() - {n.component for n in nnet.nodes.values()}
        ),
    }
    for what, names in unused.items():
        if names:
            _log.warning(f"{config.name}: no {what} {', '.join(names[:8])}{', ...' * (len(names) > 8)}")
    return nnet


def node_dims(nnet: Nnet) -> dict[str, int]:
    """The width of every node, used or not. A node that gets another width than it takes is refused."""
    meanings = {}
    for name, component in nnet.components.items():
        with located(nnet.place_of("component", name)):
            meanings[name] = meaning_of(component)
    dims = {
        name: meanings[n.component].output_dim if n.component else n.dim for name, n in nnet.nodes.items()
    }
    for name, node in nnet.nodes.items():
        if node.input:
            is_replaced = nnet.is_from_config(node.component) and f"node {name}" not in nnet.places
            with located(
                nnet.place_of("component", node.component) if is_replaced else nnet.place_of("node", name)
            ):
                width = _width(node.input, dims)
                _check_input(node, width, meanings.get(node.component))
            dims[name] = dims[name] or width
    return dims


def _check_input(node: NodeLine, width: int, meaning: Meaning | None) -> None:
    if meaning and meaning.input_dim not in (0, width):
        raise ThconvError(
            f"it has {width} columns, but component {node.component} takes {meaning.input_dim}", ("input",)
        )
    if node.dim_offset + node.dim > width:
        raise ThconvError(
            f"dim-offset={node.dim_offset} and dim={node.dim} pass the {width} columns of {node.input}"
        )


def _width(descriptor: Descriptor, dims: dict[str, int]) -> int:
    if not descriptor.operands:
        return dims[descriptor.name] if descriptor.is_node else int(descriptor.numbers[-1])
    widths = [_width(operand, dims) for operand in descriptor.operands]
    if descriptor.name != "Append" and len(set(widths)) > 1:
        raise ThconvError(f"the terms of a {descriptor.name} have different widths: {widths}", ("input",))
    return sum(widths) if descriptor.name == "Append" else widths[0]
