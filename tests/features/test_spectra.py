"""The C kernels and NumPy against kaldi-native-fbank and the definitions, and streams that share a call."""

from dataclasses import asdict
from math import ceil

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.network.helpers import assert_close
from thconv_cli import ThconvError
from thconv_cli.backends.isa import available_isas
from thconv_cli.features.frames import Frames, compute_pieces
from thconv_cli.features.pitch import LIBRARY_NAMES
from thconv_cli.features.resample import NativeResampler, Resampler, fastest_resampler
from thconv_cli.features.spectra import NativeSpectra, Spectra, Stretch, Tail, fastest_spectra
from thconv_cli.features.spectral import FbankOptions, MfccOptions

from .helpers import RATE, speech

needs_kernels = pytest.mark.skipif(not available_isas(), reason="the C kernels were not built")


@st.composite
def any_options(draw, dither=0):
    kind = draw(st.sampled_from([MfccOptions, FbankOptions]))
    flags = [name for name, value in asdict(kind()).items() if isinstance(value, bool)]
    values = {name: draw(st.booleans()) for name in flags if not name.startswith("allow")}
    choices = {
        "frame_length": [2, 3.75, 8, 16, 25, 32, 50.25],
        "frame_shift": [1.125, 10, 40],
        "preemphasis_coefficient": [0, 0.97],
        "window_type": ["povey", "hamming", "hanning", "rectangular", "sine", "blackman"],
        "blackman_coeff": [0.42, 0.45],
        "num_mel_bins": [3, 15, 16, 17, 40],
        "low_freq": [0, 133],
        "high_freq": [0, -400, 3000],
        "energy_floor": [0, 1e8],
    }
    if kind is MfccOptions:
        choices |= {"num_ceps": [1, 3, 16, 17], "cepstral_lifter": [0, 22]}
    values |= {name: draw(st.sampled_from(options)) for name, options in choices.items()}
    try:
        return kind(sample_frequency=RATE, allow_downsample=True, dither=dither, **values)
    except ThconvError:
        assume(False)


def library_rows(options, samples):
    knf, kind = pytest.importorskip("kaldi_native_fbank"), options.kind.title()
    theirs = getattr(knf, f"{kind}Options")()
    for name, value in asdict(options).items():
        name = (LIBRARY_NAMES | {"num_mel_bins": "num_bins"}).get(name, name)
        for holder in (theirs, theirs.frame_opts, theirs.mel_opts):
            if hasattr(holder, name):
                setattr(holder, name, value)
    computer = getattr(knf, f"Online{kind}")(theirs)
    computer.accept_waveform(RATE, samples.tolist())
    computer.input_finished()
    return np.array([computer.get_frame(t) for t in range(computer.num_frames_ready)]).reshape(
        -1, options.dim
    )


def every_way(options):
    isas = available_isas() if options.fft_size.bit_count() == 1 else []
    return [Spectra(options), *(NativeSpectra(options, isa) for isa in isas)]


def rows_of(spectra, samples):
    return spectra.compute([spectra.cut(Tail(), samples, last=True)[0]])


@settings(max_examples=150)
@given(options=any_options(), length=st.sampled_from([7, 60, 199, 200, 1477, 3000]))
def test_every_way_gives_the_librarys_rows(options, length):
    samples = speech(length / RATE)
    for spectra in every_way(options):
        assert_close(rows_of(spectra, samples), library_rows(options, samples), 1e-4)


@pytest.mark.parametrize("options", [MfccOptions(dither=0), FbankOptions(use_energy=True, dither=2)])
def test_silence_and_dither_are_alike_in_every_way(options):
    plain, *others = (rows_of(spectra, np.zeros(40_000, np.int16)) for spectra in every_way(options))
    for rows in others:
        assert_close(rows, plain, 1e-5)
    energy = 400 * options.dither**2 or np.finfo(np.float32).eps
    assert np.exp(plain[:, 0]).mean() == pytest.approx(energy, rel=0.03)


