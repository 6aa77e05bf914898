"""Convolutions in ONNX: a product with spliced frames, or a Conv over the offsets' rectangle."""

from collections.abc import Sequence
from math import gcd

import numpy as np

from ..ops.convolution import ConvOp
from .symbols import END, Builder, Symbol


def as_images(x: Symbol, height: int) -> Symbol:
    """(time, image, column) as (image, filter, time, height)."""
    return x.reshape(0, 0, height, -1).transpose(1, 3, 0, 2)


def as_frames(images: Symbol) -> Symbol:
    return images.transpose(2, 0, 3, 1).reshape(0, 0, -1)


def fills_its_rectangle(op: ConvOp) -> bool:
    """Whether its time offsets are so even that a Conv over time wastes less than half."""
    times = op.model.all_time_offsets
    return (times[-1] - times[0]) // (op.model.time_offsets_modulus or 1) < 2 * len(times)


def over_time(
    op: ConvOp, images: Symbol, frame_step: int, output_step: int, residual: Symbol | None
) -> Symbol:
    """On images whose frames run from the first output's first offset to the last one's last."""
    times, spacing = op.model.all_time_offsets, op.model.time_offsets_modulus or frame_step
    weights = _by_offset(op, range(times[0], times[-1] + 1, spacing)).transpose(0, 3, 1, 2)
    return _convolved(op, images, weights, output_step // frame_step or 1, spacing // frame_step, residual)


def spliced(builder: Builder, op: ConvOp, frames: Sequence[Symbol], residual: Symbol | None) -> Symbol:
    """On the frames at each of its time offsets."""
    model = op.model
    if model.height_in == model.height_out == 1:
        y = builder.concat(frames, -1) @ op.params.T
        return _finished(op, y if op.epilogue.bias is None else y + op.epilogue.bias, residual, (-1,))
    images = builder.concat([as_images(x, model.height_in) for x in frames], 1)
    weights = _by_offset(op, model.all_time_offsets).transpose(0, 1, 3, 2)
    weights = weights.reshape(len(weights), -1, 1, weights.shape[-1])
    return as_frames(
        _convolved(op, images, weights, 1, 1, residual and as_images(residual, model.height_out))
    )


def _heights(op: ConvOp) -> range:
    heights = sorted({offset.height_offset for offset in op.model.offsets})
    return range(heights[0], heights[-1] + 1, gcd(*(height - heights[0] for height in heights)) or 1)


def _by_offset(op: ConvOp, times: Sequence[int]) -> np.ndarray:
    """(output filter, time, height, input filter), with zeros where there is no offset."""
    model, heights = op.model, _heights(op)
    weights = np.zeros((model.num_filters_out, len(times), len(heights), model.num_filters_in), np.float32)
    for (time, height), block in zip(model.offsets, np.split(op.params, len(model.offsets), 1), strict=True):
        weights[:, times.index(time), heights.index(height)] = block
    return weights


def _convolved(
    op: ConvOp, images: Symbol, weights: np.ndarray, stride: int, dilation: int, residual: Symbol | None
) -> Symbol:
    model, heights, bias = op.model, _heights(op), op.epilogue.bias
    below, above = (
        -heights[0],
        (model.height_out - 1) * model.height_subsample_out + heights[-1] + 1 - model.height_in,
    )
    if below < 0 or above < 0:
        images = images.then(
            "Slice", [max(0, -below)], [above if above < 0 else END], [3], shape=images.shape
        )
    y = images.then(
        "Conv",
        weights,
        *([] if bias is None else [bias]),
        strides=[stride, model.height_subsample_out],
        dilations=[dilation, heights.step],
        pads=[0, max(0, below), 0, max(0, above)],
        shape=(0, model.num_filters_out, 0, model.height_out),
    )
    return _finished(op, y, residual, (-1, 1, 1))


def _finished(op: ConvOp, y: Symbol, residual: Symbol | None, by_filter: tuple[int, ...]) -> Symbol:
    """The epilogue after the bias. `by_filter` is the shape in which a vector meets the filters."""
    epilogue = op.epilogue
    if residual and epilogue.residual_scale != 1:
        residual = residual * float(epilogue.residual_scale)
    if residual and epilogue.residual_first:
        y, residual = y + residual, None
    if epilogue.relu:
        y = y.then("Relu")
    if epilogue.scale is not None:
        y = y * epilogue.scale.reshape(by_filter)
    if epilogue.offset is not None:
        y = y + epilogue.offset.reshape(by_filter)
    return y + residual if residual else y
