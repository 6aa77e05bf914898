"""Pitch under any options: sound rows, or a refusal that names the option."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.network.helpers import assert_close, entries
from thconv_cli import ThconvError
from thconv_cli.features.frames import Frames
from thconv_cli.features.pitch import PitchOptions
from thconv_cli.features.spectral import MfccOptions

from .helpers import RATE, speech

CHOICES = {
    "snip_edges": [False],
    "frame_length": [10, 25.25, 200],
    "preemphasis_coefficient": [1],
    "min_f0": [20, 51, 390],
    "max_f0": [60, 900],
    "soft_min_f0": [0, 1e6],
    "penalty_factor": [0, 1e6],
    "lowpass_cutoff": [100, 2000],
    "lowpass_filter_width": [100],
    "resample_frequency": [2600, 8000],
    "upsample_filter_width": [1, 8, 20],
    "delta_pitch": [0.03, 1],
    "nccf_ballast": [0, 1e6],
    "nccf_ballast_online": [True],
    "max_frames_latency": [30],
    "frames_per_chunk": [1, 2, 10],
    "simulate_first_pass_online": [True],
    "recompute_frame": [0, 1, 7],
    "normalization_left_context": [0],
    "normalization_right_context": [0, 3],
    "delta_window": [100],
    "delay": [5],
    "add_raw_log_pitch": [True],
}


def pitch_of(samples, live=False, **options):
    features = MfccOptions(sample_frequency=RATE, num_ceps=1, snip_edges=options.get("snip_edges", True))
    return Frames(features, RATE, PitchOptions(RATE, **options), live).whole(samples)[:, 1:]


@settings(max_examples=100)
@given(
    options=st.fixed_dictionaries({}, optional={name: st.sampled_from(v) for name, v in CHOICES.items()}),
    length=st.integers(0, 5000),
    gain=st.sampled_from([0, 1, 1, 100]),
    live=st.booleans(),
)
def test_any_options_give_sound_rows_or_are_refused(options, length, gain, live):
    samples = speech(length / RATE) * np.float32(gain)
    try:
        rows = pitch_of(samples, live, **options)
    except ThconvError as error:
        assert any(name in str(error).replace("-", "_") for name in options)
    else:
        assert np.isfinite(rows).all() and np.array_equal(rows, pitch_of(samples, live, **options))


@pytest.mark.parametrize(
    "options, name",
    [
        ({"max_f0": 900, "upsample_filter_width": 40}, "upsample.filter.width"),
        ({"simulate_first_pass_online": True}, "frames.per.chunk"),
        ({"frame_shift": 20}, "frame.shift"),
        ({"nccf_ballast": -1.0}, "nccf.ballast"),
    ],
)
def test_refusals(options, name):
    with pytest.raises(ThconvError, match=name):
        pitch_of(speech(1), **options)


def test_the_noise_of_the_delta_has_its_deviation():
    noise = pitch_of(speech(3)) - pitch_of(speech(3), delta_pitch_noise_stddev=0)
    assert noise.std(0) == pytest.approx([0, 0, 0.05], rel=0.15)


@pytest.mark.parametrize(
    "options",
    [
        {"snip_edges": False, "delay": 3},
        {"frames_per_chunk": 10, "nccf_ballast_online": True},
        {"frames_per_chunk": 7, "simulate_first_pass_online": True, "normalization_right_context": 5},
    ],
)
def test_against_kaldi(recordings, kaldi, options):
    options = options | {"delta_pitch_noise_stddev": 0}
    words = [f"--{name.replace('_', '-')}={value}".lower() for name, value in options.items()]
    kaldi("compute-and-process-kaldi-pitch-feats", "--sample-frequency=8000", *words, "scp:wav.scp", "ark:f0")
    for key, expected in entries("f0"):
        rows = pitch_of(recordings[key], **options)
        assert len(rows) >= len(expected) - 4
        assert_close(rows, expected[: len(rows)], 1e-3)
