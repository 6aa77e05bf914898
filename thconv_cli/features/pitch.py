"""Kaldi's pitch features, computed by kaldi-native-fbank."""

from collections import deque
from dataclasses import asdict, fields
from math import ceil
from typing import Any

import numpy as np

from ..errors import Option
from ..records import Value
from .extra import library
from .settings import require
from .spectral import SpectralOptions

_PIECE_FRAMES = 18  # Kaldi's online decoder takes 0.18 s at a time
_RESTART_PIECES, _REPLAYED_PIECES = 1000, 50
_GREATEST = 1_000_000

# The library's names, where they differ from Kaldi's.
LIBRARY_NAMES = {
    "sample_frequency": "samp_freq",
    "frame_length": "frame_length_ms",
    "frame_shift": "frame_shift_ms",
    "preemphasis_coefficient": "preemph_coeff",
    "resample_frequency": "resample_freq",
}


class PitchOptions(Value):
    """Those of compute-and-process-kaldi-pitch-feats."""

    sample_frequency: float = 16000.0
    frame_length: float = 25.0
    frame_shift: float = 10.0
    snip_edges: bool = True
    preemphasis_coefficient: float = 0.0
    min_f0: float = 50.0
    max_f0: float = 400.0
    soft_min_f0: float = 10.0
    penalty_factor: float = 0.1
    lowpass_cutoff: float = 1000.0
    lowpass_filter_width: int = 1
    resample_frequency: float = 4000.0
    upsample_filter_width: int = 5
    delta_pitch: float = 0.005
    nccf_ballast: float = 7000.0
    nccf_ballast_online: bool = False
    max_frames_latency: int = 0
    frames_per_chunk: int = 0
    simulate_first_pass_online: bool = False
    recompute_frame: int = 500
    pitch_scale: float = 2.0
    pov_scale: float = 2.0
    pov_offset: float = 0.0
    delta_pitch_scale: float = 10.0
    delta_pitch_noise_stddev: float = 0.005
    normalization_left_context: int = 75
    normalization_right_context: int = 75
    delta_window: int = 2
    delay: int = 0
    add_pov_feature: bool = True
    add_normalized_log_pitch: bool = True
    add_delta_pitch: bool = True
    add_raw_log_pitch: bool = False

    def __post_init__(self) -> None:
        """The library trusts its options, and would abort or read outside its buffers."""
        for one in fields(self):
            value, least = getattr(self, one.name), int(one.name.endswith(("width", "window")))
            if type(one.default) is int:
                most = 100 if least else 1 << 16
                require(self, one.name, least <= value <= most, f"{least} to {most}")
            elif type(one.default) is float:
                least = -_GREATEST if one.name.endswith(("scale", "offset")) else 0
                require(self, one.name, least <= value <= _GREATEST, f"{least} to {_GREATEST}")
        rate = self.resample_frequency
        require(self, "resample_frequency", 1000 <= rate <= self.sample_frequency, "1000 to the sample rate")
        for name in ("sample_frequency", "resample_frequency"):
            require(self, name, getattr(self, name) % 1 == 0, "a whole number")
        require(self, "lowpass_cutoff", 100 <= self.lowpass_cutoff <= rate / 2, f"100 to {rate / 2:g}")
        require(self, "preemphasis_coefficient", self.preemphasis_coefficient <= 1, "0 to 1")
        require(
            self,
            "min_f0",
            10 <= self.min_f0 < self.max_f0,
            f"from 10 to below {Option('max_f0', self.max_f0)}",
        )
        require(self, "max_f0", self.max_f0 < rate / 4, f"below {rate / 4:g}")
        most = int(2 * rate / self.max_f0)  # or the least lag would be negative
        rule = f"{most} at most with {Option('max_f0', self.max_f0)}"
        require(self, "upsample_filter_width", self.upsample_filter_width <= most, rule)
        require(self, "delta_pitch", 1e-4 <= self.delta_pitch <= 1, "0.0001 to 1")
        require(self, "frame_length", 2 <= self.frame_length <= 1000, "2 to 1000")
        rule = f"1 to {Option('frame_length', self.frame_length)}"
        require(self, "frame_shift", 1 <= self.frame_shift <= self.frame_length, rule)
        require(self, "add_pov_feature", self.dim, "true if no other column is added")
        rule = f"above 0 with {Option('simulate_first_pass_online', True)}"
        require(self, "frames_per_chunk", self.frames_per_chunk or not self.simulate_first_pass_online, rule)

    @property
    def dim(self) -> int:
        return (
            self.add_pov_feature
            + self.add_normalized_log_pitch
            + self.add_delta_pitch
            + self.add_raw_log_pitch
        )


