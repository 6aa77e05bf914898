"""From samples at any allowed rate to raw features: MFCC or fbank, then any pitch columns."""

import logging
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import as_float32
from ..errors import ThconvError
from .pitch import Pitch, PitchOptions
from .resample import OFFLINE_CUTOFF, Resampler
from .spectral import RATES, Spectra, SpectralOptions

_BLOCK = 1 << 16  # samples

_log = logging.getLogger(__name__)


def rate_fault(options: SpectralOptions, rate: float) -> str:
    """Why audio of this rate cannot be taken, or nothing if it can."""
    wanted = options.sample_frequency
    if not (isinstance(rate, Real) and RATES[0] <= float(rate) <= RATES[-1]):
        return f"the sample rate is {rate!r}, but must be {RATES[0]} to {RATES[-1]} Hz"
    if rate == wanted or (options.allow_downsample if rate > wanted else options.allow_upsample):
        return ""
    option = "--allow-downsample" if rate > wanted else "--allow-upsample"
    return (
        f"the sample rate is {rate:g} Hz, but the features are for {wanted:g} Hz; {option} would resample it"
    )


class Frames:
    """Samples are one channel on the 16-bit scale, -32768 to 32767, in any type of number."""

    def __init__(
        self,
        options: SpectralOptions,
        rate: float,
        pitch: PitchOptions | None = None,
        live: bool = False,
        cutoff: float = OFFLINE_CUTOFF,
    ) -> None:
        if fault := rate_fault(options, rate):
            raise ThconvError(fault)
        rates = round(rate), round(options.sample_frequency)
        self._resampler = None if rates[0] == rates[1] else Resampler(*rates, cutoff)
        self._stages: list[Spectra | Pitch] = [Spectra(options), *([Pitch(pitch, live)] if pitch else [])]
        # For each stage, the rows that wait for the other's.
        self._rows = [[np.zeros((0, part.dim), np.float32)] for part in (options, pitch) if part]
        self._peak, self._has_fractions, self._finished = 0.0, False, False

    def push(self, samples: ArrayLike) -> np.ndarray:
        self._check_open()
        values = as_float32("the samples", samples)
        if values.ndim != 1 and values.shape[1:] != (1,):
            raise ThconvError(f"the samples have the shape {values.shape}, but must be a vector: one channel")
        values = values.ravel()
        if not np.isfinite(peak := max(values.max(initial=0), -values.min(initial=0))):
            raise ThconvError("the samples hold NaN or infinity")
        self._peak = max(self._peak, peak)
        self._has_fractions |= bool(self._peak <= 1 and (values % 1).any())
        for start in range(0, len(values), _BLOCK):
            block = values[start : start + _BLOCK]
            self._feed(self._resampler.push(block) if self._resampler else block)
        return self._complete_rows()

    def finish(self) -> np.ndarray:
        self._check_open()
        self._finished = True
        if self._has_fractions and self._peak <= 1:
            _log.warning(
                "All samples lie between -1 and 1, but Kaldi's are on the 16-bit scale: multiply by 32768?"
            )
        if self._resampler:
            self._feed(self._resampler.finish())
        for stage, rows in zip(self._stages, self._rows, strict=True):
            rows.append(stage.finish())
        return self._complete_rows()

    def whole(self, samples: ArrayLike) -> np.ndarray:
        return np.concatenate([self.push(samples), self.finish()])

    def _feed(self, samples: np.ndarray) -> None:
        for stage, rows in zip(self._stages, self._rows, strict=True):
            rows.append(stage.push(samples))

    def _complete_rows(self) -> np.ndarray:
        parts = [np.concatenate(rows) for rows in self._rows]
        count = min(map(len, parts))
        self._rows = [[part[count:].copy()] for part in parts]
        return np.hstack([part[:count] for part in parts])

    def _check_open(self) -> None:
        if self._finished:
            raise ThconvError("this stream has finished; start another for the next utterance")
