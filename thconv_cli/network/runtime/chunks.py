"""Whole utterances, cut into chunks by the rules of nnet3-compute and of nnet3-xvector-compute."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from math import lcm

import numpy as np

from ...errors import ThconvError
from ..graph.nodes import OUTPUT
from ..graph.schedule import Schedule
from ..ops.times import round_up
from .program import Program
from .run import Run

_MOST_FRAMES_PAST_IVECTORS = 50  # what Kaldi puts down to edge effects

# For batches, utterances are cut into chunks of one size: long beside their context, which is computed
# twice, and short beside an utterance, whose last chunk is filled up.
_BATCH_CHUNK_FRAMES = 256
_BATCH_CHUNK_CONTEXTS = 4
_SMALLER = "a smaller --frames-per-chunk, or --chunk-size for x-vectors, may need less"


@dataclass(frozen=True, eq=False)
class Chunk:
    """The frames at the times `window`, and the times at which the output is wanted. Nothing else exists."""

    frames: np.ndarray
    window: range
    outputs: range
    ivector: np.ndarray | None = None
    varying: range | None = None  # as in Schedule.work

    @property
    def shape(self) -> tuple[range, range, range | None]:
        """Chunks that agree in this can run side by side."""
        return self.window, self.outputs, self.varying


@dataclass(frozen=True, eq=False)
class Job:
    """An utterance: the first `num_rows` outputs of its chunks or, given weights, the mean of those."""

    chunks: Iterable[Chunk]  # a list if the backend takes batches; otherwise made as they are needed
    num_rows: int
    weights: list[int] | None = None


@dataclass(frozen=True)
class ChunkOptions:
    """nnet3-compute's options of the same names. None for the chunk size makes the utterance one chunk."""

    frames_per_chunk: int | None = None
    extra_left_context: int = 0
    extra_right_context: int = 0
    extra_left_context_initial: int = -1
    extra_right_context_final: int = -1

    def extra_left(self, is_first: bool) -> int:
        overridden = is_first and self.extra_left_context_initial >= 0
        return self.extra_left_context_initial if overridden else self.extra_left_context

    def extra_right(self, is_last: bool) -> int:
        overridden = is_last and self.extra_right_context_final >= 0
        return self.extra_right_context_final if overridden else self.extra_right_context


