"""The LAYER and PARAMS arguments that `forward` and `backward` share, and the options that go with them."""

import click
import numpy as np

from ...backends import get_backend
from ...errors import ThconvError, located
from ...formats.names import parse_input
from ...formats.tokens import load_array
from ...layer.convolution import as_shape
from ...layer.frames import EDGES, FrameRows
from ...layer.layer import Layer
from ...layer.rows import GridRows, ListedRows
from ...nnet3.objects import as_config, describe, load, wrong_kind
from ...plan.computation import ConvolutionComputation
from ...plan.plan import Plan
from ...walk import Skip
from .logs import log
from .options import BackendOptions, group

row_options = group(
    "Rows and edges",
    click.option(
        "--row-order",
        type=click.Choice(("listed", "grid")),
        default="listed",
        help="With a plan: rows follow the lists given to `compile`, or Kaldi's grid, blanks included.",
    ),
    click.option(
        "--edges",
        type=click.Choice(EDGES),
        default="repeat",
        help="With a model: extend an utterance by its end frames or by zeros, or drop outputs.",
    ),
    click.option(
        "--frame-subsampling-factor",
        type=click.IntRange(min=1),
        default=1,
        metavar="S",
        help="With a model or a network: the outputs are at t = 0, S, 2S and so on.",
    ),
)


def load_rows(rxfilename: str, row_order: str, edges: str, frame_subsampling_factor: int) -> GridRows:
    """What a LAYER argument says that the rows are."""
    found = load(rxfilename)
    config = as_config(found)
    if not (config or isinstance(found, Plan | ConvolutionComputation)):
        raise wrong_kind(rxfilename, found, "a plan, a computation, a config, a model or a component")
    with located(parse_input(rxfilename).shown):
        if config:
            if row_order == "grid":
                raise ThconvError(f"--row-order=grid needs a plan or a computation, not {describe(found)}")
            return FrameRows(config.model, edges, frame_subsampling_factor, config.max_memory_mb)
        if (edges, frame_subsampling_factor) != ("repeat", 1):
            raise ThconvError(
                f"--edges and --frame-subsampling-factor need a model; {describe(found)} has its times fixed"
            )
        if isinstance(found, Plan):
            return GridRows(found.computation) if row_order == "grid" else ListedRows(found)
        if row_order != "grid":
            raise ThconvError(
                "this is a bare computation with no index lists, or a plan that was cut short; "
                "give --row-order=grid if the matrices are in Kaldi's grid order"
            )
        return GridRows(found)


def load_layer(
    rows: GridRows,
    params_in: str,
    options: BackendOptions,
    bias_in: str | None = None,
    precision: str = "float",
) -> Layer:
    computation = rows.computation
    # One filter typed as `[ 1 2 1 ]` looks like a vector, and `copy` and `sum` write it as one.
    params = np.atleast_2d(load_array(params_in, "matrix or vector"))
    as_shape(f"the parameter matrix in {parse_input(params_in).shown}", params, computation.params_shape)
    bias = load_array(bias_in, "vector") if bias_in else None
    if bias_in and bias is not None and len(bias) != computation.num_filters_out:
        raise ThconvError(
            f"the bias in {parse_input(bias_in).shown} has {len(bias)} entries, "
            f"but must have {computation.num_filters_out}, one for each output filter"
        )
    backend = get_backend(**options, precision=precision)
    log.info(f"Backend: {backend.description}")
    return Layer(rows, params, backend, bias)


def values_a_row(rows: GridRows) -> int:
    return rows.computation.input_dim + rows.computation.output_dim


def check_or_skip(rows: GridRows, x: np.ndarray) -> None:
    rows.check_input(x)
    if rows.output_shape(len(x))[0] == 0:
        raise Skip(f"its {len(x)} frames are too few for any output under --edges=valid")
