"""thconv export"""

import click

from ..network.limits import MAX_CONTEXT
from ..network.network import read_network
from .common.logs import log
from .common.nnet3_options import output_node_option, warn_of_neighbours
from .common.options import INPUT, NUMBER, OUTPUT, command, flag


@command(
    example="""
        thconv export --frame-subsampling-factor=3 final.mdl final.onnx
        thconv export --xvector --output-node=tdnn6.affine final.raw xvector.onnx
    """
)
@click.option(
    "--frame-subsampling-factor",
    type=click.IntRange(1, MAX_CONTEXT),
    default=1,
    metavar="N",
    help="Give every Nth frame; chain models use 3.",
)
@flag("--xvector", help="Give one vector for each utterance, taken as one chunk.")
@flag("--use-priors", help="Subtract the log priors that a .mdl file holds.")
@click.option("--acoustic-scale", type=NUMBER, default=1.0, help="Then multiply by this.")
@flag("--apply-exp", help="Then exponentiate.")
@output_node_option
@click.argument("model", type=INPUT)
@click.argument("onnx_out", metavar="OUT.onnx", type=OUTPUT)
def main(
    frame_subsampling_factor: int,
    xvector: bool,
    use_priors: bool,
    acoustic_scale: float,
    apply_exp: bool,
    output_node: str,
    model: str,
    onnx_out: str,
) -> None:
    """Write an nnet3 network as an ONNX model, for any batch and length.

    Its inputs are `input` (batch, frames, dim) and perhaps `ivector` (batch, dim). Its `output` is what
    `compute` gives for each utterance taken as one chunk. It needs the extra `onnx`.
    """
    network = read_network(
        model,
        frame_subsampling_factor,
        output_node,
        use_priors=use_priors,
        acoustic_scale=acoustic_scale,
        apply_exp=apply_exp,
    )
    warn_of_neighbours(model, frame_subsampling_factor, None)
    network.export_onnx(onnx_out, xvector=xvector)
    log.info(f"Exported node {output_node}, with {network.output_dim} columns")
