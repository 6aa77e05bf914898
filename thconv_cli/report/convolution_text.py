"""The text of a model, a plan or a bare computation, as sections of lines."""

from collections.abc import Iterable
from dataclasses import asdict

from .layout import labelled, table
from .model import ModelFacts
from .plan import GridFacts, PlanFacts, StepFacts
from .stages import StageFacts, Value
from .wording import amount, counted, elided, percent, runs

_MOST_STEPS = 15
_MOST_STENCIL_LINES = 15  # along each axis
_MOST_MAP_CHARACTERS = 44
_MOST_TAPS = 10


def model_sections(model: ModelFacts) -> list[list[str]]:
    stride = f", at a stride of {model.height_subsample_out}" if model.height_subsample_out > 1 else ""
    totals = {
        "Multiply-adds": f"{amount(model.multiply_adds)} a frame, {percent(model.padding_share)} on padding",
        "Parameters": "{} x {} = ".format(*model.params_shape) + f"{model.num_parameters:,}",
        "Input": _frame(model.input_dim, model.height_in, model.num_filters_in),
        "Output": _frame(model.output_dim, model.height_out, model.num_filters_out) + stride,
        "Context": f"{model.left_context} left, {model.right_context} right",
        "Time padding": "{} more on the left and {} on the right, zero if absent".format(*model.time_padding)
        if any(model.time_padding)
        else "none",
        "Height padding": "{} below, {} above".format(*model.height_padding)
        if any(model.height_padding)
        else "none",
    }
    return [labelled(totals), _stencil(model), [model.info]]


def _frame(dim: int, height: int, num_filters: int) -> str:
    return f"{counted(dim, 'column')}: {counted(height, 'height')} of {counted(num_filters, 'filter')}"


def stencil_axis(offsets: Iterable[int]) -> list[int]:
    """The places along one axis of a picture of offsets. Gaps show, unless they would not fit."""
    used = sorted(set(offsets))
    return list(range(used[0], used[-1] + 1)) if used[-1] - used[0] < _MOST_STENCIL_LINES else used


def _stencil(model: ModelFacts) -> list[str]:
    required = set(model.required_time_offsets)
    marks = {(str(t), str(h)): "#" if t in required else "o" for t, h in model.offsets}
    times, heights = (
        elided(list(map(str, stencil_axis(offsets))), _MOST_STENCIL_LINES)
        for offsets in zip(*model.offsets, strict=True)
    )
    width = max(map(len, times))
    rows = [
        {"height \\ time": h}
        | {t.rjust(width): "" if "..." in (t, h) else marks.get((t, h), ".") for t in times}
        for h in reversed(heights)
    ]
    return ["Offsets (# required, o optional)", *table(rows)]


def plan_sections(plan: PlanFacts) -> list[list[str]]:
    totals = {
        "Multiply-adds": f"{amount(plan.multiply_adds)} a pass, {_waste(plan)}",
        "Layer": _layer(plan),
        "Input grid": _grid(plan.input, plan.num_images),
        "Output grid": _grid(plan.output, plan.num_images),
        "Appended": _appended(plan),
        "Temporary": _temporary(plan),
        "Backend": plan.backend,
        "Kernels": _kernels(plan),
    }
    header, *steps = table(
        [_step_row(number, step, plan.height_out) for number, step in enumerate(plan.steps)],
        text_columns=("time offsets", "param cols", "copy", "height map"),
    )
    stages = [_stage(number, stage) for number, stage in enumerate(plan.stages or [], 1)]
    return [labelled(totals), [header, *elided(steps, _MOST_STEPS)], *stages]


def _waste(plan: PlanFacts) -> str:
    if plan.model is None:
        return f"{percent(plan.wasted_share)} wasted on height padding; only a plan knows its blanks"
    causes = {cause.replace("_", " "): count for cause, count in asdict(plan.wasted).items() if count}
    if len(causes) < 2:
        return f"{percent(plan.wasted_share)} wasted on {''.join(causes)}" if causes else "none wasted"
    shares = (f"{percent(count / plan.multiply_adds)} {cause}" for cause, count in causes.items())
    return f"{percent(plan.wasted_share)} wasted: {', '.join(shares)}"


