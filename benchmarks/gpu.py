"""The torch backend beside plain torch.conv2d and Kaldi's method on the layer suite, then whole networks.

    python benchmarks/gpu.py [--device=cuda|cpu] [--allow-tf32] [LAYER...]

A layer's operands are on the device, in each method's own layout, before the clock starts. All methods have
the same precision and take turns, and each figure is the best of its rounds. gpu_networks.py describes the
networks.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
from gpu_networks import network_rows
from harness import print_table
from suite import CROSS, SUITE, Dense, Layer, relative_error

import thconv_cli as thconv
from thconv_cli.backends import get_backend
from thconv_cli.backends.pytorch.backend import TorchBackend

ROUNDS = 5
SECONDS_A_ROUND = 0.03

# The suite's one irregular layer is so small that on a GPU it mostly measures launches.
DIAMOND = tuple((t, h) for t in range(-2, 3) for h in range(-2, 3) if abs(t) + abs(h) <= 2)
IRREGULAR = [
    Layer("G1", "128→128, height 20, cross, 32 images", 128, 128, 20, CROSS, frames_out=50, images=32),
    Layer("G2", "64→64, height 40, diamond, 8 images", 64, 64, 40, DIAMOND, frames_out=100, images=8),
]

Call = Callable[[], torch.Tensor]


def plain_conv2d(dense: Dense, backend: TorchBackend, layout: torch.memory_format) -> Call:
    w, x, _ = (backend.upload(array).contiguous(memory_format=layout) for array in dense.operands())
    return partial(torch.conv2d, x, w, None, dense.stride, dense.padding, dense.dilation)


def kaldis_method(layer: Layer, backend: TorchBackend) -> Call:
    """A copy into one temporary matrix, where the step needs it, and a product for each step.

    Kaldi's copy writes the zeros of the padding itself. So that this too is one launch, it reads them from
    a spare height, which is added to the input ahead of the clock.
    """
    computation = layer.computation
    params, x, _ = map(backend.upload, layer.operands())
    num_rows, filters_in = computation.output_shape[0], computation.num_filters_in
    with_zeros = torch.nn.functional.pad(x, (0, filters_in)).view(len(x), -1, filters_in)
    temporary = x.new_empty(num_rows * computation.temp_cols)
    steps = []
    for step in computation.steps:
        first = step.input_time_shift * computation.num_images
        rows, weights = slice(first, first + num_rows), params[:, computation.params_columns(step)].T
        patches, copy = x[rows], None
        if computation.needs_copy(step):
            heights = torch.tensor(step.height_map, device=x.device) % (computation.height_in + 1)
            patches = temporary[: num_rows * len(heights) * filters_in].view(num_rows, -1, filters_in)
            copy = partial(torch.index_select, with_zeros[rows], 1, heights, out=patches)
        steps.append((copy, patches.view(-1, len(weights)), weights))

    def forward() -> torch.Tensor:
        y = x.new_zeros(num_rows * computation.height_out, computation.num_filters_out)
        for copy, patches, weights in steps:
            if copy:
                copy()
            y.addmm_(patches, weights)
        return y.view(num_rows, -1)

    return forward


def seconds_a_call(calls: dict[str, Call], backend: TorchBackend) -> dict[str, float]:
    """Calls are queued without waiting in between, as a network's layers are."""

    def mean_seconds(call: Call, count: int) -> float:
        backend.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        backend.synchronize()
        return (time.perf_counter() - start) / count

    counts = {name: 1 + int(SECONDS_A_ROUND / mean_seconds(call, 2)) for name, call in calls.items()}
    rounds = [{name: mean_seconds(call, counts[name]) for name, call in calls.items()} for _ in range(ROUNDS)]
    return {name: min(seconds[name] for seconds in rounds) for name in calls}


def layer_row(layer: Layer, backend: TorchBackend, tolerance: float) -> list[str]:
    params, x, _ = layer.operands()
    kernel, dense = backend.prepare(layer.computation, params), Dense(layer)
    calls = {
        "thconv": partial(kernel.forward, backend.upload(x), layer.images),
        "NHWC": plain_conv2d(dense, backend, torch.channels_last),
        "NCHW": plain_conv2d(dense, backend, torch.contiguous_format),
        "Kaldi": kaldis_method(layer, backend),
    }
    reference = thconv.Convolution(layer.computation, params, backend="numpy").forward(x)
    with backend.running():
        for name, call in calls.items():
            y = backend.download(call())
            if not relative_error(dense.output_rows(y) if y.ndim == 4 else y, reference) <= tolerance:
                raise SystemExit(f"{name} gives the wrong answer for {layer.name}")
        seconds = seconds_a_call(calls, backend)

    ratios = [peer / seconds["thconv"] for peer in (min(seconds["NHWC"], seconds["NCHW"]), seconds["Kaldi"])]
    times, heights = map(set, zip(*layer.offsets, strict=True))
    met = ratios[0] >= 0.9 if len(times) * len(heights) == len(layer.offsets) else min(ratios) > 1
    figures = [f"{1e3 * taken:.3f}" for taken in seconds.values()] + [f"{ratio:.2f}" for ratio in ratios]
    return [f"{layer.name}: {layer.about}", kernel.method("forward"), *figures, "met" if met else "missed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--allow-tf32", action="store_true")
    parser.add_argument(
        "--minutes", type=float, help="of speech for the network (default: 30, or 0.1 on a CPU)"
    )
    parser.add_argument("layers", nargs="*", metavar="LAYER", help="such as L2 (default: all)")
    args = parser.parse_args()
    on_gpu = args.device == "cuda"
    try:
        backend = get_backend("torch", use_gpu="yes" if on_gpu else "no", allow_tf32=args.allow_tf32)
    except thconv.ThconvError as error:
        raise SystemExit(f"{error}. --device=cpu runs the benchmark without a GPU") from None
    tolerance = 1e-2 if args.allow_tf32 else 1e-4

    print(f"The forward pass on {backend.description}, torch {torch.__version__}. Times are in ms.\n")
    layers = [layer for layer in SUITE + IRREGULAR if not args.layers or layer.name in args.layers]
    times = ["thconv", "conv2d NHWC", "conv2d NCHW", "Kaldi's method"]
    print_table(
        ["Layer", "Runs as", *times, "Speed / best conv2d", "Speed / Kaldi's method", "Target"],
        [layer_row(layer, backend, tolerance) for layer in layers],
    )
    print_table(
        ["Network (difference from the CPU)", "Job", "thconv, times real time", "torch's layers", "Ratio"],
        network_rows(backend, args.minutes or (30 if on_gpu else 0.1), 10 * tolerance),
    )


if __name__ == "__main__":
    main()
