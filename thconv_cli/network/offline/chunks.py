"""Whole utterances, cut into chunks by the rules of four kinds of Kaldi's programs."""

from collections.abc import Sequence
from dataclasses import fields
from math import lcm
from typing import TypeAlias

import numpy as np

from ...arguments import as_count
from ...errors import Option, ThconvError
from ...formats.limits import check_limit
from ...records import Record, Value
from ..graph.schedule import Schedule
from ..ivectors import LoopedIvectors, OnlineIvectors
from ..limits import MAX_CONTEXT
from ..ops.times import round_up

OFFLINE_CHUNK, LOOPED_CHUNK = 50, 24  # Kaldi's defaults
Ivectors: TypeAlias = np.ndarray | OnlineIvectors | None
_SHORT_CHUNK = 100  # filling up the last of these costs less than a pass of its own over the weights
_FRAMES_A_CHUNK_COSTS = 16  # beside its own and its context, for the Python that handles it


class Chunk(Record):
    """The input is given at the times `window`, and the output is wanted at `outputs`. Nothing else exists.

    Time 0 is the utterance's frame `start`. Times outside its `frames` repeat the first or last of those.
    """

    frames: range
    start: int
    window: range
    outputs: range
    ivector: np.ndarray | LoopedIvectors | None = None
    varying: range | None = None  # as in Schedule.work
    spare: int = 0  # the first outputs, which an earlier chunk has given

    def sources(self, times: range) -> np.ndarray:
        """The utterance's frame at each of these times."""
        return (self.start + np.arange(times.start, times.stop)).clip(self.frames[0], self.frames[-1])


