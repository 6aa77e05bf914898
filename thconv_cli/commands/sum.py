"""thconv sum"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain

import click
import numpy as np

from ..errors import ThconvError
from ..formats.matrices import describe_shape, read_array, same_shape
from ..formats.streams import open_output
from ..formats.tables import open_partner, read_table, write_table
from ..formats.tables.specifiers import is_specifier
from ..formats.tokens import Reader, load_array, load_one, save_array
from ..nnet3.nnet import FIRST_TOKENS, Nnet, as_nnet
from ..nnet3.objects import write_object
from ..nnet3.sums import weighted_sum
from .common.logs import log
from .common.loop import Utterances
from .common.options import INPUT, NUMBER, OUTPUT, binary_option, command, strict_option


@command(
    example="""
        thconv sum --scales=1,-0.01 params.mat deriv.mat new_params.mat
        thconv sum --scales=1,-1 ark:output.ark scp:targets.scp ark:error.ark
        thconv sum --scales=0.5,0.5 10.mdl 11.mdl average.mdl
    """
)
@click.option("--scales", metavar="A,B,...", help="A weight for each input.  [default: all 1]")
@click.option("--totals", type=OUTPUT, help="Write the sum of squares and the number of elements, as text.")
@binary_option
@strict_option
@click.argument("inputs", metavar="IN...", type=INPUT, nargs=-1, required=True)
@click.argument("out", type=OUTPUT)
def main(
    scales: str | None, totals: str | None, binary: bool, strict: bool, inputs: tuple[str, ...], out: str
) -> None:
    """Add single matrices, vectors or networks, or add tables key by key, with weights.

    The first table drives. Other archives must have its keys in its order; scp and HDF5 tables are
    looked up. The log gives the result's sum of squares and its number of elements.

    Networks must have one structure. Their trainable weights and their statistics are summed, as by
    nnet3-average, and all else is the first network's. The weights are used as given, not divided by
    their sum.
    """
    weights = [NUMBER(text) for text in scales.split(",")] if scales else [1.0] * len(inputs)
    if len(weights) != len(inputs):
        raise click.UsageError(f"--scales has {len(weights)} values, but there are {len(inputs)} inputs")
    tables = [name for name in (*inputs, out) if is_specifier(name)]
    files = [name for name in (*inputs, out) if not is_specifier(name)]
    if tables and files:
        raise click.UsageError(f"{tables[0]} is a table, but {files[0]} is a single file; all must be alike")

    adder = _Adder(inputs, weights)
    if tables:
        _add_tables(adder, out, strict)
    else:
        if isinstance(first := load_one(inputs[0], _read_term), Nnet):
            write_object(adder.add_networks(first), out, binary)
        else:
            total = adder.add([first, *(load_array(name, "matrix or vector") for name in inputs[1:])])
            save_array(Utterances(strict).checked(total), out, binary)
        adder.log_totals()
    if totals:
        with open_output(totals) as output:
            output.write(f"{adder.sum_of_squares!r} {adder.num_elements}\n".encode())


def _read_term(reader: Reader) -> Nnet | np.ndarray:
    return (
        Nnet.read(reader) if reader.peek_token() in FIRST_TOKENS else read_array(reader, "matrix or vector")
    )


@dataclass
class _Adder:
    """Adds one array from each input, in float64, and keeps totals over its results."""

    names: Sequence[str]
    weights: Sequence[float]
    sum_of_squares: float = 0.0
    num_elements: int = 0

    def add(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        total = np.zeros(max((array.shape for array in arrays), key=len))
        for name, weight, array in zip(self.names, self.weights, arrays, strict=True):
            if not same_shape(array, arrays[0]):
                found, wanted = describe_shape(array.shape), describe_shape(arrays[0].shape)
                raise ThconvError(f"{name} has {found}, but {self.names[0]} has {wanted}")
            total += np.multiply(array, weight, dtype=np.float64)
        self._count(total)
        return total.astype(np.float32)

    def add_networks(self, first: Nnet) -> Nnet:
        total = weighted_sum(zip(self.weights, chain([first], map(as_nnet, self.names[1:])), strict=True))
        for component in total.components.values():
            for array in component.parameters.values():
                self._count(array.astype(np.float64))
        return total

    def _count(self, total: np.ndarray) -> None:
        self.sum_of_squares += float(np.vdot(total, total))
        self.num_elements += total.size

    def log_totals(self) -> None:
        log.info(f"Sum of squares is {self.sum_of_squares:.9g} over {self.num_elements} elements")


def _add_tables(adder: _Adder, wspecifier: str, strict: bool) -> None:
    with Utterances(strict) as loop, ExitStack() as closer:
        first = closer.enter_context(read_table(adder.names[0], "matrix or vector"))
        others = [
            closer.enter_context(open_partner(name, first, "matrix or vector")) for name in adder.names[1:]
        ]
        output = closer.enter_context(write_table(wspecifier))

        def add_entry(key: str, array: np.ndarray) -> None:
            output.write(key, loop.checked(adder.add([array, *(other.take(key) for other in others)])))

        loop.run(first, add_entry)
        adder.log_totals()
