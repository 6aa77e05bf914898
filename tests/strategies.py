"""Random models and index lists for property tests."""

import numpy as np
from hypothesis import strategies as st

from tests.definition import NO_TIME
from thconv_cli import ConvolutionModel

# Every way to compute on the CPU, as keywords for Convolution or get_backend.
ENGINES = {
    "numpy": {"backend": "numpy"},
    "direct": {"backend": "native", "algorithm": "direct"},
    "winograd": {"backend": "native", "algorithm": "winograd"},
}

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def random_model(rng):
    """A valid model: a rectangle of offsets, perhaps dilated, perhaps with holes and optional times."""
    while True:
        times = rng.integers(1, 4) * np.arange(rng.integers(1, 5)) + rng.integers(-4, 2)
        heights = np.arange(rng.integers(1, 4)) + rng.integers(-2, 2)
        kept = rng.choice([1.0, 0.6])
        offsets = [(time, height) for time in times for height in heights if rng.random() < kept]
        kept = rng.choice([1.0, 0.4])
        model = ConvolutionModel(
            num_filters_in=rng.choice([1, 2, 3, 9]),
            num_filters_out=rng.choice([1, 2, 5, 17]),
            height_in=rng.integers(1, 9),
            height_out=rng.integers(1, 7),
            height_subsample_out=rng.choice([1, 1, 2, 3]),
            offsets=offsets,
            required_time_offsets=[time for time in {time for time, _ in offsets} if rng.random() < kept],
        )
        if model.check(check_heights_used=False):
            return model


def random_request(rng, model):
    """Shuffled input and output lists with ragged images, gaps, spare inputs and blanks."""
    start, step = rng.integers(-200, 200), rng.integers(1, 5)
    images = {(rng.integers(-2, 4), rng.choice([0, 0, -1, 7])) for _ in range(rng.integers(1, 4))}
    outputs, inputs = set(), set()
    for n, x in images:
        times = start + step * rng.integers(0, 9, size=rng.integers(1, 12))
        outputs |= {(n, t, x) for t in times}
        for offset in model.all_time_offsets:
            needed = offset in model.required_time_offsets
            inputs |= {(n, t + offset, x) for t in times if needed or rng.random() < 0.6}
        inputs |= {(n, t, x) for t in start + rng.integers(-15, 50, size=rng.choice([0, 0, 4]))}
    blanks = [(rng.integers(6), NO_TIME, 0)] * rng.choice([0, 0, 2])
    return rng.permutation([*sorted(inputs), *blanks]), rng.permutation([*sorted(outputs), *blanks])


@st.composite
def requests(draw):
    """A model, an input list, an output list, and a generator for the data."""
    rng = draw(rngs)
    model = random_model(rng)
    return model, *random_request(rng, model), rng
