"""bfloat16 and fixed16, as Lyra defines them."""

from collections.abc import Sequence
from numbers import Integral
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ThconvError
from .architecture import LAYERS, ExponentBits

INT16_MIN, INT16_MAX = -(2**15), 2**15 - 1
MAX_EXPONENT_BITS = 15

ExponentBitsLike: TypeAlias = int | Sequence[int] | None


def to_bfloat16(values: np.ndarray) -> np.ndarray:
    """float32 values with their low 16 bits cleared. Lyra cuts them off; it does not round."""
    return (values.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


def fraction_bits(exponent_bits: int) -> int:
    return MAX_EXPONENT_BITS - exponent_bits


def round_away(values: ArrayLike, scale: float = 1.0) -> np.ndarray:
    """The whole numbers nearest to values * scale, ties away from zero, as float64."""
    scaled = np.asarray(values, dtype=np.float64) * scale
    return np.trunc(scaled + np.copysign(0.5, scaled)) + 0.0  # the last term turns -0.0 into 0.0


def to_fixed16(values: ArrayLike, scale: float = 1.0) -> np.ndarray:
    """values * scale, rounded away and saturated."""
    return round_away(values, scale).clip(INT16_MIN, INT16_MAX).astype(np.int16)


def exponent_bits_by_layer(exponent_bits: ExponentBitsLike) -> list[ExponentBits]:
    """Spell out None (Lyra's own), one number for all, or 18: weights then inputs, layer by layer."""
    if exponent_bits is None:
        return [layer.exponent_bits for layer in LAYERS]
    numbers = np.ravel(np.array(exponent_bits, dtype=object)).tolist()
    for number in numbers:
        if not isinstance(number, Integral) or not 0 <= int(number) <= MAX_EXPONENT_BITS:
            raise ThconvError(
                f"exponent bits must be whole numbers from 0 to {MAX_EXPONENT_BITS}, but one is {number!r}"
            )
    if len(numbers) == 1:
        numbers *= 2 * len(LAYERS)
    if len(numbers) != 2 * len(LAYERS):
        raise ThconvError(
            f"found {len(numbers)} exponent bits, but wanted one number for all or {2 * len(LAYERS)}: "
            "weights then inputs, layer by layer"
        )
    return [ExponentBits(int(weights), int(inputs)) for weights, inputs in np.reshape(numbers, (-1, 2))]
