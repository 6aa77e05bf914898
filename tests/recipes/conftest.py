"""A way to run the recipes, and data for them in folders with awkward names."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import Result
from tests.recipes.helpers import CONFIG, RECIPES, write_data
from thconv_cli import write_object


@pytest.fixture
def recipe(thconv_on_path):
    """`recipe("compute_output.sh", ..., status=0, NAME=value)`, with those variables in its environment."""

    def run(name, *args, status=0, **variables):
        command = [RECIPES / name, *map(str, args)]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=300)
        return Result(done.returncode, done.stdout, done.stderr.decode()).expect(status)

    return run


@pytest.fixture
def feats(workdir, rng):
    """Six utterances, also in the data directory `my data`. Three jobs get two each."""
    table = {f"utt{n}": rng.normal(size=(rows, 2)) for n, rows in enumerate([30, 10, 15, 25, 20, 20])}
    write_data("my data", table)
    return table


@pytest.fixture
def params(workdir, rng):
    """Parameters for `conv.config`, also in `my params`."""
    Path("conv.config").write_text(CONFIG)
    values = rng.normal(size=(1, 6)).astype(np.float32)
    write_object(values, "my params")
    return values


@pytest.fixture
def targets(feats):
    """Also in the data directory `my targets`, in another order."""
    table = {key: x[:, :1] - 0.5 * x[:, 1:] + 1 for key, x in reversed(feats.items())}
    write_data("my targets", table)
    return table