class ChunkOptions(Value):
    """nnet3-compute's options of the same names. None for the chunk size makes the utterance one chunk."""

    frames_per_chunk: int | None = None
    extra_left_context: int = 0
    extra_right_context: int = 0
    extra_left_context_initial: int = -1
    extra_right_context_final: int = -1

    def __post_init__(self) -> None:
        if self.frames_per_chunk is not None:
            as_count("frames_per_chunk", self.frames_per_chunk)
        for name in (field.name for field in fields(ChunkOptions)[1:]):
            least = 0 if name.endswith("context") else -(2**31)
            check_limit(name, as_count(name, getattr(self, name), least), MAX_CONTEXT)

    def extra_left(self, is_first: bool) -> int:
        overridden = is_first and self.extra_left_context_initial >= 0
        return self.extra_left_context_initial if overridden else self.extra_left_context

    def extra_right(self, is_last: bool) -> int:
        overridden = is_last and self.extra_right_context_final >= 0
        return self.extra_right_context_final if overridden else self.extra_right_context

    def _size(self, schedule: Schedule, otherwise: int) -> int:
        return round_up(self.frames_per_chunk or otherwise, lcm(schedule.step, schedule.modulus))

    def cut(
        self, schedule: Schedule, num_frames: int, ivectors: Ivectors = None, even_size: int | None = None
    ) -> list[Chunk]:
        """Kaldi's chunks or, if the result is the same, one for the whole utterance: no context is
        recomputed.

        In a batch that freedom gives all chunks an `even_size` instead, so the last may have outputs to
        spare.
        """
        (left, right), size, chunks = schedule.context, self._size(schedule, num_frames), []
        invisible, fill_up, varying = self._is_invisible(schedule, size), False, None
        if isinstance(ivectors, OnlineIvectors):
            fill_up = invisible and size <= max(_SHORT_CHUNK, 2 * (even_size or 0))
        elif invisible and even_size:
            size, fill_up = even_size, True
        elif invisible:
            size, varying = num_frames, range(num_frames)
        for start in range(0, num_frames, size):
            outputs = range(0, min(size, num_frames - start), schedule.step)
            ivector = (
                ivectors.at(start + outputs[-1] // 2) if isinstance(ivectors, OnlineIvectors) else ivectors
            )
            if fill_up:
                outputs = range(0, size, schedule.step)
            window = range(
                -left - self.extra_left(is_first=start == 0),
                outputs[-1] + right + self.extra_right(is_last=start + size >= num_frames) + 1,
            )
            chunks.append(Chunk(range(num_frames), start, window, outputs, ivector, varying))
        return chunks

    def _is_invisible(self, schedule: Schedule, size: int) -> bool:
        """Whether every output of every chunk finds all that it would read, and rounds its times alike."""
        if schedule.reach is None or size % schedule.period:
            return False
        left = schedule.context[0] + min(self.extra_left(True), self.extra_left(False))
        right = schedule.context[1] + min(self.extra_right(True), self.extra_right(False))
        return left >= schedule.reach[0] and right >= schedule.reach[1]


class LoopedOptions(ChunkOptions):
    """Kaldi's looped chunks compute nothing twice, so they are one. Their size only chooses the i-vectors."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.extra_left_context or self.extra_right_context or self.extra_right_context_final > 0:
            raise ThconvError(
                f"{Option('looped', True)} keeps all history, "
                f"and takes no extra context but {Option('extra_left_context_initial')}"
            )

    def ivector_rule(self, schedule: Schedule, ivectors: Ivectors) -> LoopedIvectors | None:
        if ivectors is None:
            return None
        online = ivectors if isinstance(ivectors, OnlineIvectors) else OnlineIvectors(ivectors[None], 1)
        return LoopedIvectors(online, self._size(schedule, LOOPED_CHUNK), schedule.context[1])

    def cut(
        self, schedule: Schedule, num_frames: int, ivectors: Ivectors = None, even_size: int | None = None
    ) -> list[Chunk]:
        (left, right), outputs = schedule.context, range(0, num_frames, schedule.step)
        window = range(-left - self.extra_left(is_first=True), outputs[-1] + right + 1)
        return [Chunk(range(num_frames), 0, window, outputs, self.ivector_rule(schedule, ivectors))]


class BatchOptions(ChunkOptions):
    """The chunks of Kaldi's batch programs, which all have one length.

    With chunks of 4 rows, an utterance of 10 has them at rows 0, 4 and 6, and the last gives only rows 8 and
    9.
    """

    ensure_exact_final_context: bool = False

    def cut(
        self, schedule: Schedule, num_frames: int, ivectors: Ivectors = None, even_size: int | None = None
    ) -> list[Chunk]:
        (left, right), step = schedule.context, schedule.step
        if not isinstance(ivectors, OnlineIvectors) and ChunkOptions()._is_invisible(schedule, step):
            return ChunkOptions().cut(schedule, num_frames, ivectors, even_size)
        size, end, chunks = self._size(schedule, OFFLINE_CHUNK), round_up(num_frames, step), []
        if self.ensure_exact_final_context:
            size = min(size, end)
        for first in range(0, end, size):
            start, ivector = max(0, min(first, end - size)), ivectors
            if isinstance(ivector, OnlineIvectors):
                middle = start + size // step // 2 * step
                ivector = ivector.rows[min(middle // ivector.period, len(ivector.rows) - 1)]
            window = range(
                -left - self.extra_left(is_first=start == 0),
                size + right + self.extra_right(is_last=start + size >= end),
            )
            outputs, spare = range(0, size, step), (first - start) // step
            chunks.append(Chunk(range(num_frames), start, window, outputs, ivector, spare=spare))
        return chunks


class XvectorOptions(Value):
    """nnet3-xvector-compute's options of the same names."""

    chunk_size: int = -1
    min_chunk_size: int = 100
    pad_input: bool = True

    def __post_init__(self) -> None:
        if self.chunk_size != -1:
            as_count("chunk_size", self.chunk_size)
        check_limit("min_chunk_size", as_count("min_chunk_size", self.min_chunk_size, -(2**31)), MAX_CONTEXT)
        if not self.pad_input and 0 < self.chunk_size < self.min_chunk_size:
            raise ThconvError(
                f"{Option('pad_input', False)} would drop every chunk: "
                f"{Option('chunk_size', self.chunk_size)} "
                f"is below {Option('min_chunk_size', self.min_chunk_size)}"
            )

    def cut(
        self, schedule: Schedule, num_frames: int, ivectors: Ivectors = None, even_size: int | None = None
    ) -> list[Chunk]:
        """Consecutive chunks with an output at t = 0. A short one is padded on both sides, or dropped."""
        size, chunks = num_frames if self.chunk_size == -1 else self.chunk_size, []
        for start in range(0, num_frames, size):
            frames = range(num_frames)[start : start + size]
            lacking = max(0, self.min_chunk_size - len(frames))
            if self.pad_input or not lacking:
                chunks.append(Chunk(frames, start - lacking // 2, range(len(frames) + lacking), range(1)))
        return chunks


Cutting: TypeAlias = ChunkOptions | XvectorOptions


def cutting_of(
    looped: bool = False, frames_per_chunk: int | None = None, **extra_context: int
) -> ChunkOptions:
    """That of `thconv compute` with these options. The chunk size defaults to Kaldi's."""
    if looped:
        return LoopedOptions(frames_per_chunk, **extra_context)
    return ChunkOptions(OFFLINE_CHUNK if frames_per_chunk is None else frames_per_chunk, **extra_context)


def even_chunk_size(schedule: Schedule, lengths: Sequence[int]) -> int:
    """The size that feeds the fewest frames, when each chunk has its context and last ones are filled up.

    It is one of a fixed ladder, so that shapes recur from batch to batch.
    """
    sizes = {round_up(round(2 ** (n / 4)), schedule.period) for n in range(4 * max(lengths).bit_length() + 1)}
    overhead, frames = sum(schedule.context) + _FRAMES_A_CHUNK_COSTS, np.array(lengths)
    return min(sizes, key=lambda size: -(-frames // size).sum() * (size + overhead))
