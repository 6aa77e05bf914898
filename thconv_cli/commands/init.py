"""thconv init"""

import click

from ..formats.streams import open_outputs
from ..formats.tokens import Writer
from ..nnet3.objects import load_config
from .common.logs import log
from .common.options import INPUT, OUTPUT, binary_option, command


@command(example="thconv init --srand=1 --bias=bias.vec conv.config params.mat")
@click.option("--srand", type=int, default=0, metavar="N", help="The seed.")
@click.option("--bias", "bias_out", type=OUTPUT, metavar="OUT", help="Also write a bias vector.")
@binary_option
@click.argument("config_in", metavar="CONFIG", type=INPUT)
@click.argument("params_out", metavar="PARAMS-OUT", type=OUTPUT)
def main(srand: int, bias_out: str | None, binary: bool, config_in: str, params_out: str) -> None:
    """Make random parameters for a convolution, by its config's param-stddev, bias-stddev and init-unit."""
    params, bias = load_config(config_in).initial_weights(srand % 2**64)
    with open_outputs([params_out, bias_out] if bias_out else [params_out]) as outputs:
        for output, array in zip(outputs, (params, bias), strict=False):
            Writer(output, binary).write_array(array)
    log.info(f"Initialized {params.shape[0]} x {params.shape[1]} parameters")
