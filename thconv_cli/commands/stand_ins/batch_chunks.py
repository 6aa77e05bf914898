"""The chunks of Kaldi's batch programs, which all have one length.

With chunks of 4 rows, an utterance of 10 has them at rows 0, 4 and 6, and the last gives only rows 8 and 9.
"""

from dataclasses import replace
from math import ceil, lcm

import numpy as np

from ...network.graph.schedule import Schedule
from ...network.offline.chunks import OFFLINE_CHUNK, Chunk, ChunkOptions, is_causal
from ...network.offline.ivectors import IvectorTables, OnlineIvectors
from ...network.offline.runner import Runner, Utterance
from ...network.ops.times import round_up
from ...walk import Work


def batch_work(runner: Runner, tables: IvectorTables, options: ChunkOptions, exact_end: bool) -> Work:
    """What nnet3-compute-batch does. `exact_end` is its --ensure-exact-final-context."""
    schedule = runner.program.schedule
    if tables.online_ivectors is None and _any_cut_is_invisible(schedule, options):
        return runner.utterances(tables, ChunkOptions())

    def compute(batch: list[Utterance]) -> list[np.ndarray]:
        cuts = [_cut(schedule, utterance, options, exact_end) for utterance in batch]
        jobs = [(x, cut, len(cut) * len(cut[0].outputs)) for (x, _), cut in zip(batch, cuts, strict=True)]
        results = runner._outputs(jobs)
        return [_joined(rows, cut) for rows, cut in zip(results, cuts, strict=True)]

    return replace(runner.utterances(tables, options), compute=compute)


def _any_cut_is_invisible(schedule: Schedule, options: ChunkOptions) -> bool:
    if schedule.reach is None or schedule.step % schedule.period:
        return False
    return schedule.context[0] >= schedule.reach[0] and is_causal(schedule, options)


def _cut(schedule: Schedule, utterance: Utterance, options: ChunkOptions, exact_end: bool) -> list[Chunk]:
    (left, right), step, frames = schedule.context, schedule.step, range(len(utterance.feats))
    size = round_up(options.frames_per_chunk or OFFLINE_CHUNK, lcm(step, schedule.modulus))
    end = round_up(len(frames), step)
    if exact_end:
        size = min(size, end)
    chunks = []
    for start in (*range(0, end - size, size), max(0, end - size)):
        ivector = utterance.ivectors
        if isinstance(ivector, OnlineIvectors):
            middle = start + size // step // 2 * step
            ivector = ivector.rows[min(middle // ivector.period, len(ivector.rows) - 1)]
        window = range(
            -left - options.extra_left(is_first=start == 0),
            size + right + options.extra_right(is_last=start + size >= end),
        )
        chunks.append(Chunk(frames, start, window, range(0, size, step), ivector))
    return chunks


def _joined(rows: np.ndarray, chunks: list[Chunk]) -> np.ndarray:
    """The utterance's rows, from all those of its chunks. It works in place."""
    frames, outputs = chunks[0].frames, chunks[0].outputs
    num_rows, before_last = ceil(len(frames) / outputs.step), len(rows) - len(outputs)
    if before_last:
        rows[before_last:num_rows] = rows[before_last - num_rows :]
    return rows[:num_rows]
