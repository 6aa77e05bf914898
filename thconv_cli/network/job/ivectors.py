"""Finding the i-vectors of an utterance."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ...arguments import as_count, as_float32
from ...errors import Option, ThconvError
from ...records import Record
from ...walk import Skip
from ..ivectors import OnlineIvectors

_IVECTORS, _ONLINE = Option("ivectors"), Option("online_ivectors")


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
                    f"{_ONLINE} needs {Option('online_ivector_period')}, the frames a row: often 10"
                )
            as_count("online_ivector_period", self.online_ivector_period)

    def check_against(self, ivector_dim: int, model_name: str) -> None:
        given = self.ivectors is not None or self.online_ivectors is not None
        if ivector_dim and not given:
            raise ThconvError(
                f"{model_name} needs i-vectors of dimension {ivector_dim}: give {_IVECTORS} or {_ONLINE}"
            )
        if given and not ivector_dim:
            raise ThconvError(f"{model_name} takes no i-vectors: leave out {_IVECTORS} and {_ONLINE}")

    def vector(self, key: str) -> np.ndarray | None:
        if self.ivectors is None:
            return None
        if (owner := key if self.utt2spk is None else self.utt2spk.get(key)) is None:
            raise ThconvError(f"{Option('utt2spk')} gives no speaker for it")
        if (ivector := _looked_up(self.ivectors, owner, 1)) is None:
            raise Skip(f"{_IVECTORS} has no i-vector for {owner}")
        return as_float32("the i-vector", ivector)

    def either(self, key: str) -> np.ndarray | OnlineIvectors | None:
        ivector = self.vector(key)
        if self.online_ivectors is None:
            return ivector
        if (rows := _looked_up(self.online_ivectors, key, 2)) is None:
            raise Skip(f"{_ONLINE} has no i-vectors for it")
        if (rows := as_float32("the online i-vectors", rows)).size and rows.ndim != 2:
            raise ThconvError(f"the online i-vectors have the shape {rows.shape}, but must be a matrix")
        return OnlineIvectors(rows, self.online_ivector_period) if ivector is None else ivector


def _looked_up(table: Mapping[str, ArrayLike], key: str, num_axes: int) -> ArrayLike | None:
    try:
        return table.get(key)
    except ThconvError as error:
        if error.kind != "wrong shape":
            raise
        raise error.advised(
            f"matrices go with {_ONLINE}" if num_axes == 1 else f"vectors go with {_IVECTORS}"
        ) from None
