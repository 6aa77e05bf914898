"""Whole jobs: tables of utterances, whose chunks run side by side."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from math import ceil
from typing import NamedTuple

import numpy as np

from ...backends.base import Array
from ...backends.batching import Batching
from ...errors import ThconvError
from ...formats.limits import MAX_ELEMENTS, check_limit
from ...records import Value
from ...walk import Skip, Work
from ..compiled.program import Program
from ..graph.nodes import OUTPUT
from ..ops.times import NEVER
from .chunks import (
    Chunk,
    ChunkOptions,
    XvectorOptions,
    cut_for_xvector,
    cut_utterance,
    even_chunk_size,
    is_causal,
    looped_chunk,
)
from .ivectors import IvectorTables, LoopedIvectors, OnlineIvectors
from .run import Run

# A step of a recurrence reads all its weights, which takes as long as multiplying them with some 5 rows.
_RECURRENT_IMAGES, _RECURRENT_BATCH_FRAMES = 16, 6000
_MOST_FRAMES = 1 << 31
_SMALLER = "a smaller --frames-per-chunk, or --chunk-size for x-vectors, may need less"


class Utterance(NamedTuple):
    feats: np.ndarray
    ivectors: np.ndarray | OnlineIvectors | None = None


class _Task(NamedTuple):
    chunk: Chunk
    first_frame: int  # of its utterance, among those of the batch
    rows: np.ndarray  # to be filled with its first outputs


class Runner(Value):
    """It holds a program but not its model. So if the network is dropped, weights are held only packed."""

    program: Program
    model_name: str = "the model"

    def utterances(self, tables: IvectorTables, options: ChunkOptions) -> Work:
        """What nnet3-compute does or, with a live program, what Kaldi's looped decoders see."""
        tables.check_against(self.program.ivector_dim, self.model_name)
        batching, widest = self.program.backend.batching, ceil(self.program.widest)
        if self.program.schedule.is_recurrent and not batching.budget:
            batching = Batching(_RECURRENT_BATCH_FRAMES * widest, overlaps=False)
        return Work(
            batching,
            lambda key, feats: self.checked(feats, tables.either(key)),
            lambda batch: self.compute(batch, options),
            widest,
        )

    def xvectors(self, options: XvectorOptions) -> Work:
        """What nnet3-xvector-compute does, with a program whose output is at t = 0 alone."""
        if self.program.ivector_dim:
            raise ThconvError(f"{self.model_name} needs i-vectors, which only `thconv compute` takes")

        fewest = bisect_left(range(_MOST_FRAMES), True, key=self._gives_time_zero)
        if fewest == _MOST_FRAMES:
            raise ThconvError(
                f"{self.model_name} cannot compute its output at t=0 from a chunk of any length. "
                "An x-vector network ends in pooling; `thconv compute` runs others"
            )

        def cut(key: str, feats: np.ndarray) -> tuple[np.ndarray, list[Chunk]]:
            self.program.check_features(feats)
            if not (chunks := cut_for_xvector(len(feats), options)):
                raise Skip(
                    f"its {len(feats)} frames are fewer than --min-chunk-size={options.min_chunk_size}"
                )
            if (shortest := min(len(chunk.window) for chunk in chunks)) < fewest:
                raise ThconvError(
                    f"the network cannot compute its output at t=0 from {shortest} frames, "
                    f"but needs {fewest}: give --min-chunk-size={fewest} or more"
                )
            return feats, chunks

        def weighted_means(batch: list[tuple[np.ndarray, list[Chunk]]]) -> list[np.ndarray]:
            outputs = self._outputs([(feats, chunks, len(chunks)) for feats, chunks in batch])
            lengths = [[len(chunk.frames) for chunk in chunks] for _, chunks in batch]
            return [np.average(y, 0, n).astype(np.float32) for y, n in zip(outputs, lengths, strict=True)]

        return Work(self.program.backend.batching, cut, weighted_means, ceil(self.program.widest))

    def _gives_time_zero(self, num_frames: int) -> bool:
        return self.program.schedule.computable(range(num_frames))[OUTPUT].holds(0)

    def checked(self, feats: np.ndarray, ivectors: np.ndarray | OnlineIvectors | None) -> Utterance:
        self.program.check_features(feats)
        self.program.check_ivector(ivectors.at(0) if isinstance(ivectors, OnlineIvectors) else ivectors)
        num_rows = ceil(len(feats) / self.program.schedule.step)
        check_limit("the result, in values,", num_rows * self.program.dims[OUTPUT], MAX_ELEMENTS)
        return Utterance(feats, ivectors)

    def compute(self, batch: Sequence[Utterance], options: ChunkOptions) -> list[np.ndarray]:
        """The rows for each of these utterances, which are `checked` and not empty."""
        schedule = self.program.schedule
        size = even_chunk_size(schedule, [len(feats) for feats, _ in batch]) if len(batch) > 1 else None

        def chunks(num_frames: int, ivectors: np.ndarray | OnlineIvectors | None) -> list[Chunk]:
            if schedule.live:
                return [looped_chunk(schedule, num_frames, ivectors, options)]
            return list(cut_utterance(schedule, num_frames, ivectors, options, size))

        jobs = [(x, chunks(len(x), ivectors), ceil(len(x) / schedule.step)) for x, ivectors in batch]
        return self._outputs(jobs, ragged=schedule.is_recurrent and is_causal(schedule, options))

    def _outputs(
        self, jobs: Sequence[tuple[np.ndarray, list[Chunk], int]], ragged: bool = False
    ) -> list[np.ndarray]:
        """For each matrix of features, the given number of first rows of its chunks' outputs.

        If `ragged`, chunks that start alike run side by side, whatever their lengths.
        """
        program, tasks = self.program, []
        results = [np.empty((num_rows, program.dims[OUTPUT]), np.float32) for _, _, num_rows in jobs]
        first_frames = accumulate((len(feats) for feats, _, _ in jobs), initial=0)
        for (_, chunks, _), first_frame, rows in zip(jobs, first_frames, results, strict=False):
            for chunk in chunks:
                tasks.append(_Task(chunk, first_frame, rows[: len(chunk.outputs)]))
                rows = rows[len(chunk.outputs) :]
        tasks.sort(
            key=lambda task: (task.chunk.window.start, -task.chunk.window.stop, -len(task.chunk.outputs))
        )
        feats = jobs[0][0] if len(jobs) == 1 else np.concatenate([feats for feats, _, _ in jobs])

        def shape(task: _Task) -> tuple[range, ...]:
            window, outputs = task.chunk.window, task.chunk.outputs
            return (range(window.start, 1),) if ragged else (window, outputs, task.chunk.varying or NEVER)

        def blocks(batching: Batching) -> Iterator[Callable[[], None]]:
            frames = program.backend.upload(feats)
            block_frames = batching.how_many(program.widest, otherwise=program.block_frames)
            for (window, *_), group in groupby(tasks, shape):
                count = block_frames // len(window) or 1
                if program.schedule.is_recurrent:
                    count = max(count, _RECURRENT_IMAGES)
                alike = list(group)
                count = ceil(len(alike) / ceil(len(alike) / count))
                for first in range(0, len(alike), count):
                    yield from self._side_by_side(frames, alike[first : first + count], block_frames)

        def evaluate(batching: Batching) -> None:
            """A device starts each block before the last one's rows are stored, so that it does not idle."""
            unstored: deque[Callable[[], None]] = deque()
            with program.backend.running():
                for store in blocks(batching):
                    unstored.append(store)
                    del store
                    if len(unstored) > bool(batching.budget):
                        unstored.popleft()()
                for store in unstored:
                    store()

        program.backend.batching.until_it_fits(evaluate, _SMALLER)
        return results

    def _side_by_side(
        self, frames: Array, images: list[_Task], block_frames: int
    ) -> Iterator[Callable[[], None]]:
        """Run chunks like the first, in even blocks, so that memory does not grow with their length."""
        backend, first = self.program.backend, images[0].chunk
        fixed = [task.chunk.ivector for task in images if isinstance(task.chunk.ivector, np.ndarray)]
        ivectors = backend.upload(np.stack(fixed)) if fixed else None
        outputs = max((task.chunk.outputs for task in images), key=len)
        run = Run(self.program, first.window, outputs, len(images), ivectors, first.varying)
        left, done = first.window, 0
        while left:
            while len(images) > 1 and len(images[-1].rows) <= done:
                run.narrow(len(images := images[:-1]))
            times = left[: ceil(len(left) / ceil(len(left) * len(images) / block_frames))]
            output = run.push(self._inputs(frames, images, times))
            yield partial(_store, images, done, backend.download_later(output.swapaxes(0, 1)))
            left, done = left[len(times) :], done + len(output)
            del output

    def _inputs(self, frames: Array, images: list[_Task], times: range) -> Array:
        backend = self.program.backend
        block = np.stack([task.first_frame + task.chunk.sources(times) for task in images], 1)
        inputs = backend.take(frames, block.ravel(), 0).reshape(*block.shape, -1)
        looped = [task.chunk.ivector for task in images if isinstance(task.chunk.ivector, LoopedIvectors)]
        if not looped:
            return inputs
        ahead = np.array(times) + self.program.schedule.ivector_lead
        return backend.concat(
            [inputs, backend.upload(np.stack([ivectors(ahead) for ivectors in looped], 1))], -1
        )


def _store(images: list[_Task], first_row: int, wait: Callable[[], np.ndarray]) -> None:
    for task, rows in zip(images, wait(), strict=True):
        wanted = task.rows[first_row : first_row + len(rows)]
        wanted[:] = rows[: len(wanted)]
