"""Each library's ways of running a layer. benchmarks/layer_worker.py checks them and keeps the fastest.

Layout conversion, and packing of weights where a library can do that ahead, happen before the clock starts.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from suite import Dense, Layer

import thconv_cli as thconv


@dataclass
class Variant:
    which: str  # the pass
    call: Callable[[], Any]
    result: Callable[[], np.ndarray]  # in Kaldi's layout


def thconv_variants(layer: Layer, threads: int) -> Iterator[Variant]:
    params, x, dy = layer.operands()
    conv = thconv.Convolution(layer.computation, params, num_threads=threads)

    def training_step() -> np.ndarray:
        fresh = thconv.Convolution(layer.computation, params, num_threads=threads)
        y = fresh.forward(x)
        fresh.backward_data(dy)
        fresh.backward_params(x, dy, alpha=-1e-3, add_to=params.copy())
        return y

    calls = {
        "forward": lambda: conv.forward(x),
        "backward-data": lambda: conv.backward_data(dy),
        "backward-params": lambda: conv.backward_params(x, dy),
        "training-step": training_step,
    }
    return (Variant(which, call, call) for which, call in calls.items())


def torch_variants(layer: Layer, threads: int) -> Iterator[Variant]:
    import torch

    torch.set_num_threads(threads)
    for dense in _both_axis_orders(layer):
        for layout in (torch.channels_last, torch.contiguous_format):
            yield from _torch_passes(dense, layout)


def _torch_passes(dense: Dense, layout: Any) -> Iterator[Variant]:
    import torch

    w, x, dy = (torch.from_numpy(array).contiguous(memory_format=layout) for array in dense.operands())
    geometry = dense.stride, dense.padding, dense.dilation

    def backward(mask: list[bool]) -> Any:
        return torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, False, (0, 0), 1, mask)

    yield _variant("forward", lambda: torch.conv2d(x, w, None, *geometry), dense.output_rows)
    yield _variant("backward-data", lambda: backward([True, False, False])[0], dense.input_rows)
    yield _variant("backward-params", lambda: backward([False, True, False])[1], dense.params_matrix)


def nnpack_variants(layer: Layer, threads: int) -> Iterator[Variant]:
    import torch

    torch.set_num_threads(threads)
    torch.backends.nnpack.is_available()  # also initialises it

    def forward(dense: Dense, end_to_end: bool) -> Variant:
        w, x, _ = dense.operands()
        if end_to_end:
            x = np.concatenate(x, axis=dense.time_axis - 1)[None]
        w, x, convolve = torch.from_numpy(w), torch.from_numpy(x), torch._nnpack_spatial_convolution

        def to_kaldi(y: np.ndarray) -> np.ndarray:
            if end_to_end:
                starts = np.arange(layer.images) * x.shape[dense.time_axis] // layer.images
                y = np.concatenate(
                    [y.take(start + np.arange(layer.frames_out), dense.time_axis) for start in starts]
                )
            return dense.output_rows(y)

        return _variant("forward", lambda: convolve(x, w, None, dense.padding, dense.stride), to_kaldi)

    # NNPACK has a faster routine for a single image, so a batch is also tried as one long image.
    undilated = [dense for dense in _both_axis_orders(layer) if dense.dilation == (1, 1)]
    return (forward(dense, end_to_end) for dense in undilated for end_to_end in {False, layer.images > 1})


def onnxruntime_variants(layer: Layer, threads: int) -> Iterator[Variant]:
    return (_onnxruntime_forward(dense, threads) for dense in _both_axis_orders(layer))


def _onnxruntime_forward(dense: Dense, threads: int) -> Variant:
    """The whole optimised graph is checked. Its convolution alone, without the reordering, is timed."""
    import onnx
    import onnxruntime
    from onnx import helper, numpy_helper

    w, x, dy = dense.operands()

    def model(node: Any, weights: Any, x: np.ndarray, opsets: Any) -> bytes:
        source = helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, x.shape)
        result = helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, dy.shape)
        graph = helper.make_graph([node], "layer", [source], [result], weights)
        return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()

    node = helper.make_node(
        "Conv", ["x", "w"], ["y"], strides=dense.stride, pads=dense.padding * 2, dilations=dense.dilation
    )
    plain = model(node, [numpy_helper.from_array(w, "w")], x, [helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
        (y,) = onnxruntime.InferenceSession(plain, options).run(None, {"x": x})
        optimized = onnx.load(options.optimized_model_filepath)

    options.optimized_model_filepath = ""
    node = next(node for node in optimized.graph.node if node.op_type == "Conv")
    weights = next(tensor for tensor in optimized.graph.initializer if tensor.name == node.input[1])
    x = np.resize(x, (len(x), weights.dims[1], *x.shape[2:]))  # blocking may have padded the filters
    dy = np.resize(dy, (len(dy), weights.dims[0], *dy.shape[2:]))
    session = onnxruntime.InferenceSession(model(node, [weights], x, optimized.opset_import), options)
    binding = session.io_binding()
    binding.bind_cpu_input(node.input[0], x)
    binding.bind_ortvalue_output(node.output[0], onnxruntime.OrtValue.ortvalue_from_numpy(dy))
    return Variant(
        "forward", lambda keep=(x, dy): session.run_with_iobinding(binding), lambda: dense.output_rows(y)
    )


def openvino_variants(layer: Layer, threads: int) -> Iterator[Variant]:
    for dense in _both_axis_orders(layer):
        for order in ((0, 2, 3, 1), (0, 1, 2, 3)):
            yield _openvino_forward(dense, order, threads)


def _openvino_forward(dense: Dense, order: tuple[int, ...], threads: int) -> Variant:
    import openvino
    from openvino import opset13 as ops

    w, x, _ = dense.operands()
    x, back = np.ascontiguousarray(x.transpose(order)), np.argsort(order)
    source = ops.parameter(x.shape, np.float32)
    y = ops.convolution(
        ops.transpose(source, back),
        ops.constant(w),
        dense.stride,
        dense.padding,
        dense.padding,
        dense.dilation,
    )
    model = openvino.Model([ops.transpose(y, np.array(order))], [source])
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": 1}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(x))

    def forward() -> np.ndarray:
        return request.infer(share_outputs=True)[0]

    return _variant("forward", forward, lambda y: dense.output_rows(y.transpose(back)))


def _both_axis_orders(layer: Layer) -> list[Dense]:
    return [Dense(layer, time_first=True), Dense(layer, time_first=False)]


def _variant(which: str, call: Callable[[], Any], to_kaldi: Callable[[np.ndarray], np.ndarray]) -> Variant:
    return Variant(which, call, lambda: to_kaldi(np.asarray(call())))


VARIANTS = {
    "thconv": thconv_variants,
    "torch": torch_variants,
    "NNPACK": nnpack_variants,
    "onnxruntime": onnxruntime_variants,
    "OpenVINO": openvino_variants,
}
