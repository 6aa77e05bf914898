"""What comes before and after a speaker folder's network: the choice of frames, and a transform."""

import numpy as np

from ..errors import ThconvError
from ..features.cmvn import less_sliding_mean
from ..features.extractor import load_finite
from ..features.vad import voiced
from ..walk import Skip
from .parts import EmbeddingParts

CMN_WINDOW = 300  # frames, in Kaldi's recipes and in Vosk


class Embedding:
    def __init__(self, parts: EmbeddingParts, network_dim: int) -> None:
        self.parts, self.dim = parts, network_dim
        self._steps = None
        if parts.mean and parts.transform:
            mean, transform = load_finite(parts.mean, "vector"), load_finite(parts.transform)
            if len(mean) != network_dim or transform.shape[1] != network_dim:
                raise ThconvError(
                    f"the network gives {network_dim} values, but {parts.mean} has {len(mean)}, "
                    f"and {parts.transform} has {transform.shape[1]} columns. Are they of one model?"
                )
            self._steps, self.dim = (mean, transform), len(transform)

    def speech(self, raw: np.ndarray) -> np.ndarray:
        """The frames that hold speech, less their sliding mean."""
        parts = self.parts
        kept = voiced(raw[:, 0], parts.vad) if parts.vad and len(raw) else np.ones(len(raw), bool)
        if (count := int(kept.sum())) < parts.least_speech:
            raise Skip(
                f"it has too little speech: {count} of its {len(raw)} frames, "
                f"where an embedding needs {parts.least_speech} or more"
            )
        if parts.selects_first:
            return less_sliding_mean(raw[kept], CMN_WINDOW)
        return less_sliding_mean(raw, CMN_WINDOW)[kept]

    def finished(self, vector: np.ndarray) -> np.ndarray:
        """Vosk's is centred and transformed, and has the length of the root of its dimension."""
        if not self._steps:
            return vector
        mean, transform = self._steps
        vector = transform.astype(float) @ (vector - mean)
        return (vector / (np.sqrt(np.mean(vector**2)) or 1)).astype(np.float32)
