"""Compilation from end to end."""

from dataclasses import dataclass

from .computation import ConvolutionComputation
from .io import ConvolutionComputationIo
from .limits import DEFAULT_MAX_MEMORY_MB
from .model import ConvolutionModel
from .stages import (
    append_input_frames,
    check_model_and_io,
    make_computation,
    pad_computation_input_time,
    pad_model_height,
    unpad_model_height,
)


@dataclass(frozen=True)
class Stages:
    """What each stage of compilation made, in order. `io` and `computation` are the results."""

    io_padded: ConvolutionComputationIo
    model_padded: ConvolutionModel
    io: ConvolutionComputationIo
    model_appended: ConvolutionModel
    io_appended: ConvolutionComputationIo
    computation_padded: ConvolutionComputation
    computation: ConvolutionComputation


def run_stages(
    model: ConvolutionModel, io: ConvolutionComputationIo, max_memory_mb: float = DEFAULT_MAX_MEMORY_MB
) -> Stages:
    """Compile for a regular grid. Input times before or after all use are left out of the result's grid."""
    model.validate()
    check_model_and_io(model, io, allow_extra_input=True)
    io_padded = pad_computation_input_time(model, io)
    model_padded = pad_model_height(model)
    io, model_appended, io_appended = append_input_frames(model_padded, io_padded)
    io.check()
    computation_padded = make_computation(model_appended, io_appended, max_memory_mb)
    computation = unpad_model_height(model, model_padded, computation_padded)
    computation.check()
    return Stages(io_padded, model_padded, io, model_appended, io_appended, computation_padded, computation)


def compile_grid(
    model: ConvolutionModel, io: ConvolutionComputationIo, max_memory_mb: float = DEFAULT_MAX_MEMORY_MB
) -> ConvolutionComputation:
    """The computation for a regular grid, which needs no index lists."""
    return run_stages(model, io, max_memory_mb).computation
