"""A network as an ONNX model of standard operators, with any batch and length.

symbols    ONNX's values as arrays, so that ops that work frame by frame emit themselves
timeline   which frames each node has, as a function of the length
layers     convolutions
emitter    the walk over the graph
"""

from collections.abc import Mapping

from ... import __version__
from ...errors import ThconvError
from ...formats.limits import check_limit
from ..graph.nodes import INPUT, IVECTOR, OUTPUT
from ..graph.schedule import Schedule
from ..ops.base import Graph

try:
    from onnx import helper
except ImportError as error:
    raise ThconvError(f"onnx cannot be imported ({error}): pip install 'thconv[onnx]'") from None

from .emitter import Emitter
from .symbols import Builder, port

_OPSET, _IR_VERSION = 17, 8  # of 2022, which every current runtime reads
_MOST_BYTES = (1 << 31) - (1 << 24)  # what one protobuf message can hold, less room for the graph


def export(graph: Graph, schedule: Schedule, ivector_dim: int, metadata: Mapping[str, object]) -> bytes:
    builder, dim = Builder(), graph[OUTPUT].dim
    result = Emitter(builder, graph, schedule).output()
    inputs = [port(INPUT, ["batch", "frames", graph[INPUT].dim])]
    inputs += [port(IVECTOR, ["batch", ivector_dim])] if ivector_dim else []
    shape: list[str | int] = ["batch", "rows", dim] if schedule.step else ["batch", dim]
    check_limit("the size of the weights, in bytes,", builder.num_bytes, _MOST_BYTES)
    model = helper.make_model(
        builder.graph(inputs, [(result, port("output", shape))]),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="thconv",
        producer_version=__version__,
    )
    left, right = schedule.context
    facts = {
        "left_context": left,
        "right_context": right,
        "frame_subsampling_factor": schedule.step,
        **metadata,
    }
    helper.set_model_props(
        model, {key: str(value).encode(errors="replace").decode() for key, value in facts.items()}
    )
    return model.SerializeToString()
