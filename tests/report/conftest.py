import json

import pytest

from tests.network.helpers import SMALL_MODEL, save
from thconv_cli import ConditioningWeights

CONFIG = """num-filters-in=2 num-filters-out=4 height-in=6 height-out=3 height-subsample-out=2
    time-offsets=-1,0,1 required-time-offsets=0 height-offsets=-1,0,1"""


@pytest.fixture
def facts(thconv):
    """`facts(*args)` is what `thconv inspect --json` prints."""
    return lambda *args, **more: json.loads(thconv("inspect", "--json", *args, **more).stdout)


@pytest.fixture
def report(thconv):
    return lambda *args, **more: thconv("inspect", *args, **more).stdout.decode()


@pytest.fixture
def objects(thconv, workdir, rng):
    """In the working folder: an object of each kind, named for it, and features for the last two."""
    (workdir / "model").write_text(CONFIG)
    thconv("compile", "model", "[ (0,0:9), (1,0:6) ]", "[ (0,0:9:3), (1,0:6:3) ]", "plan")
    thconv("copy", "--part=computation", "plan", "computation")
    (workdir / "network").write_text(SMALL_MODEL)
    ConditioningWeights.random(2, 16, 12, density=0.5).write("lyra")
    save("feats", {"a": rng.standard_normal((300, 2)), "b": rng.standard_normal((7, 2))})
