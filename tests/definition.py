"""The convolution by its definition, in float64. It shares no indexing with the planner or the backends."""

import numpy as np

NO_TIME = -(2**31)


def passes(model, params, x, dy, source_row):
    """Output, input derivative and parameter derivative, with a row of output for each row of `dy`.

    `source_row(row, time_offset)` is the row of `x` that an output row reads there, or None for zeros.
    """
    w = np.asarray(params, np.float64).reshape(model.num_filters_out, -1, model.num_filters_in)
    x = np.asarray(x, np.float64).reshape(len(x), model.height_in, model.num_filters_in)
    dy = np.asarray(dy, np.float64).reshape(len(dy), model.height_out, model.num_filters_out)
    y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
    for tap, (time_offset, height_offset) in enumerate(model.offsets):
        pairs = [(row, source_row(row, time_offset)) for row in range(len(dy))]
        rows = [row for row, source in pairs if source is not None]
        sources = [source for _, source in pairs if source is not None]
        for height_out in range(model.height_out):
            height_in = height_out * model.height_subsample_out + height_offset
            if rows and 0 <= height_in < model.height_in:
                y[rows, height_out] += x[sources, height_in] @ w[:, tap].T
                np.add.at(dx[:, height_in], sources, dy[rows, height_out] @ w[:, tap])
                dw[:, tap] += dy[rows, height_out].T @ x[sources, height_in]
    return y.reshape(len(y), -1), dx.reshape(len(dx), -1), dw.reshape(len(dw), -1)


def on_indexes(model, params, x, dy, input_indexes, output_indexes):
    """The three results, where rows are named by (n, t, x) indexes. Blank rows take no part."""
    inputs, outputs = np.asarray(input_indexes).tolist(), np.asarray(output_indexes).tolist()
    row_of = {tuple(index): row for row, index in enumerate(inputs) if index[1] != NO_TIME}

    def source_row(row, time_offset):
        n, t, extra = outputs[row]
        return None if t == NO_TIME else row_of.get((n, t + time_offset, extra))

    return passes(model, params, x, dy, source_row)


def output_times(model, num_frames, edges, subsampling):
    times = range(0, num_frames, subsampling)
    if edges != "valid":
        return list(times)
    return [t for t in times if all(0 <= t + offset < num_frames for offset in model.required_time_offsets)]


def on_frames(model, params, x, dy, edges="repeat", subsampling=1):
    """The three results, where the rows of `x` are the frames of an utterance."""
    times = output_times(model, len(x), edges, subsampling)
    first = min(0, *model.required_time_offsets)
    last = len(x) - 1 + max(0, *model.required_time_offsets)

    def source_row(row, time_offset):
        t = times[row] + time_offset
        nearest = min(max(t, 0), len(x) - 1)
        return nearest if t == nearest or (edges == "repeat" and first <= t <= last) else None

    return passes(model, params, x, dy, source_row)


def assert_close(got, expected, tolerance=1e-4):
    """Equal in shape, and in value to within `tolerance` of the largest expected."""
    assert got.shape == expected.shape
    error = np.nan_to_num(abs(got - expected), nan=np.inf)
    worst = np.unravel_index(error.argmax(), error.shape)
    assert error[worst] <= tolerance * abs(expected).max(), f"{got[worst]} for {expected[worst]} at {worst}"
