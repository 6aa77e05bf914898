"""Feeding one of Kaldi's decoders with scores.

It runs as a child, and reads pipes in place of the model, the features and any table of graphs. So nothing is
read twice, and no shell sees an argument. An utterance that is skipped is sent as an empty matrix, which the
decoder counts as failed.
"""

import fcntl
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from subprocess import PIPE, Popen, TimeoutExpired
from threading import Thread
from typing import IO, NamedTuple

import numpy as np

from ...errors import ThconvError
from ...formats.tables import Lookup, Table, open_lookup, read_table, write_table
from ...formats.tables.graphs import read_graphs
from ...formats.tables.specifiers import is_specifier
from ...formats.tokens import BINARY_MARK
from ...nnet3.transitions import TransitionModel
from ...walk import Entries, Skip, Walk, Work
from ..common.logs import log
from .real_program import users_environment

_PIPE_BYTES = 1 << 20  # the most that Linux allows by default; a second of speech has nearly as much
_SECONDS_TO_STOP = 1.0
_REAL_TIME_FACTOR = re.compile(rb"(real-time factor .*frames/sec is )([0-9][0-9.e+-]*)")
_NOTHING = np.zeros((0, 0), np.float32)


class Search(NamedTuple):
    command: list[str]  # the decoder and its options
    transitions: TransitionModel
    graph: str  # one for all utterances, or a table
    outputs: list[str]
    step: int  # input frames for each row of scores


def decode(
    search: Search, rspecifier: str, work: Work, strict: bool, read: Callable[[str], Table] = read_table
) -> int:
    """Return the decoder's exit status. As in Kaldi, a table of graphs says what is decoded, and when.

    With one graph, `read(rspecifier)` does.
    """
    walk = Walk(strict)
    unsent: deque[tuple[str, bytes]] = deque()  # keys that have been read, each with its graph or nothing
    feats: Entries
    is_whole = False
    with suppress(BrokenPipeError), ExitStack() as closer:  # a decoder that has gone has said why
        if is_specifier(search.graph):
            graphs = closer.enter_context(closing(read_graphs(search.graph)))
            feats = _features_of(graphs, closer.enter_context(open_lookup(rspecifier)), walk, unsent)
        else:
            feats = table = closer.enter_context(read(rspecifier))
            table.listeners.append(lambda key: None if key is None else unsent.append((key, b"")))
        with _running(search) as (decoder, send):
            for key, scores in walk.results(feats, work):
                while unsent[0][0] != key:
                    send(*unsent.popleft(), _NOTHING)
                send(*unsent.popleft(), scores)
                del scores
            for skipped in unsent:
                send(*skipped, _NOTHING)
        log.info(f"Computed the scores of {walk.done} utterances, and skipped {walk.failed}")
        is_whole = True
    if decoder.returncode < 0:
        log.error(f"{search.command[0]} was killed by signal {-decoder.returncode}")
        return 128 - decoder.returncode
    return decoder.returncode or int(not is_whole)


def _features_of(
    graphs: Iterable[tuple[str, bytes]], feats: Lookup, walk: Walk, unsent: deque[tuple[str, bytes]]
) -> Iterator[tuple[str, np.ndarray]]:
    for key, graph in graphs:
        unsent.append((key, graph))
        if (matrix := feats.find(key)) is not None:
            yield key, matrix
        else:
            with walk.handling(key, graphs):
                raise Skip("it has a graph, but no features")


@contextmanager
def _running(search: Search) -> Iterator[tuple[Popen[bytes], Callable[[str, bytes, np.ndarray], None]]]:
    """The decoder, and `send(key, graph, scores)`. After a fault it finishes what it has been sent."""
    reading, (model, graphs, scores) = zip(os.pipe(), os.pipe(), os.pipe(), strict=True)
    try:
        decoder = _start(search, *reading)
    finally:
        for descriptor in reading:
            os.close(descriptor)
    relay = Thread(target=_relay_log, args=(decoder.stderr, search.step), daemon=True)
    relay.start()
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(scores, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    # Some decoders read an utterance's graph first, and some its scores. With a thread, neither waits.
    feeder = ThreadPoolExecutor(max_workers=1)
    transitions = search.transitions
    feeder.submit(_write, model, BINARY_MARK * transitions.binary + transitions.data + b" \n")
    feeder.submit(os.close, model)

    def send(key: str, graph: bytes, matrix: np.ndarray) -> None:
        if graph:
            feeder.submit(_write, graphs, os.fsencode(key) + b" " + graph)
        table.write(key, matrix)

    try:
        try:
            with write_table(f"ark:/dev/fd/{scores}") as table:
                yield decoder, send
        except Exception:
            _finish(decoder, feeder, graphs, scores)
            raise
        _finish(decoder, feeder, graphs, scores)
    finally:
        decoder.terminate()  # it is still there only if a signal has come
        with suppress(TimeoutExpired):
            decoder.wait(_SECONDS_TO_STOP)
        decoder.kill()
        relay.join(_SECONDS_TO_STOP)  # longer only if a command of the decoder's has outlived it
        feeder.shutdown(wait=False, cancel_futures=True)


def _start(search: Search, model: int, graphs: int, scores: int) -> Popen[bytes]:
    # With `o` a decoder that looks entries up drops each after use.
    graph = f"ark,o:/dev/fd/{graphs}" if is_specifier(search.graph) else search.graph
    arguments = [f"/dev/fd/{model}", graph, f"ark,o:/dev/fd/{scores}", *search.outputs]
    for descriptor in (model, graphs, scores):
        os.set_inheritable(descriptor, True)
    try:
        return Popen([*search.command, *arguments], stderr=PIPE, env=users_environment(), close_fds=False)
    except OSError as error:
        raise ThconvError(f"cannot run {search.command[0]}: {error.strerror}") from None


def _relay_log(lines: IO[bytes], step: int) -> None:
    """The decoder takes each row of scores for 10 ms, so its real-time factor is `step` times too large."""
    with lines:
        for line in lines:
            with suppress(OSError):  # a lost log must not stop the decoder
                _write(2, _REAL_TIME_FACTOR.sub(lambda m: b"%s%g" % (m[1], float(m[2]) / step), line))


def _write(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as pipe:
        pipe.write(data)


def _finish(decoder: Popen[bytes], feeder: ThreadPoolExecutor, graphs: int, scores: int) -> None:
    os.close(scores)
    feeder.submit(os.close, graphs)
    decoder.wait()
