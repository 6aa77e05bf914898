"""thconv copy"""

import click

from ..errors import located
from ..formats.names import parse_input
from ..nnet3.nnet import Nnet
from ..nnet3.objects import describe, load, write_object
from ..nnet3.parts import PARTS, component_part, part_of
from .common.logs import log
from .common.options import INPUT, OUTPUT, binary_option, command, flag


@command(
    example="""
        thconv copy --binary=false final.mdl final.txt
        thconv copy --part=input-indexes-modified conv.plan input.idx
        thconv copy --component=cnn2.conv --part=params final.mdl cnn2.mat
    """
)
@click.option(
    "--part", type=click.Choice(PARTS), metavar="PART", help=f"Copy only one of: {', '.join(PARTS)}."
)
@click.option("--component", metavar="NAME", help="Take this component of a network.")
@flag("--raw", help="Drop the transition model and the priors of a .mdl file.")
@binary_option
@click.argument("object_in", metavar="OBJECT-IN", type=INPUT)
@click.argument("object_out", metavar="OBJECT-OUT", type=OUTPUT)
def main(
    part: str | None, component: str | None, raw: bool, binary: bool, object_in: str, object_out: str
) -> None:
    """Copy an object between text and binary, or take one part of it, as Kaldi would write that.

    The object is a network (.raw or .mdl), component, plan, computation, model, io, index list, matrix
    or vector. A config is copied as its model. A whole network loses nothing, not even as text.
    """
    found = load(object_in, Nnet.read if component or raw else None)
    if raw:
        found = found.as_raw()
    with located(parse_input(object_in).shown):
        chosen = component_part(found, component, part) if component else part_of(found, part)
    write_object(chosen, object_out, binary)
    log.info(f"Copied {describe(chosen)}")
