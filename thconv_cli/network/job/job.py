"""A job on whole utterances, checked before any is read."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from ...backends.batching import Batching
from ...errors import Option, ThconvError
from ...formats.limits import MAX_ELEMENTS, check_limit
from ...walk import Skip, Work
from ..compiled.model import Model
from ..graph.schedule import Schedule
from ..ivectors import OnlineIvectors, PushedIvectors
from ..live.stepper import RECURRENT_STREAMS, Move, Stepper
from ..offline.chunks import Chunk, Cutting, LoopedOptions, XvectorOptions, even_chunk_size
from ..offline.runner import Task, run_side_by_side
from ..ops.base import Graph
from ..ops.convolution import ConvOp
from .checks import check_can_loop, check_gives_xvectors
from .ivectors import IvectorTables

_RECURRENT_BATCH_FRAMES = 400 * RECURRENT_STREAMS
# Streams measured up to 1.4 times as fast as the offline executor on recipes' networks, but 0.6 times on
# convolutions with a few filters. They also compute the repeated edge frames, all through a wide context.
_FEWEST_FILTERS, _MOST_CONTEXT = 32, 128


class Utterance(NamedTuple):
    feats: np.ndarray
    ivectors: np.ndarray | OnlineIvectors | None = None


class Job:
    """What one of Kaldi's programs does with a network. It keeps the weights only as the kernels pack them.

    Looped and recurrent chunks, which gain from running beside others of any length, run as streams. So do
    most others on the native kernels, where no Python then runs between layers. The rest run on the offline
    executor, those that are alike side by side.
    """

    def __init__(self, model: Model, cutting: Cutting) -> None:
        self._cutting, self._inputs, self._name = cutting, model.inputs, model.nnet.name
        self._output_dim, self._fewest_frames = model.output_dim, 0
        if is_looped := isinstance(cutting, LoopedOptions):
            check_can_loop(model)
            graph, schedule = model.live
        elif isinstance(cutting, XvectorOptions):
            graph, schedule = model.optimised, model.xvector_schedule
            self._fewest_frames = check_gives_xvectors(model)
        else:
            graph, schedule = model.optimised, model.schedule
        self._schedule, self.backend, self.batching = schedule, model.backend, model.backend.batching
        self._run: Callable[[Sequence[Task]], None]
        if (
            is_looped
            or schedule.is_recurrent
            or (self.backend.frees_the_gil and _suits_streams(graph, schedule))
        ):
            steps = model.step_program(graph, schedule)
            self._run, extent = partial(run_as_streams, Stepper(steps, model.backend)), steps.extent
        else:
            program = model.bind(graph, schedule)
            self._run, extent = partial(run_side_by_side, program), program.extent
        self.values_a_frame = ceil(extent.widest)
        if not self.batching.budget:
            self.batching = Batching(
                _RECURRENT_BATCH_FRAMES * self.values_a_frame if schedule.is_recurrent else 0,
                overlaps=False,
                num_threads=self.backend.num_threads if self.backend.frees_the_gil else 1,
            )
        self._kernels = model.weights.kernels

    def pack(self) -> None:
        """Before threads share the weights. If the model is gone by now, each layer's packed form can take
        the memory that the raw weights of the one before it had.
        """
        for kernel in self._kernels:
            kernel.pack()

    def work(self, tables: IvectorTables | None = None) -> Work:
        """For a walk over a table of features."""
        ivectors = tables or IvectorTables()
        ivectors.check_against(self._inputs.ivector_dim, self._name)
        self.pack()
        return Work(
            self.batching,
            lambda key, feats: self.checked(feats, ivectors.either(key)),
            self.compute,
            self.values_a_frame,
        )

    def checked(self, feats: np.ndarray, ivectors: np.ndarray | OnlineIvectors | None = None) -> Utterance:
        """One that is not empty. It may raise Skip."""
        self._inputs.check_features(feats)
        self._inputs.check_ivector(ivectors.at(0) if isinstance(ivectors, OnlineIvectors) else ivectors)
        if isinstance(self._cutting, XvectorOptions):
            self._check_xvector_chunks(self._cutting, len(feats))
        else:
            num_rows = ceil(len(feats) / self._schedule.step)
            check_limit("the result, in values,", num_rows * self._output_dim, MAX_ELEMENTS)
        return Utterance(feats, ivectors)

    def compute(self, batch: Sequence[Utterance]) -> list[np.ndarray]:
        """The result for each of these utterances, which are `checked`."""
        step, size = self._schedule.step, None
        if step and self.backend.batching.budget:
            size = even_chunk_size(self._schedule, [len(feats) for feats, _ in batch])
        cuts = [self._cutting.cut(self._schedule, len(feats), ivectors, size) for feats, ivectors in batch]
        counts = [ceil(len(x) / step) if step else len(cut) for (x, _), cut in zip(batch, cuts, strict=True)]
        with self.backend.running():
            rows, tasks = self.backend.empty((sum(counts), self._output_dim)), []
        starts = list(accumulate(counts, initial=0))
        for (feats, _), chunks, (start, stop) in zip(batch, cuts, pairwise(starts), strict=True):
            for number, chunk in enumerate(chunks):
                first = start + (chunk.start // step + chunk.spare if step else number)
                tasks.append(
                    Task(chunk, feats, rows[first : min(stop, first + len(chunk.outputs) - chunk.spare)])
                )
        self._run(tasks)
        results = np.split(self.backend.download(rows), starts[1:-1])
        return results if step else list(map(_weighted_mean, results, cuts))

    def _check_xvector_chunks(self, options: XvectorOptions, num_frames: int) -> None:
        if not (chunks := options.cut(self._schedule, num_frames)):
            raise Skip(
                f"its {num_frames} frames are fewer than {Option('min_chunk_size', options.min_chunk_size)}"
            )
        if (shortest := min(len(chunk.window) for chunk in chunks)) < self._fewest_frames:
            raise ThconvError(
                f"the network cannot compute its output at t=0 from {shortest} frames, "
                f"but needs {self._fewest_frames}: give "
                f"{Option('min_chunk_size', self._fewest_frames)} or more"
            )


def _suits_streams(graph: Graph, schedule: Schedule) -> bool:
    models = (node.op.model for node in graph.values() if isinstance(node.op, ConvOp))
    if any(model.height_out > 1 and model.num_filters_out < _FEWEST_FILTERS for model in models):
        return False
    return bool(schedule.step and schedule.reach and sum(schedule.reach) <= _MOST_CONTEXT)


def _weighted_mean(rows: np.ndarray, chunks: list[Chunk]) -> np.ndarray:
    return np.average(rows, 0, [len(chunk.frames) for chunk in chunks]).astype(np.float32)


def run_as_streams(stepper: Stepper, tasks: Sequence[Task]) -> None:
    def move(task: Task) -> Move:
        frames, start, window, outputs, ivectors, *_ = vars(task.chunk).values()
        if isinstance(ivectors, np.ndarray):
            ivectors = PushedIvectors().then(0, ivectors)
        position, feats = stepper.start(window, outputs), task.feats[frames.start : frames.stop]
        return Move(position, 0, position.limits, feats, frames.start - start, ivectors, task.place)

    stepper.advance(list(map(move, tasks)))