def _layer(plan: PlanFacts) -> str:
    height_in = plan.model.height_in if plan.model else plan.height_in
    return (
        f"height {height_in} -> {plan.height_out}, filters {plan.num_filters_in} -> {plan.num_filters_out}, "
        "parameters {} x {}".format(*plan.params_shape)
    )


def _grid(grid: GridFacts, num_images: int) -> str:
    size = f"{counted(grid.num_t, 'time')} x {counted(num_images, 'image')} = {counted(grid.num_rows, 'row')}"
    if grid.start_t is None or grid.t_step is None:
        return size
    last_t = grid.start_t + (grid.num_t - 1) * grid.t_step
    times = f"{grid.start_t} to {last_t}" if grid.num_t > 1 else f"{grid.start_t}"
    step = f" in steps of {grid.t_step}" if grid.t_step > 1 and grid.num_t > 1 else ""
    return f"{size}, {grid.num_blank_rows:,} blank; t = {times}{step}"


def _appended(plan: PlanFacts) -> str:
    if plan.appended_frames is None:
        return ""
    if plan.appended_frames == 1:
        return "no frames: input and output have the same time step"
    return f"each {plan.appended_frames} input frames are viewed as one of height {plan.height_in}"


def _temporary(plan: PlanFacts) -> str:
    if not plan.temp_cols:
        return "none: every step reads its input in place"
    limit = f" (limit {plan.max_memory_mb:g} MB)" if plan.max_memory_mb else ""
    size = f"{plan.temp_rows} x {plan.temp_cols} = {amount(plan.temp_mb * 1e6)}B{limit}"
    return f"{size} for Kaldi's copies, in {counted(plan.num_chunks, 'chunk')}"


def _kernels(plan: PlanFacts) -> str:
    if len(set(plan.kernels.values())) == 1:
        return f"{plan.kernels['forward']}, in all three passes"
    return ", ".join(f"{which.replace('_', '-')} {method}" for which, method in plan.kernels.items())


def _step_row(number: int, step: StepFacts, height_out: int) -> dict[str, str]:
    return {
        "step": str(number),
        "shift": str(step.time_shift),
        "time offsets": runs(sorted({t for t, _ in step.offsets or ()})),
        "param cols": f"{step.params_start_col}:{step.params_start_col + step.num_params_cols - 1}",
        "copy": "yes" if step.needs_copy else "no",
        "mult-adds": amount(step.multiply_adds),
        "height map": _height_map(step.height_map, height_out),
    }


def _height_map(entries: tuple[int, ...], height_out: int) -> str:
    """The input heights of the first output heights and of the last, as many as fit."""
    taps = len(entries) // height_out

    def group(height: int) -> str:
        heights = ["-" if h < 0 else str(h) for h in entries[height * taps : (height + 1) * taps]]
        return f"[{' '.join(elided(heights, _MOST_TAPS))}]"

    def with_first(count: int) -> str:
        gap = ["..."] if count < height_out - 1 else []
        return " ".join([*map(group, range(count)), *gap, group(height_out - 1)])

    choices = [with_first(min(count, height_out - 1)) for count in (5, 3, 2, 1)]
    return next((text for text in choices if len(text) <= _MOST_MAP_CHARACTERS), choices[-1])


def _stage(number: int, stage: StageFacts) -> list[str]:
    changes = {
        name: _value(change.after)
        if change.before is None
        else f"{_value(change.before)} -> {_value(change.after)}"
        for name, change in stage.changes.items()
    }
    lines = labelled(changes) if changes else ["  nothing changes"]
    return [f"Stage {number}: {stage.name}", f"  {stage.why}", *(f"  {line}" for line in lines)]


def _value(value: Value) -> str:
    return runs(value) if isinstance(value, tuple) else str(value)