@dataclass(frozen=True, eq=False)
class OnlineIvectors:
    """An i-vector for every `period` frames."""

    rows: np.ndarray
    period: int

    def at(self, t: int) -> np.ndarray:
        last = len(self.rows) - 1
        if last < 0 or (t // self.period - last) * self.period > _MOST_FRAMES_PAST_IVECTORS:
            raise ThconvError(
                f"frame {t} needs an online i-vector, but the {len(self.rows)} given cover only "
                f"{len(self.rows) * self.period} frames. Is --online-ivector-period={self.period} right?"
            )
        return self.rows[min(t // self.period, last)]


def compute_utterance(
    program: Program, feats: np.ndarray, ivectors: np.ndarray | OnlineIvectors | None, options: ChunkOptions
) -> np.ndarray:
    """What nnet3-compute writes for an utterance of at least one frame."""
    return compute_jobs(program, [utterance_job(program, feats, ivectors, options)])[0]


def utterance_job(
    program: Program, feats: np.ndarray, ivectors: np.ndarray | OnlineIvectors | None, options: ChunkOptions
) -> Job:
    program.check_features(feats)
    program.check_ivector(ivectors.at(0) if isinstance(ivectors, OnlineIvectors) else ivectors)
    for_batches = program.backend.batch_values > 0
    chunks = cut_utterance(program.schedule, feats, ivectors, options, for_batches)
    return Job(list(chunks) if for_batches else chunks, len(range(0, len(feats), program.schedule.step)))


def cut_utterance(
    schedule: Schedule,
    feats: np.ndarray,
    ivectors: np.ndarray | OnlineIvectors | None,
    options: ChunkOptions,
    for_batches: bool = False,
) -> Iterator[Chunk]:
    """Kaldi's chunks or, if the result is the same, one for the whole utterance: no context is recomputed.

    `for_batches` uses that freedom to give all chunks one size, so the last may have outputs to spare.
    """
    left, right = schedule.context
    size = round_up(options.frames_per_chunk or len(feats), lcm(schedule.step, schedule.modulus))
    invisible, varying = _chunks_are_invisible(schedule, size, options), None
    batch_size = max(_BATCH_CHUNK_FRAMES, _BATCH_CHUNK_CONTEXTS * (left + right))
    if isinstance(ivectors, OnlineIvectors):
        fill_up = for_batches and invisible and size <= batch_size
    elif fill_up := for_batches and invisible:
        size = round_up(batch_size, schedule.period)
    elif invisible:
        size, varying = len(feats), range(len(feats))
    for start in range(0, len(feats), size):
        outputs = range(0, min(size, len(feats) - start), schedule.step)
        ivector = ivectors.at(start + outputs[-1] // 2) if isinstance(ivectors, OnlineIvectors) else ivectors
        if fill_up:
            outputs = range(0, size, schedule.step)
        window = range(
            -left - options.extra_left(is_first=start == 0),
            outputs[-1] + right + options.extra_right(is_last=start + size >= len(feats)) + 1,
        )
        frames = _frames_at(feats, start + window.start, start + window.stop)
        yield Chunk(frames, window, outputs, ivector, varying)


def _frames_at(feats: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Frames before and after the features repeat their first and last."""
    before, after = feats[:1].repeat(max(0, -start), 0), feats[-1:].repeat(max(0, stop - len(feats)), 0)
    return np.concatenate([before, feats[max(0, start) : stop], after])


def _chunks_are_invisible(schedule: Schedule, size: int, options: ChunkOptions) -> bool:
    """Whether every output of every chunk finds all that it would read, and rounds its times alike."""
    if schedule.reach is None or size % schedule.period:
        return False
    left = schedule.context[0] + min(options.extra_left(True), options.extra_left(False))
    right = schedule.context[1] + min(options.extra_right(True), options.extra_right(False))
    return left >= schedule.reach[0] and right >= schedule.reach[1]


def xvector_job(
    program: Program, feats: np.ndarray, chunk_size: int, min_chunk_size: int, pad_input: bool
) -> Job | None:
    """The mean output at t = 0 of consecutive chunks, weighted by length; None if all are too short."""
    program.check_features(feats)
    pieces = [feats[start : start + chunk_size] for start in range(0, len(feats), chunk_size)]
    pieces = [piece for piece in pieces if pad_input or len(piece) >= min_chunk_size]
    if not pieces:
        return None
    chunks = (_padded_chunk(piece, min_chunk_size) for piece in pieces)
    return Job(list(chunks) if program.backend.batch_values else chunks, len(pieces), list(map(len, pieces)))


def _padded_chunk(piece: np.ndarray, min_size: int) -> Chunk:
    lacking = max(0, min_size - len(piece))
    frames = _frames_at(piece, -(lacking // 2), len(piece) + lacking - lacking // 2)
    return Chunk(frames, range(len(frames)), range(1))


def compute_jobs(program: Program, jobs: Sequence[Job]) -> list[np.ndarray]:
    """The result of each. If the backend takes batches, chunks of different jobs run together."""
    backend = program.backend
    results = [np.empty((job.num_rows, program.dims[OUTPUT]), np.float32) for job in jobs]
    tasks = (task for job, rows in zip(jobs, results, strict=True) for task in _with_rows(job.chunks, rows))
    if backend.batch_values:
        by_shape = sorted(tasks, key=lambda task: (task[0].window.start, task[0].window.stop))

        def in_batches() -> None:
            block_frames = max(1, int(backend.batch_values / program.widest))
            _evaluate(replace(program, block_frames=block_frames), by_shape)

        backend.retrying(in_batches, _SMALLER)
    else:
        _evaluate(program, tasks)
    return [
        np.average(rows, axis=0, weights=job.weights).astype(np.float32) if job.weights else rows
        for job, rows in zip(jobs, results, strict=True)
    ]


def _with_rows(chunks: Iterable[Chunk], rows: np.ndarray) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Each chunk, with the rows that it is to fill."""
    for chunk in chunks:
        yield chunk, rows[: len(chunk.outputs)]
        rows = rows[len(chunk.outputs) :]


def _evaluate(program: Program, tasks: Iterable[tuple[Chunk, np.ndarray]]) -> None:
    """Neighbours of one shape run side by side."""
    for (window, _, _), alike in groupby(tasks, lambda task: task[0].shape):
        most_images = program.block_frames // len(window) or 1
        while batch := list(islice(alike, most_images)):
            _evaluate_side_by_side(program, *zip(*batch, strict=True))


def _evaluate_side_by_side(program: Program, batch: Sequence[Chunk], results: Sequence[np.ndarray]) -> None:
    ivectors = [chunk.ivector for chunk in batch if chunk.ivector is not None]
    uploaded = program.backend.upload(np.stack(ivectors)) if ivectors else None
    run = Run(program, batch[0].window, batch[0].outputs, len(batch), uploaded, batch[0].varying)
    frames = np.stack([chunk.frames for chunk in batch], 1) if len(batch) > 1 else batch[0].frames[:, None]
    done = 0
    for output in run.push_in_blocks(frames):
        for image, result in enumerate(results):
            rows = result[done : done + len(output)]
            rows[:] = output[: len(rows), image]
        done += len(output)
