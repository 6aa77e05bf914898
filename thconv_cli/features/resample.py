"""Kaldi's resampler: a sinc under a Hann window, six zero crossings to each side."""

from functools import lru_cache
from math import ceil, gcd

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Where the filter cuts off, as a share of the lower rate's Nyquist frequency.
OFFLINE_CUTOFF = 0.99  # compute-mfcc-feats and compute-fbank-feats
ONLINE_CUTOFF = 1.0  # Kaldi's online2 programs, and Vosk

_BLOCK = 4096  # output samples, whose windows then stay in the cache


class Resampler:
    """Output m lies at the input position m * rate_in / rate_out. Beyond both ends the input is zero."""

    def __init__(self, rate_in: int, rate_out: int, cutoff: float = OFFLINE_CUTOFF) -> None:
        self._weights = _weights(rate_in, rate_out, cutoff * min(rate_in, rate_out) / 2)
        self._phases, taps = self._weights.shape
        self._step = rate_in * self._phases // rate_out
        self._reach = taps // 2
        self._held = np.zeros(self._reach, np.float32)  # from the first tap of the next output on
        self._num_in = self._num_out = 0

    def push(self, samples: np.ndarray) -> np.ndarray:
        self._held = np.concatenate([self._held, samples])
        self._num_in += len(samples)
        return self._outputs_before(self._num_in - self._reach)

    def finish(self) -> np.ndarray:
        self._held = np.pad(self._held, (0, self._reach))
        return self._outputs_before(self._num_in)

    def _outputs_before(self, position: int) -> np.ndarray:
        first, end = self._num_out, max(self._num_out, -(-position * self._phases // self._step))
        origin, result = first * self._step // self._phases, np.empty(end - first, np.float32)
        for start in range(first, end, _BLOCK):
            m = np.arange(start, min(start + _BLOCK, end))
            windows = sliding_window_view(self._held, 2 * self._reach + 1)[
                m * self._step // self._phases - origin
            ]
            np.einsum(
                "ij,ij->i", windows, self._weights[m % self._phases], out=result[start - first :][: len(m)]
            )
        self._held, self._num_out = self._held[end * self._step // self._phases - origin :].copy(), end
        return result


@lru_cache(4)
def _weights(rate_in: int, rate_out: int, cutoff: float) -> np.ndarray:
    """(phases, taps). The middle tap is the last input sample that is not after the output."""
    width = 3 / cutoff
    reach = ceil(width * rate_in)
    fractions = np.arange(rate_out // gcd(rate_in, rate_out)) * rate_in % rate_out / rate_out
    seconds = (np.arange(-reach, reach + 1) - fractions[:, None]) / rate_in
    window = np.where(abs(seconds) < width, 1 + np.cos(np.pi * seconds / width), 0)
    return (cutoff / rate_in * np.sinc(2 * cutoff * seconds) * window).astype(np.float32)
