"""The facts of a Lyra conditioning stack."""

from dataclasses import dataclass
from itertools import accumulate

from ..lyra.architecture import BLOCK, LAYERS, LEFT_CONTEXT, VECTORS_PER_FRAME, LayerSpec
from ..lyra.conditioning import Conditioning
from ..lyra.files import Folder, stored_exponent_bits
from ..lyra.number_formats import ExponentBitsLike
from ..lyra.weights import LayerWeights
from .profile import Profile


@dataclass(frozen=True)
class StackLayerFacts:
    name: str
    operation: str
    shape: tuple[int, int]
    time_offsets: list[int]
    upsampling: int
    left_context: int
    right_context: int
    left_reach: int
    right_reach: int
    num_weights: int  # those that the mask keeps
    density: float
    block_pattern: str
    weight_exponent_bits: int
    input_exponent_bits: int
    stored_exponent_bits: int | None
    multiply_adds: int


@dataclass(frozen=True)
class StackFacts:
    kind: str
    prefix: str
    precision: str
    input_dim: int
    output_dim: int
    vectors_per_frame: int
    left_context: int
    right_context: int
    receptive_field: int
    num_parameters: int
    density: float
    multiply_adds: int
    backend: str
    layers: list[StackLayerFacts]
    warnings: list[str]
    profile: Profile | None


def stack_facts(
    stack: Conditioning,
    folder: Folder,
    prefix: str,
    exponent_bits: ExponentBitsLike = None,
    profile: Profile | None = None,
) -> StackFacts:
    """The other arguments are those that `stack` was loaded with."""
    weights, costs = stack.weights.layers, stack.weights.multiply_adds()
    layers = [
        StackLayerFacts(
            name=spec.name,
            operation=_operation(spec),
            shape=weights[spec.name].mask.shape,
            time_offsets=list(range(-spec.history, 1, spec.dilation)),
            upsampling=spec.upsampling,
            left_context=left_context,
            right_context=0,
            left_reach=left_context,
            right_reach=0,
            num_weights=weights[spec.name].num_kept,
            density=weights[spec.name].density,
            block_pattern=_block_pattern(weights[spec.name]),
            weight_exponent_bits=bits.weights,
            input_exponent_bits=bits.inputs,
            stored_exponent_bits=stored_bits,
            multiply_adds=costs[spec.name],
        )
        for spec, left_context, bits, stored_bits in zip(
            LAYERS,
            accumulate(spec.history for spec in LAYERS),
            stack.weights.exponent_bits(exponent_bits),
            stored_exponent_bits(folder, prefix),
            strict=True,
        )
    ]
    num_kept = sum(layer.num_weights for layer in layers)
    return StackFacts(
        kind="lyra",
        prefix=prefix,
        precision=stack.precision,
        input_dim=stack.input_dim,
        output_dim=stack.output_dim,
        vectors_per_frame=VECTORS_PER_FRAME,
        left_context=LEFT_CONTEXT,
        right_context=0,
        receptive_field=LEFT_CONTEXT + 1,
        num_parameters=num_kept + sum(layer.bias.size for layer in weights.values()),
        density=num_kept / sum(layer.mask.size for layer in weights.values()),
        multiply_adds=sum(costs.values()),
        backend=stack.backend.description,
        layers=layers,
        warnings=_warnings(layers),
        profile=profile,
    )


def _operation(spec: LayerSpec) -> str:
    if spec.taps > 1:
        return "dilated" if spec.skip else "conv1d"
    return "transpose" if spec.upsampling > 1 else "projection"


def _block_pattern(layer: LayerWeights) -> str:
    if layer.density == 1:
        return "dense"
    return f"{BLOCK}x{BLOCK}" if layer.is_blocked else "unstructured"


def _warnings(layers: list[StackLayerFacts]) -> list[str]:
    if all(layer.stored_exponent_bits in (None, layer.weight_exponent_bits) for layer in layers):
        return []
    return ["the fixed16 weights were stored with other exponent bits: fixed16 needs --exponent-bits"]
