"""thconv backward"""

from contextlib import ExitStack
from itertools import zip_longest

import click
import numpy as np

from ..formats.streams import open_outputs
from ..formats.tables import open_partner, read_table, write_table
from ..formats.tokens import Writer
from ..layer.convolution import as_shape
from ..walk import Work
from .common.layer_options import check_or_skip, load_layer, load_rows, row_options, values_a_row
from .common.loop import Utterances
from .common.options import (
    INPUT,
    NUMBER,
    OUTPUT,
    ComputeOptions,
    binary_option,
    command,
    compute_options,
    strict_option,
)

_Derivatives = tuple[np.ndarray | None, ...]  # by the input, the parameters and the bias


@command(
    example="""
        thconv backward --input-deriv=ark:dx.ark --params-deriv=dw.mat conv.plan w.mat ark:x.ark ark:dy.ark
    """
)
@click.option("--input-deriv", type=OUTPUT, metavar="WSPECIFIER", help="Write the derivative by each input.")
@click.option("--params-deriv", type=OUTPUT, metavar="OUT", help="Write the derivative by the parameters.")
@click.option("--bias-deriv", type=OUTPUT, metavar="OUT", help="Write the derivative by the bias.")
@click.option("--alpha", type=NUMBER, default=1.0, help="Scale the parameter and bias derivatives.")
@row_options
@binary_option
@strict_option
@compute_options
@click.argument("layer_in", metavar="LAYER", type=INPUT)
@click.argument("params_in", metavar="PARAMS", type=INPUT)
@click.argument("rspecifier", metavar="INPUT-RSPECIFIER", type=INPUT)
@click.argument("deriv_rspecifier", metavar="OUTPUT-DERIV-RSPECIFIER", type=INPUT)
def main(
    input_deriv: str | None,
    params_deriv: str | None,
    bias_deriv: str | None,
    alpha: float,
    row_order: str,
    edges: str,
    frame_subsampling_factor: int,
    binary: bool,
    strict: bool,
    options: ComputeOptions,
    layer_in: str,
    params_in: str,
    rspecifier: str,
    deriv_rspecifier: str,
) -> None:
    """Compute a convolution's derivatives: the exact adjoint of `forward` with the same options.

    Only what is asked for is computed. The parameter and bias derivatives are summed over the table.
    """
    if not (input_deriv or params_deriv or bias_deriv):
        raise click.UsageError("nothing to do: give --input-deriv, --params-deriv or --bias-deriv")
    rows = load_rows(layer_in, row_order, edges, frame_subsampling_factor)
    layer = load_layer(rows, params_in, options)
    params_total = np.zeros(rows.computation.params_shape)
    bias_total = np.zeros(rows.computation.num_filters_out)
    totals = [(params_deriv, params_total), (bias_deriv, bias_total)]
    wanted = [(name, total) for name, total in totals if name]

    with Utterances(strict) as loop, read_table(rspecifier) as inputs, ExitStack() as closer:
        # All outputs are opened first, so that a bad name is found before the work and not after it.
        output_derivs = closer.enter_context(open_partner(deriv_rspecifier, inputs))
        total_files = closer.enter_context(open_outputs([name for name, _ in wanted]))
        input_derivs = closer.enter_context(write_table(input_deriv)) if input_deriv else None

        def pair(key: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            check_or_skip(rows, x)
            dy = output_derivs.take(key)
            as_shape(f"the output derivative in {deriv_rspecifier}", dy, rows.output_shape(len(x)))
            return x, rows.output_to_grid(dy)

        def differentiate(pairs: list[tuple[np.ndarray, np.ndarray]]) -> list[_Derivatives]:
            xs, dy_grids = zip(*pairs, strict=True)
            dxs = layer.input_derivs(dy_grids, xs) if input_deriv else []
            dws = layer.params_derivs(xs, dy_grids) if params_deriv else []
            dbs = [layer.bias_deriv(dy_grid) if bias_deriv else None for dy_grid in dy_grids]
            return list(zip_longest(dxs, dws, dbs))

        def store(key: str, derivatives: _Derivatives) -> None:
            dx, *terms = derivatives
            if input_derivs and dx is not None:
                input_derivs.write(key, dx)
            for (_, total), term in zip(totals, terms, strict=True):
                if term is not None:
                    total += term

        loop.store(inputs, Work(layer.backend.batching, pair, differentiate, values_a_row(rows)), store)
        for output, (_, total) in zip(total_files, wanted, strict=True):
            Writer(output, binary).write_array(loop.checked((alpha * total).astype(np.float32)))
