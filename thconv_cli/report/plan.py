"""The facts of a plan, or of a bare computation. What only the index lists could tell is then None."""

from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np

from ..backends.base import Backend
from ..backends.kernel import Pass
from ..backends.numpy_backend import NumpyBackend
from ..errors import located
from ..plan.computation import ConvolutionComputation, ConvolutionStep
from ..plan.indexes import NO_TIME
from ..plan.model import ConvolutionModel, Offset
from ..plan.plan import Plan, compile_plan
from .model import ModelFacts, model_facts
from .stages import StageFacts, stage_facts
from .wording import counted

_MOST_CELLS = 150, 32  # of a grid's picture, along time and along images
_EXAMPLE_OUTPUTS = 8


@dataclass(frozen=True, eq=False)
class GridFacts:
    num_t: int
    num_rows: int
    dim: int
    start_t: int | None = None
    t_step: int | None = None
    num_listed: int | None = None
    num_blank_rows: int | None = None
    num_off_grid: int | None = None
    # (time, image): the share of rows that are not blank. On a large grid, neighbours share a cell.
    coverage: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))


@dataclass(frozen=True)
class StepFacts:
    time_shift: int
    params_start_col: int
    num_params_cols: int
    height_map: tuple[int, ...]
    needs_copy: bool
    multiply_adds: int
    offsets: tuple[Offset, ...] | None = None


@dataclass(frozen=True)
class Waste:
    """Multiply-adds that change no listed output. Each counts under the first cause that applies."""

    blank_outputs: int | None
    height_padding: int
    blank_inputs: int | None


@dataclass(frozen=True)
class PlanFacts:
    kind: str
    multiply_adds: int
    wasted_share: float
    wasted: Waste
    num_images: int
    num_filters_in: int
    num_filters_out: int
    height_in: int
    height_out: int
    params_shape: tuple[int, int]
    input: GridFacts
    output: GridFacts
    temp_rows: int
    temp_cols: int
    temp_mb: float
    num_chunks: int
    backend: str
    kernels: dict[str, str]
    steps: list[StepFacts]
    appended_frames: int | None = None
    max_memory_mb: float | None = None
    model: ModelFacts | None = None
    stages: list[StageFacts] | None = None
    warnings: list[str] = field(default_factory=list)


