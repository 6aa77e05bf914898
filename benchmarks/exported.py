"""A loaded network on 6 s of speech: thconv beside onnxruntime and OpenVINO, which run what it exports.

    python benchmarks/exported.py [--repeats=3] MODEL...

All use one thread and take turns. The error is the greatest difference from thconv's float output, over its
greatest value. int8 is onnxruntime's quantizer as it comes: dynamic, or static from four utterances. Kaldi's
time is that of nnet3-compute on a minute, less its start-up. Needs Kaldi's programs on PATH.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import openvino
from harness import best_in_turns, print_table
from onnxruntime import quantization
from processes import Bench, Job, benches

import thconv_cli as thconv

FRAMES = 600
Call = Callable[[], np.ndarray]


def random_inputs(bench: Bench) -> dict[str, np.ndarray]:
    shapes = {"input": (1, FRAMES, bench.network.input_dim), "ivector": (1, bench.network.ivector_dim)}
    return {
        name: bench.random.standard_normal(shape, np.float32) for name, shape in shapes.items() if shape[-1]
    }


def on_onnxruntime(path: Path, inputs: dict[str, np.ndarray]) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, inputs)[0][0]


def on_openvino(path: Path, inputs: dict[str, np.ndarray], precision: str = "f32") -> Call:
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": precision, "NUM_STREAMS": 1}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_outputs=True)[0][0]


def contenders(bench: Bench) -> Iterator[tuple[str, Call]]:
    inputs, step = random_inputs(bench), bench.network.frame_subsampling_factor
    for precision in ("float", "fixed16"):
        network = thconv.read_network(bench.model, step, precision=precision)
        yield f"thconv, {precision}", partial(network.compute, *(batch[0] for batch in inputs.values()))
    plain, dynamic, static = (bench.folder / f"{name}.onnx" for name in ("plain", "dynamic", "static"))
    bench.network.export_onnx(plain)
    yield "onnxruntime, float32", on_onnxruntime(plain, inputs)
    yield "OpenVINO, float32", on_openvino(plain, inputs)
    if "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        yield "OpenVINO, bfloat16", on_openvino(plain, inputs, "bf16")

    samples = SimpleNamespace(get_next=partial(next, iter([random_inputs(bench) for _ in range(4)]), None))
    products = {"op_types_to_quantize": ["Conv", "MatMul", "Gemm"], "per_channel": True}
    quantization.quantize_dynamic(plain, dynamic, op_types_to_quantize=["MatMul", "Gemm"], per_channel=True)
    yield "onnxruntime, dynamic int8", on_onnxruntime(dynamic, inputs)
    with suppress(ValueError):  # it cannot calibrate what is inside a Scan
        quantization.quantize_static(
            plain, static, samples, activation_type=quantization.QuantType.QUInt8, **products
        )
        yield "onnxruntime, static int8", on_onnxruntime(static, inputs)
        yield "OpenVINO, static int8", on_openvino(static, inputs)


def main() -> None:
    logging.disable(logging.WARNING)  # the quantizer's advice
    for bench, repeats in benches(__doc__, minutes=0.1):
        calls = dict(contenders(bench))
        wanted = calls["thconv, float"]()
        errors = [abs(call() - wanted).max() / abs(wanted).max() for call in calls.values()]
        seconds = best_in_turns(list(calls.values()), 3 * repeats, 2)
        kaldi = [Job("nnet3-compute", "--frames-per-chunk=300", feats) for feats in ("long", "short")]
        long, short = bench.best(kaldi, repeats).values()
        rows = [
            ("Kaldi", (long.seconds - short.seconds) / 10, ""),
            *zip(calls, seconds, map("{:.0e}".format, errors), strict=True),
        ]
        print_table(
            ("Program", "ms", "Over fixed16's", "Error"),
            [(name, f"{1e3 * time:.1f}", f"{time / seconds[1]:.2f}", error) for name, time, error in rows],
        )


if __name__ == "__main__":
    main()
