"""thconv copy"""

import click

from ..errors import located
from ..formats.names import parse_input
from ..plan.objects import describe, load, write_object
from ..plan.parts import PARTS, part_of
from .base import INPUT, OUTPUT, binary_option, command
from .logs import log


@command(
    example="""
        thconv copy --binary=false conv.plan -
        thconv copy --part=input-indexes-modified conv.plan input.idx
    """
)
@click.option(
    "--part", type=click.Choice(PARTS), metavar="PART", help=f"Copy only one of: {', '.join(PARTS)}."
)
@binary_option
@click.argument("object_in", metavar="OBJECT-IN", type=INPUT)
@click.argument("object_out", metavar="OBJECT-OUT", type=OUTPUT)
def main(part: str | None, binary: bool, object_in: str, object_out: str) -> None:
    """Copy an object between text and binary, or take one part of it, as Kaldi would write that.

    The object is a plan, computation, model, io, component, index list, matrix or vector. A config is
    copied as its model.
    """
    found = load(object_in)
    with located(parse_input(object_in).shown):
        chosen = part_of(found, part)
    write_object(chosen, object_out, binary)
    log.info(f"Copied {describe(chosen)}")
