"""--streaming: the entries of a table as pieces of utterances, each answered at once."""

from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ...errors import ThconvError
from ...formats.tables import Table, TableWriter, read_table, write_table
from .logs import log
from .loop import Utterances, with_progress

if TYPE_CHECKING:
    from ...network.live.stream import StreamPool

_KEYS_REMEMBERED = 1000


class Stream(Protocol):
    """One utterance in progress. Each call returns the rows that have become computable, if any."""

    def push(self, frames: np.ndarray, /) -> np.ndarray: ...

    def finish(self) -> np.ndarray | None: ...


def stream_table(
    rspecifier: str, wspecifier: str, start: Callable[[str], Stream], *, strict: bool, advice: str = ""
) -> None:
    """Consecutive entries with one key are the pieces of one utterance.

    `start(key)` is called at an utterance's first frames, and may raise Skip. Results are flushed at once.
    """
    with (
        Utterances(strict) as loop,
        read_table(rspecifier) as table,
        write_table(wspecifier, streaming=True) as output,
    ):
        recent: dict[str, None] | None = {}
        for key, entries in groupby(with_progress(table), itemgetter(0)):
            if recent is not None and key in recent:
                log.warning(f"{key} has come back after another key, so it starts a new utterance{advice}")
                recent = None
            elif recent is not None:
                recent[key] = None
                if len(recent) > _KEYS_REMEMBERED:
                    del recent[next(iter(recent))]
            _stream_utterance(loop, table, output, key, (piece for _, piece in entries if piece.size), start)
        loop.require_some(table)


def _stream_utterance(
    loop: Utterances,
    table: Table,
    output: TableWriter,
    key: str,
    pieces: Iterator[np.ndarray],
    start: Callable[[str], Stream],
) -> None:
    def emit(rows: np.ndarray | None) -> None:
        if rows is not None and rows.size:
            output.write(key, loop.checked(rows))

    # Pieces are fetched outside `handling`, since a fault in reading may lie in the next utterance.
    stream, failed_before = None, loop.failed
    for piece in pieces:
        with loop.handling(key, table):
            stream = start(key) if stream is None else stream
            emit(stream.push(piece))
        if loop.failed > failed_before:
            return
    if stream is not None:
        with loop.handling(key, table):
            emit(stream.finish())
            loop.done += 1


def interleave_table(
    rspecifier: str, wspecifier: str, pool: "StreamPool", start: Callable[[str], Any], *, strict: bool
) -> None:
    """Keys may alternate, and an empty matrix ends its key's utterance. Pieces that are here run together."""
    with (
        Utterances(strict) as loop,
        read_table(rspecifier) as table,
        write_table(wspecifier, streaming=True) as output,
    ):
        pieces: dict[str, np.ndarray] = {}
        skipped: set[str] = set()

        def emit(key: str, rows: np.ndarray) -> None:
            if rows.size:
                with loop.handling(key, table):
                    output.write(key, loop.checked(rows))

        def compute() -> None:
            arrived = pieces.copy()
            pieces.clear()
            for key, rows in pool.push(arrived).items():
                emit(key, rows)

        def finish(key: str) -> None:
            emit(key, pool.finish(key))
            loop.done += 1

        if table.source:
            table.source.before_waiting = compute
        try:
            for key, piece in with_progress(table):
                if key in pieces:
                    compute()
                if not piece.size:
                    skipped.discard(key)
                    if key in pool:
                        finish(key)
                elif key not in skipped:
                    skipped.add(key)
                    with loop.handling(key, table):
                        stream = pool[key] if key in pool else pool.join(key, start(key))
                        pieces[key], _ = stream.checked(piece, None)
                        skipped.remove(key)
        except ThconvError:
            compute()  # what came before the fault
            raise
        compute()
        for key in pool:
            finish(key)
        loop.require_some(table)
