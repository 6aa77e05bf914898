"""Which frames hold speech, judged by their energy as compute-vad judges it."""

from dataclasses import dataclass

import numpy as np

from .settings import require


@dataclass(frozen=True)
class VadOptions:
    vad_energy_threshold: float = 5.0
    vad_energy_mean_scale: float = 0.5
    vad_frames_context: int = 0
    vad_proportion_threshold: float = 0.6

    def __post_init__(self) -> None:
        require(self, "vad_energy_mean_scale", self.vad_energy_mean_scale >= 0, "0 or more")
        require(self, "vad_frames_context", 0 <= self.vad_frames_context < 2**31, "0 or more")
        require(self, "vad_proportion_threshold", 0 < self.vad_proportion_threshold < 1, "between 0 and 1")


def voiced(log_energy: np.ndarray, options: VadOptions) -> np.ndarray:
    """A frame is voiced if enough of those around it are louder than a threshold that follows their mean."""
    threshold = options.vad_energy_threshold + options.vad_energy_mean_scale * log_energy.mean(dtype=float)
    loud_before = np.concatenate([[0], np.cumsum(log_energy > threshold)])
    t, reach = np.arange(len(log_energy)), options.vad_frames_context
    first, end = np.maximum(t - reach, 0), np.minimum(t + reach + 1, len(t))
    needed = (end - first).astype(np.float32) * np.float32(options.vad_proportion_threshold)
    return loud_before[end] - loud_before[first] >= needed
