"""Rewrites that leave a graph's values, and the times at which they are computable, as they were.

A TDNN-F layer of seven nodes (linear, affine, ReLU, batch-norm, dropout, scale, sum) ends as two.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import accumulate, compress

import numpy as np

from ...backends.kernel import Epilogue
from ..ops.base import Graph, Node, Op
from ..ops.convolution import ConvOp
from ..ops.frame_ops import Activation, Append, DimRange, Identity, IfDefined, Normalize, ScaleOffset, Sum
from ..ops.lstm import LstmCell, LstmOutput, LstmState
from ..ops.time_ops import Ones
from ..ops.times import Edge
from .nodes import constant_nodes, count_readers, cycles, depth_first, without_dead_nodes

_CONSTANT, _AT_ONCE = -1, 0
_LEAST_CONSTANT_COLUMNS = 16  # fewer are multiplied as quickly as their share is added


def optimise(graph: Graph) -> Graph:
    """Cycles stay as they are, to be folded afterwards."""
    splitting = _split_by_rate, _skip_identities, _splice_frames
    for rule in (
        _skip_identities,
        _absorb_scales,
        _halve_lstm,
        _take_part,
        _split_in_cycle,
        *splitting[1:],
        _absorb_decay,
        _fuse_into_source,
        *splitting,
    ):
        graph = _rewritten(graph, rule)
    return _with_first_names(_with_zeros_kept(graph))


class _Rewriting:
    """A graph in the middle of a pass: the nodes before the present one have been rewritten."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: Graph = {}
        self._readers = count_readers(graph)
        self._before = graph
        # How a node is computed: once, at all times together, or a step at a time in cycle 1, 2, ...
        self.rates = dict.fromkeys(graph, _AT_ONCE) | dict.fromkeys(constant_nodes(graph), _CONSTANT)
        self.rates |= {name: number for number, cycle in enumerate(cycles(graph), 1) for name in cycle}

    def source(self, edge: Edge) -> Node:
        return self.nodes.get(edge.source) or self._before[edge.source]

    def may_swallow(self, node: Node, edge: Edge) -> bool:
        """Whether the edge's source can move into `node` without being computed more often."""
        return self._readers[edge.source] == 1 and self.rates[edge.source] == self.rates[node.name]

    def add(self, node: Node) -> Edge:
        self.nodes[node.name] = node
        return Edge(node.name)


def _rewritten(graph: Graph, rule: Callable[[_Rewriting, Node], Node | None]) -> Graph:
    rewriting = _Rewriting(graph)
    for name, node in graph.items():
        rewriting.nodes[name] = rule(rewriting, node) or node
    return without_dead_nodes(rewriting.nodes)


def _past(edge: Edge, source: Node) -> Edge:
    """The edge, made to read what its source reads."""
    return Edge(source.edges[0].source, edge.shift + source.edges[0].shift, edge.window)


def _skip_identities(graph: _Rewriting, node: Node) -> Node:
    def skipped(edge: Edge) -> Edge:
        source = graph.source(edge)
        return _past(edge, source) if isinstance(source.op, Identity) else edge

    return replace(node, edges=tuple(map(skipped, node.edges)))


def _absorb_scales(graph: _Rewriting, node: Node) -> Node | None:
    """Sum(Scale(c, a), b) becomes one weighted sum."""
    if not isinstance(node.op, Sum):
        return None
    weights, edges = list(node.op.weights), list(node.edges)
    for place, edge in enumerate(node.edges):
        source = graph.source(edge)
        if (factor := _factor(source)) is not None:
            weights[place] *= factor
            edges[place] = _past(edge, source)
    return replace(node, op=Sum(tuple(weights)), edges=tuple(edges))


def _factor(node: Node) -> float | None:
    """What the node multiplies its input by, if that is all that it does."""
    match node.op:
        case ScaleOffset(scale=np.ndarray(size=1) as scale, offset=None):
            return scale.item()
    return None


def _halve_lstm(graph: _Rewriting, node: Node) -> Node | None:
    """A cell reads the parts of its input where they lie, and gives its two results apart."""
    if not isinstance(node.op, LstmCell) or not isinstance(
        (append := graph.source(node.edges[0])).op, Append
    ):
        return None
    size, peepholes = node.dim // 2, node.op.weight
    if [graph.source(edge).dim for edge in append.edges] not in ([4 * size, size], [4 * size, size, 3]):
        return None
    gates, last, *masks = (edge.shifted(node.edges[0].shift) for edge in append.edges)
    if masks and _factor(mask := graph.source(masks[0])) == 1:
        ones = graph.source(mask.edges[0])
        masks *= ones.op != Ones(3) or bool(ones.edges)
    cell = graph.add(Node(f"{node.name}/cell", LstmState(peepholes[:2]), (gates, last, *masks), size))
    output = graph.add(Node(f"{node.name}/output", LstmOutput(peepholes[2:]), (gates, cell, *masks), size))
    return replace(node, op=Append(), edges=(cell, output))


