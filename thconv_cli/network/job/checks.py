"""Whether a network suits a kind of job."""

import logging
from bisect import bisect_left

from ...errors import Message, Option, ThconvError
from ..compiled.model import Model
from ..graph.nodes import OUTPUT
from ..ops.base import Node
from ..ops.frame_ops import Activation
from ..ops.time_ops import AtTimeZero, Pool
from ..ops.timing import Either, Recurrence

_MOST_FRAMES = 1 << 31

_log = logging.getLogger(__name__)


def can_see_ahead(model: Model) -> bool:
    """Whether frames past the required context would change a row."""
    schedule = model.live[1]
    return schedule.lookahead > schedule.context[1]


def check_can_loop(model: Model, instead: str = "") -> None:
    """Kaldi's looped rows would depend on how far each chunk happens to see.

    `instead` replaces the advice.
    """
    graph, name = model.live[0], model.nnet.name
    if can_see_ahead(model):
        names = ", ".join(
            dict.fromkeys(n.partition("/")[0] for n, node in graph.items() if _looks_ahead(node))
        )
        raise ThconvError(
            f"{name} cannot run looped, since it looks ahead where there are frames to see "
            f"({names or model.output_node})",
            advice=instead or f"give {Option('looped', False)} and {Option('extra_right_context')}",
        )
    fixed = [name for name, node in graph.items() if isinstance(node.op, AtTimeZero)]
    if fixed and model.ivector_dim:
        raise ThconvError(
            f"{name} cannot run looped: {fixed[0]} reads features at a fixed time",
            advice=instead or f"give {Option('looped', False)}",
        )


def _looks_ahead(node: Node) -> bool:
    timing = node.op and node.op.timing
    if isinstance(timing, Recurrence):
        return timing.backward
    optional = [edge for edge in node.edges if edge.window.has_optional_frames or isinstance(timing, Either)]
    return any(edge.shift + edge.window.offsets[-1] > 0 for edge in optional) or isinstance(node.op, Pool)


def check_gives_xvectors(model: Model) -> int:
    """It returns the fewest frames from which the network can compute its output at t = 0."""
    name, schedule, ops = (
        model.nnet.name,
        model.xvector_schedule,
        [node.op for node in model.optimised.values()],
    )
    if not any(isinstance(op, Pool) for op in ops):
        _log.warning(
            f"{name} has no pooling layer before node {model.output_node}, so a chunk gives "
            "just its first frame's output; `thconv compute` gives all"
        )
    elif ops[-2] in (Activation("log_softmax"), Activation("softmax")):
        _log.warning(
            Message(
                f"{name} ends in its speaker classifier. For embeddings give {Option('output_node')}, "
                "such as tdnn6.affine: the recipe's extract.config names it"
            )
        )
    if model.ivector_dim:
        raise ThconvError(f"{name} needs i-vectors, which only `thconv compute` takes")
    fewest = bisect_left(
        range(_MOST_FRAMES), True, key=lambda n: schedule.computable(range(n))[OUTPUT].holds(0)
    )
    if fewest == _MOST_FRAMES:
        raise ThconvError(
            f"{name} cannot compute its output at t=0 from a chunk of any length. "
            "An x-vector network ends in pooling; `thconv compute` runs others"
        )
    return fewest
