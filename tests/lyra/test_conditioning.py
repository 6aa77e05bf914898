"""The packet window, and what Conditioning refuses."""

import pickle
import time

import numpy as np
import pytest

from thconv_cli import Conditioning, ThconvError


@pytest.mark.parametrize(("hop", "packet"), [(8, 1), (24, 3), (640, 2)])
def test_the_window_fills_from_the_front_and_then_slides(backend, small, rng, hop, packet):
    stack = Conditioning(
        small, precision="fixed16", samples_per_hop=hop, frames_per_packet=packet, backend=backend
    )
    feats = rng.uniform(-1, 1, (6, 8))
    whole = stack.compute(feats)
    for fed in range(len(feats) + 1):
        window = np.zeros((8 * packet, 36), np.float32)
        held = whole[8 * max(0, fed - packet) : 8 * fed]
        window[: len(held)] = held
        samples = np.tile(window.repeat(hop // 8, axis=0), (2, 1))
        assert stack.num_samples == min(fed, packet) * hop
        np.testing.assert_array_equal([stack.at_step(step) for step in range(len(samples))], samples)
        if fed < len(feats):
            stack.precompute(feats[fed])


def test_only_reset_disturbs_the_window(backend, small, rng):
    stack = Conditioning(small, precision="fixed16", backend=backend)
    feats = rng.uniform(-1, 1, (3, 8))
    whole = stack.compute(feats)
    stack.precompute(feats[0])
    first = stack.at_step(0)
    stack.at_step(0)[:] = 0
    np.testing.assert_array_equal(stack.at_step(0), whole[0])

    np.testing.assert_array_equal(stack.compute(feats), whole)
    stack.precompute(feats[1])
    np.testing.assert_array_equal(stack.at_step(np.int64(639)), whole[15])
    np.testing.assert_array_equal(first, whole[0])

    stack.reset()
    assert stack.num_samples == 0 and not stack.at_step(0).any()
    stack.precompute(feats[0])
    np.testing.assert_array_equal(stack.at_step(0), whole[0])


def test_features_may_come_in_any_form(backend, small, rng):
    stack = Conditioning(small, precision="fixed16", backend=backend)
    feats = rng.uniform(-1, 1, (5, 8)).astype(np.float32)
    whole = stack.compute(feats)
    unaligned = np.frombuffer(b"\0" + feats.tobytes(), np.float32, offset=1).reshape(5, 8)
    for form in feats.tolist(), feats.astype(">f8"), np.asfortranarray(feats), unaligned:
        np.testing.assert_array_equal(stack.compute(form), whole)
    for frame in feats[0].tolist(), feats[:1], feats[:1].T:
        stack.reset()
        stack.precompute(frame)
        np.testing.assert_array_equal(stack.at_step(0), whole[0])
    for nothing in [], np.zeros((0, 0)), np.zeros((0, 8)):
        assert stack.compute(nothing).shape == (0, 36)


def test_a_stream_takes_bare_frames_until_it_has_finished(backend, small, rng):
    stack = Conditioning(small, precision="fixed16", backend=backend)
    feats, stream = rng.uniform(-1, 1, (5, 8)), stack.stream()
    rows = [*map(stream.push, feats), stream.finish()]
    np.testing.assert_array_equal(np.concatenate(rows), stack.compute(feats))
    with pytest.raises(ThconvError, match="has finished"):
        stream.push(feats)


def test_a_pickled_stack_goes_on_where_it_was(backend, small, rng):
    stack = Conditioning(small, precision="fixed16", backend=backend)
    feats = rng.uniform(-1, 1, (2, 8))
    stack.precompute(feats[0])
    copy = pickle.loads(pickle.dumps(stack))
    copy.precompute(feats[1])
    np.testing.assert_array_equal(copy.at_step(0), stack.compute(feats)[8])


def test_load_takes_its_options_in_order(small, tmp_path):
    small.write(tmp_path, "mine", 6)
    loaded = Conditioning.load(tmp_path, "mine", "fixed16", 6, 80, 2, 0.25, 3)
    built = Conditioning(small, precision="fixed16", exponent_bits=6, silence_value=0.25)
    assert (loaded.samples_per_hop, loaded.frames_per_packet, loaded.backend.num_threads) == (80, 2, 3)
    np.testing.assert_array_equal(loaded.compute(np.ones((2, 8))), built.compute(np.ones((2, 8))))


def test_a_profile_times_each_layer(backend, small):
    stream = Conditioning(small, backend=backend).stream()
    start = time.perf_counter()
    seconds = stream.profile(np.ones((200, 8)))
    assert sum(seconds.values()) <= time.perf_counter() - start
    assert list(seconds) == list(small.layers) and min(seconds.values()) > 0


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"samples_per_hop": 0}, "samples_per_hop is 0"),
        ({"samples_per_hop": 4}, "multiple of 8"),
        ({"samples_per_hop": 20}, "multiple of 8"),
        ({"samples_per_hop": 640.5}, "whole number"),
        ({"frames_per_packet": 0}, "frames_per_packet is 0"),
        ({"num_threads": 0}, "num_threads is 0"),
        ({"num_threads": 17}, "at most 16"),
        ({"precision": "half"}, "float, bfloat16, fixed16"),
        ({"silence_value": float("nan")}, "silence value"),
        ({"silence_value": 1e39}, "silence value"),
        ({"silence_value": "0"}, "silence value is '0'"),
        ({"exponent_bits": 16}, "from 0 to 15"),
        ({"exponent_bits": -1}, "from 0 to 15"),
        ({"exponent_bits": 2.5}, "whole numbers"),
        ({"exponent_bits": [6] * 17}, "found 17"),
        ({"precision": "fixed16", "exponent_bits": [10, 10] + [1] * 16}, "layer conv1d: .* 10 fraction bits"),
    ],
)
def test_bad_options_are_refused(small, options, complaint):
    with pytest.raises(ThconvError, match=complaint):
        Conditioning(small, **options)


@pytest.mark.parametrize(
    ("method", "argument", "complaint"),
    [
        ("at_step", -1, "step is -1"),
        ("at_step", 0.5, "step is 0.5"),
        ("precompute", np.zeros(7), "one frame of 8"),
        ("precompute", np.zeros((2, 8)), "one frame of 8"),
        ("precompute", np.zeros((2, 4)), "one frame of 8"),
        ("precompute", np.full(8, np.nan), "NaN"),
        ("precompute", ["1"] * 8, "must hold real numbers"),
        ("compute", np.ones((2, 8), complex), "must hold real numbers, not complex128"),
        ("compute", [[1] * 8, [1]], "rows of one length"),
        ("compute", np.zeros(8), "must be a matrix"),
        ("compute", np.zeros((3, 9)), "9 columns, but conv1d takes 8"),
        ("compute", [[np.inf] * 8, [0] * 7 + [np.nan]], "NaN"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(small, method, argument, complaint):
    stack = Conditioning(small, precision="fixed16")
    with pytest.raises(ThconvError, match=complaint):
        getattr(stack, method)(argument)
    assert stack.num_samples == 0
    stack.precompute(np.ones(8))
    np.testing.assert_array_equal(stack.at_step(0), stack.compute(np.ones((1, 8)))[0])
