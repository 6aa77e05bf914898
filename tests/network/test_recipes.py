"""Every network of Kaldi's recipes compiles to a step program, and streams to the offline executor's rows."""

import json
import tarfile

import numpy as np
import pytest

from thconv_cli import init_network

from .helpers import assert_close, on_the_offline_executor

PARTS = 4  # so that xdist's workers can share them


@pytest.mark.parametrize("part", range(PARTS))
def test_recipe_networks_stream(shared, workdir, rng, part):
    with tarfile.open(shared / "conformance/recipes.tar.gz") as archive:
        archive.extractall(filter="data")
    names = [entry["name"] for entry in json.loads((workdir / "recipes/index.json").read_text())]
    assert len(names) == 219
    for name in names[part::PARTS]:
        network = init_network(workdir / f"recipes/{name}.config")
        feats = rng.standard_normal((40, network.input_dim), np.float32)
        ivector = rng.standard_normal(network.ivector_dim, np.float32) if network.ivector_dim else None
        stream = network.stream(ivector)
        rows = np.concatenate([*map(stream.push, np.split(feats, [1, 30])), stream.finish()])
        assert_close(rows, on_the_offline_executor(network, feats, ivector))
        assert bool(network.step_program(*network.live).lags) == ("blstm" not in name), name
