"""The widths of a network's inputs, and the checks on what callers give for them."""

import numpy as np

from ...errors import ThconvError
from ...formats.signatures import about_columns
from ...records import Value


class Inputs(Value):
    feature_dim: int
    ivector_dim: int  # 0 if the network takes none

    def check_features(self, feats: np.ndarray) -> None:
        if feats.ndim != 2:
            raise ThconvError(f"the features have the shape {feats.shape}, but must be a row for each frame")
        if feats.shape[1] != self.feature_dim:
            raise ThconvError(
                f"the features have {feats.shape[1]} columns, but the model takes {self.feature_dim}"
                + about_columns(feats.shape[1], self.feature_dim, len(feats))
            )

    def check_ivector(self, ivector: np.ndarray | None) -> None:
        if ivector is None:
            if self.ivector_dim:
                raise ThconvError(
                    f"the model needs an i-vector of dimension {self.ivector_dim}, but has none"
                )
        elif not self.ivector_dim:
            raise ThconvError("an i-vector was given, but the model takes none")
        elif ivector.shape != (self.ivector_dim,):
            found = f"dimension {len(ivector)}" if ivector.ndim == 1 else f"the shape {ivector.shape}"
            raise ThconvError(f"the i-vector has {found}, but the model takes dimension {self.ivector_dim}")
