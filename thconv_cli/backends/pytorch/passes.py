"""The three passes of a computation in torch's operations. Matrices are laid out as `Kernel` says.

They take the weights as arguments, so they serve both fixed kernels and parameters that are being trained.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import groupby, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...plan.computation import ConvolutionComputation, ConvolutionStep
from ..kernel import Pass
from ..stencil import Stencil, find_stencil, tap_table
from .array_ops import on_device


class Passes(ABC):
    name: str

    def __init__(self, computation: ConvolutionComputation) -> None:
        self.computation = computation
        self.span = computation.num_t_in - computation.num_t_out
        self._filters_in = computation.num_filters_in
        self._filters_out = computation.num_filters_out

    def method(self, which: Pass) -> str:
        return self.name

    def weights(self, params: Tensor) -> Tensor:
        """The view of Kaldi's parameter matrix that the passes take. A bias has an entry for each filter."""
        return params.T

    @abstractmethod
    def forward(self, x: Tensor, weights: Tensor, bias: Tensor | None, num_images: int) -> Tensor: ...

    @abstractmethod
    def backward_data(self, dy: Tensor, weights: Tensor, num_images: int) -> Tensor: ...

    @abstractmethod
    def backward_params(self, x: Tensor, dy: Tensor, num_images: int) -> Tensor:
        """In the shape of Kaldi's parameter matrix."""


def choose_form(computation: ConvolutionComputation) -> Passes:
    if all(_is_a_matrix(computation, step) for step in computation.steps):
        return Products(computation)
    if (stencil := find_stencil(computation)) is None:
        return Gather(computation)
    # A lone tap gains nothing from conv2d, whose strided 1x1 gradient corrupts memory on a CPU (torch 2.13).
    if len(stencil.offsets) > 1 and (rectangle := _find_rectangle(stencil)):
        return Conv2d(computation, rectangle)
    return Runs(computation, stencil)


def _is_a_matrix(computation: ConvolutionComputation, step: ConvolutionStep) -> bool:
    """Whether what the step reads can be multiplied where it lies."""
    return not computation.needs_copy(step) or (step.columns_are_contiguous and computation.height_out == 1)


def _multiply(patches: Tensor, weights: Tensor, bias: Tensor | None, out: Tensor | None = None) -> Tensor:
    return (
        torch.mm(patches, weights, out=out) if bias is None else torch.addmm(bias, patches, weights, out=out)
    )


class Products(Passes):
    """A product for each step and no copy: affine, TDNN and 1x1 layers, which need no cuDNN plan."""

    name = "matrix products"

    def __init__(self, computation: ConvolutionComputation) -> None:
        super().__init__(computation)
        self._steps = sorted(computation.steps, key=lambda step: step.params_start_col)

    def forward(self, x: Tensor, weights: Tensor, bias: Tensor | None, num_images: int) -> Tensor:
        (columns, patches), *others = self._patches(x, num_images)
        y = _multiply(patches, weights[columns], bias)
        for columns, patches in others:
            y.addmm_(patches, weights[columns])
        return y.view(-1, self.computation.output_dim)

    def backward_data(self, dy: Tensor, weights: Tensor, num_images: int) -> Tensor:
        dx = dy.new_zeros(dy.shape[0] + self.span * num_images, self.computation.input_dim)
        by_height = dy.reshape(-1, self._filters_out)
        for columns, patches in self._patches(dx, num_images):
            patches.addmm_(by_height, weights[columns].T)
        return dx

    def backward_params(self, x: Tensor, dy: Tensor, num_images: int) -> Tensor:
        by_filter = dy.reshape(-1, self._filters_out).T
        return torch.cat([by_filter @ patches for _, patches in self._patches(x, num_images)], 1)

    def _patches(self, x: Tensor, num_images: int) -> Iterator[tuple[slice, Tensor]]:
        """Each step's parameter columns, and what they multiply: a view, if `x` has no gaps."""
        num_rows = x.shape[0] - self.span * num_images
        for step in self._steps:
            columns = self.computation.params_columns(step)
            row, column = step.input_time_shift * num_images, step.height_map[0] * self._filters_in
            read = x[row : row + num_rows, column : column + len(step.height_map) * self._filters_in]
            yield columns, read.reshape(-1, columns.stop - columns.start)


