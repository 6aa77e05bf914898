"""The picture of a plan: its offsets, its grids and its height maps."""

from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from ..convolution_text import stencil_axis
from ..model import ModelFacts
from ..plan import GridFacts, PlanFacts
from ..wording import amount
from .colours import BLUE, GREY, ORANGE, PALE_BLUE

_WIDTH_INCHES = 9
_MOST_LABELS = 30  # along an axis
_MOST_NUMBERED_HEIGHTS = 42
_MOST_SEPARATE_TIMES, _MOST_SEPARATE_IMAGES = 64, 8  # more cells than these are drawn without gaps
_CELL_KINDS = {"listed": BLUE, "partly blank": PALE_BLUE, "blank": ORANGE}


def draw_plan(plan: PlanFacts) -> Figure:
    num_taps = plan.params_shape[1] // plan.num_filters_in
    maps_inches = 1.1 + 0.2 * min(num_taps, _MOST_LABELS)
    if plan.model is None:  # a bare computation knows neither its offsets nor its blanks
        figure = Figure((_WIDTH_INCHES, maps_inches + 0.4), layout="constrained")
        _draw_height_maps(figure.subplots(), plan)
        return figure

    figure = Figure((_WIDTH_INCHES, maps_inches + 3.3), layout="constrained")
    halves = figure.add_gridspec(2, height_ratios=(2.9, maps_inches))
    top, bottom = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    axes = top.subplot_mosaic([["offsets", "input"], ["offsets", "output"]], width_ratios=(1, 3))
    _draw_stencil(axes["offsets"], plan.model)
    _draw_grids(axes["input"], axes["output"], plan)
    _draw_height_maps(bottom.subplots(), plan)
    return figure


def _draw_stencil(axes: Axes, model: ModelFacts) -> None:
    offsets = np.array(model.offsets)
    times, heights = (stencil_axis(values) for values in offsets.T.tolist())
    x, y = np.searchsorted(times, offsets[:, 0]), np.searchsorted(heights, offsets[:, 1])
    required = np.isin(offsets[:, 0], model.required_time_offsets)
    side = np.clip(70 / max(len(times), len(heights)), 1, 18)
    for label, chosen, fill in (("required", required, BLUE), ("optional", ~required, "white")):
        axes.scatter(x[chosen], y[chosen], s=side**2, marker="s", color=fill, edgecolor=BLUE, label=label)
    for axis, values, most in ((axes.xaxis, times, 7), (axes.yaxis, heights, 11)):
        stride = -(-len(values) // most)
        axis.set_ticks(range(0, len(values), stride), [str(value) for value in values[::stride]])
    axes.set(xlim=(-0.6, len(times) - 0.4), ylim=(-0.6, len(heights) - 0.4))
    axes.set(xlabel="time offset", ylabel="height offset")
    axes.set_title("Offsets: all required" if required.all() else "Offsets: hollow if optional")


def _draw_grids(input_axes: Axes, output_axes: Axes, plan: PlanFacts) -> None:
    frame_width = plan.input.t_step or 1
    output_axes.sharex(input_axes)
    kinds = _draw_grid(input_axes, "Input", plan.input, plan.num_images, frame_width)
    kinds |= _draw_grid(output_axes, "Output", plan.output, plan.num_images, frame_width)
    input_axes.tick_params(labelbottom=False)
    output_axes.set_xlabel("time t")
    output_axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))

    block = plan.appended_frames or 1
    if block > 1 and plan.input.num_t <= _MOST_SEPARATE_TIMES:
        for frame in range(0, plan.input.num_t + 1, block):
            input_axes.axvline(
                (plan.input.start_t or 0) + (frame - 0.5) * frame_width, color=GREY, linewidth=1
            )
    handles = [Patch(color=colour, label=kind) for kind, colour in _CELL_KINDS.items() if kind in kinds]
    output_axes.legend(
        handles=handles,
        ncols=3,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderpad=0,
        handlelength=1,
        columnspacing=1,
    )


def _draw_grid(axes: Axes, side: str, grid: GridFacts, num_images: int, frame_width: int) -> set[str]:
    """A box for each cell of the grid's coverage. Returns the kinds of cell that there are."""
    t_step = grid.t_step or 1
    times, width = _cells(len(grid.coverage), grid.num_t, t_step, frame_width, _MOST_SEPARATE_TIMES)
    images, height = _cells(grid.coverage.shape[1], num_images, 1, 1, _MOST_SEPARATE_IMAGES)
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (width / 2, height / 2)
    centres = np.stack(np.meshgrid(times + (grid.start_t or 0), images, indexing="ij"), axis=-1)
    kinds = np.select([grid.coverage == 1, grid.coverage == 0], ["listed", "blank"], "partly blank").ravel()
    boxes = PolyCollection(
        list(centres.reshape(-1, 1, 2) + corners),
        facecolors=[_CELL_KINDS[kind] for kind in kinds],
        antialiased=False,
    )
    axes.add_collection(boxes)
    axes.margins(x=0.01)
    axes.set(ylim=(num_images - 0.5, -0.5), ylabel="image")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    step = f", t step {t_step}" if t_step > 1 else ""
    axes.set_title(f"{side}: {amount(grid.num_rows)} rows, {amount(grid.num_blank_rows or 0)} blank{step}")
    return set(kinds)


def _cells(
    num_cells: int, num_places: int, step: int, own_size: int, most_separate: int
) -> tuple[np.ndarray, float]:
    """The centres and the size of cells that share out places at 0, step, 2 * step, ..."""
    pitch = step * num_places / num_cells
    centres = (np.arange(num_cells) + 0.5) * pitch - step / 2
    separate = num_cells == num_places and num_places * step / own_size <= most_separate
    return centres, 0.86 * own_size if separate else pitch


def _draw_height_maps(axes: Axes, plan: PlanFacts) -> None:
    """All steps in one table, with a row for each tap and a column for each output height."""
    maps = [np.reshape(step.height_map, (plan.height_out, -1)).T for step in plan.steps]
    heights = np.concatenate(maps)
    colours = LinearSegmentedColormap.from_list("heights", ["#f2f7fc", PALE_BLUE]).with_extremes(under=ORANGE)
    axes.imshow(heights, colours, aspect="auto", interpolation="nearest", vmin=-0.5, vmax=plan.height_in)
    if plan.height_out <= _MOST_NUMBERED_HEIGHTS and len(heights) <= _MOST_LABELS:
        size = 8 if plan.height_out <= _MOST_LABELS else 6
        for (row, column), height in np.ndenumerate(heights):
            axes.text(column, row, str(height), ha="center", va="center_baseline", fontsize=size)
    axes.set_title("Height maps: the input height that each output height reads; orange (-1) is zero padding")
    axes.set_xlabel("output height")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))

    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_ylabel("tap")
    if plan.model and len(heights) <= _MOST_LABELS:
        axes.set_yticks(range(len(heights)), list(map(str, plan.model.offsets)))
        axes.set_ylabel("offset: time,height")
    if len(maps) <= _MOST_LABELS:
        _mark_steps(axes, plan, list(accumulate(map(len, maps), initial=0)))


def _mark_steps(axes: Axes, plan: PlanFacts, first_rows: list[int]) -> None:
    edges = np.array(first_rows) - 0.5
    for edge in edges[1:-1]:
        axes.axhline(edge, color=GREY, linewidth=1)
    labels = [f"step {number}, shift {step.time_shift}" for number, step in enumerate(plan.steps)]
    right = axes.secondary_yaxis("right")
    right.set_yticks((edges[:-1] + edges[1:]) / 2, labels)
    right.tick_params(length=0)
