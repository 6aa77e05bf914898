"""The float stack on a backend's own kernels, with utterances side by side: the engine for torch."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from ..backends.array_ops import Array
from ..backends.base import Backend
from ..backends.batching import Batching
from ..backends.kernel import Epilogue, Kernel
from ..plan.frames import compile_for_frames
from ..plan.model import ConvolutionModel
from .architecture import VECTORS_PER_FRAME
from .engine import Engine, warm_history
from .stack import Layer, Stack


class DenseEngine(Engine):
    """Each layer is a dense convolution of height 1. Arrays are (time, image, column), states included."""

    def __init__(self, stack: Stack, backend: Backend) -> None:
        self.stack = stack
        self._backend = backend
        self._kernels = [_kernel(layer, backend) for layer in stack.layers]
        self._output_dim = stack.layers[-1].output_dim

    def start(self, num_images: int = 1) -> list[Array]:
        return [
            self._backend.upload(rows[:, None].repeat(num_images, 1)) for rows in warm_history(self.stack)
        ]

    def push(self, state: list[Array], feats: np.ndarray, seconds: np.ndarray | None = None) -> np.ndarray:
        (output,), state[:] = self._backend.batching.until_it_fits(
            lambda trial: self._run(trial, state, [feats], seconds)
        )
        return output

    def compute_all(self, utterances: Sequence[np.ndarray]) -> list[np.ndarray]:
        order = sorted(range(len(utterances)), key=lambda number: -len(utterances[number]))
        longest_first = [utterances[number] for number in order]
        outputs, _ = self._backend.batching.until_it_fits(
            lambda trial: self._run(trial, self.start(len(order)), longest_first)
        )
        return [outputs[place] for place in np.argsort(order)]

    def _run(
        self,
        batching: Batching,
        state: list[Array],
        utterances: list[np.ndarray],
        seconds: np.ndarray | None = None,
    ) -> tuple[list[np.ndarray], list[Array]]:
        """The outputs and a new state. The utterances, longest first, leave the batch as they end.

        The stack is causal, so the zeros that fill up an utterance's last block change none of its rows.
        """
        outputs = [np.empty((VECTORS_PER_FRAME * len(x), self._output_dim), np.float32) for x in utterances]
        first = 0
        while going := [feats[first:] for feats in utterances if len(feats) > first]:
            count = min(len(going[0]), batching.how_many(len(going) * VECTORS_PER_FRAME * self._output_dim))
            block = np.zeros((count, len(going), going[0].shape[1]), np.float32)
            for image, feats in enumerate(going):
                block[: len(feats), image] = feats[:count]
            state = [history[:, : len(going)] for history in state]
            y = self._backend.download(self._run_layers(state, self._backend.upload(block), seconds))
            for image, output in enumerate(outputs[: len(going)]):
                rows = output[VECTORS_PER_FRAME * first :][: len(y)]
                rows[:] = y[: len(rows), image]
            first += count
        return outputs, state

    def _run_layers(self, state: list[Array], x: Array, seconds: np.ndarray | None) -> Array:
        with self._backend.running():
            for index, (layer, kernel) in enumerate(zip(self.stack.layers, self._kernels, strict=True)):
                began = perf_counter()
                x, state[index] = self._run_layer(layer, kernel, state[index], x)
                if seconds is not None:
                    self._backend.synchronize()
                    seconds[index] += perf_counter() - began
        return x

    def _run_layer(self, layer: Layer, kernel: Kernel, history: Array, x: Array) -> tuple[Array, Array]:
        """The output, and the history for the frames after it."""
        num_frames, num_images, dim = x.shape
        window = self._backend.at_least(x, 0.0) if layer.spec.skip else x
        if layer.spec.history:
            window = self._backend.concat([history, window], 0)
            history = window[num_frames:]
        residual = x.reshape(-1, dim) if layer.spec.skip else None
        y = kernel.forward(window.reshape(-1, dim), num_images, residual=residual)
        vectors = y.reshape(num_frames, num_images, layer.spec.upsampling, -1).swapaxes(1, 2)
        return vectors.reshape(-1, num_images, layer.output_dim), history


def _kernel(layer: Layer, backend: Backend) -> Kernel:
    spec = layer.spec
    times = range(-spec.history, 1, spec.dilation)
    model = ConvolutionModel(layer.input_dim, len(layer.weights), 1, 1, 1, [(t, 0) for t in times], times)
    computation = compile_for_frames(model, step=1, num_outputs=2).computation
    return backend.prepare(computation, layer.weights, Epilogue(layer.bias, spec.relu))
