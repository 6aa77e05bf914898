"""Between index lists, in any order and with any gaps, and the regular grids that a computation uses."""

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ThconvError
from .indexes import NO_TIME, as_indexes
from .io import ConvolutionComputationIo
from .model import ConvolutionModel
from .stages import usable_times

# Sort keys pack two numbers into an int64. A time gets 34 bits, so that adding an offset cannot carry.
_X_BITS, _T_BITS = 32, 34


def check_indexes(model: ConvolutionModel, input_indexes: np.ndarray, output_indexes: np.ndarray) -> None:
    """Raise unless each list is free of repeats and every output has all the inputs that it requires."""
    images = _distinct_images(input_indexes)
    inputs = _sorted_frames("input", input_indexes, images)
    outputs = _sorted_frames("output", output_indexes, images)
    for offset in model.required_time_offsets:
        required = outputs + offset
        missing = _positions(inputs, required) < 0
        if missing.any():
            first = missing.argmax()
            raise ThconvError(
                f"the required input {_describe_frame(required[first], images)} is missing from the input "
                f"list: output {_describe_frame(outputs[first], images)} needs it at time offset {offset}"
            )


def blank_unusable_inputs(
    model: ConvolutionModel, input_indexes: np.ndarray, output_indexes: np.ndarray
) -> np.ndarray:
    """The input list, with blanks for the times before the first and after the last that can be read."""
    output_times = _real_times("output", output_indexes)
    first, last = usable_times(model, int(output_times.min()), int(output_times.max()))
    times = input_indexes[:, 1].astype(np.int64)
    usable = input_indexes.copy()
    usable[(times < first) | (times > last), 1] = NO_TIME
    return usable


def get_computation_io(input_indexes: ArrayLike, output_indexes: ArrayLike) -> ConvolutionComputationIo:
    """The smallest grids that cover the lists. The images are the input's, blank indexes included."""
    inputs, outputs = as_indexes(input_indexes), as_indexes(output_indexes)
    return ConvolutionComputationIo(
        len(_distinct_images(inputs)),
        *_covering_times(_real_times("input", inputs)),
        *_covering_times(_real_times("output", outputs)),
    )


def get_indexes_for_computation(
    io: ConvolutionComputationIo, input_indexes: ArrayLike, output_indexes: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """The index of each row of the input grid and of the output grid; blank where the lists have none."""
    inputs, outputs = as_indexes(input_indexes), as_indexes(output_indexes)
    input_rows, output_rows = grid_rows(io, inputs, outputs)
    images = _distinct_images(inputs)
    blanks = np.stack([images >> _X_BITS, np.full_like(images, NO_TIME), _low(images, _X_BITS)], axis=1)

    def filled(listed: np.ndarray, rows: np.ndarray, num_t: int, block: int) -> np.ndarray:
        grid = np.tile(blanks.astype(np.int32).repeat(block, axis=0), (num_t // block, 1))
        on_grid = rows >= 0
        grid[rows[on_grid], 1] = listed[on_grid, 1]
        grid.flags.writeable = False
        return grid

    return filled(inputs, input_rows, io.num_t_in, io.reorder_t_in), filled(
        outputs, output_rows, io.num_t_out, 1
    )


def grid_rows(
    io: ConvolutionComputationIo, input_indexes: np.ndarray, output_indexes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The grid row of each listed input and of each listed output; -1 if it is blank or off the grid."""
    io.check()
    images = _distinct_images(input_indexes)
    if len(images) != io.num_images:
        raise ThconvError(f"the input list has {len(images)} images, but the io has {io.num_images}")

    def rows(indexes: np.ndarray, start: int, step: int, num_t: int, block: int) -> np.ndarray:
        image = _positions(images, _image_keys(indexes))
        times = indexes[:, 1].astype(np.int64)
        frame, off_step = np.divmod(times - start, step or 1)
        on_grid = (times != NO_TIME) & (image >= 0) & (off_step == 0) & (frame >= 0) & (frame < num_t)
        return np.where(on_grid, (frame // block * len(images) + image) * block + frame % block, -1)

    return (
        rows(input_indexes, io.start_t_in, io.t_step_in, io.num_t_in, io.reorder_t_in),
        rows(output_indexes, io.start_t_out, io.t_step_out, io.num_t_out, 1),
    )


def _real_times(side: str, indexes: np.ndarray) -> np.ndarray:
    if len(indexes) == 0:
        raise ThconvError(f"the {side} list is empty")
    times = indexes[:, 1].astype(np.int64)
    times = times[times != NO_TIME]
    if len(times) == 0:
        raise ThconvError(f"the {side} list has no real index: all are blank (t={NO_TIME})")
    return times


def _covering_times(times: np.ndarray) -> tuple[int, int, int]:
    """Start, step and number."""
    start = int(times.min())
    step = int(np.gcd.reduce(times - start))
    return start, step, (int(times.max()) - start) // (step or 1) + 1


def _sorted_frames(side: str, indexes: np.ndarray, images: np.ndarray) -> np.ndarray:
    """A key for each real index, sorted by image and then time."""
    times = _real_times(side, indexes)
    real = indexes[indexes[:, 1] != NO_TIME]
    image = _positions(images, _image_keys(real))
    if image.min() < 0:
        n, _, x = real[image.argmin()]
        raise ThconvError(f"the image n={n} x={x} has an output but no input")
    frames = np.sort(_pack(image, times, _T_BITS))
    repeated = frames[1:][frames[1:] == frames[:-1]]
    if len(repeated):
        raise ThconvError(f"the {side} index {_describe_frame(repeated[0], images)} is repeated in its list")
    return frames


def _describe_frame(frame: np.ndarray, images: np.ndarray) -> str:
    image = images[frame >> _T_BITS]
    return f"n={image >> _X_BITS} t={_low(frame, _T_BITS)} x={_low(image, _X_BITS)}"


def _distinct_images(indexes: np.ndarray) -> np.ndarray:
    keys = np.sort(_image_keys(indexes))
    return np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))


def _image_keys(indexes: np.ndarray) -> np.ndarray:
    return _pack(indexes[:, 0], indexes[:, 2], _X_BITS)


def _pack(high: np.ndarray, low: np.ndarray, bits: int) -> np.ndarray:
    """Keys that sort by `high`, then by `low`, which is signed and takes `bits` bits."""
    return (high.astype(np.int64) << bits) + low + (1 << (bits - 1))


def _low(keys: np.ndarray, bits: int) -> np.ndarray:
    return (keys & ((1 << bits) - 1)) - (1 << (bits - 1))


def _positions(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each key stands among the sorted ones, or -1."""
    found = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[found] == keys, found, -1)
