"""MFCCs and mel filterbanks for many frames at once, of one stream or of many. Nothing here keeps state."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..backends.isa import available_isas, choose_isa
from .spectral import FbankOptions, MfccOptions, SpectralOptions

_EPSILON = float(np.finfo(np.float32).eps)  # Kaldi's floor under every logarithm
_NOISE_PERIOD = 32749  # samples: a prime, so that frames seldom get the same noise, and within the cache
_BLOCK = 1 << 16  # samples in the frames that NumPy takes at once


class Stretch(NamedTuple):
    """Consecutive frames of one stream."""

    signal: np.ndarray  # float32, from the first sample of the first frame
    position: int  # of that sample in its stream, which decides the dither
    num_frames: int


class Tail(NamedTuple):
    """A stream's state: the samples that later frames need."""

    held: np.ndarray = np.zeros(0, np.float32)
    num_samples: int = 0
    num_frames: int = 0


class Recipe(NamedTuple):
    """The options as tables. `struct spectra` in kernels/spectra.h describes the fields."""

    window: np.ndarray
    turns: np.ndarray
    order: np.ndarray
    banks: np.ndarray
    bands: np.ndarray
    mix: np.ndarray | None
    preemphasis: float
    least_energy: float
    removes_mean: bool
    takes_raw_energy: bool
    takes_power: bool
    takes_log: bool
    first_bin_column: int
    energy_column: int


