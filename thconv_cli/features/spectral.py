"""MFCCs and mel filterbanks under Kaldi's options, computed by kaldi-native-fbank."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from .extra import library
from .settings import option, require

RATES = range(100, 1_000_001)
_WINDOWS = ("povey", "hamming", "hanning", "rectangular", "sine", "blackman")
_MOST_WINDOW_SAMPLES = 1 << 20
_MOST_BINS = 4096

# The library's names, where they differ from Kaldi's.
LIBRARY_NAMES = {
    "sample_frequency": "samp_freq",
    "frame_length": "frame_length_ms",
    "frame_shift": "frame_shift_ms",
    "preemphasis_coefficient": "preemph_coeff",
    "num_mel_bins": "num_bins",
    "resample_frequency": "resample_freq",
}


@dataclass(frozen=True)
class SpectralOptions:
    """What MFCCs and filterbanks share. All is checked here, since the library would abort."""

    kind: ClassVar[str]

    sample_frequency: float = option(16000.0, "The rate that the features are defined for, in Hz.")
    allow_downsample: bool = option(False, "Resample audio of a higher rate.")
    allow_upsample: bool = option(False, "Resample audio of a lower rate.")
    frame_length: float = option(25.0, "In milliseconds.")
    frame_shift: float = option(10.0, "In milliseconds.")
    snip_edges: bool = option(True, "Keep only whole frames. Otherwise the ends are mirrored.")
    dither: float = option(1.0, "The deviation of added noise, which is the same on every run.")
    remove_dc_offset: bool = option(True, "Subtract each frame's mean.")
    preemphasis_coefficient: float = option(0.97, "From 0 to 1.")
    window_type: str = option("povey", f"One of {', '.join(_WINDOWS)}.")
    blackman_coeff: float = option(0.42, "For the Blackman window.")
    round_to_power_of_two: bool = option(True, "Pad each frame with zeros for the FFT.")
    num_mel_bins: int = option(23, "The number of triangular filters.")
    low_freq: float = option(20.0, "Where they start, in Hz.")
    high_freq: float = option(0.0, "Where they end. If 0 or less, it is added to half the sample rate.")
    use_energy: bool = option(False, "Add a column of log energies.")
    energy_floor: float = option(0.0, "The least energy, before the logarithm.")
    raw_energy: bool = option(True, "Take the energy before pre-emphasis and windowing.")
    htk_compat: bool = option(False, "Put the energy or C0 last, as HTK does.")

    def __post_init__(self) -> None:
        rate, nyquist = self.sample_frequency, self.sample_frequency / 2
        require(self, "sample_frequency", RATES[0] <= rate <= RATES[-1], f"{RATES[0]} to {RATES[-1]} Hz")
        for name, least in (("frame_length", 2), ("frame_shift", 1)):
            fits = least <= rate * getattr(self, name) / 1000 <= _MOST_WINDOW_SAMPLES
            require(self, name, fits, f"the milliseconds of {least} to {_MOST_WINDOW_SAMPLES} samples")
        size = 1 << (self.window_size - 1).bit_length() if self.round_to_power_of_two else self.window_size
        require(
            self, "round_to_power_of_two", size % 2 == 0, f"true for frames of {size} samples, an odd number"
        )
        require(self, "dither", 0 <= self.dither < 2**15, "0 to 32767")
        require(self, "preemphasis_coefficient", 0 <= self.preemphasis_coefficient <= 1, "0 to 1")
        require(self, "window_type", self.window_type in _WINDOWS, f"one of {', '.join(_WINDOWS)}")
        require(self, "low_freq", 0 <= self.low_freq < nyquist, f"from 0 to below {nyquist:g}")
        high = self.high_freq + nyquist * (self.high_freq <= 0)
        require(
            self, "high_freq", self.low_freq < high <= nyquist, f"above --low-freq, and {nyquist:g} at most"
        )
        require(self, "num_mel_bins", 3 <= self.num_mel_bins <= _MOST_BINS, f"3 to {_MOST_BINS}")
        edges = np.linspace(np.log1p(self.low_freq / 700), np.log1p(high / 700), self.num_mel_bins + 2)
        lines = np.log1p(np.arange(size // 2) * rate / size / 700)
        covered = lines.searchsorted(edges[:-2], "right") < lines.searchsorted(edges[2:])
        require(self, "num_mel_bins", covered.all(), f"smaller: an FFT of {size} leaves some bins empty")

    @property
    def window_size(self) -> int:
        return int(self.sample_frequency * self.frame_length / 1000)

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy


@dataclass(frozen=True)
class FbankOptions(SpectralOptions):
    kind = "fbank"

    use_log_fbank: bool = option(True, "Take logarithms.")
    use_power: bool = option(True, "Filter the power spectrum, not the magnitudes.")


@dataclass(frozen=True)
class MfccOptions(SpectralOptions):
    kind = "mfcc"

    use_energy: bool = option(True, "Put the log energy in the place of C0.")
    num_ceps: int = option(13, "The number of cepstra, C0 included.")
    cepstral_lifter: float = option(22.0, "Scales the higher cepstra up; 0 is off.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self,
            "num_ceps",
            1 <= self.num_ceps <= self.num_mel_bins,
            f"1 to --num-mel-bins={self.num_mel_bins}",
        )

    @property
    def dim(self) -> int:
        return self.num_ceps


class Spectra:
    """Frames from samples at the options' own rate.

    The library's dither differs from run to run, so seeded noise is added to the samples instead.
    """

    def __init__(self, options: SpectralOptions) -> None:
        knf, kind = library("kaldi_native_fbank"), options.kind.title()
        theirs = getattr(knf, f"{kind}Options")()
        for one in fields(options):
            assign([theirs, theirs.frame_opts, theirs.mel_opts], one.name, getattr(options, one.name))
        theirs.frame_opts.dither = 0
        self._options, self._computer = options, getattr(knf, f"Online{kind}")(theirs)
        self._noise = np.random.default_rng(0)
        self._done = 0

    def push(self, samples: np.ndarray) -> np.ndarray:
        if self._options.dither:
            samples = samples + np.float32(self._options.dither) * self._noise.standard_normal(
                len(samples), np.float32
            )
        # It reads a memoryview twice as fast as an array.
        self._computer.accept_waveform(self._options.sample_frequency, samples.data)
        return self._ready()

    def finish(self) -> np.ndarray:
        self._computer.input_finished()
        return self._ready()

    def _ready(self) -> np.ndarray:
        frames = frames_from(self._computer, self._done)
        self._computer.pop(len(frames))
        self._done += len(frames)
        return frames


def assign(holders: list[Any], name: str, value: object) -> None:
    """Set one of Kaldi's options in each of the library's objects that has it."""
    name = LIBRARY_NAMES.get(name, name)
    for holder in holders:
        if hasattr(holder, name):
            setattr(holder, name, value)


def frames_from(computer: Any, first: int) -> np.ndarray:
    rows = [computer.get_frame(t) for t in range(first, computer.num_frames_ready)]
    return np.array(rows, np.float32).reshape(len(rows), computer.dim)
