"""Options that say how to read a Lyra stack, which `condition` and `inspect` share."""

from typing import Any

import click

from ...errors import ThconvError
from ...lyra.architecture import PRECISIONS
from ...lyra.number_formats import exponent_bits_by_layer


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


precision_option = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="float",
    help="The number format; bfloat16 is for Lyra alone.",
)
exponent_bits_option = click.option(
    "--exponent-bits",
    type=_ExponentBits(),
    help="For fixed16: one number for all, or 18 with commas: weights then inputs, layer by layer. "
    "The default is what the folder states, or else Lyra's.",
)
