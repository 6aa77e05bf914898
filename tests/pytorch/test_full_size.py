"""Networks of a recipe's size on torch's device, against thconv's CPU path, in every way of running them."""

import numpy as np
import pytest

from benchmarks.cnn_tdnn import Builder, random_cnn_tdnn
from tests.network.helpers import assert_close
from tests.strategies import normal
from thconv_cli import Network
from thconv_cli.backends import get_backend

TOLERANCE = 1e-4  # TF32 would not meet it


def random_tdnn_lstm(cell=1024, projection=256):
    """Two TDNN layers, each followed by Kaldi's fast-lstmp-layer. It takes an i-vector."""
    builder = Builder()
    builder.lines.append("input-node name=ivector dim=100")

    def columns(name, source, offset, dim):
        builder.lines.append(f"dim-range-node name={name} input-node={source} dim-offset={offset} dim={dim}")
        return name

    x, dim = "Append(input, ReplaceIndex(ivector, t, 0))", 140
    for name in "lstm1", "lstm2":
        x = builder.relu_batchnorm(builder.tdnn(f"{name}.tdnn", x, dim, cell, "-3,0,3"), cell)
        last_r, last_c = (f"IfDefined(Offset({name}.{part}, -3))" for part in "rc")
        gates = builder.tdnn(f"{name}.W", f"Append({x}, {last_r})", cell + projection, 4 * cell)
        cm = builder.add(
            name, "LstmNonlinearity", f"Append({gates}, {last_c})", f"cell-dim={cell} param-stddev=0.1"
        )
        columns(f"{name}.c", cm, 0, cell)
        dim = 2 * projection
        x = builder.tdnn(f"{name}.rp", columns(f"{name}.m", cm, cell, cell), cell, dim)
        columns(f"{name}.r", x, 0, projection)
    x = builder.add("softmax", "LogSoftmax", builder.tdnn("output.affine", x, dim, 3000), "dim=3000")
    return builder.network("a random TDNN-LSTM", x)


@pytest.fixture(scope="module", params=[random_cnn_tdnn, random_tdnn_lstm])
def networks(request, torch_engine):
    """The network on torch's device, and on the CPU without torch."""
    nnet = request.param()
    return Network(nnet, get_backend(**torch_engine), 3), Network(nnet, get_backend(), 3)


def ivectors_for(network, keys, rng):
    return {key: normal(rng, network.ivector_dim) for key in keys} if network.ivector_dim else None


@pytest.mark.parametrize("looped", [False, True])
def test_utterances_of_unequal_lengths(networks, torch_device, rng, looped):
    lengths = [1, 70, 31, *rng.integers(100, 600, 20 if torch_device == "cuda" else 0)]
    feats = {str(number): normal(rng, length, 40) for number, length in enumerate(lengths)}
    ivectors = ivectors_for(networks[0], feats, rng)
    got, wanted = (dict(net.compute_all(feats, ivectors=ivectors, looped=looped)) for net in networks)
    assert list(got) == list(feats)
    for key in feats:
        assert_close(got[key], wanted[key], TOLERANCE)


def test_a_pool_of_streams_that_start_and_end_at_different_times(networks, torch_device, rng):
    """On a GPU there are enough equal pushes for a steady step to be repeated."""
    count, pushes = (40, 12) if torch_device == "cuda" else (3, 3)
    feats = normal(rng, count, 24 * pushes, 40)
    ivectors = ivectors_for(networks[0], range(count), rng) or {}
    pool, rows = networks[0].stream_pool(), {key: [] for key in range(count)}
    for turn in range(pushes + 2):
        ages = {key: turn - key % 3 for key in rows if 0 <= turn - key % 3 < pushes}
        pieces = {key: feats[key, 24 * age : 24 * (age + 1)] for key, age in ages.items()}
        new = {key: ivectors[key] for key, age in ages.items() if ivectors and age == 0}
        for key, result in pool.push(pieces, new).items():
            rows[key] += [result, pool.finish(key)] if ages[key] == pushes - 1 else [result]
    for key, results in rows.items():
        assert_close(np.concatenate(results), networks[1].compute(feats[key], ivectors.get(key)), TOLERANCE)


def test_the_module_computes_the_same_and_has_gradients(networks, torch_device, rng):
    import torch

    network = networks[1]
    inputs = [normal(rng, 20, 40), *(ivectors_for(network, [0], rng) or {}).values()]
    module = network.to_torch().to(torch_device).eval()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        output = module(*(torch.tensor(array, device=torch_device) for array in inputs))
    assert_close(output.detach().cpu().numpy(), network.compute(*inputs), TOLERANCE)
    output.square().sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in module.parameters())
