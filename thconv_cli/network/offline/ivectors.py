"""Finding the i-vectors of an utterance."""

import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ...arguments import as_count, as_float32
from ...errors import ThconvError
from ...records import Record
from ...walk import Skip

_MOST_FRAMES_PAST_IVECTORS = 50  # what Kaldi puts down to edge effects


class OnlineIvectors(Record):
    """An i-vector for every `period` frames."""

    rows: np.ndarray
    period: int

    def at(self, t: int) -> np.ndarray:
        last = len(self.rows) - 1
        if last < 0 or (t // self.period - last) * self.period > _MOST_FRAMES_PAST_IVECTORS:
            raise ThconvError(
                f"frame {t} needs an online i-vector, but the {len(self.rows)} given cover only "
                f"{len(self.rows) * self.period} frames. Is --online-ivector-period={self.period} right?"
            )
        return self.rows[min(t // self.period, last)]


class LoopedIvectors(Record):
    """The online i-vector that Kaldi's looped decoders read at each time.

    The times of a chunk share one. It is the newest at the end of the first chunk whose input reaches them.
    """

    online: OnlineIvectors
    chunk_size: int
    right_context: int

    def rows_at(self, times: np.ndarray) -> np.ndarray:
        """Their numbers, were there no end to the online i-vectors."""
        chunks = np.maximum(0, times // self.chunk_size + self.right_context // -self.chunk_size)
        return ((chunks + 1) * self.chunk_size + self.right_context) // self.online.period

    def __call__(self, times: np.ndarray) -> np.ndarray:
        return self.online.rows[np.minimum(self.rows_at(times), len(self.online.rows) - 1)]


class IvectorTables(Record):
    """nnet3-compute's options of the same names. As there, `ivectors` wins if both kinds are given."""

    ivectors: Mapping[str, ArrayLike] | None = None
    utt2spk: Mapping[str, str] | None = None
    online_ivectors: Mapping[str, ArrayLike] | None = None
    online_ivector_period: int = 0

    def __post_init__(self) -> None:
        if self.online_ivectors is not None and self.ivectors is None:
            if not self.online_ivector_period:
                raise ThconvError(
                    "--online-ivectors needs --online-ivector-period, the frames a row: often 10"
                )
            as_count("online_ivector_period", self.online_ivector_period)

    def check_against(self, ivector_dim: int, model_name: str) -> None:
        given = self.ivectors is not None or self.online_ivectors is not None
        if ivector_dim and not given:
            raise ThconvError(
                f"{model_name} needs i-vectors of dimension {ivector_dim}: "
                "give --ivectors or --online-ivectors"
            )
        if given and not ivector_dim:
            raise ThconvError(f"{model_name} takes no i-vectors: leave out --ivectors and --online-ivectors")

    def vector(self, key: str) -> np.ndarray | None:
        if self.ivectors is None:
            return None
        if (owner := key if self.utt2spk is None else self.utt2spk.get(key)) is None:
            raise ThconvError("--utt2spk gives no speaker for it")
        if (ivector := _looked_up(self.ivectors, owner, 1)) is None:
            raise Skip(f"--ivectors has no i-vector for {owner}")
        return as_float32("the i-vector", ivector)

    def either(self, key: str) -> np.ndarray | OnlineIvectors | None:
        ivector = self.vector(key)
        if self.online_ivectors is None:
            return ivector
        if (rows := _looked_up(self.online_ivectors, key, 2)) is None:
            raise Skip("--online-ivectors has no i-vectors for it")
        if (rows := as_float32("the online i-vectors", rows)).size and rows.ndim != 2:
            raise ThconvError(f"the online i-vectors have the shape {rows.shape}, but must be a matrix")
        return OnlineIvectors(rows, self.online_ivector_period) if ivector is None else ivector


def _looked_up(table: Mapping[str, ArrayLike], key: str, num_axes: int) -> ArrayLike | None:
    try:
        return table.get(key)
    except ThconvError as error:
        if not re.search("expected a (vector|matrix).*, found a .*(matrix|vector)", str(error)):
            raise
        other = "matrices go with --online-ivectors" if num_axes == 1 else "vectors go with --ivectors"
        raise ThconvError(f"{error.text}; {other}") from None
