"""Kaldi's options for MFCCs and mel filterbanks, with the window and the filters that they define."""

from typing import ClassVar

import numpy as np

from ..errors import Option
from ..records import Value
from .settings import option, require

RATES = range(100, 1_000_001)
_WINDOWS = ("povey", "hamming", "hanning", "rectangular", "sine", "blackman")
_MOST_WINDOW_SAMPLES = 1 << 20
_MOST_BINS = 4096
_MOST_WEIGHTS = 1 << 25  # of the filters, which are held as a full matrix


class SpectralOptions(Value):
    """What MFCCs and filterbanks share."""

    kind: ClassVar[str]

    sample_frequency: float = option(16000.0, "The rate that the features are defined for, in Hz.")
    allow_downsample: bool = option(False, "Resample audio that is above the sample frequency.")
    allow_upsample: bool = option(False, "Resample audio that is below the sample frequency.")
    frame_length: float = option(25.0, "The length of a frame, in milliseconds.")
    frame_shift: float = option(10.0, "The time from one frame to the next, in milliseconds.")
    snip_edges: bool = option(True, "Keep only whole frames. Otherwise the ends are mirrored.")
    dither: float = option(1.0, "The deviation of added noise, which is the same on every run.")
    remove_dc_offset: bool = option(True, "Subtract each frame's mean.")
    preemphasis_coefficient: float = option(0.97, "The share of the previous sample to subtract.")
    window_type: str = option("povey", f"The window: {', '.join(_WINDOWS)}.")
    blackman_coeff: float = option(0.42, "The constant term of the Blackman window.")
    round_to_power_of_two: bool = option(True, "Pad each frame with zeros for the FFT.")
    num_mel_bins: int = option(23, "The number of triangular mel filters.")
    low_freq: float = option(20.0, "Where the mel filters start, in Hz.")
    high_freq: float = option(0.0, "Where the mel filters end, in Hz; 0 or less counts from half the rate.")
    use_energy: bool = option(False, "Add a column of log energies.")
    energy_floor: float = option(0.0, "The least energy, before the logarithm.")
    raw_energy: bool = option(True, "Take the energy before pre-emphasis and windowing.")
    htk_compat: bool = option(False, "Put the energy or C0 last, as HTK does.")

    def __post_init__(self) -> None:
        rate, nyquist = self.sample_frequency, self.sample_frequency / 2
        require(self, "sample_frequency", RATES[0] <= rate <= RATES[-1], f"{RATES[0]} to {RATES[-1]} Hz")
        for name, least in (("frame_length", 2), ("frame_shift", 1)):
            fits = abs(getattr(self, name)) < 1e9 and least <= self._samples_in(name) <= _MOST_WINDOW_SAMPLES
            require(self, name, fits, f"the milliseconds of {least} to {_MOST_WINDOW_SAMPLES} samples")
        size = self.fft_size
        require(
            self, "round_to_power_of_two", size % 2 == 0, f"true for frames of {size} samples, an odd number"
        )
        require(self, "dither", 0 <= self.dither < 2**15, "0 to 32767")
        require(self, "preemphasis_coefficient", 0 <= self.preemphasis_coefficient <= 1, "0 to 1")
        require(self, "window_type", self.window_type in _WINDOWS, f"one of {', '.join(_WINDOWS)}")
        require(self, "low_freq", 0 <= self.low_freq < nyquist, f"from 0 to below {nyquist:g}")
        require(
            self,
            "high_freq",
            self.low_freq < self._high <= nyquist,
            f"above {Option('low_freq', self.low_freq)}, and {nyquist:g} at most",
        )
        most = min(_MOST_BINS, _MOST_WEIGHTS // (size // 2))
        require(self, "num_mel_bins", 3 <= self.num_mel_bins <= most, f"3 to {most}")
        require(self, "energy_floor", self.energy_floor < 1e38, "below 1e38")
        edges, lines = self._mels()
        covered = lines.searchsorted(edges[:-2], "right") < lines.searchsorted(edges[2:])
        require(self, "num_mel_bins", covered.all(), f"smaller: an FFT of {size} leaves some bins empty")

    @property
    def window_size(self) -> int:
        return self._samples_in("frame_length")

    @property
    def window_shift(self) -> int:
        return self._samples_in("frame_shift")

    @property
    def fft_size(self) -> int:
        return 1 << (self.window_size - 1).bit_length() if self.round_to_power_of_two else self.window_size

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy

    def window(self) -> np.ndarray:
        angles = np.linspace(0, 2 * np.pi, self.window_size)
        hanning = 0.5 - 0.5 * np.cos(angles)
        return {
            "povey": hanning**0.85,
            "hamming": 0.08 + 0.92 * hanning,
            "hanning": hanning,
            "rectangular": np.ones_like(angles),
            "sine": np.sin(angles / 2),
            "blackman": hanning + (self.blackman_coeff - 0.5) * (1 - np.cos(2 * angles)),
        }[self.window_type]

    def mel_banks(self) -> np.ndarray:
        """(bins, lines of the FFT below the Nyquist frequency): triangles on the mel scale."""
        edges, lines = self._mels()
        return np.maximum(0, 1 - abs(lines - edges[1:-1, None]) / (edges[1] - edges[0]))

    @property
    def _high(self) -> float:
        return self.high_freq + self.sample_frequency / 2 * (self.high_freq <= 0)

    def _mels(self) -> tuple[np.ndarray, np.ndarray]:
        """The corners of the filters, and the lines of the FFT, on the mel scale but for its factor."""
        edges = np.linspace(np.log1p(self.low_freq / 700), np.log1p(self._high / 700), self.num_mel_bins + 2)
        return edges, np.log1p(np.arange(self.fft_size // 2) * self.sample_frequency / self.fft_size / 700)

    def _samples_in(self, name: str) -> int:
        """Rounded as in Kaldi, whose options are floats: 1.4 ms at 10 kHz are 13 samples."""
        rate, milliseconds = np.array([self.sample_frequency, getattr(self, name)], np.float32).tolist()
        return int(rate * 0.001 * milliseconds)


class FbankOptions(SpectralOptions):
    kind = "fbank"

    use_log_fbank: bool = option(True, "Take the logarithms of the filters' outputs.")
    use_power: bool = option(True, "Filter the power spectrum, not the magnitudes.")


class MfccOptions(SpectralOptions):
    kind = "mfcc"

    use_energy: bool = option(True, "Put the log energy in the place of C0.")
    num_ceps: int = option(13, "The number of cepstra, C0 included.")
    cepstral_lifter: float = option(22.0, "The lifter that scales the higher cepstra up; 0 is off.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self,
            "num_ceps",
            1 <= self.num_ceps <= self.num_mel_bins,
            f"1 to {Option('num_mel_bins', self.num_mel_bins)}",
        )

    @property
    def dim(self) -> int:
        return self.num_ceps
