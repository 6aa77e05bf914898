"""Whole jobs: tables of utterances, whose chunks run side by side."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby, islice
from math import ceil
from typing import NamedTuple

import numpy as np

from ...backends.base import Array
from ...backends.batching import Batching
from ...errors import ThconvError
from ...formats.limits import MAX_ELEMENTS, check_limit
from ...walk import Skip, Work
from ..graph.nodes import OUTPUT
from .chunks import Chunk, ChunkOptions, XvectorOptions, cut_for_xvector, cut_utterance, even_chunk_size
from .ivectors import IvectorTables, OnlineIvectors
from .program import Program
from .run import Run

_MOST_FRAMES = 1 << 31
_SMALLER = "a smaller --frames-per-chunk, or --chunk-size for x-vectors, may need less"


class Utterance(NamedTuple):
    feats: np.ndarray
    ivectors: np.ndarray | OnlineIvectors | None = None


class _Task(NamedTuple):
    chunk: Chunk
    first_frame: int  # of its utterance, among those of the batch
    rows: np.ndarray  # to be filled with its first outputs


@dataclass(frozen=True)
class Runner:
    """It holds a program but not its model. So if the network is dropped, weights are held only packed."""

    program: Program
    model_name: str = "the model"

    def utterances(self, tables: IvectorTables, options: ChunkOptions) -> Work:
        """What nnet3-compute does."""
        tables.check_against(self.program.ivector_dim, self.model_name)
        return Work(
            self.program.backend.batching,
            lambda key, feats: self.checked(feats, tables.either(key)),
            lambda batch: self.compute(batch, options),
            ceil(self.program.widest),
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
        return 0 in self.program.schedule.computable(range(num_frames))[OUTPUT]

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
        return self._outputs(
            [
                (
                    x,
                    list(cut_utterance(schedule, len(x), ivectors, options, size)),
                    ceil(len(x) / schedule.step),
                )
                for x, ivectors in batch
            ]
        )

    def _outputs(self, jobs: Sequence[tuple[np.ndarray, list[Chunk], int]]) -> list[np.ndarray]:
        """For each matrix of features, the given number of first rows of its chunks' outputs."""
        program, tasks = self.program, []
        results = [np.empty((num_rows, program.dims[OUTPUT]), np.float32) for _, _, num_rows in jobs]
        first_frames = accumulate((len(feats) for feats, _, _ in jobs), initial=0)
        for (_, chunks, _), first_frame, rows in zip(jobs, first_frames, results, strict=False):
            for chunk in chunks:
                tasks.append(_Task(chunk, first_frame, rows[: len(chunk.outputs)]))
                rows = rows[len(chunk.outputs) :]
        tasks.sort(key=lambda task: (task.chunk.window.start, task.chunk.window.stop))
        feats = jobs[0][0] if len(jobs) == 1 else np.concatenate([feats for feats, _, _ in jobs])

        def blocks(batching: Batching) -> Iterator[Callable[[], None]]:
            frames = program.backend.upload(feats)
            block_frames = batching.how_many(program.widest, otherwise=program.block_frames)
            for (window, _, _), alike in groupby(tasks, lambda task: task.chunk.shape):
                while images := list(islice(alike, block_frames // len(window) or 1)):
                    yield from self._side_by_side(frames, images, block_frames)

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
        """Run chunks of one shape, in even blocks, so that memory does not grow with their length."""
        backend, first = self.program.backend, images[0].chunk
        ivectors = [task.chunk.ivector for task in images if task.chunk.ivector is not None]
        uploaded = backend.upload(np.stack(ivectors)) if ivectors else None
        run = Run(self.program, first.window, first.outputs, len(images), uploaded, first.varying)
        size, done = ceil(len(first.window) / ceil(len(first.window) * len(images) / block_frames)), 0
        for times in (first.window[row : row + size] for row in range(0, len(first.window), size)):
            block = np.stack([task.first_frame + task.chunk.sources(times) for task in images], 1)
            output = run.push(backend.take(frames, block.ravel(), 0).reshape(*block.shape, -1))
            yield partial(_store, images, done, backend.download_later(output.swapaxes(0, 1)))
            done += len(output)
            del output


def _store(images: list[_Task], first_row: int, wait: Callable[[], np.ndarray]) -> None:
    for task, rows in zip(images, wait(), strict=True):
        wanted = task.rows[first_row : first_row + len(rows)]
        wanted[:] = rows[: len(wanted)]
