"""thconv copy"""

import click

from ..errors import ThconvError, located
from ..formats.names import parse_input
from ..formats.tokens import Reader, open_writer
from ..network.parts import component_part
from ..nnet3.components import Component
from ..nnet3.nnet import FIRST_TOKENS, Nnet
from ..nnet3.objects import Object, describe, load, read_any, write_object
from ..nnet3.parts import PARTS, part_of
from .common.logs import log
from .common.options import INPUT, OUTPUT, binary_option, command


@command(
    example="""
        thconv copy --binary=false conv.plan -
        thconv copy --part=input-indexes-modified conv.plan input.idx
        thconv copy --component=cnn2.conv --part=params final.mdl cnn2.mat
    """
)
@click.option(
    "--part", type=click.Choice(PARTS), metavar="PART", help=f"Copy only one of: {', '.join(PARTS)}."
)
@click.option("--component", metavar="NAME", help="Take this component of a network.")
@binary_option
@click.argument("object_in", metavar="OBJECT-IN", type=INPUT)
@click.argument("object_out", metavar="OBJECT-OUT", type=OUTPUT)
def main(part: str | None, component: str | None, binary: bool, object_in: str, object_out: str) -> None:
    """Copy an object between text and binary, or take one part of it, as Kaldi would write that.

    The object is a plan, computation, model, io, component, index list, matrix or vector. A config is
    copied as its model. With --component it is a network, .raw or .mdl, and that component is taken.
    """
    found = load(object_in, Nnet.read if component else _read_all_but_network)
    with located(parse_input(object_in).shown):
        chosen = component_part(found, component, part) if component else part_of(found, part)
    if isinstance(chosen, Component):
        with open_writer(object_out, binary) as writer:
            chosen.write(writer)
        log.info(f"Copied a {chosen.type}")
    else:
        write_object(chosen, object_out, binary)
        log.info(f"Copied {describe(chosen)}")


def _read_all_but_network(reader: Reader) -> Object:
    if reader.peek_token() in FIRST_TOKENS:
        raise ThconvError(f"{reader.name} holds a network: name one of its layers with --component")
    return read_any(reader)
