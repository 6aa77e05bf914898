"""Lyra's conditioning stack beside dense torch, onnxruntime and scipy's sparse product.

Lyra's C++ cannot be installed from a package, so times are also given in yardsticks: the time that a
frame's non-zero multiply-adds would take at this machine's one-thread sgemm rate.

Example: python benchmarks/lyra.py --model=lyra/wavegru
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import onnx
import onnxruntime
import scipy.sparse
import torch
from harness import best_seconds, hardware, print_table, sgemm_gflops

from thconv_cli import Conditioning, ConditioningWeights
from thconv_cli.lyra.architecture import LAYERS, PRECISIONS, SILENCE_VALUE, VECTORS_PER_FRAME

TOLERANCES = {"thconv bfloat16": 0.05, "thconv fixed16": 0.05}  # from float; the peers must be within 1e-4
STREAMED_FRAMES = 60


class Contender(Protocol):
    def reset(self) -> None: ...
    def precompute(self, frame: np.ndarray, /) -> object: ...
    def compute(self, feats: np.ndarray, /) -> np.ndarray: ...


class Peer:
    """`run(feats, history)` gives the output and the next history: an array for each causal layer."""

    def __init__(self, weights: ConditioningWeights) -> None:
        self.layers = list(weights.layers.values())
        self.warm = [
            np.zeros((spec.history, layer.weights.shape[1] // spec.taps), np.float32)
            for spec, layer in zip(LAYERS, self.layers, strict=True)
            if spec.history
        ]
        self.warm[0][-1] = SILENCE_VALUE
        self.reset()

    def run(self, feats: np.ndarray, history: list[Any]) -> tuple[np.ndarray, list[Any]]:
        raise NotImplementedError

    def reset(self) -> None:
        self.history = self.warm

    def precompute(self, frame: np.ndarray) -> np.ndarray:
        output, self.history = self.run(frame[None], self.history)
        return output

    def compute(self, feats: np.ndarray) -> np.ndarray:
        return self.run(feats, self.warm)[0]


def run_layers(library: Any, affine: Callable, x: Any, history: list[Any]) -> tuple[Any, list[Any]]:
    """The stack on NumPy's or torch's arrays, around `affine(layer index, rows)`."""
    kept = []
    for index, spec in enumerate(LAYERS):
        taps = x
        if spec.history:
            window = library.concatenate([library.asarray(history[index]), x.clip(0) if spec.skip else x])
            kept.append(window[len(x) :])
            taps = library.hstack([window[tap * spec.dilation :][: len(x)] for tap in range(spec.taps)])
        y = affine(index, taps)
        y = y + x if spec.skip else y.clip(0) if spec.relu else y
        x = y.reshape(len(y) * spec.upsampling, -1)
    return x, kept


class Scipy(Peer):
    """Compressed sparse rows."""

    def __init__(self, weights: ConditioningWeights) -> None:
        super().__init__(weights)
        self.matrices = [scipy.sparse.csr_array(layer.weights) for layer in self.layers]

    def affine(self, index: int, x: np.ndarray) -> np.ndarray:
        return (self.matrices[index] @ x.T).T + self.layers[index].bias

    def run(self, feats: np.ndarray, history: list[Any]) -> tuple[np.ndarray, list[Any]]:
        return run_layers(np, self.affine, feats, history)


class Torch(Peer):
    def __init__(self, weights: ConditioningWeights, threads: int) -> None:
        super().__init__(weights)
        torch.set_num_threads(threads)
        self.tensors = [(torch.tensor(layer.weights), torch.tensor(layer.bias)) for layer in self.layers]

    def affine(self, index: int, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x, *self.tensors[index])

    @torch.inference_mode()
    def run(self, feats: np.ndarray, history: list[Any]) -> tuple[np.ndarray, list[Any]]:
        output, kept = run_layers(torch, self.affine, torch.from_numpy(feats), history)
        return output.numpy(), kept


class OnnxRuntime(Peer):
    """The whole stack as one graph, with the histories among its inputs and outputs."""

    def __init__(self, weights: ConditioningWeights, threads: int) -> None:
        super().__init__(weights)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs = ["feats", *(f"history{index}" for index in range(len(self.warm)))]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(self.model().SerializeToString(), options)

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs are names, or arrays that become constants. Gives the name of the output."""
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"constant{len(self.constants)}")
            if not isinstance(value, str):
                self.constants.append(onnx.numpy_helper.from_array(np.asarray(value), names[-1]))
        self.nodes.append(onnx.helper.make_node(operator, names, [f"node{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def model(self) -> onnx.ModelProto:
        node, x, kept, end = self.node, "feats", [], 2**62
        for index, (spec, layer) in enumerate(zip(LAYERS, self.layers, strict=True)):
            taps = x
            if spec.history:
                window = node("Concat", f"history{index}", node("Relu", x) if spec.skip else x, axis=0)
                kept.append(node("Slice", window, [-spec.history], [end]))
                starts = range(0, spec.history + 1, spec.dilation)
                views = [node("Slice", window, [start], [start - spec.history or end]) for start in starts]
                taps = node("Concat", *views, axis=1)
            y = node("Gemm", taps, layer.weights, layer.bias, transB=1)
            x = node("Add", y, x) if spec.skip else node("Relu", y) if spec.relu else y
            if spec.upsampling > 1:
                x = node("Reshape", x, [-1, len(layer.bias) // spec.upsampling])

        inputs, outputs = (
            [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, None]) for name in names]
            for names in (self.inputs, [x, *kept])
        )
        graph = onnx.helper.make_graph(self.nodes, "lyra", inputs, outputs, self.constants)
        return onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])

    def run(self, feats: np.ndarray, history: list[Any]) -> tuple[np.ndarray, list[Any]]:
        output, *kept = self.session.run(None, dict(zip(self.inputs, [feats, *history], strict=True)))
        return output, kept


def check(contenders: dict[str, Contender], feats: np.ndarray) -> None:
    """Nothing is timed that does not give the stack's answer, whole and a frame at a time."""
    expected = contenders["thconv float"].compute(feats)
    for name, contender in contenders.items():
        contender.reset()
        last = [contender.precompute(frame) for frame in feats][-1]
        if isinstance(contender, Conditioning):
            last = np.stack([contender.at_step(step) for step in range(0, 640, 640 // VECTORS_PER_FRAME)])
        for got in contender.compute(feats), last:
            error = np.abs(got - expected[-len(got) :]).max() / np.abs(expected).max()
            if not error <= TOLERANCES.get(name.partition(",")[0], 1e-4):
                raise SystemExit(f"{name} is off by {error:.2g} of the largest value")


def median_call(contender: Contender, feats: np.ndarray) -> float:
    seconds = []
    for frame in feats:
        start = time.perf_counter()
        contender.precompute(frame)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def measure(contenders: dict[str, Contender], feats: np.ndarray, rounds: int) -> dict[str, np.ndarray]:
    """Seconds a frame, streaming and offline: the best of some rounds in which all take turns."""
    best = {name: np.full(2, np.inf) for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            streaming = median_call(contender, feats[:STREAMED_FRAMES])
            offline = best_seconds(lambda contender=contender: contender.compute(feats), 1) / len(feats)
            best[name] = np.minimum(best[name], [streaming, offline])
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", help="a folder of Lyra's weights; by default, random ones of their shape")
    parser.add_argument("--frames", type=int, default=500, help="in an offline call")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    weights = ConditioningWeights.read(args.model) if args.model else ConditioningWeights.random()
    shape = args.frames, weights.num_features
    feats = np.random.default_rng(0).uniform(SILENCE_VALUE, 1, shape).astype(np.float32)
    contenders: dict[str, Contender] = {
        f"thconv {precision}{label}": Conditioning(weights, precision=precision, num_threads=threads)
        for precision in PRECISIONS
        for threads, label in ((1, ""), (2, ", two threads"))
    }
    peers = {
        "torch, dense": Torch(weights, 1),
        "onnxruntime, dense": OnnxRuntime(weights, 1),
        "scipy, CSR": Scipy(weights),
    }
    contenders |= peers
    check(contenders, feats[:12])

    gflops = sgemm_gflops(1)
    times = measure(contenders, feats, args.rounds)
    gflops = max(gflops, sgemm_gflops(1))
    multiply_adds = sum(weights.multiply_adds().values())
    yardstick = 2 * multiply_adds / gflops / 1e9
    best_peer = np.min([times[name] for name in peers], axis=0)

    print(f"{hardware()}; {'released' if args.model else 'random'} weights.")
    print(
        f"Yardstick: {multiply_adds:,} multiply-adds at {gflops:.0f} GFLOP/s, {1e6 * yardstick:.1f} us. "
        f"Each pair is one frame a call / {args.frames} frames a call.\n"
    )
    print_table(
        ["Implementation", "us a frame", "Yardsticks", "Speed against the best peer"],
        [
            [
                name,
                "{:.0f} / {:.0f}".format(*1e6 * pair),
                "{:.2f} / {:.2f}".format(*pair / yardstick),
                "{:.1f} / {:.1f}".format(*best_peer / pair),
            ]
            for name, pair in times.items()
        ],
    )


if __name__ == "__main__":
    main()