def test_dither_is_white():
    options = FbankOptions(preemphasis_coefficient=0, use_log_fbank=False, window_type="rectangular")
    powers = Frames(options, 16000).whole(np.zeros(64_000)).mean(0) / options.mel_banks().sum(1) / 400
    assert abs(powers - 1).max() < 0.25 and abs(powers.mean() - 1) < 0.05


@settings(max_examples=60)
@given(options=any_options(dither=1), data=st.data())
def test_any_cutting_among_any_neighbours_gives_the_same_bits(options, data):
    rates = data.draw(st.lists(st.sampled_from([RATE, 11025, 48000]), min_size=1, max_size=4))
    lengths = [data.draw(st.sampled_from([0, 0.004, 0.03, 0.4])) for _ in rates]
    sounds = [
        speech(seconds, rate, seed) for seed, (seconds, rate) in enumerate(zip(lengths, rates, strict=True))
    ]
    streams, rows = [Frames(options, rate) for rate in rates], [[] for _ in rates]
    cuts = [
        [0, *sorted(data.draw(st.integers(0, 2 * len(sound))) for _ in range(5)), None] for sound in sounds
    ]
    for step in range(6):
        pieces = [
            stream.prepare(sound.tobytes()[own[step] : own[step + 1]], last=step == 5)
            for stream, sound, own in zip(streams, sounds, cuts, strict=True)
        ]
        for stream, piece, new, old in zip(streams, pieces, compute_pieces(pieces), rows, strict=True):
            old.append(stream.commit(piece, new))
    for sound, rate, own in zip(sounds, rates, rows, strict=True):
        assert np.array_equal(np.concatenate(own), Frames(options, rate).whole(sound))


def test_a_long_push_equals_one_piece():
    options, samples = MfccOptions(snip_edges=False, allow_downsample=True), speech(13, 22050)
    [rows] = compute_pieces([Frames(options, 22050).prepare(samples, last=True)])
    assert np.array_equal(Frames(options, 22050).whole(samples), rows)


def test_a_piece_that_is_not_committed_leaves_no_trace():
    options, samples = MfccOptions(allow_downsample=True), speech(0.3, 44100)
    stream = Frames(options, 44100)
    first = stream.push(samples[:5000])
    compute_pieces([stream.prepare(b"abc" * 999), stream.prepare(samples, last=True)])
    rows = np.concatenate([first, stream.whole(samples[5000:])])
    assert np.array_equal(rows, Frames(options, 44100).whole(samples))


@pytest.mark.parametrize("cutoff", [0.99, 1])
@pytest.mark.parametrize("rates", [(16000, 8000), (44100, 16000), (8000, 16000), (48000, 8000), (8001, 8000)])
def test_resampling_follows_its_definition(rates, cutoff):
    samples, hertz = speech(0.05, rates[0])[:-1], cutoff * min(rates) / 2
    outputs = np.arange(ceil(len(samples) * rates[1] / rates[0]))[:, None]
    seconds = np.arange(len(samples)) / rates[0] - outputs / rates[1]
    window = (1 + np.cos(np.pi * seconds * hertz / 3)) * (abs(seconds) < 3 / hertz)
    expected = hertz / rates[0] * (np.sinc(2 * hertz * seconds) * window) @ samples
    for way in Resampler(*rates, cutoff), *(NativeResampler(*rates, cutoff, isa) for isa in available_isas()):
        first, history = way.run(way.start, samples[:77], last=False)
        assert_close(np.concatenate([first, way.run(history, samples[77:], last=True)[0]]), expected, 1e-6)


@needs_kernels
def test_the_kernels_are_taken_where_they_apply():
    assert isinstance(fastest_spectra(MfccOptions()), NativeSpectra)
    assert not isinstance(fastest_spectra(MfccOptions(round_to_power_of_two=False)), NativeSpectra)
    assert isinstance(fastest_resampler(16000, 8000, 1), NativeResampler)


@needs_kernels
def test_the_kernel_refuses_a_frame_outside_its_signal():
    with pytest.raises(ValueError, match="outside the signal"):
        fastest_spectra(MfccOptions()).compute([Stretch(np.zeros(559, np.float32), 0, 2)])
