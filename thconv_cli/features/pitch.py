"""Kaldi's pitch features, computed by kaldi-native-fbank."""

from collections import deque
from dataclasses import dataclass, fields

import numpy as np

from .extra import library
from .settings import require
from .spectral import assign, frames_from

_PIECE_FRAMES = 18  # Kaldi's online decoder takes 0.18 s at a time
_RESTART_PIECES, _REPLAYED_PIECES = 1000, 50


@dataclass(frozen=True)
class PitchOptions:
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
        for one in fields(self):
            if type(one.default) is int:
                least = int(one.name.endswith(("width", "window")))
                require(self, one.name, least <= getattr(self, one.name) < 2**20, f"{least} to {2**20 - 1}")
        rate = self.resample_frequency
        require(self, "resample_frequency", 1000 <= rate <= self.sample_frequency, "1000 to the sample rate")
        require(self, "lowpass_cutoff", 1 <= self.lowpass_cutoff <= rate / 2, f"1 to {rate / 2:g}")
        require(self, "min_f0", 10 <= self.min_f0 < self.max_f0, "from 10 to below --max-f0")
        require(self, "max_f0", self.max_f0 < rate / 4, f"below {rate / 4:g}")
        require(self, "delta_pitch", 1e-4 <= self.delta_pitch <= 1, "0.0001 to 1")
        for name in ("frame_length", "frame_shift"):
            require(self, name, 1 <= getattr(self, name) <= 1000, "1 to 1000")
        require(self, "add_pov_feature", self.dim, "true if no other column is added")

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

    def __init__(self, options: PitchOptions, live: bool) -> None:
        self._knf = library("kaldi_native_fbank")
        self._theirs = [self._knf.PitchExtractionOptions(), self._knf.ProcessPitchOptions()]
        for one in fields(options):
            assign(self._theirs, one.name, getattr(options, one.name))
        self._options, self._live = options, live
        self._piece_size = round(_PIECE_FRAMES * options.sample_frequency * options.frame_shift / 1000)
        self._tracker = self._knf.OnlinePitch(*self._theirs)
        self._held = [np.zeros(0, np.float32)]
        self._recent: deque[np.ndarray] = deque(maxlen=_REPLAYED_PIECES)
        self._num_pieces = self._done = 0  # of this tracker

    def push(self, samples: np.ndarray) -> np.ndarray:
        self._held.append(samples.copy())
        rows = [np.zeros((0, self._options.dim), np.float32)]
        if self._live:
            held = np.concatenate(self._held)
            *pieces, rest = np.split(held, range(self._piece_size, len(held) + 1, self._piece_size))
            self._held = [rest]
            rows += map(self._track, pieces)
        return np.concatenate(rows)

    def finish(self) -> np.ndarray:
        rest = np.concatenate(self._held)
        if not self._live:
            rows = self._knf.compute_and_process_kaldi_pitch(*self._theirs, rest.data) if len(rest) else rest
            return rows.reshape(-1, self._options.dim)
        self._accept(rest)
        self._tracker.input_finished()
        return frames_from(self._tracker, self._done)

    def _track(self, piece: np.ndarray) -> np.ndarray:
        unreplayed = self._num_pieces - _REPLAYED_PIECES
        if self._num_pieces >= _RESTART_PIECES and self._done >= unreplayed * _PIECE_FRAMES:
            self._tracker, self._num_pieces = self._knf.OnlinePitch(*self._theirs), 0
            self._done -= unreplayed * _PIECE_FRAMES
            for old in self._recent:
                self._accept(old)
        self._recent.append(piece)
        self._accept(piece)
        rows = frames_from(self._tracker, self._done)
        self._done += len(rows)
        return rows

    def _accept(self, piece: np.ndarray) -> None:
        self._tracker.accept_waveform(self._options.sample_frequency, piece.data)
        self._num_pieces += 1
