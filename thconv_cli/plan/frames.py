"""Compilation for consecutive frames, which needs neither index lists nor a grid."""

from functools import lru_cache
from math import gcd

from .compile import Stages, run_stages
from .io import ConvolutionComputationIo
from .limits import DEFAULT_MAX_MEMORY_MB
from .model import ConvolutionModel


@lru_cache(256)  # a network's layers repeat
def compile_for_frames(
    model: ConvolutionModel,
    step: int,
    num_outputs: int,
    num_images: int = 1,
    max_memory_mb: float = DEFAULT_MAX_MEMORY_MB,
) -> Stages:
    """For outputs at t = 0, step, 2 * step, ... The counts say only what size of call to tune for.

    The input grid holds just the frames that matter: offsets -3,0,3 at step 3 read every third.
    """
    first, last = model.all_time_offsets[0], model.all_time_offsets[-1] + (num_outputs - 1) * step
    step_in = gcd(step, model.time_offsets_modulus)
    io = ConvolutionComputationIo(
        num_images, first, step_in, (last - first) // step_in + 1, 0, step, num_outputs
    )
    return run_stages(model, io, max_memory_mb)
