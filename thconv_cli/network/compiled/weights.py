"""The one owner of a network's packed weights."""

from dataclasses import replace
from math import inf

from ...backends.base import Backend
from ...backends.kernel import Kernel, KernelOptions
from ...plan.frames import compile_for_frames
from ...plan.model import Offset
from ..ops.convolution import ConvOp

# A kernel's form is chosen for calls of this size, whoever asks first. Shorter calls use a part of that form.
_TYPICAL_FRAMES, _TYPICAL_STREAMS = 768, 8
# TDNN layers hold most of a network's weights. Winograd tiles of more frames than this take more memory,
# and measured no faster over a whole TDNN-F. A piece of 240 ms is two such tiles.
_TDNN_TILE = 4


class Weights:
    """Each layer has one kernel, which all programs share.

    It packs its weights once, and then drops the raw ones.

    Programs keep only kernels. So a job that outlives its network holds the weights in packed form alone.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._kernels: dict[tuple, Kernel] = {}

    def kernel(self, op: ConvOp, step: int, loop_width: int = 0, spliced: bool = False) -> Kernel:
        """For outputs `step` apart. If `spliced`, an input row holds all the frames that one output reads."""
        model, times = op.model, op.model.all_time_offsets
        growth = (_TDNN_TILE - 1 + len(model.offsets)) / len(model.offsets) if model.height_out == 1 else inf
        if op.keeps_zeros or loop_width > 1:  # there, tiles would move with the cuts between pieces
            growth = 0
        if len(times) == 1:
            step = 1
        elif spliced:
            offsets, step = tuple(Offset(times.index(t), height) for t, height in model.offsets), len(times)
            model = replace(model, offsets=offsets, required_time_offsets=tuple(range(step)))
        if (key := (op, model, step, loop_width)) not in self._kernels:
            size = (loop_width, _TYPICAL_STREAMS) if loop_width else (max(1, _TYPICAL_FRAMES // step), 1)
            computation = compile_for_frames(model, step, *size).computation
            options = KernelOptions(growth, forward_only=True)
            self._kernels.setdefault(key, self.backend.prepare(computation, op.params, op.epilogue, options))
        return self._kernels[key]

    @property
    def kernels(self) -> list[Kernel]:
        """All that are bound so far."""
        return list(self._kernels.values())
