import numpy as np
import pytest

from tests.network.helpers import SMALL_MODEL, save
from tests.strategies import normal
from thconv_cli import ConditioningWeights, write_object

CONFIG = (
    "num-filters-in=1 num-filters-out=3 height-in=2 height-out=2 time-offsets=-1,0,1 height-offsets=-1,0,1"
)
LENGTHS = [20, 1, 300, 7, 0, 45, 45, 2]


@pytest.fixture(scope="module")
def one_torch_thread():
    """On tensors this small, threads only wait for each other."""
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def commands(workdir, rng):
    """The arguments of each command that computes. All read the table `feats`, and write the table `out`."""
    (workdir / "conv.config").write_text(CONFIG)
    (workdir / "final.raw").write_text(SMALL_MODEL)
    xvector = SMALL_MODEL.replace("input-node name=ivector dim=1\n", "").replace("[ -1 2 ]", "[ 0 2 ]")
    (workdir / "xvector.raw").write_text(xvector.replace("ReplaceIndex(ivector, t, 0)", "tdnn"))
    write_object(normal(rng, 3, 9), "params")
    ConditioningWeights.random(2, 8, 4, density=1.0).write(workdir)
    keys = [f"utt{number}" for number in range(len(LENGTHS))]
    feats = save("feats", {key: normal(rng, length, 2) for key, length in zip(keys, LENGTHS, strict=True)})
    derivs = save("dy", {key: normal(rng, length, 6) for key, length in zip(keys, LENGTHS, strict=True)})
    ivectors = save("ivectors", {key: np.array([number + 1.0]) for number, key in enumerate(keys[:-1])})
    online = save("online", {key: normal(rng, 31, 1) for key in keys})
    layer = ["conv.config", "params", feats]
    online_options = [f"--online-ivectors={online}", "--online-ivector-period=10", "--frames-per-chunk=12"]
    return {
        "forward": ["forward", *layer, "ark:out"],
        "backward": [
            "backward",
            "--input-deriv=ark:out",
            "--params-deriv=dw",
            "--bias-deriv=db",
            *layer,
            derivs,
        ],
        "compute": ["compute", f"--ivectors={ivectors}", "final.raw", feats, "ark:out"],
        "online": ["compute", "--frame-subsampling-factor=3", *online_options, "final.raw", feats, "ark:out"],
        "streaming": ["compute", "--streaming", f"--ivectors={ivectors}", "final.raw", feats, "ark:out"],
        "compute-xvector": [
            "compute-xvector",
            "--chunk-size=9",
            "--min-chunk-size=4",
            "xvector.raw",
            feats,
            "ark:out",
        ],
        "condition": ["condition", ".", feats, "ark:out"],
    }
