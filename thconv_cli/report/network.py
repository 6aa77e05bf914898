"""The facts of an nnet3 network, as it runs after optimisation. "A frame" is a frame of the input."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from ..errors import ThconvError, located
from ..network.compiled.program import Program
from ..network.graph.lower import lower
from ..network.graph.nodes import OUTPUT, with_bodies
from ..network.graph.schedule import Schedule
from ..network.limits import MAX_CONTEXT
from ..network.network import Network
from ..network.ops.base import Graph, Node, Op
from ..network.ops.convolution import ConvOp
from ..network.ops.frame_ops import Activation, Append
from ..network.ops.scan import Scan
from ..network.ops.times import ALWAYS, FAR, FOREVER, Edge, TimeSet, Window, round_up
from ..network.ops.timing import Either, Recurrence
from ..nnet3.nnet import Nnet
from .profile import Profile
from .step import StepFacts, step_facts


@dataclass(frozen=True)
class Port:
    name: str
    dim: int | None


@dataclass(frozen=True)
class Fused:
    name: str
    operation: str


@dataclass(frozen=True)
class LayerFacts:
    name: str
    operation: str
    inputs: list[str]
    dim: int
    height: int | None
    time_offsets: list[int]
    time_step: int  # 0 if it is computed once a chunk
    left_context: int
    right_context: int
    left_reach: int
    right_reach: int
    num_weights: int
    multiply_adds: float
    kernel: str | None
    fused: list[Fused]


@dataclass(frozen=True)
class NetworkFacts:
    kind: str
    inputs: list[Port]
    outputs: list[Port]
    output_node: str
    output_dim: int
    frame_subsampling_factor: int  # 0 for an x-vector
    left_context: int
    right_context: int
    left_reach: int | None
    right_reach: int | None
    latency: int | None
    modulus: int
    num_parameters: int
    multiply_adds: float
    multiply_adds_once: int
    backend: str
    layers: list[LayerFacts]
    warnings: list[str]
    profile: Profile | None
    step_program: StepFacts | None


def network_facts(
    network: Network, xvector: bool = False, profile: Profile | None = None, with_step_program: bool = False
) -> NetworkFacts:
    program = network.bind(network.optimised, network.xvector_schedule if xvector else network.schedule)
    nnet, schedule = network.nnet, program.schedule
    with located(nnet.name):
        left_context, right_context = schedule.context
    nodes = [node for node in network.optimised.values() if node.op and node.name != OUTPUT]
    costs = [(node.op.multiply_adds, schedule.grids[node.name].step) for node in nodes if node.op]
    contexts = _contexts(schedule)
    reaches = contexts
    if not schedule.is_recurrent:
        reaches = _contexts(network.schedule_of(_with_all_required(network.optimised), schedule.step))
    left_reach, right_reach = reaches[OUTPUT] if schedule.reach else (None, None)
    return NetworkFacts(
        kind="network",
        inputs=[Port(name, nnet.nodes[name].dim) for name in sorted(nnet.names_of("input-node"))],
        outputs=[Port(name, _dim_of(nnet, name)) for name in sorted(nnet.names_of("output-node"))],
        output_node=network.output_node,
        output_dim=network.output_dim,
        frame_subsampling_factor=schedule.step,
        left_context=left_context,
        right_context=right_context,
        left_reach=left_reach,
        right_reach=right_reach,
        latency=_latency(schedule),
        modulus=schedule.modulus,
        num_parameters=nnet.num_parameters,
        multiply_adds=_for_a_frame(costs),
        multiply_adds_once=sum(cost for cost, step in costs if not step),
        backend=program.backend.description,
        layers=[
            _layer_facts(network, program, node, contexts[node.name], reaches[node.name]) for node in nodes
        ],
        warnings=_warnings(schedule) if schedule.step else [],
        profile=profile,
        step_program=step_facts(network.step_program(*network.live)) if with_step_program else None,
    )


def _layer_facts(
    network: Network, program: Program, node: Node, context: tuple[int, int], reach: tuple[int, int]
) -> LayerFacts:
    op, step = node.op, program.schedule.grids[node.name].step
    assert op
    inner = [inner for inner in with_bodies({node.name: node}) if inner.op]
    methods = dict.fromkeys(
        program.kernels[n.name].method("forward") for n in inner if isinstance(n.op, ConvOp)
    )
    own_edges = node.edges[:1] if methods or isinstance(op, Scan) else node.edges  # without a fused residual
    return LayerFacts(
        name=node.name,
        operation=_operation(op),
        inputs=list(dict.fromkeys(edge.source for edge in node.edges)),
        dim=node.dim,
        height=op.model.height_out if isinstance(op, ConvOp) else None,
        time_offsets=sorted(
            {edge.shift + offset for edge in own_edges for offset in _listed(edge.window.offsets)}
        ),
        time_step=step,
        left_context=context[0],
        right_context=context[1],
        left_reach=reach[0],
        right_reach=reach[1],
        num_weights=sum(n.op.arrays["weight"].size for n in inner if n.op and "weight" in n.op.arrays),
        multiply_adds=_for_a_frame([(op.multiply_adds, step)]),
        kernel=", ".join(methods) or None,
        fused=[Fused(name, _operation(network.lowered[name].op)) for name in node.fused],
    )


def _listed(offsets: Sequence[int]) -> Sequence[int]:
    return offsets if len(offsets) <= MAX_CONTEXT else (offsets[0], offsets[-1])


def _operation(op: Op | None) -> str:
    if isinstance(op, ConvOp):
        if op.model.height_in > 1 or op.model.height_out > 1:
            return "convolution"
        return "tdnn" if len(op.model.offsets) > 1 else "affine"
    if isinstance(op, Scan):
        return "recurrence"
    if isinstance(op, Activation):
        return op.function
    return re.sub(r"\B([A-Z])", r"_\1", type(op).__name__).lower()


def _for_a_frame(costs: list[tuple[int, int]]) -> float:
    """The sum of costs that each arise once every so many frames; an int if it is whole."""
    total = sum((Fraction(cost, step) for cost, step in costs if step), Fraction())
    return int(total) if total.denominator == 1 else float(total)


def _dim_of(nnet: Nnet, output_node: str) -> int | None:
    """None for a branch that cannot run here, which is no reason to refuse the others."""
    try:
        return lower(nnet, output_node)[OUTPUT].dim
    except ThconvError:
        return None


def _contexts(schedule: Schedule) -> dict[str, tuple[int, int]]:
    """For each node, the context that the network would have if that were its output."""
    contexts = dict.fromkeys(schedule.edges, (0, 0))
    for start in range(schedule.modulus):
        window = range(start, start + FAR // 2)
        for name, spans in schedule.computable(window, ALWAYS).items():
            for span in (spans & TimeSet([window]))[:1] if name in contexts else ():
                left, right = contexts[name]
                contexts[name] = max(left, span.start - window.start), max(right, window.stop - span.stop)
    for name, edges in schedule.edges.items():  # a scan is computable everywhere, but counts where it is read
        contexts |= {
            e.source: contexts[name] for e in edges if isinstance(schedule.timings.get(e.source), Recurrence)
        }
    return contexts


def _with_all_required(graph: Graph) -> Graph:
    """The graph with no optional frames, so that its contexts are the reaches of this one."""

    def required(edge: Edge) -> Edge:
        offsets, period = edge.window.offsets, edge.window.period
        return replace(edge, window=Window(offsets, offsets, period)) if period else edge

    def strict(node: Node) -> Node:
        op = Append() if node.edges and node.op and isinstance(node.op.timing, Either) else node.op
        return replace(node, op=op, edges=tuple(map(required, node.edges)))

    return {name: strict(node) for name, node in graph.items()}


def _latency(schedule: Schedule) -> int | None:
    """How many frames after frame t a stream needs before it gives the output at t, at the worst t."""
    if not schedule.step or schedule.lookahead == FOREVER:
        return None
    farthest, required = schedule.lookahead, schedule.context[1]
    # A stream holds a frame back until some output's required context covers it: see Streams.advance.
    return max(farthest, round_up(farthest - required, schedule.step))


def _warnings(schedule: Schedule) -> list[str]:
    if schedule.is_recurrent:
        advice = (
            "--extra-left-context and --extra-right-context"
            if schedule.lookahead == FOREVER
            else "--extra-left-context or --looped"
        )
        return [f"it is recurrent, so its result depends on the chunks: see {advice}"]
    if schedule.reach is None:
        cause = "frames at fixed times"
    elif any(far > near for far, near in zip(schedule.reach, schedule.context, strict=True)):
        cause = "optional frames beyond its context"
    else:
        return []
    return [f"it reads {cause}, so its result depends on the chunks"]
