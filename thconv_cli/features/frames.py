"""From samples at any allowed rate to raw features: MFCC or fbank, then any pitch columns.

A push has three steps, so that many streams can share the second, and a fault changes no stream:

    pieces = [stream.prepare(samples) for stream, samples in ...]   # checks; changes nothing
    rows = compute_pieces(pieces)                                   # one call; changes nothing
    rows = [stream.commit(piece, own) for stream, piece, own in zip(streams, pieces, rows)]
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from numbers import Real
from typing import NamedTuple

import numpy as np

from ..backends.workers import stop_if_unwanted
from ..errors import Option, ThconvError
from .pitch import Pitch, PitchOptions
from .resample import OFFLINE_CUTOFF, History, fastest_resampler
from .samples import Intake, Samples
from .spectra import Spectra, Stretch, Tail, fastest_spectra
from .spectral import RATES, SpectralOptions

_BLOCK = 1 << 17  # samples of a long push that go through all stages at once, and so stay in the cache


def rate_fault(options: SpectralOptions, rate: float) -> str:
    """Why audio of this rate cannot be taken, or nothing if it can."""
    wanted = options.sample_frequency
    if not (isinstance(rate, Real) and RATES[0] <= float(rate) <= RATES[-1]):
        return f"the sample rate is {rate!r}, but must be {RATES[0]} to {RATES[-1]} Hz"
    if rate == wanted or (options.allow_downsample if rate > wanted else options.allow_upsample):
        return ""
    option = Option("allow_downsample" if rate > wanted else "allow_upsample", True)
    return (
        f"the sample rate is {rate:g} Hz, but the features are for {wanted:g} Hz; {option} would resample it"
    )


class State(NamedTuple):
    intake: Intake
    history: History | None
    tail: Tail
    finished: bool = False
    num_pieces: int = 0


class Piece(NamedTuple):
    """Samples that have been checked, and what will become of their stream if they are committed."""

    spectra: Spectra
    stretch: Stretch
    samples: np.ndarray  # at the features' rate
    state: State


def compute_pieces(pieces: Sequence[Piece]) -> list[np.ndarray]:
    """The spectral rows of each piece. The streams must have the same options, but may differ in rate."""
    if not pieces:
        return []
    rows = pieces[0].spectra.compute([piece.stretch for piece in pieces])
    ends = accumulate((piece.stretch.num_frames for piece in pieces), initial=0)
    return [rows[first:end] for first, end in pairwise(ends)]


class Frames:
    """One stream of one channel. features/samples.py says what its samples may be.

    A shallow copy can go on in the stream's place, and leave it as it was. But the two share a pitch tracker,
    so with pitch the one that is left behind refuses to go on.
    """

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
        self._rate, self._spectra = rate, fastest_spectra(options)
        self._resampler = None if rates[0] == rates[1] else fastest_resampler(*rates, cutoff)
        self._state = State(Intake(), self._resampler.start if self._resampler else None, Tail())
        self._pitch = Pitch(pitch, options, live) if pitch else None

    def prepare(self, samples: Samples, last: bool = False) -> Piece:
        """Check the stream's next samples, which end it if `last`. Nothing changes until `commit`."""
        return self._piece(*self._checked(samples, last), last)

    def commit(self, piece: Piece, rows: np.ndarray) -> np.ndarray:
        """Accept the piece that was prepared last, with its rows. Gives the rows that are now complete."""
        if self._pitch:
            rows = self._pitch.joined(rows, piece.samples, piece.state.finished)
        self._state = piece.state
        return rows

    def push(self, samples: Samples, last: bool = False) -> np.ndarray:
        values, intake = self._checked(samples, last)
        rows = []
        for start in range(0, len(values) or 1, _BLOCK):
            stop_if_unwanted()
            piece = self._piece(
                values[start : start + _BLOCK], intake, last and start + _BLOCK >= len(values)
            )
            rows.append(self.commit(piece, self._spectra.compute([piece.stretch])))
        return rows[0] if len(rows) == 1 else np.concatenate(rows)

    def finish(self) -> np.ndarray:
        return self.push(b"", last=True)

    def whole(self, samples: Samples) -> np.ndarray:
        return self.push(samples, last=True)

    def _checked(self, samples: Samples, last: bool) -> tuple[np.ndarray, Intake]:
        if self._state.finished:
            raise ThconvError("this stream has finished; start another for the next utterance")
        if self._pitch and self._pitch.num_calls != self._state.num_pieces:
            raise ThconvError(
                "a push was interrupted, and this stream's pitch tracker cannot go back",
                advice="start another",
            )
        return self._state.intake.take(samples, self._rate, last)

    def _piece(self, values: np.ndarray, intake: Intake, last: bool) -> Piece:
        history = self._state.history
        if self._resampler and history:
            values, history = self._resampler.run(history, values, last)
        stretch, tail = self._spectra.cut(self._state.tail, values, last)
        return Piece(
            self._spectra, stretch, values, State(intake, history, tail, last, self._state.num_pieces + 1)
        )