class _Rectangle(NamedTuple):
    """Taps at every pair of `times` and `heights`, in that order. An input row holds `time_stride` frames."""

    times: range
    heights: range
    time_stride: int
    height_stride: int
    height_in: int


def _find_rectangle(stencil: Stencil) -> _Rectangle | None:
    stride = stencil.time_stride
    offsets = [(dt // stride * stencil.dilation * stride + dt % stride, dh) for dt, dh in stencil.offsets]
    times, heights = (_evenly_spaced(sorted(set(axis))) for axis in zip(*offsets, strict=True))
    if len(times) * len(heights) != len(offsets) or offsets != list(product(times, heights)):
        return None
    return _Rectangle(times, heights, stride, stencil.height_stride, stencil.height_in)


def _evenly_spaced(values: list[int]) -> range:
    """The range that `values` would be."""
    return range(values[0], values[-1] + 1, values[1] - values[0] if len(values) > 1 else 1)


class Conv2d(Passes):
    """A rectangle of offsets. Kaldi's rows and parameters are already channels-last, so both are only viewed.

    Rows of N images, interleaved in time, are one tall image whose taps lie N times as far apart. Only
    where time is subsampled do the images have to be copied apart, into a batch.
    """

    name = "conv2d"

    def __init__(self, computation: ConvolutionComputation, rectangle: _Rectangle) -> None:
        super().__init__(computation)
        times, heights, time_stride, height_stride, height_in = self._rectangle = rectangle
        self._stride = time_stride, height_stride
        self._weights_shape = self._filters_out, len(times), len(heights), self._filters_in

        # conv2d pads both sides alike. Where that does not give the right outputs, the input is copied.
        below = -heights[0]
        above = (computation.height_out - 1) * height_stride + heights[-1] + 1 - height_in
        conv2d_pads = below >= 0 and 0 <= below - above < height_stride and times[0] == 0
        self._padding = (0, below) if conv2d_pads else (0, 0)
        self._margins = () if conv2d_pads else (below, above, -times[0], 0)

    def weights(self, params: Tensor) -> Tensor:
        return params.reshape(self._weights_shape).permute(0, 3, 1, 2)

    def forward(self, x: Tensor, weights: Tensor, bias: Tensor | None, num_images: int) -> Tensor:
        batch, dilation = self._layout(num_images)
        y = torch.conv2d(self._input(x, batch), weights, bias, self._stride, self._padding, dilation)
        return _as_rows(y, self.computation.output_dim)

    def backward_data(self, dy: Tensor, weights: Tensor, num_images: int) -> Tensor:
        batch, _ = self._layout(num_images)
        below, above, before, _ = self._margins or (0, 0, 0, 0)
        num_frames = (dy.shape[0] + self.span * num_images) // batch * self._stride[0] + before
        like_x = dy.new_empty(batch, num_frames, self._rectangle.height_in + below + above, self._filters_in)
        dx = self._backward(dy, like_x.permute(0, 3, 1, 2), weights, num_images, which=0)
        if self._margins:
            dx = pad(dx, [-margin for margin in self._margins])
        return _as_rows(dx, self.computation.input_dim)

    def backward_params(self, x: Tensor, dy: Tensor, num_images: int) -> Tensor:
        batch, _ = self._layout(num_images)
        like_weights = self.weights(x.new_empty(self._weights_shape))
        dw = self._backward(dy, self._input(x, batch), like_weights, num_images, which=1)
        return dw.permute(0, 2, 3, 1).reshape(self._filters_out, -1)

    def _backward(self, dy: Tensor, x: Tensor, weights: Tensor, num_images: int, which: int) -> Tensor:
        """The derivative by `x` (0) or by `weights` (1). Of that operand only the shape is used."""
        batch, dilation = self._layout(num_images)
        dy = _as_images(dy, batch, self.computation.height_out, self._filters_out)
        geometry = self._stride, self._padding, dilation, False, (0, 0), 1
        wanted = which == 0, which == 1, False
        return torch.ops.aten.convolution_backward(dy, x, weights, None, *geometry, wanted)[which]

    def _layout(self, num_images: int) -> tuple[int, tuple[int, int]]:
        """The size of conv2d's batch, and its dilation."""
        times, heights, time_stride, _, _ = self._rectangle
        batch = num_images if time_stride > 1 else 1
        return batch, (times.step * num_images // batch if len(times) > 1 else 1, heights.step)

    def _input(self, x: Tensor, batch: int) -> Tensor:
        images = _as_images(x, batch, self._rectangle.height_in, self._filters_in)
        return pad(images, self._margins) if self._margins else images


def _as_images(rows: Tensor, batch: int, height: int, num_filters: int) -> Tensor:
    """Rows by time, then image, as (image, filter, time, height) with the filter varying fastest."""
    if batch > 1:
        rows = rows.unflatten(0, (-1, batch)).transpose(0, 1)
    return rows.reshape(batch, -1, height, num_filters).permute(0, 3, 1, 2)


def _as_rows(images: Tensor, dim: int) -> Tensor:
    batch, rows = images.shape[0], images.permute(0, 2, 3, 1)
    if batch > 1:
        rows = rows.reshape(batch, -1, dim).transpose(0, 1)
    return rows.reshape(-1, dim)


class Gather(Passes):
    """Any computation: one gather and one product for all its steps, in pieces that meet the memory limit.

    A cell is the filters of one height of one row. The patches are (output cell, tap, filter).
    """

    name = "gather and multiply"

    def __init__(self, computation: ConvolutionComputation) -> None:
        super().__init__(computation)
        self._shifts, maps = tap_table(computation)
        self._heights = maps.T  # (height_out, taps)
        row_bytes = maps.size * (4 * self._filters_in + 8)  # the patches and their index
        self._piece_rows = max(1, int(computation.max_memory_mb * 1e6 / row_bytes))
        self._tables: dict[torch.device, list[Tensor]] = {}  # for good, since a CUDA graph may read them

    def forward(self, x: Tensor, weights: Tensor, bias: Tensor | None, num_images: int) -> Tensor:
        num_rows = x.shape[0] - self.span * num_images
        x, y = x.contiguous(), x.new_empty(num_rows, self.computation.output_dim)
        for rows, index, holes in self._pieces(num_rows, num_images, x.device):
            sums = y[rows].view(-1, self._filters_out)
            _multiply(self._patches(x[rows.start :], index, holes), weights, bias, out=sums)
        return y

    def backward_data(self, dy: Tensor, weights: Tensor, num_images: int) -> Tensor:
        dx = dy.new_zeros(dy.shape[0] + self.span * num_images, self.computation.input_dim)
        for rows, index, holes in self._pieces(dy.shape[0], num_images, dy.device):
            cells = (dy[rows].reshape(-1, self._filters_out) @ weights.T).view(-1, self._filters_in)
            dx[rows.start :].view(-1, self._filters_in).index_add_(0, index, self._cleared(cells, holes))
            del cells  # before the next piece is made
        return dx

    def backward_params(self, x: Tensor, dy: Tensor, num_images: int) -> Tensor:
        x, dw = x.contiguous(), x.new_zeros(self._filters_out, len(self._shifts) * self._filters_in)
        for rows, index, holes in self._pieces(dy.shape[0], num_images, x.device):
            dw.addmm_(dy[rows].reshape(-1, self._filters_out).T, self._patches(x[rows.start :], index, holes))
        return dw

    def _patches(self, x: Tensor, index: Tensor, holes: Tensor) -> Tensor:
        cells = x.view(-1, self._filters_in).index_select(0, index)
        return self._cleared(cells, holes).view(-1, len(self._shifts) * self._filters_in)

    def _cleared(self, cells: Tensor, holes: Tensor) -> Tensor:
        """With zeros, in place, where a tap lies outside the input's heights."""
        if holes.numel():
            cells.view(-1, self._heights.size, self._filters_in).index_fill_(1, holes, 0)
        return cells

    def _pieces(
        self, num_rows: int, num_images: int, device: torch.device
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Output rows, the input cells that they read (counted from their first row), and a row's holes."""
        index, holes = self._index(min(num_rows, self._piece_rows), num_images, device)
        for first in range(0, num_rows, self._piece_rows):
            count = min(self._piece_rows, num_rows - first)
            yield slice(first, first + count), index[: count * self._heights.size], holes

    def _index(self, num_rows: int, num_images: int, device: torch.device) -> tuple[Tensor, Tensor]:
        height_in = self.computation.height_in
        if device not in self._tables:
            tables = self._shifts * height_in, self._heights.clip(0), np.flatnonzero(self._heights < 0)
            with torch.inference_mode(False):
                self._tables[device] = [on_device(np.ascontiguousarray(table), device) for table in tables]
        shifts, heights, holes = self._tables[device]
        row_starts = torch.arange(0, num_rows * height_in, height_in, device=device)
        return (row_starts[:, None, None] + heights.add(shifts, alpha=num_images)).flatten(), holes


class Runs(Gather):
    """Offsets that are no rectangle, such as a cross. The forward pass copies the input only to pad it.

    Taps at adjacent heights of a frame then read adjacent columns, so a run of them is one batched
    product, with a matrix for each output height. Where that copy would pass the limit, it gathers.
    """

    name = "batched products"

    def __init__(self, computation: ConvolutionComputation, stencil: Stencil) -> None:
        super().__init__(computation)
        self._stencil = stencil
        heights = [dh for _, dh in stencil.offsets]
        below = max(0, -min(heights))
        top = (computation.height_out - 1) * stencil.height_stride + max(heights)
        above = max(0, top + 1 - stencil.height_in)
        self._margins = below * self._filters_in, above * self._filters_in
        frame_dim = (below + stencil.height_in + above) * self._filters_in
        self._row_dim = stencil.time_stride * frame_dim

        self._runs: list[tuple[int, int, slice]] = []  # time shift, first input column, parameter columns
        for _, run in groupby(enumerate(stencil.offsets), lambda tap: (tap[1][0], tap[1][1] - tap[0])):
            (first, (dt, dh)), *others = run
            shift, frame = divmod(dt, stencil.time_stride)
            columns = slice(first * self._filters_in, (first + 1 + len(others)) * self._filters_in)
            column = frame * frame_dim + (below + dh) * self._filters_in
            self._runs.append((shift * stencil.dilation, column, columns))

    def method(self, which: Pass) -> str:
        return self.name if which == "forward" else Gather.name

    def forward(self, x: Tensor, weights: Tensor, bias: Tensor | None, num_images: int) -> Tensor:
        if 4e-6 * x.shape[0] * self._row_dim > self.computation.max_memory_mb:
            return super().forward(x, weights, bias, num_images)
        num_rows, height_out = x.shape[0] - self.span * num_images, self.computation.height_out
        padded = pad(x.reshape(-1, self._stencil.height_in * self._filters_in), self._margins).contiguous()
        strides = self._stencil.height_stride * self._filters_in, self._row_dim, 1
        y = x.new_empty(num_rows, height_out, self._filters_out)
        by_height = (y.zero_() if bias is None else y.copy_(bias)).transpose(0, 1)
        for shift, column, columns in self._runs:
            shape = height_out, num_rows, columns.stop - columns.start
            start = padded.storage_offset() + shift * num_images * self._row_dim + column
            patches = padded.as_strided(shape, strides, start)
            by_height.baddbmm_(patches, weights[columns].expand(height_out, -1, -1))
        return y.view(num_rows, -1)
