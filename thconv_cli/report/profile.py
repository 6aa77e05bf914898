"""Timing each layer of a network or a Lyra stack, over the utterances that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from ..lyra.conditioning import Conditioning
from ..network.graph.nodes import OUTPUT
from ..network.job.job import Job, run_as_streams
from ..network.live.stepper import Stepper
from ..network.network import Network
from ..network.offline.chunks import ChunkOptions, Cutting, XvectorOptions
from ..network.offline.runner import Task

_LYRA_FRAMES_A_PUSH = 256  # the released model's output is 96 kB a frame


@dataclass(frozen=True)
class LayerTime:
    name: str
    seconds: float
    share: float
    multiply_adds: int
    gflops: float


@dataclass(frozen=True)
class Profile:
    num_utterances: int
    num_frames: int
    seconds: float
    frames_per_second: float
    gflops: float
    layers: list[LayerTime]


class Profiler(ABC):
    """Call `add` for each utterance, then `result`."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._num_utterances = self._num_frames = 0
        self._wall_seconds = 0.0
        self._clear_layers()

    def add(self, feats: np.ndarray) -> None:
        if not self._num_utterances:
            self._run(feats)  # once beforehand, so that packing the weights is not counted
            self._clear_layers()
        began = perf_counter()
        self._run(feats)
        self._wall_seconds += perf_counter() - began
        self._num_utterances += 1
        self._num_frames += len(feats)

    def result(self) -> Profile:
        in_layers = sum(self._seconds.values()) or 1.0
        layers = [
            LayerTime(name, seconds, seconds / in_layers, work, _gflops(work, seconds))
            for (name, seconds), work in zip(self._seconds.items(), self._multiply_adds.values(), strict=True)
        ]
        return Profile(
            num_utterances=self._num_utterances,
            num_frames=self._num_frames,
            seconds=self._wall_seconds,
            frames_per_second=self._num_frames / self._wall_seconds,
            gflops=_gflops(sum(self._multiply_adds.values()), self._wall_seconds),
            layers=layers,
        )

    @abstractmethod
    def _run(self, feats: np.ndarray) -> None:
        """Compute an utterance, and `_record` what each layer did."""

    def _record(self, name: str, seconds: float, multiply_adds: int) -> None:
        self._seconds[name] += seconds
        self._multiply_adds[name] += multiply_adds

    def _clear_layers(self) -> None:
        self._seconds = dict.fromkeys(self._names, 0.0)
        self._multiply_adds = dict.fromkeys(self._names, 0)


class NetworkProfiler(Profiler):
    """Each utterance is one chunk, on a step program, which can time its rings. The i-vector is zero."""

    def __init__(self, network: Network, xvector: bool) -> None:
        graph, self._schedule = network.optimised, network.xvector_schedule if xvector else network.schedule
        self._costs = {
            name: node.op.multiply_adds for name, node in graph.items() if node.op and name != OUTPUT
        }
        super().__init__(list(self._costs))
        self._cutting: Cutting = XvectorOptions() if xvector else ChunkOptions()
        self._check, self._empty = Job(network, self._cutting).checked, network.backend.empty
        self._stepper = Stepper(network.step_program(graph, self._schedule), network.backend)
        self._ivector = np.zeros(network.ivector_dim, np.float32) if network.ivector_dim else None

    def _run(self, feats: np.ndarray) -> None:
        stepper, rings = self._stepper, self._stepper.program.rings
        [chunk] = self._cutting.cut(
            self._schedule, len(self._check(feats, self._ivector).feats), self._ivector
        )
        seconds = stepper.seconds = np.zeros(len(rings))
        run_as_streams(stepper, [Task(chunk, feats, self._empty((len(chunk.outputs), rings[-1].dim)))])
        starts, stops, _ = stepper.limits(chunk.window, chunk.outputs)
        for ring, taken, num_rows in zip(
            rings, seconds.tolist(), (stops - starts).clip(0).tolist(), strict=True
        ):
            if ring.name in self._costs:
                self._record(ring.name, taken, self._costs[ring.name] * num_rows)


class StackProfiler(Profiler):
    def __init__(self, stack: Conditioning) -> None:
        self._stack = stack
        self._costs = stack.weights.multiply_adds()
        super().__init__(list(self._costs))

    def _run(self, feats: np.ndarray) -> None:
        stream = self._stack.stream()
        for first in range(0, len(feats), _LYRA_FRAMES_A_PUSH):
            frames = feats[first : first + _LYRA_FRAMES_A_PUSH]
            for name, seconds in stream.profile(frames).items():
                self._record(name, seconds, self._costs[name] * len(frames))


def _gflops(multiply_adds: int, seconds: float) -> float:
    return 2e-9 * multiply_adds / seconds if seconds else 0.0
