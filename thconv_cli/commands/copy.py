"""thconv copy"""

from typing import Any

import click

from ..errors import located
from ..formats.names import parse_input
from ..nnet3.nnet import Nnet
from ..nnet3.objects import describe, load, write_object
from ..nnet3.parts import PARTS, component_part, part_of
from .common.logs import log
from .common.options import INPUT, NUMBER, OUTPUT, binary_option, command, flag, group


@command(
    example="""
        thconv copy --binary=false final.mdl final.txt
        thconv copy --part=input-indexes-modified conv.plan input.idx
        thconv copy --component=cnn2.conv --part=params final.mdl cnn2.mat
        thconv copy --edits='remove-output-nodes name=output-xent; remove-orphans' final.mdl small.mdl
    """
)
@group(
    "Taking a part",
    click.option(
        "--part", type=click.Choice(PARTS), metavar="PART", help=f"Copy only one of: {', '.join(PARTS)}."
    ),
    click.option("--component", metavar="NAME", help="Take this component of a network."),
    flag("--raw", help="Drop the transition model and the priors of a .mdl file."),
)
@group(
    "Editing a network",
    click.option(
        "--nnet-config",
        type=INPUT,
        metavar="CONFIG",
        help="Add this config's nodes and components to a network, replacing any of the same names.",
    ),
    click.option(
        "--learning-rate",
        type=NUMBER,
        metavar="RATE",
        help="Set the learning rate of each component to this times its learning-rate-factor.",
    ),
    click.option(
        "--scale", type=NUMBER, help="Multiply a network's trainable weights and its counts by this."
    ),
    click.option(
        "--edits-config", type=INPUT, metavar="FILE", help="Apply the edits in this file, one a line."
    ),
    click.option("--edits", metavar="EDIT;...", help="Apply these edits to a network."),
    flag("--prepare-for-test", help="Put a network's batch-norm and dropout components in test mode."),
)
@binary_option
@click.argument("object_in", metavar="OBJECT-IN", type=INPUT)
@click.argument("object_out", metavar="OBJECT-OUT", type=OUTPUT)
def main(
    part: str | None,
    component: str | None,
    raw: bool,
    binary: bool,
    object_in: str,
    object_out: str,
    **options: Any,
) -> None:
    """Copy an object between text and binary, take one part of it, or edit a network.

    The object is a network (.raw or .mdl), component, plan, computation, model, io, index list, matrix
    or vector. A config is copied as its model. A whole network loses nothing, not even as text.

    A network can be changed on the way, as by nnet3-copy and in the order of the options below. These
    are the edits. NAME may hold *, and is * if it is left out.

    \b
      rename-node old-name=OLD new-name=NEW
      set-learning-rate name=NAME learning-rate=RATE
      set-learning-rate-factor name=NAME learning-rate-factor=FACTOR
      set-dropout-proportion name=NAME proportion=P
      convert-to-fixed-affine name=NAME
      remove-output-nodes name=NAME
      remove-orphans, remove-orphan-nodes, remove-orphan-components
    """
    changes = {name: value for name, value in options.items() if value is not None and value is not False}
    found = load(object_in, Nnet.read if component or raw or changes else None)
    if changes:
        from ..network.editing import Changes

        found = Changes(**changes).apply(found, raw)
    elif raw:
        found = found.as_raw()
    with located(parse_input(object_in).shown):
        chosen = component_part(found, component, part) if component else part_of(found, part)
    write_object(chosen, object_out, binary)
    log.info(f"Copied {describe(chosen)}")
