"""Small convolutions for the kernel tests, and their results by the definition."""

from itertools import product

import numpy as np

import thconv_cli as thconv
from thconv_cli.backends import get_backend
from thconv_cli.plan.compile import compile_grid

PASSES = "forward", "backward-data", "backward-params"


def grid(times, heights):
    return list(product(times, heights))


THREE_BY_THREE = grid((-1, 0, 1), (-1, 0, 1))


def make_computation(
    filters=(8, 8), height=7, offsets=THREE_BY_THREE, strides=(1, 1), frames=9, images=1, max_memory_mb=200
):
    times = sorted({t for t, _ in offsets})
    model = thconv.ConvolutionModel(*filters, height, -(-height // strides[1]), strides[1], offsets, times)
    frames_in = (frames - 1) * strides[0] + times[-1] - times[0] + 1
    io = thconv.ConvolutionComputationIo(images, times[0], 1, frames_in, 0, strides[0], frames)
    return compile_grid(model, io, max_memory_mb)


def operands(computation):
    """Parameters, input and output derivative. The last two are views with NaNs all round them."""
    rng = np.random.default_rng(0)
    params = rng.standard_normal(computation.params_shape, np.float32)
    shapes = computation.input_shape, computation.output_shape
    return params, *(fenced(rng.standard_normal(shape, np.float32)) for shape in shapes)


def fenced(matrix):
    return np.pad(matrix, 3, constant_values=np.nan)[3:-3, 3:-3]


def native_kernel(computation, algorithm="auto", threads=1, epilogue=None):
    backend = get_backend("native", algorithm, num_threads=threads)
    return backend.prepare(computation, operands(computation)[0], epilogue)


def run_passes(kernel, computation):
    _, x, dy = operands(computation)
    images = computation.num_images
    return kernel.forward(x, images), kernel.backward_data(dy, images), kernel.backward_params(x, dy, images)


def exact_passes(c):
    """In float64, one entry of a height map at a time."""
    w, x, dy = (array.astype(np.float64) for array in operands(c))
    w = w.reshape(c.num_filters_out, -1, c.num_filters_in)
    x, dy = x.reshape(len(x), c.height_in, -1), dy.reshape(len(dy), c.height_out, -1)
    y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
    for step in c.steps:
        rows = slice(step.input_time_shift * c.num_images, step.input_time_shift * c.num_images + len(y))
        for (k, j), height in np.ndenumerate(np.reshape(step.height_map, (c.height_out, -1))):
            tap = step.params_start_col // c.num_filters_in + j
            if height >= 0:
                y[:, k] += x[rows, height] @ w[:, tap].T
                dx[rows, height] += dy[:, k] @ w[:, tap]
                dw[:, tap] += dy[:, k].T @ x[rows, height]
    return [array.reshape(len(array), -1) for array in (y, dx, dw)]


def assert_close(got, exact, note=""):
    np.testing.assert_allclose(got, exact, rtol=0, atol=2e-5 * np.abs(exact).max(), err_msg=note)


def check_passes(computation, algorithm="auto", threads=1):
    kernel = native_kernel(computation, algorithm, threads)
    results = zip(PASSES, run_passes(kernel, computation), exact_passes(computation), strict=True)
    for which, got, exact in results:
        assert_close(got, exact, f"{which} by {kernel.method(which)} of {computation}")
    return kernel
