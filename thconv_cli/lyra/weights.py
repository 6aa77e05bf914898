"""The weights of a stack: checked arrays, with sizes that fit one another."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import as_float32, as_real
from ..errors import Option, ThconvError
from .architecture import BLOCK, DEFAULT_PREFIX, LAYERS, ExponentBits, layer_shapes
from .files import Folder, check_prefix, read_exponent_bits, read_layer, stored_exponent_bits, write_stack
from .number_formats import ExponentBitsLike, exponent_bits_by_layer, fraction_bits, to_fixed16


@dataclass(frozen=True, eq=False)
class LayerWeights:
    """The arrays may be edited in place. What uses them takes a `snapshot` first."""

    name: str
    weights: np.ndarray  # (rows, columns); float32, or int16 if in fixed16 already
    bias: np.ndarray  # (rows,) float32
    mask: np.ndarray  # (rows, columns) bool

    @classmethod
    def from_arrays(
        cls, name: str, weights: ArrayLike, bias: ArrayLike, mask: ArrayLike | None = None
    ) -> Self:
        """Checked copies of the arrays. With no mask, the weights that are not 0 are kept."""
        weights = as_real(f"layer {name}: the weights", weights)
        bias = as_float32(f"layer {name}: the bias", bias).copy()
        mask = as_real(f"layer {name}: the mask", weights if mask is None else mask) != 0
        if weights.ndim != 2 or not weights.size:
            raise ThconvError(f"layer {name}: the weights have shape {weights.shape}, but must be a matrix")
        for what, shape, wanted in (
            ("bias", bias.shape, weights.shape[:1]),
            ("mask", mask.shape, weights.shape),
        ):
            if shape != wanted:
                raise ThconvError(f"layer {name}: the {what} has shape {shape}, but must have {wanted}")
        kept = np.zeros(weights.shape, np.int16 if weights.dtype == np.int16 else np.float32)
        np.copyto(kept, weights, where=mask)
        if not (np.isfinite(kept).all() and np.isfinite(bias).all()):
            raise ThconvError(f"layer {name}: a weight or a bias is not finite")
        return cls(name, kept, bias, mask)

    def snapshot(self) -> Self:
        """A checked copy of the layer as it is now, whose weights are 0 outside the mask."""
        return self.from_arrays(self.name, self.weights, self.bias, self.mask)

    @property
    def num_kept(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def density(self) -> float:
        return self.num_kept / self.mask.size

    @property
    def is_blocked(self) -> bool:
        """Whether the mask is made of whole 4x4 blocks. As in Lyra, the last rows may be fewer than four."""
        if self.mask.shape[1] % BLOCK:
            return False
        spread = self.mask[::BLOCK, ::BLOCK].repeat(BLOCK, axis=1).repeat(BLOCK, axis=0)
        return np.array_equal(self.mask, spread[: len(self.mask)])

    def as_float(self) -> np.ndarray:
        if self.weights.dtype == np.int16:
            raise ThconvError(f"layer {self.name}: found fixed16 weights, but this needs the float ones")
        return self.weights

    def as_fixed16(self, exponent_bits: int) -> np.ndarray:
        if self.weights.dtype == np.int16:
            return self.weights
        peak = float(np.abs(self.weights).max())
        if peak > 2**exponent_bits:
            raise ThconvError(
                f"layer {self.name}: a weight of size {peak:g} needs {math.ceil(math.log2(peak))} "
                f"exponent bits in fixed16, but the layer's weights have {exponent_bits}",
                advice=f"give more with {Option('exponent_bits')}",
            )
        return to_fixed16(self.weights, 2.0 ** fraction_bits(exponent_bits))


class ConditioningWeights:
    """The weights of all nine layers, with sizes that fit one another."""

    def __init__(self, layers: Mapping[str, Sequence[ArrayLike]]) -> None:
        """`layers` maps each layer's name to (weights, bias) or (weights, bias, mask)."""
        names = [spec.name for spec in LAYERS]
        if odd := sorted(set(names) ^ set(layers)):
            fault = "is missing" if odd[0] in names else "is unknown"
            raise ThconvError(f"layer {odd[0]} {fault}: a stack has {', '.join(names)}")
        for name, arrays in layers.items():
            if len(arrays) not in (2, 3):
                raise ThconvError(f"layer {name}: wanted (weights, bias) or (weights, bias, mask)")
        self.layers = {name: LayerWeights.from_arrays(name, *layers[name]) for name in names}
        self.num_cond_hiddens, columns = self.layers["conv1d"].weights.shape
        self.num_features = math.ceil(columns / LAYERS[0].taps)
        self.num_hiddens = len(self.layers["conv_cond"].bias)
        self._check_shapes()
        self._stated_bits: list[int] | None = None  # by the folder that the weights came from
        self._stored_bits: list[int | None] = [None] * len(LAYERS)  # of int16 weights, where it can be told

    def exponent_bits(self, given: ExponentBitsLike = None) -> list[ExponentBits]:
        """Each layer's bits in fixed16: those given, else those that were written with it, else Lyra's."""
        bits = exponent_bits_by_layer(self._stated_bits if given is None else given)
        for spec, pair, stored in zip(LAYERS, bits, self._stored_bits, strict=True):
            if stored not in (None, pair.weights):
                is_uniform = set(self._stored_bits) <= {None, stored}
                raise ThconvError(
                    f"the fixed16 weights were written with {stored} exponent bits, not {pair.weights}",
                    (f"layer {spec.name}",),
                    f"give {Option('exponent_bits', stored if is_uniform else None)}"
                    f"{', or' if is_uniform else ' with'} the 18 numbers that the stack was written with",
                )
        return bits

    def _check_shapes(self) -> None:
        shapes = layer_shapes(self.num_features, self.num_cond_hiddens, self.num_hiddens)
        for layer, (rows, columns) in zip(self.layers.values(), shapes, strict=True):
            if (found := layer.weights.shape) != (rows, columns):
                raise ThconvError(
                    f"layer {layer.name} is {found[0]} x {found[1]}, but must be {rows} x {columns}: conv1d "
                    f"gives {self.num_features} features and {self.num_cond_hiddens} conditioning hiddens, "
                    f"and conv_cond {self.num_hiddens} hiddens"
                )

    def multiply_adds(self) -> dict[str, int]:
        """What each layer costs for one frame, counting only the weights that its mask keeps."""
        costs, vectors = {}, 1
        for spec in LAYERS:
            costs[spec.name] = vectors * self.layers[spec.name].num_kept
            vectors *= spec.upsampling
        return costs

    @classmethod
    def read(cls, folder: Folder, prefix: str = DEFAULT_PREFIX, *, fixed16: bool = False) -> Self:
        """Read the masks, the biases and either the float or the fixed16 weights."""
        check_prefix(folder, prefix)
        kind = "fixed16_weights" if fixed16 else "weights"
        weights = cls({spec.name: read_layer(folder, prefix, spec.name, kind) for spec in LAYERS})
        weights._stated_bits = read_exponent_bits(folder, prefix)
        if fixed16:
            weights._stored_bits = stored_exponent_bits(folder, prefix)
        return weights

    def write(
        self, folder: Folder, prefix: str = DEFAULT_PREFIX, exponent_bits: ExponentBitsLike = None
    ) -> None:
        """Write all four files of each layer, and the exponent bits unless they are Lyra's."""
        arrays, bits = {}, self.exponent_bits(exponent_bits)
        for layer, pair in zip(map(LayerWeights.snapshot, self.layers.values()), bits, strict=True):
            arrays[layer.name, "weights"] = layer.as_float()
            arrays[layer.name, "fixed16_weights"] = layer.as_fixed16(pair.weights)
            arrays[layer.name, "mask"] = layer.mask
            arrays[layer.name, "bias"] = layer.bias
        write_stack(folder, prefix, arrays, bits)

    @classmethod
    def random(
        cls,
        num_features: int = 160,
        num_cond_hiddens: int = 512,
        num_hiddens: int = 1024,
        *,
        density: float = 0.08,
        block: int = BLOCK,
        seed: int = 0,
    ) -> Self:
        """Weights that keep a random share of their block x block squares; by default in Lyra's shape."""
        if min(num_features, num_cond_hiddens, num_hiddens, block) < 1 or not 0 < density <= 1:
            raise ThconvError("a random stack needs sizes of at least 1, and a density above 0 and up to 1")
        rng = np.random.default_rng(seed)
        shapes = layer_shapes(num_features, num_cond_hiddens, num_hiddens)
        layers = {}
        for spec, (rows, columns) in zip(LAYERS, shapes, strict=True):
            squares = np.zeros((math.ceil(rows / block), math.ceil(columns / block)), bool)
            squares.flat[rng.choice(squares.size, round(density * squares.size), replace=False)] = True
            mask = squares.repeat(block, axis=0).repeat(block, axis=1)[:rows, :columns]
            limit = min(1.0, math.sqrt(3 / (density * columns)))  # keeps the variance from layer to layer
            layers[spec.name] = rng.uniform(-limit, limit, mask.shape), rng.uniform(-0.1, 0.1, rows), mask
        return cls(layers)
