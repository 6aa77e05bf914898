"""The nine layers, as a table. Sizes are not here: they come from the weights.

With F features, C conditioning hiddens and H hiddens, one frame becomes eight vectors:

    F -conv1d-> C -three dilated layers-> C -three transposes-> 8 x C -conv_cond-> 8 x H -to_gates-> 8 x 3H
"""

from dataclasses import dataclass
from typing import NamedTuple


class ExponentBits(NamedTuple):
    """In fixed16, e exponent bits give the range [-2^e, 2^e) in steps of 2^(e - 15)."""

    weights: int
    inputs: int


@dataclass(frozen=True)
class LayerSpec:
    """y(t) = W [x(t - history); ...; x(t - dilation); x(t)] + b, and what surrounds that product."""

    name: str  # as in the file names
    exponent_bits: ExponentBits  # those of Lyra's released model
    taps: int = 1
    dilation: int = 1
    skip: bool = False  # x is the ReLU of the input, and the input itself is added to y
    upsampling: int = 1  # y is this many vectors, the earliest first
    relu: bool = False  # of y
    projection: bool = False  # in fixed16, Lyra keeps y in 32 bits and converts it through a float

    @property
    def history(self) -> int:
        """How many frames back the oldest tap reads."""
        return (self.taps - 1) * self.dilation


LAYERS = (
    LayerSpec("conv1d", ExponentBits(2, 1), taps=3),
    LayerSpec("conditioning_stack_0", ExponentBits(1, 3), taps=2, dilation=1, skip=True),
    LayerSpec("conditioning_stack_1", ExponentBits(1, 3), taps=2, dilation=2, skip=True),
    LayerSpec("conditioning_stack_2", ExponentBits(1, 3), taps=2, dilation=4, skip=True),
    LayerSpec("transpose_0", ExponentBits(1, 4), upsampling=2, relu=True),
    LayerSpec("transpose_1", ExponentBits(1, 3), upsampling=2, relu=True),
    LayerSpec("transpose_2", ExponentBits(2, 3), upsampling=2, relu=True),
    LayerSpec("conv_cond", ExponentBits(1, 2), projection=True),
    LayerSpec("conv_to_gates", ExponentBits(4, 5), projection=True),
)
LEFT_CONTEXT = sum(layer.history for layer in LAYERS)  # frame t depends on frames t - 9 to t
VECTORS_PER_FRAME = 8
BLOCK = 4  # Lyra prunes its weights in squares of this side

PRECISIONS = ("float", "bfloat16", "fixed16")
DEFAULT_PREFIX = "lyra_16khz"
SILENCE_VALUE = 0.6214608  # ln(500) / 10, the floor of Lyra's features


def layer_shapes(num_features: int, num_cond_hiddens: int, num_hiddens: int) -> list[tuple[int, int]]:
    """The rows and columns of each layer's weights."""
    dims = [num_features, *[num_cond_hiddens] * 7, num_hiddens, 3 * num_hiddens]
    return [
        (layer.upsampling * dim_out, layer.taps * dim_in)
        for layer, dim_in, dim_out in zip(LAYERS, dims, dims[1:], strict=False)
    ]
