"""The picture of a network's layers and of what each reads. Its axes are in inches, and y grows downward."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from ..topology import Arrow, Box
from ..wording import printable, shortened
from .colours import BY_OPERATION, GREY, PALE_BLUE, SLATE

_WIDTH, _HEIGHT = 2.5, 0.34  # of a box
_COLUMN, _ROW = 3.3, 0.58  # with the room for arrows
_MOST_ROWS, _MOST_COLUMNS = 200, 8
_MOST_NAME_CHARACTERS, _MOST_CONTENTS_CHARACTERS = 26, 48
_RECURRENT = BY_OPERATION[1]
_BEHIND_LABELS = {"color": "white", "pad": 0.5}


def inches_of(boxes: Sequence[Box]) -> tuple[float, float]:
    width, height = _extent(boxes)
    return width + 0.2, height + 0.9  # with the titles


def draw_topology(axes: Axes, boxes: Sequence[Box]) -> None:
    shown = [box for box in boxes if _is_shown(box)]
    for box in shown:
        _draw_box(axes, box)
        for arrow in box.arrows:
            if _is_shown(boxes[arrow.source]):
                _draw_arrow(axes, boxes[arrow.source], box, arrow)
    width, height = _extent(boxes)
    axes.set(xlim=(-_COLUMN / 2, width - _COLUMN / 2), ylim=(height - _ROW / 2, -_ROW / 2))
    axes.set_title(
        "Topology" if len(shown) == len(boxes) else f"Topology: {len(shown)} of {len(boxes)} layers"
    )
    axes.set_aspect("equal", anchor="N")
    axes.set_axis_off()


def _is_shown(box: Box) -> bool:
    return box.row < _MOST_ROWS and box.column < _MOST_COLUMNS


def _extent(boxes: Sequence[Box]) -> tuple[float, float]:
    columns, rows = zip(*((box.column, box.row) for box in boxes if _is_shown(box)), strict=True)
    return (max(columns) + 1) * _COLUMN, (max(rows) + 1) * _ROW


def _at(box: Box, across: float, down: float) -> tuple[float, float]:
    """A point of the box, with its edges at -1 and 1."""
    return box.column * _COLUMN + across * _WIDTH / 2, box.row * _ROW + down * _HEIGHT / 2


def _draw_box(axes: Axes, box: Box) -> None:
    colour = PALE_BLUE if box.is_port else "#f3f6f9"
    axes.add_patch(
        FancyBboxPatch(
            _at(box, -1, -1), _WIDTH, _HEIGHT, "round,pad=0,rounding_size=0.06", fc=colour, ec=SLATE, zorder=2
        )
    )
    name, contents = printable(box.name), printable(box.contents)
    axes.text(
        *_at(box, -0.94, -0.4), shortened(name, _MOST_NAME_CHARACTERS), va="center", size=8, weight="bold"
    )
    axes.text(*_at(box, 0.94, -0.4), str(box.dim or ""), va="center", ha="right", size=8)
    axes.text(
        *_at(box, -0.94, 0.45),
        shortened(contents, _MOST_CONTENTS_CHARACTERS),
        va="center",
        size=6.5,
        color=GREY,
    )


def _draw_arrow(axes: Axes, source: Box, target: Box, arrow: Arrow) -> None:
    """One to the next row goes straight. Others bend round the right or, going back up, the left."""
    rows = target.row - source.row
    side = 0 if rows == 1 else 1 if rows > 1 else -1
    start, end = (
        (_at(source, side, 0.6), _at(target, side, -0.6)) if side else (_at(source, 0, 1), _at(target, 0, -1))
    )
    bulge = side and min(0.15 + 0.03 * abs(rows), (_COLUMN - _WIDTH) / 2)
    colour = _RECURRENT if side < 0 else SLATE
    bend = f"arc3,rad={-2 * bulge / abs(end[1] - start[1])}"
    axes.add_patch(
        FancyArrowPatch(
            start,
            end,
            arrowstyle="-|>",
            connectionstyle=bend,
            mutation_scale=8,
            color=colour,
            shrinkA=0,
            shrinkB=0,
            zorder=2.5,
        )
    )
    if arrow.offsets != (0,):
        x, y = (start[0] + end[0]) / 2 + side * bulge + (side or 1) * 0.06, (start[1] + end[1]) / 2
        label = shortened(",".join(map(str, arrow.offsets)), 24)
        axes.text(
            x,
            y,
            label,
            va="center",
            ha="right" if side < 0 else "left",
            size=6.5,
            color=colour,
            bbox=_BEHIND_LABELS,
        )
