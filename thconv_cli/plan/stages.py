"""The stages that turn a model and a regular grid into a computation, under Kaldi's names.

Each is a pure function. `compile.run_stages` calls them in order.
"""

from dataclasses import replace
from itertools import groupby
from math import gcd

import numpy as np

from ..errors import ThconvError
from .computation import ConvolutionComputation, ConvolutionStep
from .io import ConvolutionComputationIo
from .limits import DEFAULT_MAX_MEMORY_MB, memory_limit_as_float32
from .model import ConvolutionModel, Offset


def check_model_and_io(
    model: ConvolutionModel, io: ConvolutionComputationIo, allow_extra_input: bool = False
) -> None:
    """Raise if the input grid lacks a time that an output requires, or has times beyond all use."""
    io.check()
    input_times = range(io.start_t_in, io.last_t_in + 1, io.t_step_in or 1)
    output_times = range(io.start_t_out, io.last_t_out + 1, io.t_step_out or 1)
    # Both grids are regular, so what holds for the first two outputs and the last holds for all.
    for t in (*output_times[:2], output_times[-1]):
        for offset in model.required_time_offsets:
            if t + offset not in input_times:
                raise ThconvError(f"output t={t} requires input t={t + offset}, which the input grid lacks")
    first, last = usable_times(model, io.start_t_out, io.last_t_out)
    if not allow_extra_input and (io.start_t_in < first or io.last_t_in > last):
        raise ThconvError(
            f"the input grid spans t={io.start_t_in} to {io.last_t_in}, "
            f"but the outputs can use only t={first} to {last}"
        )


def usable_times(model: ConvolutionModel, first_t_out: int, last_t_out: int) -> tuple[int, int]:
    """The first and last input time that outputs between these two can read."""
    return first_t_out + model.all_time_offsets[0], last_t_out + model.all_time_offsets[-1]


def pad_computation_input_time(
    model: ConvolutionModel, io: ConvolutionComputationIo
) -> ConvolutionComputationIo:
    """Stage 1: make the input grid hold every time that an output reads, optional ones included.

    Offsets -2,0,2 with only 0 required, and times 0,3,6 on both sides, give the input grid -2,-1,...,8.
    """
    first, last = usable_times(model, io.start_t_out, io.last_t_out)
    step = gcd(io.t_step_in, io.t_step_out, model.time_offsets_modulus)
    return replace(io, start_t_in=first, t_step_in=step, num_t_in=(last - first) // (step or 1) + 1)


def pad_model_height(model: ConvolutionModel) -> ConvolutionModel:
    """Stage 2: the same model on an input tall enough that no offset reads outside it."""
    heights = model.input_heights()
    below = max(0, -int(heights.min()))
    above = max(0, int(heights.max()) - (model.height_in - 1))
    offsets = tuple(Offset(time, height + below) for time, height in model.offsets)
    return replace(model, height_in=below + model.height_in + above, offsets=offsets)


def append_input_frames(
    model: ConvolutionModel, io: ConvolutionComputationIo
) -> tuple[ConvolutionComputationIo, ConvolutionModel, ConvolutionComputationIo]:
    """Stage 3: view several input frames as one tall frame, so that input and output share a time step.

    Returns the final `io`, whose input is rounded up to whole blocks of frames, then the model and the
    io that see each block as one frame. With outputs at every third time, offsets -1,0,1 on height 40
    become one time offset on height 120.
    """
    step = io.t_step_out or io.t_step_in
    block = step // io.t_step_in if io.t_step_in else 1
    num_blocks = -(-io.num_t_in // block)
    final_io = replace(io, t_step_out=step, num_t_in=num_blocks * block, reorder_t_in=block)
    appended_io = replace(final_io, t_step_in=step, num_t_in=num_blocks, reorder_t_in=1)

    def appended(time_offset: int, height_offset: int = 0) -> Offset:
        frame = (io.start_t_out + time_offset - io.start_t_in) // (io.t_step_in or 1)
        place = frame % block
        return Offset(time_offset - place * io.t_step_in, height_offset + place * model.height_in)

    appended_model = replace(
        model,
        height_in=block * model.height_in,
        offsets=tuple(appended(*offset) for offset in model.offsets),
        required_time_offsets=tuple(appended(time).time_offset for time in model.required_time_offsets),
    )
    return final_io, appended_model, appended_io


def make_computation(
    model: ConvolutionModel, io: ConvolutionComputationIo, max_memory_mb: float = DEFAULT_MAX_MEMORY_MB
) -> ConvolutionComputation:
    """Stage 4: one step for each time offset, given a model and an io from stages 1 to 3."""
    heights = model.input_heights()
    steps = []
    first_tap = 0
    for time_offset, offsets in groupby(model.offsets, key=lambda offset: offset.time_offset):
        end_tap = first_tap + len(list(offsets))
        shift = (io.start_t_out + time_offset - io.start_t_in) // (io.t_step_in or 1)
        height_map = tuple(heights[:, first_tap:end_tap].ravel().tolist())
        steps.append(ConvolutionStep(shift, first_tap * model.num_filters_in, height_map))
        first_tap = end_tap
    computation = ConvolutionComputation(
        num_filters_in=model.num_filters_in,
        num_filters_out=model.num_filters_out,
        height_in=model.height_in,
        height_out=model.height_out,
        num_t_in=io.num_t_in,
        num_t_out=io.num_t_out,
        num_images=io.num_images,
        temp_rows=0,
        temp_cols=0,
        steps=tuple(steps),
        max_memory_mb=max_memory_mb,
    )
    return _with_temp_size(computation)


def unpad_model_height(
    model: ConvolutionModel, model_padded: ConvolutionModel, computation: ConvolutionComputation
) -> ConvolutionComputation:
    """Stage 2 undone: a computation for the padded model, made to read the real input and -1 for padding."""
    below = model_padded.offsets[0].height_offset - model.offsets[0].height_offset

    def unpadded(step: ConvolutionStep) -> ConvolutionStep:
        frames, padded_heights = np.divmod(step.height_map, model_padded.height_in)
        heights = padded_heights - below
        inside = (heights >= 0) & (heights < model.height_in)
        return replace(
            step, height_map=tuple(np.where(inside, frames * model.height_in + heights, -1).tolist())
        )

    height_in = computation.height_in // model_padded.height_in * model.height_in
    steps = tuple(map(unpadded, computation.steps))
    return _with_temp_size(replace(computation, height_in=height_in, steps=steps))


un_pad_model_height = unpad_model_height  # UnPadModelHeight, word for word


def _with_temp_size(computation: ConvolutionComputation) -> ConvolutionComputation:
    """Size the temporary matrix: all the output rows, or an equal share of them that meets the limit.

    The mix of single and double precision is Kaldi's. It decides the cases that lie on the limit.
    """
    limit_mb = memory_limit_as_float32(computation.max_memory_mb)
    temp_cols = computation.temp_cols_needed()
    if temp_cols == 0:
        return replace(computation, temp_rows=0, temp_cols=0)
    whole_mb = np.float32(4 * (computation.output_shape[0] / 1000.0) * (temp_cols / 1000.0))
    with np.errstate(over="ignore"):
        pieces = int(min(float(whole_mb / limit_mb) + 1.0, computation.num_t_out))
    times_per_piece = -(-computation.num_t_out // pieces)
    return replace(computation, temp_rows=times_per_piece * computation.num_images, temp_cols=temp_cols)
