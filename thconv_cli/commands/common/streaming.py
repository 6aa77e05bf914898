"""--streaming: the entries of a table as pieces of utterances, each answered at once."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ...errors import ThconvError
from ...formats.tables import Table, TableWriter, read_table, write_table
from ...walk import Skip
from .loop import Utterances, with_progress

if TYPE_CHECKING:
    from ...network.live.streams import StreamPool

_KEYS_REMEMBERED = 100_000
_MOST_PIECES = 512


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
        recent: OrderedDict[str, None] = OrderedDict()
        for key, entries in groupby(with_progress(table), itemgetter(0)):
            pieces = (piece for _, piece in entries if piece.size)
            if (
                first := next(pieces, None)
            ) is None:  # it only ends the last utterance, whose key is free again
                recent.pop(next(reversed(recent), key), None)
                continue
            if key in recent:
                problem = "it has come back after another key, which had finished its utterance"
                raise ThconvError(
                    problem, (f"{key} in {table.name}",), advice or "give each utterance its own key"
                )
            recent[key] = None
            if len(recent) > _KEYS_REMEMBERED:
                recent.popitem(last=False)
            _stream_utterance(loop, table, output, key, chain([first], pieces), start)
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
    rspecifier: str, wspecifier: str, pool: "StreamPool", ivector_of: Callable[[str], Any], *, strict: bool
) -> None:
    """Keys may alternate, and an empty matrix ends its key's utterance. Pieces that are here run together.

    A bad piece costs only its own stream, whose further pieces are passed over.
    """
    with (
        Utterances(strict) as loop,
        read_table(rspecifier) as table,
        write_table(wspecifier, streaming=True) as output,
    ):
        ivectors: dict[str, Any] = {}
        failed: set[str] = set()

        def push(pieces: dict[str, np.ndarray | None]) -> dict[str, np.ndarray]:
            frames = {key: piece for key, piece in pieces.items() if piece is not None}
            try:
                given = {key: ivectors[key] for key in pieces if key in ivectors}
                return pool.push(frames, given, finish=pieces.keys() - frames.keys())
            except ThconvError as error:
                if len(pieces) > 1:
                    return {key: rows for one in pieces.items() for key, rows in push(dict([one])).items()}
                [(key, piece)] = pieces.items()
                pool.discard(key)
                failed.update([key] * (piece is not None))
                with loop.handling(key, table):
                    raise Skip(error.problem) from None
            return {}

        for entries in _arrivals(table, pool):
            pieces: dict[str, np.ndarray | None] = {}
            ivectors.clear()
            for key, piece in entries.items():
                if not piece.size:
                    failed.discard(key)
                    pieces |= {key: None} if key in pool else {}
                elif key not in failed:
                    failed.add(key)
                    with loop.handling(key, table):
                        ivectors |= {} if key in pool else {key: ivector_of(key)}
                        pieces[key] = piece
                        failed.remove(key)
            results = push(pieces)
            for key in filter(results.__contains__, pieces):
                with loop.handling(key, table):
                    if results[key].size:
                        output.write(key, loop.checked(results[key]))
                    loop.done += key not in pool
        loop.require_some(table)


def _arrivals(table: Table, unfinished: Iterable[str]) -> Iterator[dict[str, np.ndarray]]:
    """The entries that can be read without waiting, one a key. At the end, an empty one for each key left."""
    entries: dict[str, np.ndarray] = {}
    try:
        for key, piece in with_progress(table):
            if key in entries:
                yield entries
                entries = {}
            entries[key] = piece
            if len(entries) >= _MOST_PIECES or not table.is_ready():
                yield entries
                entries = {}
    except ThconvError:
        yield entries  # what came before the fault
        raise
    yield entries
    yield dict.fromkeys(unfinished, np.zeros((0, 0), np.float32))