def computation_facts(computation: ConvolutionComputation, backend: Backend) -> PlanFacts:
    num_rows = computation.output_shape[0]
    steps = [_step_facts(computation, step) for step in computation.steps]
    multiply_adds = sum(step.multiply_adds for step in steps)
    on_padding = num_rows * _padding_of_a_row(computation)
    kernel = backend.prepare(computation, np.zeros(computation.params_shape, np.float32))
    return PlanFacts(
        kind="computation",
        multiply_adds=multiply_adds,
        wasted_share=on_padding / multiply_adds,
        wasted=Waste(None, on_padding, None),
        num_images=computation.num_images,
        num_filters_in=computation.num_filters_in,
        num_filters_out=computation.num_filters_out,
        height_in=computation.height_in,
        height_out=computation.height_out,
        params_shape=computation.params_shape,
        input=GridFacts(computation.num_t_in, *computation.input_shape),
        output=GridFacts(computation.num_t_out, *computation.output_shape),
        temp_rows=computation.temp_rows,
        temp_cols=computation.temp_cols,
        temp_mb=4 * computation.temp_rows * computation.temp_cols / 1e6,
        num_chunks=-(-num_rows // (computation.temp_rows or num_rows)),
        backend=backend.description,
        kernels={which.replace("-", "_"): kernel.method(which) for which in get_args(Pass)},
        steps=steps,
    )


def plan_facts(plan: Plan, backend: Backend, with_stages: bool = False) -> PlanFacts:
    bare, io, model = computation_facts(plan.computation, backend), plan.io, plan.model
    input_rows, output_rows = plan.grid_rows()
    real_in = _real_cells(input_rows, io.num_t_in, io.num_images, io.reorder_t_in)
    real_out = _real_cells(output_rows, io.num_t_out, io.num_images, 1)
    wasted, num_wasted = _waste(plan, real_in, real_out)
    facts = replace(
        bare,
        kind="plan",
        wasted=wasted,
        wasted_share=num_wasted / bare.multiply_adds,
        input=_grid_facts(plan.input_indexes, real_in, io.start_t_in, io.t_step_in, model.input_dim),
        output=_grid_facts(plan.output_indexes, real_out, io.start_t_out, io.t_step_out, model.output_dim),
        steps=[_with_offsets(step, model) for step in bare.steps],
        appended_frames=io.reorder_t_in,
        max_memory_mb=float(f"{plan.max_memory_mb:.7g}"),  # a file holds it as a float32
        model=model_facts(model),
        stages=stage_facts(plan) if with_stages else None,
    )
    return replace(facts, warnings=_warnings(facts))


def example_facts(facts: ModelFacts) -> PlanFacts:
    """A model has no grid, so its picture shows a few outputs, from only the inputs that they require."""
    model = ConvolutionModel(**{name: getattr(facts, name) for name in ConvolutionModel.__annotations__})
    times = [number * (model.time_offsets_modulus or 1) for number in range(_EXAMPLE_OUTPUTS)]
    required = {t + offset for t in times for offset in model.required_time_offsets}
    with located("cannot lay out an example grid for the plot"):
        plan = compile_plan(model, [(0, t, 0) for t in required], [(0, t, 0) for t in times])
    return plan_facts(plan, NumpyBackend())


def _step_facts(computation: ConvolutionComputation, step: ConvolutionStep) -> StepFacts:
    return StepFacts(
        time_shift=step.input_time_shift,
        params_start_col=step.params_start_col,
        num_params_cols=computation.num_taps(step) * computation.num_filters_in,
        height_map=step.height_map,
        needs_copy=computation.needs_copy(step),
        multiply_adds=computation.output_shape[0] * len(step.height_map) * _cost_of_a_read(computation),
    )


def _with_offsets(step: StepFacts, model: ConvolutionModel) -> StepFacts:
    first = step.params_start_col // model.num_filters_in
    return replace(step, offsets=model.offsets[first : first + step.num_params_cols // model.num_filters_in])


def _cost_of_a_read(computation: ConvolutionComputation) -> int:
    """The multiply-adds for one entry of a height map, in one row."""
    return computation.num_filters_in * computation.num_filters_out


def _padding_of_a_row(computation: ConvolutionComputation) -> int:
    return sum(step.height_map.count(-1) for step in computation.steps) * _cost_of_a_read(computation)


def _real_cells(grid_rows: np.ndarray, num_t: int, num_images: int, block: int) -> np.ndarray:
    """(time, image): whether the row is a listed index, and so not blank."""
    real = np.zeros(num_t * num_images, bool)
    real[grid_rows[grid_rows >= 0]] = True
    return real.reshape(-1, num_images, block).swapaxes(1, 2).reshape(num_t, num_images)


def _grid_facts(listed: np.ndarray, real: np.ndarray, start_t: int, t_step: int, dim: int) -> GridFacts:
    num_real = int(np.count_nonzero(real))
    return GridFacts(
        num_t=len(real),
        num_rows=real.size,
        dim=dim,
        start_t=start_t,
        t_step=t_step,
        num_listed=len(listed),
        num_blank_rows=real.size - num_real,
        num_off_grid=int(np.count_nonzero(listed[:, 1] != NO_TIME)) - num_real,
        coverage=_coverage(real),
    )


def _coverage(real: np.ndarray) -> np.ndarray:
    def cut(cells: np.ndarray, axis: int) -> list[np.ndarray]:
        size = cells.shape[axis]
        count = min(size, _MOST_CELLS[axis])
        return np.split(cells, np.arange(1, count) * size // count, axis)

    return np.array([[np.count_nonzero(cell) / cell.size for cell in cut(part, 1)] for part in cut(real, 0)])


def _waste(plan: Plan, real_in: np.ndarray, real_out: np.ndarray) -> tuple[Waste, int]:
    """The waste by cause, and its sum."""
    model, io, cost = plan.model, plan.io, _cost_of_a_read(plan.computation)
    heights = model.input_heights()
    reads_inside = ((heights >= 0) & (heights < model.height_in)).sum(axis=0)
    tap_times = np.array([offset.time_offset for offset in model.offsets])
    frames, images = np.nonzero(real_out)

    blank_reads = 0
    for time_offset in set(model.all_time_offsets) - set(model.required_time_offsets):
        first_frame = (io.start_t_out + time_offset - io.start_t_in) // io.t_step_in
        num_blank = int(np.count_nonzero(~real_in[first_frame + frames * io.reorder_t_in, images]))
        blank_reads += num_blank * int(reads_inside[tap_times == time_offset].sum())
    causes = (
        (real_out.size - len(frames)) * heights.size * cost,
        len(frames) * _padding_of_a_row(plan.computation),
        blank_reads * cost,
    )
    return Waste(*causes), sum(causes)


def _warnings(facts: PlanFacts) -> list[str]:
    warnings = list(facts.model.warnings if facts.model else [])
    if 2 * (facts.output.num_blank_rows or 0) > facts.output.num_rows:
        warnings.append("most output rows are blank, and cost as much as real ones: --stages shows why")
    if facts.input.num_off_grid:
        warnings.append(
            f"the grid leaves out {counted(facts.input.num_off_grid, 'input')} that no output reads"
        )
    if facts.max_memory_mb and facts.temp_mb > 1.01 * facts.max_memory_mb:
        warnings.append("the temporary matrix is over its limit, since chunks are cut only between times")
    return warnings
