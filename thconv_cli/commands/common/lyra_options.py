"""Options that say how to read a Lyra stack, which `condition` and `inspect` share."""

from typing import Any

import click

from ...errors import ThconvError
from ...lyra.architecture import PRECISIONS
from ...lyra.number_formats import exponent_bits_by_layer
from .options import group


class _ExponentBits(click.ParamType):
    name = "N"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[int] | None:
        if not value.strip():
            return None
        numbers = [click.INT.convert(word, param, ctx) for word in value.replace(",", " ").split()]
        try:
            exponent_bits_by_layer(numbers)
        except ThconvError as error:
            self.fail(str(error), param, ctx)
        return numbers


number_format_options = group(
    "Number format",
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="float",
        help="The number format of the products; only a Lyra stack has bfloat16.",
    ),
    click.option(
        "--exponent-bits",
        type=_ExponentBits(),
        help="For a Lyra stack in fixed16: one number for all layers, or 18 with commas, for the weights "
        "and then the inputs of each layer. The default is what the folder states, or else Lyra's.",
    ),
)
