"""thconv copy-feats"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import groupby
from operator import itemgetter

import click
import numpy as np

from ..errors import ThconvError
from ..formats.tables import ValueKind, read_table, write_table
from .common.loop import Utterances, with_progress
from .common.options import INPUT, OUTPUT, command, flag


@command(
    example="""
        thconv copy-feats scp:feats.scp hdf5,scp:feats.h5,feats_h5.scp
        thconv copy-feats --split=3 ark:feats.ark ark,t:-
    """
)
@flag("--compress", help="Write Kaldi's lossy compressed matrices; in HDF5, lossless gzip.")
@click.option(
    "--split", type=click.IntRange(min=1), metavar="N", help="Cut utterances into pieces of N rows."
)
@flag("--join", help="Join consecutive entries with one key. It is done before --split.")
@click.option(
    "--write-num-frames", type=OUTPUT, metavar="WSPECIFIER", help="Also write each utterance's length."
)
@flag("--vectors", help="Take text on one line as a vector, not as a matrix of one row.")
@flag("--binary", default=True, expose_value=False, hidden=True)  # as in Kaldi, a table is text by `ark,t:`
@flag("--strict", help="Stop at a value that is not finite.")
@click.argument("rspecifier", type=INPUT)
@click.argument("wspecifier", type=OUTPUT)
def main(
    compress: bool,
    split: int | None,
    join: bool,
    write_num_frames: str | None,
    vectors: bool,
    strict: bool,
    rspecifier: str,
    wspecifier: str,
) -> None:
    """Copy a table of matrices or vectors between ark, scp, text and HDF5.

    The pieces that --split makes keep their utterance's key, as --streaming expects.
    """
    kind: ValueKind = "matrix or vector" if vectors else "matrix or binary vector"
    if split or join or write_num_frames:
        kind = "matrix"
    with Utterances(strict) as loop, read_table(rspecifier, kind) as table, ExitStack() as closer:
        output = closer.enter_context(write_table(wspecifier, compress=compress, borrow=True))
        lengths = None
        if write_num_frames:
            lengths = closer.enter_context(write_table(write_num_frames, kind="integers"))
        entries = closer.enter_context(closing(with_progress(table)))
        for key, matrix in _joined(entries, table.name) if join else entries:
            if strict:
                with loop.handling(key, table):
                    loop.checked(matrix)
            if split is None or len(matrix) <= split:
                output.write(key, matrix)
            else:
                for start in range(0, len(matrix), split):
                    output.write(key, matrix[start : start + split])
            if lengths:
                lengths.write(key, len(matrix))
            loop.done += 1
        loop.require_some(table)


def _joined(entries: Iterable[tuple[str, np.ndarray]], name: str) -> Iterator[tuple[str, np.ndarray]]:
    for key, group in groupby(entries, itemgetter(0)):
        pieces = [piece for _, piece in group if piece.size]
        widths = sorted({piece.shape[1] for piece in pieces})
        if len(widths) > 1:
            raise ThconvError(f"{key} in {name}: cannot join pieces of {widths[0]} and {widths[1]} columns")
        yield key, np.concatenate(pieces) if pieces else np.zeros((0, 0), np.float32)
