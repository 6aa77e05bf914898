"""thconv init"""

import click

from ..formats.streams import open_outputs
from ..formats.tokens import Writer
from ..nnet3.build import NetworkConfig
from ..nnet3.nnet import as_nnet
from ..nnet3.objects import ConvolutionConfig, as_config, load, write_object, wrong_kind
from .common.logs import log
from .common.options import INPUT, OUTPUT, binary_option, command


@command(
    example="""
        thconv init --srand=1 final.config 0.raw
        thconv init --base=final.mdl new_output.config transfer.raw
        thconv init --bias=bias.vec conv.config params.mat
    """
)
@click.option("--srand", type=int, default=0, metavar="N", help="The seed of the random weights.")
@click.option(
    "--base",
    type=INPUT,
    metavar="MODEL-IN",
    help="Add the config's lines to this network; old names are replaced.",
)
@click.option(
    "--bias", "bias_out", type=OUTPUT, metavar="OUT", help="For one convolution: also write a bias vector."
)
@binary_option
@click.argument("config_in", metavar="CONFIG", type=INPUT)
@click.argument("out", type=OUTPUT)
def main(srand: int, base: str | None, bias_out: str | None, binary: bool, config_in: str, out: str) -> None:
    """Make a network with random weights from its config, as nnet3-init does. OUT is a .raw model.

    Given the config of one convolution, which has no input-node or output-node, OUT is that layer's
    matrix of parameters.
    """
    found = NetworkConfig.read(config_in) if base else load(config_in)
    if isinstance(found, NetworkConfig):
        from ..network.creation import create

        if bias_out:
            raise click.UsageError("--bias is for one convolution: a network holds its own biases")
        nnet = create(found, srand, as_nnet(base).as_raw() if base else None)
        write_object(nnet, out, binary)
        log.info(
            f"Initialized a network of {len(nnet.components)} components and {nnet.num_parameters} parameters"
        )
    elif config := as_config(found):
        _init_layer(config, srand, [out, bias_out] if bias_out else [out], binary)
    else:
        raise wrong_kind(config_in, found, "a config, a model or a component")


def _init_layer(config: ConvolutionConfig, srand: int, names: list[str], binary: bool) -> None:
    params, bias = config.initial_weights(srand % 2**64)
    with open_outputs(names) as outputs:
        for output, array in zip(outputs, (params, bias), strict=False):
            Writer(output, binary).write_array(array)
    log.info(f"Initialized {params.shape[0]} x {params.shape[1]} parameters")