class Pitch:
    """Unless `live`, all rows come at the end, and are those of compute-and-process-kaldi-pitch-feats.

    A live tracker's rows depend on the pieces that it is given, so it gets pieces of one size. It also
    remembers every frame, so every three minutes a new one takes over, after hearing the last nine seconds.
    """

    def __init__(self, options: PitchOptions, features: SpectralOptions, live: bool) -> None:
        for name in ("sample_frequency", "frame_shift"):
            wanted = getattr(features, name)
            require(
                options, name, getattr(options, name) == wanted, f"{wanted:g} for pitch, as for the features"
            )
        self._options, self._live = options, live
        shift = options.sample_frequency * options.frame_shift / 1000
        # The tracker reads outside the samples that it has kept if its first piece is shorter than its
        # low-pass filter or, without snipping, if any piece is hardly longer than what a frame reads.
        lag = 1 / options.min_f0 + options.upsample_filter_width / (2 * options.resample_frequency)
        span = 0 if options.snip_edges else options.frame_length + 1000 * lag + 2 * options.frame_shift
        least = ceil(
            (span + 1000 * options.lowpass_filter_width / options.lowpass_cutoff) / options.frame_shift
        )
        frames = _PIECE_FRAMES if live else options.frames_per_chunk
        self._piece_frames = frames and max(frames, least)
        self._piece_size = ceil(self._piece_frames * shift)
        self._least_first = ceil(least * shift)
        self._least_rest = 0 if options.snip_edges else self._least_first
        self.num_calls = 0  # of `joined`, even if they were cut short
        self._noise = np.random.default_rng(0)
        self._tracker = self._new_tracker()
        self._held = [np.zeros(0, np.float32)]
        self._recent: deque[np.ndarray] = deque(maxlen=_REPLAYED_PIECES)
        self._num_pieces = self._done = 0  # of this tracker
        self._waiting = [np.zeros((0, part.dim), np.float32) for part in (features, options)]

    def joined(self, rows: np.ndarray, samples: np.ndarray, last: bool) -> np.ndarray:
        """Take more spectral rows and samples, and give the rows whose pitch is known, with that pitch."""
        self.num_calls += 1
        self._held.append(samples.astype(np.float32))
        pitch = [self._track(piece) for piece in self._whole_pieces()]
        if last:
            rest = np.concatenate(self._held)
            self._accept(
                rest if self._num_pieces else np.pad(rest, (0, max(0, self._least_first - len(rest))))
            )
            self._tracker.input_finished()
            pitch.append(self._new_rows())
        both = np.concatenate([self._waiting[0], rows]), np.concatenate([self._waiting[1], *pitch])
        count = min(map(len, both))
        self._waiting = [part[count:].copy() for part in both]
        return np.hstack([part[:count] for part in both])

    def _whole_pieces(self) -> list[np.ndarray]:
        if not self._piece_size:
            return []
        held = np.concatenate(self._held)
        *pieces, rest = np.split(
            held, range(self._piece_size, len(held) + 1 - self._least_rest, self._piece_size)
        )
        self._held = [rest.copy()]
        return pieces

    def _track(self, piece: np.ndarray) -> np.ndarray:
        unreplayed = (self._num_pieces - _REPLAYED_PIECES) * self._piece_frames
        if self._live and self._num_pieces >= _RESTART_PIECES and self._done >= unreplayed:
            self._tracker, self._num_pieces = self._new_tracker(), 0
            self._done -= unreplayed
            for old in self._recent:
                self._accept(old)
        self._recent.append(piece.copy())
        self._accept(piece)
        return (
            self._new_rows()
            if self._live or self._options.simulate_first_pass_online
            else self._waiting[1][:0]
        )

    def _accept(self, piece: np.ndarray) -> None:
        self._tracker.accept_waveform(self._options.sample_frequency, piece.data)
        self._num_pieces += 1

    def _new_rows(self) -> np.ndarray:
        options, times = self._options, range(self._done, self._tracker.num_frames_ready)
        rows = np.array([self._tracker.get_frame(t) for t in times], np.float32).reshape(-1, options.dim)
        self._done += len(rows)
        if options.add_delta_pitch:  # the library's own noise differs from call to call
            deviation = options.delta_pitch_noise_stddev * options.delta_pitch_scale
            column = options.add_pov_feature + options.add_normalized_log_pitch
            rows[:, column] += deviation * self._noise.standard_normal(len(rows))
        return rows

    def _new_tracker(self) -> Any:
        knf = library("kaldi_native_fbank")
        holders = knf.PitchExtractionOptions(), knf.ProcessPitchOptions()
        for name, value in (asdict(self._options) | {"delta_pitch_noise_stddev": 0}).items():
            for holder in holders:
                if hasattr(holder, LIBRARY_NAMES.get(name, name)):
                    setattr(holder, LIBRARY_NAMES.get(name, name), value)
        return knf.OnlinePitch(*holders)
