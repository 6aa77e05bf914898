"""The layers in one precision: all that an engine needs to know, with Lyra's number rules worked out.

Between layers a vector is float32 in every precision. In fixed16 its values are whole numbers that fit
int16: the true values times 2^(fraction bits).
"""

from dataclasses import dataclass
from enum import IntEnum
from numbers import Real

import numpy as np

from ..errors import ThconvError
from .architecture import LAYERS, PRECISIONS, ExponentBits, LayerSpec
from .number_formats import (
    INT16_MAX,
    INT16_MIN,
    ExponentBitsLike,
    fraction_bits,
    round_away,
    to_bfloat16,
)
from .weights import ConditioningWeights, LayerWeights

OUTPUT_FRACTION_BITS = 18  # fixed16 ends in the int32 format that Lyra's GRU reads
INT32_LIMIT = 2.0**31


class Arithmetic(IntEnum):
    """How a layer sums, and how it drops `shift` fraction bits. The numbers are those of lyra.h."""

    FLOAT = 0  # in float32, in any order
    WRAP_TIES_UP = 1  # in an int32 that wraps; add half (wrapping too) and shift right
    WRAP_TIES_AWAY = 2  # in an int32 that wraps; convert to float32 and round away from zero
    ORDERED = 3  # in float32, the bias and then each rounded product by rising column; round away from zero


@dataclass(frozen=True, eq=False)
class Layer:
    spec: LayerSpec
    weights: np.ndarray  # (rows, columns), 0 outside the mask; float32, or int16 in fixed16
    bias: np.ndarray  # (rows,) float32; in fixed16, whole numbers on the scale of the sum
    mask: np.ndarray
    arithmetic: Arithmetic = Arithmetic.FLOAT
    # The rest is for fixed16 alone.
    shift: int = 0
    low: float = -np.inf  # where the shifted sum saturates; 0 is the ReLU
    high: float = np.inf
    skip_scale: float = 1.0  # from the input's format to the output's

    @property
    def input_dim(self) -> int:
        return self.weights.shape[1] // self.spec.taps

    @property
    def output_dim(self) -> int:
        return self.weights.shape[0] // self.spec.upsampling


@dataclass(frozen=True, eq=False)
class Stack:
    precision: str
    layers: tuple[Layer, ...]
    silence_value: float
    input_scale: float = 1.0  # fixed16: features are multiplied by this, rounded away and saturated
    output_scale: float = 1.0  # fixed16: the last layer's whole numbers are multiplied by this


def build_stack(
    weights: ConditioningWeights, precision: str, exponent_bits: ExponentBitsLike, silence_value: float
) -> Stack:
    if precision not in PRECISIONS:
        raise ThconvError(f"precision is {precision!r}, but must be one of {', '.join(PRECISIONS)}")
    if not (isinstance(silence_value, Real) and abs(float(silence_value)) <= float(np.finfo(np.float32).max)):
        raise ThconvError(f"the silence value is {silence_value!r}, but must be a finite float32")
    silence_value = float(np.float32(silence_value))
    bits = weights.exponent_bits(exponent_bits)
    sources = [layer.snapshot() for layer in weights.layers.values()]
    if precision != "fixed16":
        layers = [_float_layer(spec, source, precision) for spec, source in zip(LAYERS, sources, strict=True)]
        return Stack(precision, tuple(layers), silence_value)

    output_fractions = [fraction_bits(following.inputs) for following in bits[1:]] + [OUTPUT_FRACTION_BITS]
    layers = [_fixed_layer(*parts) for parts in zip(LAYERS, sources, bits, output_fractions, strict=True)]
    input_scale = 2.0 ** fraction_bits(bits[0].inputs)
    return Stack(precision, tuple(layers), silence_value, input_scale, 2.0**-OUTPUT_FRACTION_BITS)


def _float_layer(spec: LayerSpec, source: LayerWeights, precision: str) -> Layer:
    weights = source.as_float()
    return Layer(spec, to_bfloat16(weights) if precision == "bfloat16" else weights, source.bias, source.mask)


def _fixed_layer(spec: LayerSpec, source: LayerWeights, bits: ExponentBits, output_fraction: int) -> Layer:
    sum_fraction = fraction_bits(bits.weights) + fraction_bits(bits.inputs)
    shift = sum_fraction - output_fraction
    if shift < 0 and not spec.projection:
        raise ThconvError(
            f"layer {spec.name}: its exponent bits give sums with {sum_fraction} fraction bits, "
            f"but the next layer's input has {output_fraction} and may not have more"
        )

    if not source.is_blocked:
        arithmetic = Arithmetic.ORDERED
    else:
        arithmetic = Arithmetic.WRAP_TIES_AWAY if spec.projection else Arithmetic.WRAP_TIES_UP

    low, high = (-INT32_LIMIT, INT32_LIMIT) if spec is LAYERS[-1] else (INT16_MIN, INT16_MAX)
    if spec.projection:  # the sum was saturated to int32 before it was shifted
        low, high = max(low, -INT32_LIMIT / 2**shift), min(high, INT32_LIMIT / 2**shift)

    # Lyra stores a quarter of each bias, so the two lowest bits are rounded off.
    bias = 4 * round_away(round_away(source.bias, 2.0**sum_fraction).clip(-INT32_LIMIT, INT32_LIMIT), 1 / 4)
    return Layer(
        spec,
        source.as_fixed16(bits.weights),
        bias.astype(np.float32),
        source.mask,
        arithmetic,
        shift,
        low=0 if spec.relu else low,
        high=high,
        skip_scale=2.0 ** (output_fraction - fraction_bits(bits.inputs)),
    )
