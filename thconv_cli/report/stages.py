"""Compilation replayed: which sizes each stage changes, and why it has to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..plan.compile import run_stages
from ..plan.computation import ConvolutionComputation
from ..plan.io import ConvolutionComputationIo
from ..plan.model import ConvolutionModel
from ..plan.plan import Plan

Value: TypeAlias = int | tuple[int, ...]
State: TypeAlias = dict[str, Value]

_WHY = {
    "get_computation_io": "All images get the same evenly spaced times, so a time offset is a row shift.",
    "pad_computation_input_time": "The input grid must hold every time that is read, optional ones too.",
    "pad_model_height": "For now the input gets zeros below and above, so that no offset reads outside it.",
    "append_input_frames": "A row shift needs equal time steps, so blocks of input frames are viewed as one.",
    "make_computation": "Offsets that read the same frame share one matrix product: a step.",
    "unpad_model_height": "The real input has no padding, so the height maps get -1 where they read it.",
    "get_indexes_for_computation": "Each listed index gets its row of a grid, and the other rows are blank.",
}


@dataclass(frozen=True)
class Change:
    before: Value | None  # None if this stage is the first to set it
    after: Value


@dataclass(frozen=True)
class StageFacts:
    name: str
    why: str
    changes: dict[str, Change]


def stage_facts(plan: Plan) -> list[StageFacts]:
    state = _of_model(plan.model)
    state |= {"rows_in": len(plan.input_indexes), "rows_out": len(plan.output_indexes), "reorder_t_in": 1}
    stages = []
    for (name, why), result in zip(_WHY.items(), _results(plan), strict=True):
        changes = {key: Change(state.get(key), new) for key, new in result.items() if state.get(key) != new}
        stages.append(StageFacts(name, why, changes))
        state |= result
    return stages


def _results(plan: Plan) -> Iterator[State]:
    """What each stage of `_WHY` leaves behind."""
    made = run_stages(plan.model, plan.io_listed, plan.max_memory_mb)
    yield _of_io(plan.io_listed)
    yield _of_io(made.io_padded)
    yield _of_model(made.model_padded)
    yield {"reorder_t_in": made.io.reorder_t_in} | _of_io(made.io) | _of_model(made.model_appended)
    yield _of_computation(made.computation_padded)
    yield _of_computation(made.computation)
    real_in, real_out = (int(np.count_nonzero(rows >= 0)) for rows in plan.grid_rows())
    yield {"blank_rows_in": made.io.num_rows_in - real_in, "blank_rows_out": made.io.num_rows_out - real_out}


def _of_io(io: ConvolutionComputationIo) -> State:
    return {
        "num_images": io.num_images,
        "start_t_in": io.start_t_in,
        "t_step_in": io.t_step_in,
        "num_t_in": io.num_t_in,
        "rows_in": io.num_rows_in,
        "start_t_out": io.start_t_out,
        "t_step_out": io.t_step_out,
        "num_t_out": io.num_t_out,
        "rows_out": io.num_rows_out,
    }


def _of_model(model: ConvolutionModel) -> State:
    return {
        "height_in": model.height_in,
        "time_offsets": model.all_time_offsets,
        "height_offsets": tuple(sorted({offset.height_offset for offset in model.offsets})),
    }


def _of_computation(computation: ConvolutionComputation) -> State:
    return {
        "height_in": computation.height_in,
        "num_steps": len(computation.steps),
        "padding_entries": sum(step.height_map.count(-1) for step in computation.steps),
        "temp_rows": computation.temp_rows,
        "temp_cols": computation.temp_cols,
    }
