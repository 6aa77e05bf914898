"""Networks of a recipe's size on torch's device, against thconv's CPU path, in every way of running them."""

import numpy as np
import pytest

from benchmarks.cnn_tdnn import random_cnn_tdnn, random_tdnn_lstm
from tests.network.helpers import assert_close
from tests.strategies import normal
from thconv_cli import Network
from thconv_cli.backends import get_backend

TOLERANCE = 1e-4  # TF32 would not meet it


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
