"""A step program on a GPU. A pass whose shapes recur is captured as a CUDA graph, and is then one launch."""

import logging
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..array_ops import ArrayOps
from ..array_step import ArrayStep, Layout
from ..step import Instruction, Ring

_MOST_SHAPES = 32

_log = logging.getLogger(__name__)


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: tuple[Tensor, Tensor]


class CapturedStep(ArrayStep):
    """`ops.running()` lets one thread in at a time, and so the graphs can share their memory."""

    def __init__(self, ops: ArrayOps, rings: Sequence[Ring], code: Sequence[Instruction]) -> None:
        super().__init__(ops, rings, code)
        self.captures: OrderedDict[Hashable, _Captured | None] = OrderedDict()  # None for shapes met once
        self._stream: torch.cuda.Stream | None = None
        self._is_trusted = True

    def execute(self, layout: Layout, seconds: np.ndarray | None, *arrays: Tensor) -> tuple[Tensor, Tensor]:
        key = layout, *(array.shape for array in arrays)
        if seconds is not None or not self._is_trusted or key not in self.captures:
            self.captures[key] = None
            if len(self.captures) > _MOST_SHAPES:
                self.captures.popitem(last=False)
            return super().execute(layout, seconds, *arrays)
        self.captures.move_to_end(key)
        if captured := self.captures[key]:
            return _replayed(captured, arrays)
        wanted, captured = self._capture(layout, arrays)
        if captured and all(map(_agree, _replayed(captured, arrays), wanted)):
            self.captures[key] = captured
        else:
            _log.warning("A step could not be replayed faithfully as a CUDA graph, so graphs are now off")
            self._is_trusted = False
        return wanted

    def _capture(
        self, layout: Layout, arrays: Sequence[Tensor]
    ) -> tuple[tuple[Tensor, Tensor], _Captured | None]:
        """The plain calls go first.

        They give the rows to check against, and make the libraries' workspaces.
        """
        stream = self._stream = self._stream or torch.cuda.Stream()
        graph, inputs = torch.cuda.CUDAGraph(), [torch.zeros_like(array) for array in arrays]
        pool = next((other.graph.pool() for other in self.captures.values() if other), None)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            wanted = super().execute(layout, None, *arrays)
            try:
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    captured = _Captured(graph, inputs, super().execute(layout, None, *inputs))
                finally:
                    graph.capture_end()
            except RuntimeError:
                captured = None
        torch.cuda.synchronize()
        return wanted, captured


def _replayed(captured: _Captured, arrays: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The results last until the next replay of any graph."""
    for static, array in zip(captured.inputs, arrays, strict=True):
        static.copy_(array)
    captured.graph.replay()
    return captured.outputs


def _agree(got: Tensor, wanted: Tensor) -> bool:
    scale = float(wanted.nan_to_num(0, 0, 0).abs().max()) if wanted.numel() else 0
    return torch.allclose(got, wanted, rtol=0, atol=1e-3 * scale, equal_nan=True)
