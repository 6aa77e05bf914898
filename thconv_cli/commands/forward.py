"""thconv forward"""

import click
import numpy as np

from ..walk import Work
from .common.layer_options import check_or_skip, load_layer, load_rows, row_options, values_a_row
from .common.loop import map_table
from .common.options import (
    INPUT,
    OUTPUT,
    BackendOptions,
    command,
    compute_options,
    precision_option,
    strict_option,
)


@command(
    example="""
        thconv forward --bias=bias.vec conv.config params.mat scp:feats.scp ark:out.ark
        thconv forward --row-order=grid conv.plan params.mat ark:grid_input.ark ark,t:-
    """
)
@click.option(
    "--bias",
    type=INPUT,
    metavar="VECTOR",
    help="A vector with an entry for each filter, to add at every height.",
)
@row_options
@strict_option
@precision_option
@compute_options
@click.argument("layer_in", metavar="LAYER", type=INPUT)
@click.argument("params_in", metavar="PARAMS", type=INPUT)
@click.argument("rspecifier", metavar="INPUT-RSPECIFIER", type=INPUT)
@click.argument("wspecifier", metavar="OUTPUT-WSPECIFIER", type=OUTPUT)
def main(
    bias: str | None,
    row_order: str,
    edges: str,
    frame_subsampling_factor: int,
    strict: bool,
    precision: str,
    options: BackendOptions,
    layer_in: str,
    params_in: str,
    rspecifier: str,
    wspecifier: str,
) -> None:
    """Run one convolution over each matrix of a table.

    If LAYER is a config, a model or a component, a matrix holds the frames of an utterance of any length.
    If it is a plan, a matrix has a row for each index of the list that the plan was compiled for.
    """
    rows = load_rows(layer_in, row_order, edges, frame_subsampling_factor)
    layer = load_layer(rows, params_in, options, bias, precision)

    def checked(key: str, x: np.ndarray) -> np.ndarray:
        check_or_skip(rows, x)
        return x

    work = Work(layer.backend.batching, checked, layer.forward_all, values_a_row(rows))
    map_table(rspecifier, wspecifier, work, strict=strict)
