"""The walk over a table of utterances: batches, skips, and faults that name their key."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .arguments import as_float32, as_pairs
from .backends.batching import Batching
from .errors import Message, Option, ThconvError
from .formats.tables import Table
from .records import Value

Entries: TypeAlias = Iterable[tuple[str, ArrayLike]] | Mapping[str, ArrayLike]

_log = logging.getLogger(__name__)


class Skip(Message, Exception):
    """Raised while handling an utterance, with the reason, to pass over it."""


class Work(Value):
    """What is done to utterances.

    `prepare(key, matrix)` checks one, looks up what goes with it and returns a job, or raises Skip.
    `compute(jobs)` gives a result for each job, or its Skip or fault, perhaps on several threads at once.
    A row of an utterance takes `values_a_row` of a batch's budget. `count_rows` is for what is no matrix.
    """

    batching: Batching
    prepare: Callable[[str, Any], Any]
    compute: Callable[[list[Any]], Sequence[Any]]
    values_a_row: int
    count_rows: Callable[[Any], int] | None = None


class Walk:
    """Counts what is done and what is skipped. If `strict`, a skip or a non-finite result is a fault."""

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.done = 0
        self.failed = 0

    def results(self, table: Entries, work: Work) -> Iterator[tuple[str, Any]]:
        """Each key with its result, in order. A fault is raised after the results of all before it."""
        faults: list[Exception] = []
        jobs, is_ready = self._jobs(table, work, faults), table.is_ready if isinstance(table, Table) else None
        for outcomes in work.batching.map(partial(_outcomes, work), jobs, is_ready):
            while outcomes:  # none stays here, so that it is freed before the next is computed
                yield from self._finished(table, *outcomes.popleft())
        if faults:
            raise faults[0]

    def checked(self, result: np.ndarray) -> np.ndarray:
        """`result`, which under --strict must be finite."""
        if self.strict and not np.isfinite(result).all():
            index = np.argwhere(~np.isfinite(result))[0].tolist()
            raise ThconvError(
                f"the result is {result[tuple(index)]} at {index}, which {Option('strict', True)} forbids"
            )
        return result

    @contextmanager
    def handling(self, key: str, table: object) -> Iterator[None]:
        """Name the utterance in any fault, and count it as failed on a Skip."""
        place = f"{key} in {table.name}" if isinstance(table, Table) else key
        try:
            yield
        except Skip as reason:
            if self.strict:
                raise ThconvError(
                    f"{reason.text}, and {Option('strict', True)} forbids a skip", (place,)
                ) from None
            _log.warning(Message(f"Skipping {place}: {reason.text}"))
            self.failed += 1
        except ThconvError as error:
            raise error.at(place) from None

    def _entries(self, table: Any) -> Iterable[tuple[str, Any]]:
        return as_pairs(table)

    def _jobs(self, table: Entries, work: Work, faults: list[Exception]) -> Iterator[tuple[Any, int] | None]:
        """Each key and job with its size, or None for a skip. A fault ends them, and is put in `faults`."""
        may_be_refilled = not isinstance(table, Table) and work.batching.reads_ahead
        try:
            for key, values in self._entries(table):
                job = None
                with self.handling(key, table):
                    if not work.count_rows and (values := as_float32("the features", values)).size == 0:
                        raise Skip("it is empty")
                    size = (work.count_rows or len)(values) * work.values_a_row
                    job = (key, work.prepare(key, values.copy() if may_be_refilled else values)), size
                yield job
        except Exception as fault:
            faults.append(fault)

    def _finished(self, table: Entries, key: str, outcome: Any) -> list[tuple[str, Any]]:
        """The key with its result, unless it is skipped."""
        with self.handling(key, table):
            if isinstance(outcome, Exception):
                raise outcome
            for array in outcome if isinstance(outcome, tuple) else [outcome]:
                if array is not None:
                    self.checked(array)
            self.done += 1
            return [(key, outcome)]
        return []


def _outcomes(work: Work, batch: list[tuple[str, Any]]) -> deque[tuple[str, Any]]:
    """Each key with its result. If the batch fails its jobs run singly, and the guilty one has its fault."""
    keys, jobs = zip(*batch, strict=True)
    try:
        return deque(zip(keys, work.compute(list(jobs)), strict=True))
    except ThconvError as fault:
        if len(batch) == 1:
            return deque([(keys[0], fault)])
    return deque(_outcomes(work, [one])[0] for one in batch)
