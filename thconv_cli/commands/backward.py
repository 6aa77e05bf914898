"""thconv backward"""

from contextlib import ExitStack
from functools import cache
from itertools import zip_longest
from typing import Any

import click
import numpy as np
from click.core import ParameterSource

from ..errors import ThconvError
from ..formats.streams import open_outputs
from ..formats.tables import open_partner, read_table, write_table
from ..formats.tokens import Writer
from ..layer.convolution import as_shape
from ..nnet3.nnet import Nnet
from ..nnet3.objects import describe, load
from ..walk import Work
from .common.layer_options import check_or_skip, load_layer, load_rows, row_options, values_a_row
from .common.logs import log
from .common.loop import Utterances
from .common.options import (
    INPUT,
    NUMBER,
    OUTPUT,
    BackendOptions,
    binary_option,
    command,
    compute_options,
    group,
    strict_option,
)

_Derivatives = tuple[np.ndarray | None, ...]  # by the input, the parameters and the bias
_FOR_A_LAYER = ("bias_deriv", "row_order", "edges")
_FOR_A_NETWORK = ("output_node", "ivectors", "utt2spk")


@command(
    example="""
        thconv backward --input-deriv=ark:dx.ark --params-deriv=dw.mat conv.plan w.mat ark:x.ark ark:dy.ark
        thconv backward --params-deriv=deriv.mdl final.mdl scp:feats.scp ark:dy.ark
    """
)
@group(
    "What to compute",
    click.option(
        "--input-deriv", type=OUTPUT, metavar="WSPECIFIER", help="Write the derivative by each input."
    ),
    click.option(
        "--params-deriv", type=OUTPUT, metavar="OUT", help="Write the derivative by the parameters."
    ),
    click.option(
        "--bias-deriv", type=OUTPUT, metavar="OUT", help="For a layer: write the derivative by the bias."
    ),
    click.option("--alpha", type=NUMBER, default=1.0, help="Scale the parameter and bias derivatives."),
)
@row_options
@group(
    "For a network",
    click.option(
        "--output-node",
        default="output",
        metavar="NAME",
        help="The node whose derivatives OUTPUT-DERIV-RSPECIFIER holds.",
    ),
    click.option(
        "--ivectors",
        type=INPUT,
        metavar="RSPECIFIER",
        help="A table with an i-vector for each utterance or speaker.",
    ),
    click.option(
        "--utt2spk",
        type=INPUT,
        metavar="RSPECIFIER",
        help="A table of each utterance's speaker, by which --ivectors is then looked up.",
    ),
)
@binary_option
@strict_option
@compute_options
@click.argument(
    "names", metavar="{LAYER PARAMS | NETWORK} INPUT-RSPECIFIER OUTPUT-DERIV-RSPECIFIER", type=INPUT, nargs=-1
)
def main(names: tuple[str, ...], **given: Any) -> None:
    """Compute derivatives: the exact adjoint of `forward` for a layer, or of `compute` for a network.

    Only what is asked for is computed. The parameter and bias derivatives are summed over the table.

    A network takes each utterance as one chunk, and needs torch. Its --params-deriv is a network of the same
    structure, so `thconv sum --scales=1,EPS NETWORK DERIV NEW` takes a step along the gradient.
    """
    if len(names) not in (3, 4):
        raise click.UsageError(
            f"expected 4 arguments for a layer or 3 for a network, but there are {len(names)}"
        )
    if not (given["input_deriv"] or given["params_deriv"] or given["bias_deriv"]):
        raise click.UsageError("nothing to do: give --input-deriv, --params-deriv or --bias-deriv")
    is_layer = len(names) == 4
    for name in _FOR_A_NETWORK if is_layer else _FOR_A_LAYER:
        if (
            given.pop(name)
            and click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT
        ):
            kind = "a network, which takes 3 arguments" if is_layer else "a layer, which takes 4 arguments"
            raise click.UsageError(f"--{name.replace('_', '-')} is for {kind}")
    (_through_a_layer if is_layer else _through_a_network)(*names, **given)


def _through_a_network(
    model: str,
    rspecifier: str,
    deriv_rspecifier: str,
    *,
    input_deriv: str | None,
    params_deriv: str | None,
    alpha: float,
    frame_subsampling_factor: int,
    output_node: str,
    ivectors: str | None,
    utt2spk: str | None,
    binary: bool,
    strict: bool,
    options: BackendOptions,
) -> None:
    from ..network.network import read_network
    from .common.nnet3_options import check_neighbours, open_ivectors

    if not isinstance(nnet := load(model), Nnet):
        raise click.UsageError(
            f"{model} holds {describe(nnet)}, not a network; a layer is followed by its PARAMS"
        )
    from ..network.training.derivatives import Derivatives

    network = read_network(nnet, frame_subsampling_factor, output_node, **options)
    if bool(ivectors) != bool(network.ivector_dim):
        problem = "takes no i-vectors: leave out" if ivectors else "needs i-vectors: give"
        raise ThconvError(f"{nnet.name} {problem} --ivectors")
    module = network.to_torch(allow_tf32=options["allow_tf32"])
    derivatives = Derivatives(module, network.backend, bool(input_deriv), bool(params_deriv))
    log.info(f"Backend: {network.backend.description}")
    check_neighbours(model, frame_subsampling_factor, ivectors)

    with Utterances(strict) as loop, read_table(rspecifier) as inputs, ExitStack() as closer:
        tables = open_ivectors(closer, ivectors, utt2spk, None, 0)
        output_derivs = closer.enter_context(open_partner(deriv_rspecifier, inputs))
        total_files = closer.enter_context(open_outputs([params_deriv] if params_deriv else []))
        # The table is opened for its first entry, so that inputs of the wrong shape leave no file.
        input_derivs = cache(lambda name: closer.enter_context(write_table(name)))

        def differentiate(key: str, feats: np.ndarray) -> None:
            dx = derivatives.add(feats, tables.vector(key), output_derivs.take(key))
            if dx is not None:
                input_derivs(input_deriv).write(key, loop.checked(dx))

        loop.run(inputs, differentiate)
        for output in total_files:
            derivatives.as_network(alpha).write(Writer(output, binary))


def _through_a_layer(
    layer_in: str,
    params_in: str,
    rspecifier: str,
    deriv_rspecifier: str,
    *,
    input_deriv: str | None,
    params_deriv: str | None,
    bias_deriv: str | None,
    alpha: float,
    row_order: str,
    edges: str,
    frame_subsampling_factor: int,
    binary: bool,
    strict: bool,
    options: BackendOptions,
) -> None:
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
