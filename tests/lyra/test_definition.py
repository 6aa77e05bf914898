"""Random stacks against the plain definition, and what must not change a result."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.lyra import definition
from thconv_cli import Conditioning, ConditioningWeights

PRECISIONS = ["float", "bfloat16", "fixed16"]

seeds = st.integers(0, 2**32 - 1)
any_size, whole_quads = st.integers(1, 9), st.sampled_from([4, 8, 12])
sizes = st.tuples(whole_quads, whole_quads, whole_quads | any_size) | st.tuples(any_size, any_size, any_size)


def random_layers(rng, sizes, limits):
    """Each layer is in blocks, unstructured, dense or nearly empty. Masked weights are not 0."""
    f, c, h = sizes
    shapes = [(c, 3 * f), *[(c, 2 * c)] * 3, *[(2 * c, c)] * 3, (h, c), (3 * h, h)]
    layers = {}
    for name, shape, (weight_limit, bias_limit) in zip(definition.NAMES, shapes, limits, strict=True):
        block, density = [(4, 0.6), (4, 0.6), (4, 0.3), (1, 0.5), (1, 1.0)][rng.integers(5)]
        mask = np.kron(rng.random(shape) < density, np.ones((block, block), bool))[: shape[0], : shape[1]]
        weights = rng.uniform(-weight_limit, weight_limit, shape).astype(np.float32)
        layers[name] = weights, rng.uniform(-bias_limit, bias_limit, shape[0]).astype(np.float32), mask
    return layers


def assert_same(got, expected, exact):
    assert got.shape == expected.shape and got.dtype == np.float32
    if exact:
        np.testing.assert_array_equal(got.view(np.int32), expected.view(np.int32))
    else:
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@settings(max_examples=30)
@given(seeds, sizes, st.integers(1, 14), st.sampled_from(["float", "bfloat16"]))
def test_floats_match_the_definition(backend, seed, sizes, frames, precision):
    rng = np.random.default_rng(seed)
    layers = random_layers(rng, sizes, [(0.7, 0.5)] * 9)
    feats, silence = rng.normal(size=(frames, sizes[0])).astype(np.float32), rng.normal()
    stack = Conditioning(
        ConditioningWeights(layers), precision=precision, silence_value=silence, backend=backend
    )
    expected = definition.run(definition.Floats(layers, precision == "bfloat16"), feats, silence)
    assert_same(stack.compute(feats), expected, exact=False)


@pytest.mark.parametrize(
    ("loudness", "least_weight_bits", "least_input_bits"),
    [
        pytest.param(0.1, 0, 0, id="ordinary"),
        pytest.param(1.0, 0, 0, id="sums-wrap"),
        pytest.param(0.0002, 9, 0, id="short-shifts"),
        pytest.param(0.2, 0, 12, id="output-saturates"),
    ],
)
@settings(max_examples=12)
@given(seeds, sizes, st.integers(1, 7))
def test_fixed16_matches_the_definition_in_every_bit(
    backend, loudness, least_weight_bits, least_input_bits, seed, sizes, frames
):
    rng = np.random.default_rng(seed)
    weight_bits = least_weight_bits + rng.integers(0, 4, 9)
    input_bits = least_input_bits + rng.integers(0, 4, 9)
    limits = loudness * np.stack([2.0**weight_bits, 3 * 2.0 ** (weight_bits + input_bits)], axis=1)
    layers = random_layers(rng, sizes, limits)
    bits = np.stack([weight_bits, input_bits], axis=1).ravel().tolist()
    half_steps = rng.integers(-80_000, 80_000, (frames, sizes[0]))
    feats = (half_steps * 2.0 ** (input_bits[0] - 16)).astype(np.float32)

    stack = Conditioning(
        ConditioningWeights(layers),
        precision="fixed16",
        exponent_bits=bits,
        silence_value=-1.3,
        backend=backend,
    )
    assert_same(
        stack.compute(feats), definition.run(definition.Fixed16(layers, bits), feats, -1.3), exact=True
    )


def test_fixed16_breaks_ties_as_lyra_does(backend, rng):
    """Dense weights in steps of a quarter make one sum in four a tie."""
    layers = random_layers(rng, (8, 8, 8), [(0.7, 0.1)] * 9)
    layers = {name: (weights, bias, np.ones_like(mask)) for name, (weights, bias, mask) in layers.items()}
    feats, bits = rng.uniform(-1, 1, (3, 8)).astype(np.float32), [13, 5] * 9
    stack = Conditioning(
        ConditioningWeights(layers), precision="fixed16", exponent_bits=bits, backend=backend
    )
    expected = definition.run(definition.Fixed16(layers, bits), feats, 0.6214608)
    assert_same(stack.compute(feats), expected, exact=True)


def test_fixed16_defaults_to_lyras_bits_and_rounds_its_input(backend, rng):
    layers = random_layers(rng, (8, 12, 8), [(0.9, 0.5)] * 9)
    below_half = np.nextafter(np.float32(0.5), np.float32(0))
    steps = np.array([[0.5, -0.5, below_half, -below_half, 1.5, -2.5, 32767.5, -1e30]])
    feats = (np.concatenate([steps, -steps, steps[:, ::-1]]) / 2**14).astype(np.float32)
    stack = Conditioning(ConditioningWeights(layers), precision="fixed16", backend=backend)
    assert_same(
        stack.compute(feats), definition.run(definition.Fixed16(layers), feats, 0.6214608), exact=True
    )


@pytest.mark.parametrize("precision", ["float", "fixed16"])
def test_large_dense_layers_match_the_twin(backend, rng, precision):
    weights = ConditioningWeights.random(12, 388, 316, density=1)
    feats = rng.uniform(-1, 1, (7, 12))
    expected = Conditioning(weights, precision=precision, backend="numpy").compute(feats)
    stream = Conditioning(weights, precision=precision, backend=backend).stream()
    got = np.concatenate([stream.push(feats[:1]), stream.push(feats[1:])])
    assert_same(got, expected, exact=precision == "fixed16")


@pytest.mark.parametrize("precision", PRECISIONS)
@settings(max_examples=15)
@given(seeds, sizes, st.lists(st.integers(0, 70), max_size=8))
def test_any_cuts_give_the_whole(backend, precision, seed, sizes, cuts):
    rng = np.random.default_rng(seed)
    weights = ConditioningWeights(random_layers(rng, sizes, [(0.7, 0.5)] * 9))
    stack = Conditioning(weights, precision=precision, backend=backend)
    feats = rng.normal(size=(70, sizes[0]))
    stream = stack.stream()
    pieces = [stream.push(piece) for piece in np.split(feats, sorted(cuts))]
    exact = backend == "native" or precision == "fixed16"
    assert_same(np.concatenate([*pieces, stream.finish()]), stack.compute(feats), exact)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_frame_reaches_its_own_output_and_the_next_nine(backend, small, rng, precision):
    stack = Conditioning(small, precision=precision, backend=backend)
    feats = rng.uniform(-1, 1, (30, 8))
    changed = feats.copy()
    changed[12] += 1
    differs = (stack.compute(feats) != stack.compute(changed)).reshape(30, -1).any(axis=1)
    assert np.flatnonzero(differs).tolist() == list(range(12, 22))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("threads", [2, 3, 7])
def test_any_thread_count_gives_the_bits_of_one(backend, small, rng, precision, threads):
    pieces = [rng.uniform(-1, 1, (frames, 8)) for frames in (1, 2, 5, 0, 100, 3, 23)]
    one, many = (
        Conditioning(small, precision=precision, backend=backend, num_threads=count).stream()
        for count in (1, threads)
    )
    for piece in pieces:
        assert many.push(piece).tobytes() == one.push(piece).tobytes()


def test_python_threads_may_share_a_stack(backend, small, rng):
    stack = Conditioning(small, precision="fixed16", backend=backend)
    utterances = list(rng.uniform(-1, 1, (12, 400, 8)))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(stack.compute, utterances))
    for feats, got in zip(utterances, results, strict=True):
        assert_same(got, stack.compute(feats), exact=True)


def test_a_nan_stays_within_its_frames_and_its_utterance(backend, small, rng):
    stack = Conditioning(small, backend=backend)
    feats = rng.uniform(-1, 1, (21, 8))
    clean = stack.compute(feats)
    spoilt = feats.copy()
    spoilt[5] = np.nan
    has_nan = np.isnan(stack.compute(spoilt)).reshape(21, -1).any(axis=1)
    assert np.flatnonzero(has_nan).tolist() == list(range(5, 15))
    assert_same(stack.compute(feats[:1]), clean[:8], exact=False)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_native_allocates_only_its_output(small, precision):
    pytest.importorskip("thconv_cli.backends._kernels", reason="the C extension was not built")
    stack = Conditioning(small, precision=precision, backend="native")
    feats = np.ones((5000, 8), np.float32)
    tracemalloc.start()
    output = stack.compute(feats)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - output.nbytes < 8192
