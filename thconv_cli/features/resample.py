"""Kaldi's resampler: a sinc under a Hann window, six zero crossings to each side."""

from functools import lru_cache
from math import ceil, gcd
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..backends.isa import available_isas, choose_isa

# Where the filter cuts off, as a share of the lower rate's Nyquist frequency.
OFFLINE_CUTOFF = 0.99  # compute-mfcc-feats and compute-fbank-feats
ONLINE_CUTOFF = 1.0  # Kaldi's online2 programs, and Vosk

_LANES = 16  # the C kernel reads whole vectors, so each row of weights ends in zeros
_BLOCK = 1 << 17  # samples in the windows that NumPy gathers at once, which then stay in the cache


class History(NamedTuple):
    """A stream's state."""

    held: np.ndarray  # the input from the first tap of the next output on
    num_in: int = 0
    num_out: int = 0


class Resampler:
    """Output m lies at the input position m * rate_in / rate_out. Beyond both ends the input is zero.

    It keeps no state, so streams share it. This class is the plain way, and the twin of the other.
    """

    def __init__(self, rate_in: int, rate_out: int, cutoff: float) -> None:
        hertz = cutoff * min(rate_in, rate_out) / 2
        width = 3 / hertz
        self._reach = ceil(width * rate_in)
        self._step, self._phases = (rate // gcd(rate_in, rate_out) for rate in (rate_in, rate_out))
        # A row for each phase. Tap `_reach` is the last input sample that is not after the output.
        taps = np.arange(ceil((2 * self._reach + 1) / _LANES) * _LANES) - self._reach
        seconds = (taps - (np.arange(self._phases) * rate_in % rate_out / rate_out)[:, None]) / rate_in
        window = np.where(
            (abs(seconds) < width) & (taps <= self._reach), 1 + np.cos(np.pi * seconds / width), 0
        )
        self._weights = (hertz / rate_in * np.sinc(2 * hertz * seconds) * window).astype(np.float32)
        self._zeros = np.zeros(len(taps), np.float32)
        self.start = History(self._zeros[: self._reach])

    def run(self, history: History, samples: np.ndarray, last: bool) -> tuple[np.ndarray, History]:
        """The output that these samples make known, and the state after them."""
        signal = np.concatenate([history.held, samples, self._zeros], dtype=np.float32)
        first, num_in = history.num_out, history.num_in + len(samples)
        known = num_in if last else num_in - self._reach
        end = max(first, -(-known * self._phases // self._step))
        self._filter(signal, first % self._phases, output := np.empty(end - first, np.float32))
        passed = end * self._step // self._phases - first * self._step // self._phases
        return output, History(signal[passed : -len(self._zeros)].copy(), num_in, end)

    def _filter(self, signal: np.ndarray, phase: int, output: np.ndarray) -> None:
        """The first output has this phase, and its first tap is the start of `signal`."""
        windows, size = sliding_window_view(signal, len(self._zeros)), 1 + _BLOCK // len(self._zeros)
        for start in range(0, len(output), size):
            m = phase + np.arange(start, min(start + size, len(output)))
            taken = windows[m * self._step // self._phases - phase * self._step // self._phases]
            np.einsum("ij,ij->i", taken, self._weights[m % self._phases], out=output[start : start + size])


class NativeResampler(Resampler):
    def __init__(self, rate_in: int, rate_out: int, cutoff: float, isa: str) -> None:
        super().__init__(rate_in, rate_out, cutoff)
        self.isa = isa

    def _filter(self, signal: np.ndarray, phase: int, output: np.ndarray) -> None:
        from ..backends._kernels import resample

        resample(self.isa, self._weights, self._step, phase, signal, output)


@lru_cache(8)
def fastest_resampler(rate_in: int, rate_out: int, cutoff: float) -> Resampler:
    if available_isas():
        return NativeResampler(rate_in, rate_out, cutoff, choose_isa())
    return Resampler(rate_in, rate_out, cutoff)
