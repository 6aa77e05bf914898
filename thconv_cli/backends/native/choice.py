"""Chooses how to run a pass, from the computation's shape alone.

Costs are estimates in vector multiply-adds.
"""

from collections.abc import Iterator
from itertools import product
from math import ceil, inf

from ...plan.computation import ConvolutionComputation
from ..base import Pass
from ..stencil import Stencil, find_stencil
from .axis import AxisAlgorithm, axis_algorithm
from .forms import Form, direct_form, winograd_form
from .toom_cook import MAX_OUTPUTS

MAX_ORDER = 42  # 6 x 7 points. Rounding errors grow with the product of the two axes' orders.
TERM = 2
TERM_OVERHEAD = 600
WEIGHT = {"forward": 5, "backward-data": 5, "backward-params": 14}


def choose_form(
    computation: ConvolutionComputation, which: Pass, algorithm: str, lanes: int, max_growth: float = inf
) -> Form:
    """The cheapest of the direct form and the Winograd tilings that fit the memory limit."""
    stencil = find_stencil(computation) if algorithm != "direct" else None
    if stencil:
        costs = {
            pair: _winograd_cost(computation, stencil, *pair, which, lanes)
            for pair in _tilings(stencil, which)
            if _workspace_mb(computation, *pair, which) <= computation.max_memory_mb
            and pair[0].points * pair[1].points <= max_growth * len(stencil.offsets)
        }
        best = min(costs, key=costs.__getitem__, default=None)
        if best and (algorithm == "winograd" or costs[best] < _direct_cost(computation, which, lanes)):
            return winograd_form(stencil, computation.height_out, *best, which)
    return direct_form(computation, which)


def _tilings(stencil: Stencil, which: Pass) -> Iterator[tuple[AxisAlgorithm, AxisAlgorithm]]:
    """Every pair of a time and a height algorithm that saves products and is accurate enough."""
    axes = [
        [
            axis_algorithm(tuple(sorted(set(offsets))), stride, size, which == "backward-data")
            for size in range(1, MAX_OUTPUTS + 1)
        ]
        for offsets, stride in zip(
            zip(*stencil.offsets, strict=True), (stencil.time_stride, stencil.height_stride), strict=True
        )
    ]
    for time, height in product(*axes):
        if time and height and 1 < time.order * height.order <= MAX_ORDER:
            yield time, height


def _filters(computation: ConvolutionComputation, which: Pass) -> tuple[int, int]:
    """How many filters the pass reads and writes."""
    pair = computation.num_filters_in, computation.num_filters_out
    return pair[::-1] if which == "backward-data" else pair


def _direct_cost(computation: ConvolutionComputation, which: Pass, lanes: int) -> float:
    filters_in, filters_out = _filters(computation, which)
    reads = sum(height >= 0 for step in computation.steps for height in step.height_map)
    taps = sum(map(computation.num_taps, computation.steps))
    uses = computation.num_t_out * computation.num_images * reads + taps * WEIGHT[which]
    return uses * filters_in * ceil(filters_out / lanes)


def _winograd_cost(
    computation: ConvolutionComputation,
    stencil: Stencil,
    time: AxisAlgorithm,
    height: AxisAlgorithm,
    which: Pass,
    lanes: int,
) -> float:
    filters_in, filters_out = _filters(computation, which)
    frames, heights = ceil(computation.num_t_out / stencil.dilation), computation.height_out
    if which == "backward-data":
        frames, heights = (
            ceil(computation.num_t_in / stencil.dilation) * stencil.time_stride,
            stencil.height_in,
        )
    tiles = ceil(frames / time.tile) * computation.num_images * stencil.dilation * ceil(heights / height.tile)

    vectors_in, vectors_out = ceil(filters_in / lanes), ceil(filters_out / lanes)
    moved_in = height.window * (time.window + 2 * time.points) + time.points * height.points
    moved_out = height.tile * (2 * time.tile + 2 * time.points) + 2 * time.points * height.points
    transforms = TERM * (moved_in * vectors_in + moved_out * vectors_out) + TERM_OVERHEAD
    products = time.points * height.points * filters_in * ceil(filters_out / lanes)
    return tiles * transforms + (tiles + WEIGHT[which]) * products


def _workspace_mb(
    computation: ConvolutionComputation, time: AxisAlgorithm, height: AxisAlgorithm, which: Pass
) -> float:
    """An upper bound on what one thread needs for the smallest block of tiles, on any instruction set."""
    filters_in, filters_out = (filters + 32 for filters in _filters(computation, which))
    points = time.points * height.points
    block = 12 * points * (filters_in + max(filters_out, 128))
    one_tile = (time.points + 1) * max(height.window, height.tile) * max(filters_in, filters_out, 160)
    sums = points * filters_in * filters_out if which == "backward-params" else 0
    return 4e-6 * (block + one_tile + sums)
