"""Whole utterances, cut into chunks by the rules of nnet3-compute and of nnet3-xvector-compute."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from math import lcm

import numpy as np

from ...arguments import as_count
from ...errors import ThconvError
from ...formats.limits import check_limit
from ...records import Record, Value
from ..graph.schedule import Schedule
from ..limits import MAX_CONTEXT
from ..ops.times import round_up
from .ivectors import LoopedIvectors, OnlineIvectors

OFFLINE_CHUNK, LOOPED_CHUNK = 50, 24  # Kaldi's defaults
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
        for name in (field.name for field in fields(self)[1:]):
            least = 0 if name.endswith("context") else -(2**31)
            check_limit(name, as_count(name, getattr(self, name), least), MAX_CONTEXT)

    def check_looped(self) -> None:
        if self.extra_left_context or self.extra_right_context or self.extra_right_context_final > 0:
            raise ThconvError(
                "--looped keeps all history, and takes no extra context but --extra-left-context-initial"
            )

    def extra_left(self, is_first: bool) -> int:
        overridden = is_first and self.extra_left_context_initial >= 0
        return self.extra_left_context_initial if overridden else self.extra_left_context

    def extra_right(self, is_last: bool) -> int:
        overridden = is_last and self.extra_right_context_final >= 0
        return self.extra_right_context_final if overridden else self.extra_right_context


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
                f"--pad-input=false would drop every chunk: --chunk-size={self.chunk_size} is below "
                f"--min-chunk-size={self.min_chunk_size}"
            )


def cut_utterance(
    schedule: Schedule,
    num_frames: int,
    ivectors: np.ndarray | OnlineIvectors | None,
    options: ChunkOptions,
    even_size: int | None = None,
) -> Iterator[Chunk]:
    """Kaldi's chunks or, if the result is the same, one for the whole utterance: no context is recomputed.

    In a batch that freedom gives all chunks an `even_size` instead, so the last may have outputs to spare.
    """
    left, right = schedule.context
    size = round_up(options.frames_per_chunk or num_frames, lcm(schedule.step, schedule.modulus))
    invisible, fill_up, varying = _chunks_are_invisible(schedule, size, options), False, None
    if isinstance(ivectors, OnlineIvectors):
        fill_up = invisible and size <= max(_SHORT_CHUNK, 2 * (even_size or 0))
    elif invisible and even_size:
        size, fill_up = even_size, True
    elif invisible:
        size, varying = num_frames, range(num_frames)
    for start in range(0, num_frames, size):
        outputs = range(0, min(size, num_frames - start), schedule.step)
        ivector = ivectors.at(start + outputs[-1] // 2) if isinstance(ivectors, OnlineIvectors) else ivectors
        if fill_up:
            outputs = range(0, size, schedule.step)
        window = range(
            -left - options.extra_left(is_first=start == 0),
            outputs[-1] + right + options.extra_right(is_last=start + size >= num_frames) + 1,
        )
        yield Chunk(range(num_frames), start, window, outputs, ivector, varying)


def looped_ivectors(
    schedule: Schedule, ivectors: np.ndarray | OnlineIvectors | None, options: ChunkOptions
) -> LoopedIvectors | None:
    if ivectors is None:
        return None
    online = ivectors if isinstance(ivectors, OnlineIvectors) else OnlineIvectors(ivectors[None], 1)
    size = round_up(options.frames_per_chunk or LOOPED_CHUNK, lcm(schedule.step, schedule.modulus))
    return LoopedIvectors(online, size, schedule.context[1])


def looped_chunk(
    schedule: Schedule, num_frames: int, ivectors: np.ndarray | OnlineIvectors | None, options: ChunkOptions
) -> Chunk:
    """Kaldi's looped chunks compute nothing twice, so they are one. Their size only chooses the i-vectors."""
    (left, right), outputs = schedule.context, range(0, num_frames, schedule.step)
    window = range(-left - options.extra_left(is_first=True), outputs[-1] + right + 1)
    return Chunk(range(num_frames), 0, window, outputs, looped_ivectors(schedule, ivectors, options))


def is_causal(schedule: Schedule, options: ChunkOptions) -> bool:
    """Whether frames past the end of a chunk's window would change none of its rows."""
    return schedule.lookahead <= schedule.context[1] + min(
        options.extra_right(True), options.extra_right(False)
    )


def even_chunk_size(schedule: Schedule, lengths: Sequence[int]) -> int:
    """The size that feeds the fewest frames, when each chunk has its context and last ones are filled up."""
    sizes = {round_up(round(size), schedule.period) for size in np.geomspace(1, max(lengths), 64)}
    overhead, frames = sum(schedule.context) + _FRAMES_A_CHUNK_COSTS, np.array(lengths)
    return min(sizes, key=lambda size: -(-frames // size).sum() * (size + overhead))


def _chunks_are_invisible(schedule: Schedule, size: int, options: ChunkOptions) -> bool:
    """Whether every output of every chunk finds all that it would read, and rounds its times alike."""
    if schedule.reach is None or size % schedule.period:
        return False
    left = schedule.context[0] + min(options.extra_left(True), options.extra_left(False))
    return left >= schedule.reach[0] and is_causal(schedule, options)


def cut_for_xvector(num_frames: int, options: XvectorOptions) -> list[Chunk]:
    """Consecutive chunks with an output at t = 0. A short one is padded on both sides, or dropped."""
    size, chunks = num_frames if options.chunk_size == -1 else options.chunk_size, []
    for start in range(0, num_frames, size):
        frames = range(num_frames)[start : start + size]
        lacking = max(0, options.min_chunk_size - len(frames))
        if options.pad_input or not lacking:
            chunks.append(Chunk(frames, start - lacking // 2, range(len(frames) + lacking), range(1)))
    return chunks
