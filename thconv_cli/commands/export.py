"""thconv export"""

import click

from ..network.compiled.model import NetworkOptions
from ..network.network import read_network
from .common.logs import log
from .common.nnet3_options import check_neighbours, network_options
from .common.options import INPUT, OUTPUT, command, flag


@command(
    example="""
        thconv export --frame-subsampling-factor=3 final.mdl final.onnx
        thconv export --xvector --output-node=tdnn6.affine final.raw xvector.onnx
    """
)
@flag("--xvector", help="Give one vector for each utterance, taken as one chunk.")
@network_options()
@click.argument("model", type=INPUT)
@click.argument("onnx_out", metavar="OUT.onnx", type=OUTPUT)
def main(xvector: bool, network: NetworkOptions, model: str, onnx_out: str) -> None:
    """Write an nnet3 network as an ONNX model, for any batch and length.

    Its inputs are `input` (batch, frames, dim) and perhaps `ivector` (batch, dim). Its `output` is what
    `compute` gives for each utterance taken as one chunk. It needs the extra `onnx`.
    """
    loaded = read_network(model, **network)
    check_neighbours(model, loaded.frame_subsampling_factor)
    loaded.export_onnx(onnx_out, xvector=xvector)
    log.info(f"Exported node {loaded.output_node}, with {loaded.output_dim} columns")
