"""thconv compare"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import click
import numpy as np

from ..errors import ThconvError
from ..formats.matrices import describe_shape, same_shape
from ..formats.tables import Unpaired, open_partner, read_table
from ..formats.tables.specifiers import is_specifier
from ..formats.tokens import load_array
from .common.logs import log
from .common.loop import Utterances, with_progress
from .common.options import INPUT, NUMBER, command, flag


class _Difference(NamedTuple):
    size: float  # the largest difference, over the largest magnitude in the reference
    description: str


@command(
    example="thconv compare --tolerance=1e-3 ark:ours.ark 'ark:nnet3-compute final.mdl scp:feats.scp ark:- |'"
)
@click.option(
    "--tolerance",
    type=NUMBER,
    default=1e-4,
    help="The difference to allow, relative to each reference entry's largest value.",
)
@flag("--strict", help="Count an infinity or NaN as a difference even where both have it.")
@click.argument("rspecifier", type=INPUT)
@click.argument("reference", metavar="REFERENCE-RSPECIFIER", type=INPUT)
def main(tolerance: float, strict: bool, rspecifier: str, reference: str) -> int:
    """Check a table against a reference, or one matrix or vector against another.

    The exit status is 0 if keys and shapes agree and, in each entry, max abs(a - b) is at most
    tolerance * max abs(b); 1 if not; and 2 for a fault.
    """
    if tolerance < 0:
        raise click.UsageError(f"--tolerance is {tolerance:g}, but cannot be negative")
    counts, worst = Utterances(), _Difference(0.0, "")
    try:
        for key, found, wanted in _pairs(rspecifier, reference):
            difference = _difference(key, found, wanted, strict)
            worst = max(worst, difference, key=lambda candidate: candidate.size)
            if difference.size <= tolerance:
                counts.done += 1
            else:
                counts.failed += 1
                log.debug(difference.description)
    except Unpaired as error:
        log.error(error.at("the keys differ"))
        return 1

    if counts.failed:
        counts.log_counts()
        log.error(f"{rspecifier} differs from {reference} by more than {tolerance:g}: {worst.description}")
        return 1
    if not counts.done:
        raise ThconvError(f"nothing was compared: {rspecifier} and {reference} have no entries")
    log.info(f"Within {tolerance:g}; at worst, {worst.description}" if worst.size else "All values are equal")
    counts.log_counts()
    return 0


def _pairs(name: str, reference: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    if not is_specifier(name) and not is_specifier(reference):
        yield name, load_array(name, "matrix or vector"), load_array(reference, "matrix or vector")
        return
    with (
        read_table(name, "matrix or vector") as table,
        open_partner(reference, table, "matrix or vector", same_keys=True) as partner,
    ):
        for key, found in with_progress(table):
            yield key, found, partner.take(key)


def _difference(key: str, found: np.ndarray, wanted: np.ndarray, strict: bool) -> _Difference:
    if not same_shape(found, wanted):
        return _Difference(inf, f"{key} is {describe_shape(found.shape)}, not {describe_shape(wanted.shape)}")
    if found.size == 0:
        return _Difference(0.0, "")
    found, wanted = np.atleast_2d(found, wanted)
    errors = np.abs(found.astype(np.float64) - wanted)
    errors[np.isnan(errors)] = inf
    if not strict:
        errors[(found == wanted) | (np.isnan(found) & np.isnan(wanted))] = 0
    row, column = np.unravel_index(errors.argmax(), errors.shape)
    largest = float(np.abs(wanted).max(where=np.isfinite(wanted), initial=0))
    error = float(errors[row, column])
    size = error / largest if largest else (inf if error else 0.0)
    values = f"{found[row, column]:.7g}, not {wanted[row, column]:.7g}"
    return _Difference(
        size, f"{key}, row {row}, column {column} is {values} (off by {size:.3g} of the largest)"
    )