class Spectra:
    """The bits of a row depend on its own samples and their position alone.

    This class is the plain way, on NumPy's FFT in double precision, and the twin of the other.
    """

    def __init__(self, options: SpectralOptions) -> None:
        self.dim, self._snips = options.dim, options.snip_edges
        self._length, self._shift = options.window_size, options.window_shift
        self._recipe = _recipe(options)
        self._period = _NOISE_PERIOD if options.dither else 1
        self._noise = np.resize(options.dither * _gaussians(self._period), self._period + self._length)

    def cut(self, tail: Tail, samples: np.ndarray, last: bool) -> tuple[Stretch, Tail]:
        """The frames that these samples complete, and the state after them."""
        length, shift = self._length, self._shift
        signal = np.concatenate([tail.held, samples], dtype=np.float32)
        total, origin = tail.num_samples + len(samples), tail.num_samples - len(tail.held)
        offset = 0 if self._snips else shift // 2 - length // 2  # where frame 0 starts
        if last and not self._snips:
            end = (total + shift // 2) // shift
        else:
            end = (total - offset - length) // shift + 1
        end = max(end, tail.num_frames)
        # The next frame starts within the last `length` samples or later, and no mirror reaches further back.
        after = Tail(signal[-length:].copy(), total, end)
        if end == tail.num_frames:
            return Stretch(signal[:0], 0, 0), after
        start, stop = offset + tail.num_frames * shift, offset + (end - 1) * shift + length
        if start < 0 or stop > total:
            signal = np.pad(signal, (max(0, -start), max(0, stop - total)), "symmetric")
            origin -= max(0, -start)
        return Stretch(signal[start - origin : stop - origin], start, end - tail.num_frames), after

    def compute(self, stretches: Sequence[Stretch]) -> np.ndarray:
        """The rows of all the stretches, one after another."""
        # For each stretch, where its frames would start if the rows before it were its own.
        origins, num_rows, size = [], 0, 0
        for signal, position, num_frames in stretches:
            origins.append((size - num_rows * self._shift, position - num_rows * self._shift))
            num_rows, size = num_rows + num_frames, size + len(signal)
        rows = np.empty((num_rows, self.dim), np.float32)
        if num_rows:
            signals, _, counts = zip(*stretches, strict=True)
            starts, positions = np.repeat(origins, counts, 0).T + np.arange(num_rows) * self._shift
            signal = signals[0] if len(signals) == 1 else np.concatenate(signals)
            self._fill(signal, starts.astype(np.int32), (positions % self._period).astype(np.int32), rows)
        return rows

    def _fill(
        self, signal: np.ndarray, starts: np.ndarray, noise_starts: np.ndarray, rows: np.ndarray
    ) -> None:
        frames, noise = (sliding_window_view(values, self._length) for values in (signal, self._noise))
        size = 1 + _BLOCK // self._length
        for first in range(0, len(rows), size):
            block = slice(first, first + size)
            self._analyze(
                (frames[starts[block]] + noise[noise_starts[block]]).astype(np.float64), rows[block]
            )

    def _analyze(self, frames: np.ndarray, rows: np.ndarray) -> None:
        recipe = self._recipe
        if recipe.removes_mean:
            frames -= frames.mean(1, keepdims=True)
        previous = np.hstack([frames[:, :1], frames[:, :-1]])
        shaped = (frames - recipe.preemphasis * previous) * recipe.window
        lines = abs(np.fft.rfft(shaped, 2 * recipe.banks.shape[1])[:, :-1])
        # A product for each row, since BLAS rounds a row differently according to the rows around it.
        bins = (lines**2 if recipe.takes_power else lines)[:, None] @ recipe.banks.T
        if recipe.takes_log:
            bins = np.log(np.maximum(bins, _EPSILON))
        columns = bins if recipe.mix is None else bins @ recipe.mix.T
        rows[:, recipe.first_bin_column :][:, : columns.shape[2]] = columns[:, 0]
        if recipe.energy_column >= 0:
            energy = ((frames if recipe.takes_raw_energy else shaped) ** 2).sum(1)
            rows[:, recipe.energy_column] = np.log(np.maximum(energy, recipe.least_energy))


class NativeSpectra(Spectra):
    """On the C kernel, for an FFT whose size is a power of two."""

    def __init__(self, options: SpectralOptions, isa: str) -> None:
        super().__init__(options)
        self.isa = isa
        self._scratch_size = 16 * (3 * options.fft_size // 2 + options.num_mel_bins + self.dim + 48)

    def _fill(
        self, signal: np.ndarray, starts: np.ndarray, noise_starts: np.ndarray, rows: np.ndarray
    ) -> None:
        from ..backends._kernels import spectra_rows

        scratch = np.empty(self._scratch_size, np.float32)
        spectra_rows(self.isa, self._recipe, signal, starts, self._noise, noise_starts, rows, scratch)


@lru_cache(8)
def fastest_spectra(options: SpectralOptions) -> Spectra:
    if available_isas() and options.fft_size.bit_count() == 1:
        return NativeSpectra(options, choose_isa())
    return Spectra(options)


def _recipe(options: SpectralOptions) -> Recipe:
    half, banks = options.fft_size // 2, options.mel_banks()
    order = np.zeros(1, np.int32)
    while len(order) < half:
        order = np.concatenate([2 * order, 2 * order + 1])
    firsts = (banks > 0).argmax(1)
    is_fbank, is_last = isinstance(options, FbankOptions), options.htk_compat
    return Recipe(
        window=options.window().astype(np.float32),
        turns=np.exp(-1j * np.pi * np.arange(2 * half) / half).astype(np.complex64).view(np.float32),
        order=order,
        banks=banks.astype(np.float32),
        bands=np.stack([firsts, firsts + (banks > 0).sum(1)], 1).astype(np.int32),
        mix=_cepstra(options).astype(np.float32) if isinstance(options, MfccOptions) else None,
        preemphasis=options.preemphasis_coefficient,
        least_energy=max(options.energy_floor, _EPSILON),
        removes_mean=options.remove_dc_offset,
        takes_raw_energy=options.raw_energy,
        takes_power=not isinstance(options, FbankOptions) or options.use_power,
        takes_log=not isinstance(options, FbankOptions) or options.use_log_fbank,
        first_bin_column=int(is_fbank and options.use_energy and not is_last),
        energy_column=(options.dim - 1) * is_last if options.use_energy else -1,
    )


def _cepstra(options: MfccOptions) -> np.ndarray:
    """(cepstra, bins): the DCT, with the lifter and HTK's order."""
    k, size, lifter = np.arange(options.num_ceps)[:, None], options.num_mel_bins, options.cepstral_lifter
    matrix = np.sqrt(2 / size) * np.cos(np.pi / size * (np.arange(size) + 0.5) * k)
    if lifter:
        matrix *= 1 + lifter / 2 * np.sin(np.pi * k / lifter)
    if options.htk_compat:
        return np.roll(matrix, -1, 0)
    matrix[0] /= np.sqrt(2)
    return matrix


def _gaussians(count: int) -> np.ndarray:
    """Noise of deviation 1: a hash of each index, through Box and Muller's formula.

    NumPy's generators take longer to import than minutes of features take, and may change their numbers.
    """
    bits = np.arange(1, count + 1, dtype=np.uint64)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits *= np.uint64(factor)
        bits ^= bits >> np.uint64(31)
    size, angle = (
        ((part & np.uint64(0xFFFFFF)).astype(np.float32) + 1) / 2**24
        for part in (bits >> np.uint64(32), bits)
    )
    return np.sqrt(-2 * np.log(size)) * np.cos(2 * np.pi * angle)