def _take_part(graph: _Rewriting, node: Node) -> Node | None:
    """In a cycle, the columns of Append(a, b) that are a, perhaps scaled, come from a itself."""
    if not isinstance(node.op, DimRange) or graph.rates[node.name] <= _AT_ONCE:
        return None
    edge = node.edges[0]
    if (factor := _factor(scaled := graph.source(edge))) is not None:
        edge = _past(edge, scaled)
    parts = [part.shifted(edge.shift) for part in graph.source(edge).edges]
    dims = [graph.source(part).dim for part in parts]
    places = list(zip(accumulate(dims, initial=0), dims, strict=False))
    if not isinstance(graph.source(edge).op, Append) or (node.op.start, node.dim) not in places:
        return None
    own = parts.pop(places.index((node.op.start, node.dim)))
    part = replace(node, op=DimRange(0, node.dim), edges=(own, *parts))
    if factor is None:
        return part
    return replace(node, op=scaled.op, edges=(graph.add(replace(part, name=f"{node.name}/part")),))


def _absorb_decay(graph: _Rewriting, node: Node) -> Node | None:
    """A cell or a layer that reads IfDefined(Scale(c, a)) takes the factor into its weights."""
    op, place = node.op, int(isinstance(node.op, LstmState))
    if not isinstance(op, LstmState | ConvOp) or not isinstance(
        (optional := graph.source(node.edges[place])).op, IfDefined
    ):
        return None
    if (factor := _factor(scaled := graph.source(optional.edges[0]))) is None:
        return None
    unscaled = replace(optional, name=f"{node.name}/past", edges=(_past(optional.edges[0], scaled),))
    edges = list(node.edges)
    edges[place] = replace(edges[place], source=graph.add(unscaled).source)
    op = (
        LstmState(op.weight * factor, factor)
        if isinstance(op, LstmState)
        else replace(op, params=op.params * factor)
    )
    return replace(node, op=op, edges=tuple(edges))


def _splice_frames(graph: _Rewriting, node: Node) -> Node | None:
    """An affine layer on Append(Offset(a, -1), a, Offset(a, 1)) becomes a convolution on a, with no copy."""
    if not (isinstance(node.op, ConvOp) and node.op.is_affine):
        return None
    append = graph.source(node.edges[0])
    offsets = [edge.shift for edge in append.edges]
    sources = {edge.source for edge in append.edges}
    if not isinstance(append.op, Append) or len(sources) > 1 or len(set(offsets)) < len(offsets):
        return None
    op = ConvOp.over_time(offsets, node.op.params, node.op.epilogue)
    return replace(node, op=op, edges=(Edge(sources.pop(), node.edges[0].shift, op.window), *node.edges[1:]))


def _split_in_cycle(graph: _Rewriting, node: Node) -> Node | None:
    return _split_by_rate(graph, node) if graph.rates[node.name] > _AT_ONCE else None


def _split_by_rate(graph: _Rewriting, node: Node) -> Node | None:
    """W Append(x, r) becomes W1 x + W2 r, where x lies outside the node's cycle, or is the i-vector's.

    The first product then runs for all frames together, or only once.
    """
    if not (isinstance(node.op, ConvOp) and node.op.is_affine and len(node.edges) == 1):
        return None
    append, rate, shift = graph.source(node.edges[0]), graph.rates[node.name], node.edges[0].shift
    if not isinstance(append.op, Append) or rate == _CONSTANT:
        return None
    rates = np.array([graph.rates[edge.source] for edge in append.edges])
    is_early = rates == _CONSTANT if rate == _AT_ONCE else rates != rate
    columns = is_early.repeat([graph.source(edge).dim for edge in append.edges])
    if columns.all() or columns.sum() < (_LEAST_CONSTANT_COLUMNS if rate == _AT_ONCE else 1):
        return None

    def product(name: str, edges: Iterable[Edge], params: np.ndarray, epilogue: Epilogue) -> Node:
        parts = tuple(edges)
        joined = graph.add(
            Node(f"{name}/input", Append() if parts[1:] else Identity(), parts, params.shape[1])
        )
        return Node(
            name, ConvOp.over_time([0], params, epilogue), (joined.shifted(shift),), node.dim, node.component
        )

    # The bias goes with the early product, whose result a GPU can then add in as it multiplies.
    params, bias, name = node.op.params, node.op.epilogue.bias, f"{(node.fused or [node.name])[0]}/share"
    early = graph.add(
        product(name, compress(append.edges, is_early), params.compress(columns, 1), Epilogue(bias))
    )
    epilogue = replace(node.op.epilogue, bias=None, residual_scale=1.0, residual_first=True)
    late = product(node.name, compress(append.edges, ~is_early), params.compress(~columns, 1), epilogue)
    return replace(late, edges=(*late.edges, early), fused=node.fused)


