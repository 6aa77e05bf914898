"""The walk over a table for a backend that wants batches: one is computed while the next is read."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ...backends.base import Backend
from ...errors import ThconvError
from ...formats.tables import Table, read_table, write_table
from .loop import Skip, Utterances, with_progress

Batch: TypeAlias = list[tuple[str, Any]]  # keys and jobs


@dataclass(frozen=True)
class Work:
    """What a command does to utterances.

    `prepare(key, matrix)` checks one, looks up what goes with it and returns a job, or raises Skip.
    `compute(jobs)` gives a result for each job, perhaps on a thread of its own.
    A batch is full when its rows, at `values_a_row` for input and result, reach the backend's limit.
    """

    backend: Backend
    prepare: Callable[[str, np.ndarray], Any]
    compute: Callable[[list[Any]], Sequence[Any]]
    values_a_row: int


def map_in_batches(rspecifier: str, wspecifier: str, work: Work, *, strict: bool) -> None:
    """Write the result for each utterance of a table."""
    with Utterances(strict) as loop, read_table(rspecifier) as table, write_table(wspecifier) as output:
        run_in_batches(loop, table, work, lambda key, result: output.write(key, loop.checked(result)))


def run_in_batches(loop: Utterances, table: Table, work: Work, finish: Callable[[str, Any], object]) -> None:
    """As `loop.run`: `finish(key, result)` is called in the table's order, for all that precedes a fault."""
    if not work.backend.batch_values:
        loop.run(table, lambda key, matrix: finish(key, work.compute([work.prepare(key, matrix)])[0]))
        return

    faults: list[Exception] = []
    for batch, results in _one_ahead(work, _batches(loop, table, work, faults)):
        for (key, _), result in zip(batch, results, strict=True):
            with loop.handling(key, table):
                if isinstance(result, ThconvError):
                    raise result
                finish(key, result)
                loop.done += 1
    if faults:
        raise faults[0]
    loop.require_some(table)


def _batches(loop: Utterances, table: Table, work: Work, faults: list[Exception]) -> Iterator[Batch]:
    """A fault ends the batches early, and is put in `faults`."""
    batch: Batch = []
    num_rows = 0
    try:
        for key, matrix in with_progress(table):
            with loop.handling(key, table):
                if matrix.size == 0:
                    raise Skip("it is empty")
                batch.append((key, work.prepare(key, matrix)))
                num_rows += len(matrix)
            if num_rows * work.values_a_row >= work.backend.batch_values:
                yield batch
                batch, num_rows = [], 0
    except (ThconvError, OSError) as fault:
        faults.append(fault)
    if batch:
        yield batch


def _one_ahead(work: Work, batches: Iterator[Batch]) -> Iterator[tuple[Batch, Sequence[Any]]]:
    """Each batch with its results. One thread computes, and has the next batch queued behind this one."""
    from concurrent.futures import Future, ThreadPoolExecutor

    started: deque[Future[tuple[Batch, Sequence[Any]]]] = deque()
    worker = ThreadPoolExecutor(max_workers=1)
    try:
        for batch in batches:
            started.append(worker.submit(_computed, work, batch))
            if len(started) > 1:
                yield started.popleft().result()
        yield from (future.result() for future in started)
    finally:
        worker.shutdown(cancel_futures=True)


def _computed(work: Work, batch: Batch) -> tuple[Batch, Sequence[Any]]:
    """If the batch fails, its jobs run one by one, and the results end with the fault of the guilty one."""
    with suppress(ThconvError):
        return batch, work.compute([job for _, job in batch])
    results: list[Any] = []
    try:
        for _, job in batch:
            results.extend(work.compute([job]))
    except ThconvError as fault:
        results.append(fault)
    return batch, results
