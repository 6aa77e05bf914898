"""A command's walk over a table, with its progress bar and its Done line."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ThconvError
from ...formats.tables import Table, read_table, write_table
from ...walk import Skip, Walk, Work
from .logs import handler, log


class Utterances(Walk):
    """Enter it before any output, so that the Done line follows their closing.

    with Utterances(strict) as loop, read_table(rspecifier) as table, write_table(wspecifier) as output:
        loop.run(table, lambda key, feats: output.write(key, loop.checked(compute(feats))))
    """

    def __enter__(self) -> "Utterances":
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.log_counts()

    def run(
        self, table: Table, handle: Callable[[str, np.ndarray], object], *, skip_empty: bool = True
    ) -> None:
        """Call `handle(key, matrix)` for each entry. It may raise Skip. It is a fault if none is done."""
        for key, matrix in with_progress(table):
            with self.handling(key, table):
                if skip_empty and matrix.size == 0:
                    raise Skip("it is empty")
                handle(key, matrix)
                self.done += 1
        self.require_some(table)

    def store(self, table: Table, work: Work, store: Callable[[str, Any], object]) -> None:
        """Call `store(key, result)` for each of `results`, and keep none. It is a fault if none is done."""
        deque(starmap(store, self.results(table, work)), maxlen=0)
        self.require_some(table)

    def require_some(self, table: Table) -> None:
        if not self.done:
            self.log_counts()
            raise ThconvError(
                f"no utterance was done: {table.name} has {'no usable' if self.failed else 'no'} entries"
            )

    def log_counts(self) -> None:
        log.info(f"Done {self.done} utterances, failed for {self.failed}")

    def _entries(self, table: Table) -> Iterable[tuple[str, Any]]:
        return with_progress(table)


def map_table(rspecifier: str, wspecifier: str, work: Work, *, strict: bool) -> None:
    """Write the result for each utterance of a table."""
    with Utterances(strict) as loop, read_table(rspecifier) as table, write_table(wspecifier) as output:
        loop.store(table, work, output.write)


def with_progress(table: Table) -> Generator[tuple[str, Any], None, None]:
    """The entries of a table, behind a progress bar if stderr is a terminal. In a pipe, the last shows it."""
    if not (sys.stderr and sys.stderr.isatty()) or Path("/dev/stdout").is_fifo():
        yield from table
        return
    from tqdm import tqdm

    with tqdm(total=table.count(), desc=handler.program, unit=" utt", leave=False) as bar:
        handler.clear_terminal = bar.clear
        try:
            for entry in table:
                yield entry
                bar.update()
        finally:
            handler.clear_terminal = None