def _fuse_into_source(graph: _Rewriting, node: Node) -> Node | None:
    """Merge a node with a convolution that only it reads. Until the last pass it keeps its own name."""
    for place, edge in enumerate(node.edges):
        source = graph.source(edge)
        if not (isinstance(source.op, ConvOp) and len(source.edges) == 1):
            continue
        if graph.may_swallow(node, edge) and (op := _fused(source.op, node, place)):
            edges = (source.edges[0].shifted(edge.shift), *node.edges[:place], *node.edges[place + 1 :])
            fused = (*(source.fused or (source.name,)), node.name)
            return Node(node.name, op, edges, node.dim, source.component, fused)
    return None


def _fused(convolution: ConvOp, node: Node, place: int) -> ConvOp | None:
    """One convolution that does the work of both, if there is one. The first is input `place` of `node`."""
    match node.op:
        case Activation("relu"):
            return _then_relu(convolution)
        case ScaleOffset(scale, offset):
            return _then_scale_offset(convolution, scale, offset)
        case Sum(weights) if len(weights) == 2:
            epilogue = replace(convolution.epilogue, residual_scale=weights[1 - place])
            scale = None if weights[place] == 1 else np.array([weights[place]], np.float32)
            return _then_scale_offset(replace(convolution, epilogue=epilogue), scale, None)
        case ConvOp() as affine if affine.is_affine and len(node.edges) == 1:
            return _then_affine(convolution, affine)
    return None


def _then_relu(convolution: ConvOp) -> ConvOp | None:
    if convolution.epilogue.relu:
        return None
    params, bias = _as_linear(convolution)
    return ConvOp(convolution.model, params, Epilogue(bias, relu=True))


def _then_scale_offset(
    convolution: ConvOp, scale: np.ndarray | None, offset: np.ndarray | None
) -> ConvOp | None:
    """Possible if the vectors are the same at every height."""
    model, epilogue = convolution.model, convolution.epilogue
    by_filter = []
    for vector in (scale, offset):
        if vector is not None:
            by_height = np.tile(vector, model.output_dim // len(vector)).reshape(model.height_out, -1)
            if (by_height != by_height[0]).any():
                return None
            vector = by_height[0].copy()
        by_filter.append(vector)
    scale, offset = by_filter
    if epilogue.offset is not None:
        offset = _plus(_times(epilogue.offset, scale), offset)
    return replace(
        convolution, epilogue=replace(epilogue, scale=_times(epilogue.scale, scale), offset=offset)
    )


def _then_affine(first: ConvOp, second: ConvOp) -> ConvOp | None:
    """The product of two linear layers, such as an LDA and the layer after it, if that is less work."""
    work = len(second.params) * first.params.shape[1]
    if first.epilogue.relu or first.model.height_out > 1 or work >= first.params.size + second.params.size:
        return None
    params, bias = _as_linear(first)
    bias = _plus(None if bias is None else second.params @ bias, second.epilogue.bias)
    model = replace(first.model, num_filters_out=len(second.params))
    return ConvOp(model, second.params @ params, Epilogue(bias))


def _as_linear(convolution: ConvOp) -> tuple[np.ndarray, np.ndarray | None]:
    """The parameters and bias of a convolution without ReLU, with its scale and offset folded in."""
    params, epilogue = convolution.params, convolution.epilogue
    if epilogue.scale is not None:
        params = params * epilogue.scale[:, None]
    bias = None if epilogue.bias is None else _times(epilogue.bias, epilogue.scale)
    return params, _plus(bias, epilogue.offset)


def _times(one: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    return other if one is None else one if other is None else one * other


def _plus(one: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    return other if one is None else one if other is None else one + other


def _with_zeros_kept(graph: Graph) -> Graph:
    """Winograd leaves in each frame a trace of its neighbours. In a frame that should be all zeros, a
    Normalize would blow that up to full size. So mark the layers that it reads, back to one with a bias.
    """

    def has_bias(op: Op | None) -> bool:
        vectors = (op.epilogue.bias, op.epilogue.offset) if isinstance(op, ConvOp) else ()
        return any(vector is not None and vector.all() for vector in vectors)

    def sources(name: str) -> list[str]:
        return [edge.source for edge in graph[name].edges if not has_bias(graph[edge.source].op)]

    magnified = depth_first((name for name, node in graph.items() if isinstance(node.op, Normalize)), sources)
    return graph | {
        name: replace(graph[name], op=replace(op, keeps_zeros=True))
        for name in magnified
        if isinstance(op := graph[name].op, ConvOp)
    }


def _with_first_names(graph: Graph) -> Graph:
    """Name each merged node after its convolution, and list under `fused` only what followed that."""
    names = {name: node.fused[0] if node.fused else name for name, node in graph.items()}
    return {
        names[name]: replace(
            node,
            name=names[name],
            edges=tuple(replace(edge, source=names[edge.source]) for edge in node.edges),
            fused=node.fused[1:],
        )
        for name, node in graph.items()
    }
