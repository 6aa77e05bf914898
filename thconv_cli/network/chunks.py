"""Whole utterances, cut into chunks by the rules of nnet3-compute and of nnet3-xvector-compute."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from math import lcm
from operator import attrgetter

import numpy as np

from ..errors import ThconvError
from .executor import Program, Run
from .graph import OUTPUT
from .schedule import Schedule
from .times import round_up

_MOST_FRAMES_PAST_IVECTORS = 50  # what Kaldi puts down to edge effects


@dataclass(frozen=True, eq=False)
class Chunk:
    """The frames at the times `window`, and the times at which the output is wanted. Nothing else exists."""

    frames: np.ndarray
    window: range
    outputs: range
    ivector: np.ndarray | None = None
    varying: range | None = None  # as in Schedule.work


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
    program.check_features(feats)
    program.check_ivector(ivectors.at(0) if isinstance(ivectors, OnlineIvectors) else ivectors)
    num_rows = len(range(0, len(feats), program.schedule.step))
    result = np.empty((num_rows, program.dims[OUTPUT]), np.float32)
    evaluate(program, cut_utterance(program.schedule, feats, ivectors, options), result)
    return result


def cut_utterance(
    schedule: Schedule, feats: np.ndarray, ivectors: np.ndarray | OnlineIvectors | None, options: ChunkOptions
) -> Iterator[Chunk]:
    """Kaldi's chunks or, if the result is the same, one for the whole utterance: no context is recomputed."""
    left, right = schedule.context
    size = round_up(options.frames_per_chunk or len(feats), lcm(schedule.step, schedule.modulus))
    varying = None
    if not isinstance(ivectors, OnlineIvectors) and _chunks_are_invisible(schedule, size, options):
        size, varying = len(feats), range(len(feats))
    for start in range(0, len(feats), size):
        outputs = range(0, min(size, len(feats) - start), schedule.step)
        window = range(
            -left - options.extra_left(is_first=start == 0),
            outputs[-1] + right + options.extra_right(is_last=start + size >= len(feats)) + 1,
        )
        frames = _frames_at(feats, start + window.start, start + window.stop)
        ivector = ivectors.at(start + outputs[-1] // 2) if isinstance(ivectors, OnlineIvectors) else ivectors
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


def compute_xvector(
    program: Program, feats: np.ndarray, chunk_size: int, min_chunk_size: int, pad_input: bool
) -> np.ndarray | None:
    """The mean output at t = 0 of consecutive chunks, weighted by length; None if all are too short."""
    program.check_features(feats)
    pieces = [feats[start : start + chunk_size] for start in range(0, len(feats), chunk_size)]
    pieces = [piece for piece in pieces if pad_input or len(piece) >= min_chunk_size]
    if not pieces:
        return None
    xvectors = np.empty((len(pieces), program.dims[OUTPUT]), np.float32)
    evaluate(program, (_padded_chunk(piece, min_chunk_size) for piece in pieces), xvectors)
    return np.average(xvectors, axis=0, weights=list(map(len, pieces))).astype(np.float32)


def _padded_chunk(piece: np.ndarray, min_size: int) -> Chunk:
    lacking = max(0, min_size - len(piece))
    frames = _frames_at(piece, -(lacking // 2), len(piece) + lacking - lacking // 2)
    return Chunk(frames, range(len(frames)), range(1))


def evaluate(program: Program, chunks: Iterable[Chunk], result: np.ndarray) -> None:
    """Fill `result` with the chunks' output rows, in order. Neighbours of one shape run side by side."""
    row = 0
    for (window, outputs, _), alike in groupby(chunks, attrgetter("window", "outputs", "varying")):
        most_images = program.block_frames // len(window) or 1
        while batch := list(islice(alike, most_images)):
            rows = result[row : row + len(batch) * len(outputs)]
            _evaluate_side_by_side(program, batch, rows.reshape(len(batch), len(outputs), -1))
            row += len(rows)


def _evaluate_side_by_side(program: Program, batch: list[Chunk], result: np.ndarray) -> None:
    """`result` is (image, time, column)."""
    ivectors = [chunk.ivector for chunk in batch if chunk.ivector is not None]
    uploaded = program.backend.upload(np.stack(ivectors)) if ivectors else None
    run = Run(program, batch[0].window, batch[0].outputs, len(batch), uploaded, batch[0].varying)
    frames = np.stack([chunk.frames for chunk in batch], 1) if len(batch) > 1 else batch[0].frames[:, None]
    done = 0
    for output in run.push_in_blocks(frames):
        result[:, done : done + len(output)] = output.swapaxes(0, 1)
        done += len(output)
