"""Chooses how to run a pass, from the computation's shape alone: nothing is timed, so results repeat."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import ceil, inf

from ...plan.computation import ConvolutionComputation
from ..kernel import Pass
from ..precision import FLOAT, Precision
from ..stencil import Stencil, find_stencil
from .axis import AxisAlgorithm, axis_algorithm
from .tables import Form, blended, direct_form, winograd_form
from .toom_cook import MAX_OUTPUTS

# Rounding errors grow with the product of the two axes' orders. 6 x 7 stays under half of our bound, 2e-5.
_MAX_ORDER = 42

# Costs in vector multiply-adds. On 25 varied layers, on AVX2, they mostly pick a form within 5% of the best.
_PER_VECTOR_MOVED = 2  # by a transform
_PER_TILE = 600
_PER_GATHERED_PIXEL = 10
_PER_WEIGHT_VECTOR: dict[Pass, float] = {"forward": 5, "backward-data": 5, "backward-params": 16}


@dataclass(frozen=True)
class Request:
    """One pass of one computation, and the bounds on how it may run."""

    computation: ConvolutionComputation
    which: Pass
    lanes: int  # floats in a vector
    max_memory_mb: float
    max_weight_growth: float = inf
    precision: Precision = FLOAT

    @property
    def filters(self) -> tuple[int, int]:
        """How many the pass reads and writes."""
        pair = self.computation.num_filters_in, self.computation.num_filters_out
        return pair[::-1] if self.which == "backward-data" else pair

    @property
    def product_cost(self) -> float:
        """Of multiplying a row at one tap or point, with its rounding."""
        per_vector, per_row = self.precision.rounding_costs
        plain = self.filters[0] * self.vectors[1]
        return plain * self.precision.product_cost + per_vector * sum(self.vectors) + per_row

    @property
    def weights_cost(self) -> float:
        """Of fetching the weights of one tap or point."""
        return _PER_WEIGHT_VECTOR[self.which] * self.filters[0] * self.vectors[1] * self.precision.weight_cost

    @property
    def vectors(self) -> tuple[int, int]:
        return ceil(self.filters[0] / self.lanes), ceil(self.filters[1] / self.lanes)


@lru_cache(maxsize=256)
def choose_form(request: Request, algorithm: str) -> Form:
    if tiling := _choose_tiling(request, algorithm):
        form = winograd_form(*tiling, request.computation.height_out, request.which)
        saves_memory = (
            request.max_weight_growth < inf and len(tiling[0].offsets) == 2 and tiling[2].points == 1
        )
        return blended(form) if saves_memory and request.precision.can_blend else form
    return direct_form(request.computation, request.which)


def name_of_form(request: Request, algorithm: str) -> str:
    """It makes no tables, which grow with the heights that a file claims."""
    tiling = _choose_tiling(request, algorithm)
    return f"winograd F({tiling[1].tile}x{tiling[2].tile})" if tiling else "direct"


@lru_cache(maxsize=256)
def _choose_tiling(request: Request, algorithm: str) -> tuple[Stencil, AxisAlgorithm, AxisAlgorithm] | None:
    """The cheapest Winograd tiling that fits the request, unless the direct form is cheaper."""
    if algorithm != "direct" and (stencil := find_stencil(request.computation)):
        costs = {pair: _winograd_cost(request, stencil, *pair) for pair in _tilings(request, stencil)}
        best = min(costs, key=costs.__getitem__, default=None)
        if best and (algorithm == "winograd" or costs[best] < _direct_cost(request)):
            return stencil, *best
    return None


def _tilings(request: Request, stencil: Stencil) -> Iterator[tuple[AxisAlgorithm, AxisAlgorithm]]:
    """Each pair of a time and a height algorithm that saves products, is accurate enough, and fits."""

    def sizes(axis: int, stride: int) -> list[AxisAlgorithm | None]:
        offsets = tuple(sorted({offset[axis] for offset in stencil.offsets}))
        transposed = request.which == "backward-data"
        return [axis_algorithm(offsets, stride, size, transposed) for size in range(1, MAX_OUTPUTS + 1)]

    for time, height in product(sizes(0, stencil.time_stride), sizes(1, stencil.height_stride)):
        if (
            time
            and height
            and 1 < time.order * height.order <= _MAX_ORDER
            and time.points * height.points <= request.max_weight_growth * len(stencil.offsets)
            and _least_workspace_mb(request, time, height) <= request.max_memory_mb
        ):
            yield time, height


def _direct_cost(request: Request) -> float:
    computation = request.computation
    reads = sum(height >= 0 for step in computation.steps for height in step.height_map)
    taps = sum(map(computation.num_taps, computation.steps))
    rows = (computation.input_shape if request.which == "backward-data" else computation.output_shape)[0]
    per_read = request.product_cost + (_PER_GATHERED_PIXEL if request.which == "backward-params" else 0)
    return rows * reads * per_read + taps * request.weights_cost


def _winograd_cost(request: Request, stencil: Stencil, time: AxisAlgorithm, height: AxisAlgorithm) -> float:
    computation = request.computation
    frames, heights = ceil(computation.num_t_out / stencil.dilation), computation.height_out
    if request.which == "backward-data":
        frames = ceil(computation.num_t_in / stencil.dilation) * stencil.time_stride
        heights = stencil.height_in
    tiles = ceil(frames / time.tile) * computation.num_images * stencil.dilation * ceil(heights / height.tile)

    points = time.points * height.points
    moved_in = height.window * (time.window + 2 * time.points) + points
    moved_out = height.tile * (2 * time.tile + 2 * time.points) + 2 * points
    moved = moved_in * request.vectors[0] + moved_out * request.vectors[1]
    per_tile = points * request.product_cost + _PER_VECTOR_MOVED * moved + _PER_TILE
    return tiles * per_tile + points * request.weights_cost


def _least_workspace_mb(request: Request, time: AxisAlgorithm, height: AxisAlgorithm) -> float:
    """An upper bound on what one thread needs for the smallest block, on any instruction set."""
    block, padding, strip = 12, 48, 128  # in kernels/conv: ROWS, what odd_pitch may add, and STRIP
    read, written = request.filters[0] + padding, max(request.filters[1], strip) + padding
    points = time.points * height.points
    one_tile = (1 + time.points + time.tile) * max(height.window, height.tile) * max(read, written)
    sums = points * read * written if request.which == "backward-params" else 0
    return 4e-6 * (block * points * (read + written) + one_tile + sums)
