import numpy as np
import pytest

from .helpers import SMALL_MODEL, save


@pytest.fixture
def small(workdir, rng):
    """In the working folder: final.raw, and the tables feats and ivectors for two utterances."""
    (workdir / "final.raw").write_text(SMALL_MODEL)
    feats = {key: rng.standard_normal((frames, 2), np.float32) for key, frames in (("a", 20), ("b", 7))}
    save("feats", feats)
    save("ivectors", {"a": np.array([10.0]), "b": np.array([-10.0])})
    return feats
