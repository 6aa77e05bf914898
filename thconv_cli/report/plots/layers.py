"""The picture of a network or a Lyra stack: cost, context and perhaps time, with a row for each layer."""

from collections.abc import Sequence
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ..facts import Layers
from ..lyra import StackFacts
from ..network import NetworkFacts
from ..profile import Profile
from ..topology import Box
from ..wording import amount, printable, shortened
from .colours import BLUE, BY_OPERATION, GREY, PALE_BLUE, SLATE
from .topology import draw_topology, inches_of

_ROW_INCHES = 0.18
_MOST_NAMED_ROWS = 200
_MOST_NAME_CHARACTERS = 40


def draw_layers(facts: NetworkFacts | StackFacts, boxes: Sequence[Box] = ()) -> Figure:
    names = [shortened(printable(layer.name), _MOST_NAME_CHARACTERS) for layer in facts.layers]
    num_panels = 3 if facts.profile else 2
    inches = 2 + 3.5 * num_panels, 1.7 + _ROW_INCHES * min(len(names), _MOST_NAMED_ROWS)
    width, height = inches_of(boxes) if boxes else (0, 0)
    figure = Figure((inches[0] + width, max(inches[1], height)), layout="constrained")
    part: FigureBase = figure
    if boxes:
        halves = figure.add_gridspec(1, 2, width_ratios=(width, inches[0]))
        draw_topology(figure.add_subfigure(halves[0]).subplots(), boxes)
        part = figure.add_subfigure(halves[1])
    panels = part.subplots(1, num_panels, sharey=True)
    _draw_cost(panels[0], facts)
    _draw_context(panels[1], facts)
    if facts.profile:
        _draw_time(panels[2], facts.profile)

    stride = len(names) // _MOST_NAMED_ROWS + 1
    panels[0].set_yticks(range(0, len(names), stride), names[::stride])
    panels[0].set_ylim(len(names) - 0.3, -0.7)
    for axes in panels:
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x", color="#e4e4e4")
        axes.set_axisbelow(True)
    part.legend(loc="outside lower center", ncols=len(BY_OPERATION) + 2)
    return figure


def _draw_cost(axes: Axes, facts: NetworkFacts | StackFacts) -> None:
    costs: dict[str, dict[int, float]] = {}
    layers: Layers = facts.layers
    for row, layer in enumerate(layers):
        if layer.multiply_adds:
            costs.setdefault(layer.operation, {})[row] = layer.multiply_adds
    for (operation, by_row), colour in zip(costs.items(), cycle(BY_OPERATION)):
        bars = axes.barh(list(by_row), list(by_row.values()), color=colour, label=operation)
        _label(axes, bars, list(map(amount, by_row.values())))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, place: amount(value)))
    axes.set(title=f"Cost: {amount(facts.multiply_adds)} in all", xlabel="multiply-adds an input frame")


def _draw_context(axes: Axes, facts: NetworkFacts | StackFacts) -> None:
    """Each bar covers the input frames that the layer needs, so one frame still has a width."""
    layers: Layers = facts.layers
    required = [(layer.left_context, layer.right_context) for layer in layers]
    reached = [(layer.left_reach, layer.right_reach) for layer in layers]
    optional_bars = _draw_spans(axes, reached, PALE_BLUE, "optional frames") if reached != required else None
    required_bars = _draw_spans(axes, required, SLATE, "required frames")
    _label(axes, optional_bars or required_bars, [f"{-left}:{right}" for left, right in reached])
    axes.axvline(0, color="black", linewidth=0.6)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.set_title(f"Context: {facts.left_context} left, {facts.right_context} right")
    axes.set_xlabel("input frames read, relative to t")


def _draw_spans(axes: Axes, spans: list[tuple[int, int]], colour: str, label: str) -> BarContainer:
    starts, widths = [-left - 0.5 for left, _ in spans], [left + 1 + right for left, right in spans]
    return axes.barh(range(len(spans)), widths, left=starts, color=colour, label=label)


def _draw_time(axes: Axes, profile: Profile) -> None:
    bars = axes.barh(
        range(len(profile.layers)), [1000 * layer.seconds for layer in profile.layers], color=BLUE
    )
    _label(
        axes, bars, [f"{layer.gflops:.0f} GFLOP/s" if layer.gflops >= 1 else "" for layer in profile.layers]
    )
    axes.set(title=f"Time: {profile.seconds:.3g} s for {profile.num_frames:,} frames", xlabel="milliseconds")


def _label(axes: Axes, bars: BarContainer, labels: Sequence[str]) -> None:
    axes.bar_label(bars, list(labels), padding=2, fontsize=7, color=GREY)
    axes.margins(x=0.2)
