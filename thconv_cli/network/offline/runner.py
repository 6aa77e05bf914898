"""Runs chunks that are alike side by side, as the images of one `Run`."""

from collections.abc import Sequence
from itertools import accumulate, groupby
from math import ceil
from typing import NamedTuple

import numpy as np

from ...backends.array_ops import Array
from ...backends.batching import Batching
from ...errors import Option
from ..compiled.program import Program
from ..ops.times import NEVER
from .chunks import Chunk
from .run import Run

_SMALLER = f"a smaller {Option('frames_per_chunk')}, or {Option('chunk_size')} for x-vectors, may need less"


class Task(NamedTuple):
    chunk: Chunk
    feats: np.ndarray  # of its utterance
    rows: Array  # on the device, to be filled with its outputs, less the spare ones at either end

    def place(self, first: int, outputs: Array) -> tuple[Array, Array]:
        """Where its outputs from number `first` on belong, and those of them that are wanted."""
        first -= self.chunk.spare
        outputs, rows = outputs[max(0, -first) :], self.rows[max(0, first) :]
        return rows[: len(outputs)], outputs[: len(rows)]


def run_side_by_side(program: Program, tasks: Sequence[Task]) -> None:
    """Fill in the rows of each."""
    backend, utterances = program.backend, {id(task.feats): task.feats for task in tasks}
    firsts = dict(zip(utterances, accumulate(map(len, utterances.values()), initial=0), strict=False))
    feats = np.concatenate(list(utterances.values())) if len(utterances) > 1 else tasks[0].feats

    def shape(task: Task) -> list[tuple[int, int]]:
        return [
            (t.start, t.stop) for t in (task.chunk.window, task.chunk.outputs, task.chunk.varying or NEVER)
        ]

    def evaluate(batching: Batching) -> None:
        frames = backend.upload(feats)
        block_frames = batching.how_many(program.extent.widest, otherwise=program.extent.block_frames)
        for _, group in groupby(sorted(tasks, key=shape), shape):
            alike = list(group)
            count = ceil(len(alike) / ceil(len(alike) / (block_frames // len(alike[0].chunk.window) or 1)))
            for images in (alike[first : first + count] for first in range(0, len(alike), count)):
                _in_blocks(program, images, frames, [firsts[id(t.feats)] for t in images], block_frames)

    def attempt(batching: Batching) -> None:
        with backend.running():
            evaluate(batching)

    backend.batching.until_it_fits(attempt, _SMALLER)


def _in_blocks(
    program: Program, images: list[Task], frames: Array, firsts: list[int], block_frames: int
) -> None:
    """The blocks are even, and memory does not grow with the chunks' length. Utterances start at `firsts`."""
    backend, chunk = program.backend, images[0].chunk
    num_tasks, spare = len(images), backend.rounded(len(images)) - len(images)
    images, firsts = images + images[-1:] * spare, firsts + firsts[-1:] * spare
    ivectors = [task.chunk.ivector for task in images if isinstance(task.chunk.ivector, np.ndarray)]
    stacked = backend.upload(np.stack(ivectors)) if ivectors else None
    run = Run(program, chunk.window, chunk.outputs, len(images), stacked, chunk.varying)
    left, done = chunk.window, 0
    while left:
        times = left[: ceil(len(left) / ceil(len(left) * len(images) / block_frames))]
        block = np.stack([task.chunk.sources(times) for task in images], 1) + firsts
        output = run.push(backend.take(frames, block.ravel(), 0).reshape(*block.shape, -1))
        by_image = backend.contiguous(output.swapaxes(0, 1))
        backend.copy_all(
            [task.place(done, rows) for task, rows in zip(images[:num_tasks], by_image, strict=False)]
        )
        left, done = left[len(times) :], done + len(output)
        del output, by_image
