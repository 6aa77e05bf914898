"""No tensor is left on the host. torch's `meta` device, which has shapes but no values, stands for a GPU."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.network.test_random_networks import SEEDS, Case
from tests.strategies import normal, random_model, rngs
from thconv_cli import read_network
from thconv_cli.layer.frames import EDGES

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

COMMAND_NAMES = ["forward", "backward", "compute", "online", "streaming", "compute-xvector", "condition"]


class AsOnAGpu(TorchDispatchMode):
    """Refuses an operation on tensors from two devices, and counts the copies between them."""

    def __init__(self):
        super().__init__()
        self.copies = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = [leaf.device.type for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if operation is torch.ops.aten.copy_.default and devices == ["cpu", "meta"]:
            self.copies["down"] += 1
            return args[0].zero_()
        if operation is torch.ops.aten._to_copy.default and devices == ["cpu"]:
            self.copies["up"] += args[0].is_floating_point()
        assert len(set(devices)) <= 1, f"{operation} has operands on {devices}"
        return operation(*args, **kwargs)


@pytest.fixture
def meta_gpu(monkeypatch):
    monkeypatch.setattr("thconv_cli.backends.pytorch.device.find_gpu", lambda wait: torch.device("meta"))


def test_the_stand_in_notices_a_host_tensor():
    with AsOnAGpu(), pytest.raises(AssertionError, match="operands on"):
        torch.ones(3, device="meta").index_select(0, torch.arange(2))


@settings(max_examples=40)
@given(seed=SEEDS)
def test_a_network_moves_only_its_inputs_and_its_output(meta_gpu, workdir, seed):
    case = Case.random(seed, workdir)
    expected = case.twin.compute(case.feats, lambda t: case.ivector, case.step)
    assume(expected is not None)
    network = read_network("final.raw", case.step, use_gpu="yes")
    assert network.backend.device.type == "meta"
    with AsOnAGpu():
        network.compute(case.feats, case.ivector)  # the weights go up
    with AsOnAGpu() as mode:
        assert network.compute(case.feats, case.ivector).shape == expected.shape
    assert mode.copies == {
        "up": 1 + (case.ivector is not None and not network.schedule.is_recurrent),
        "down": 1,
    }

    module = network.to_torch().to("meta")
    inputs = [
        torch.tensor(a).to("meta").requires_grad_() for a in (case.feats, case.ivector) if a is not None
    ]
    with AsOnAGpu():
        module(*inputs).sum().backward()


@given(rngs, st.sampled_from(EDGES), st.integers(1, 3))
def test_a_layer_and_its_gradients(rng, edges, subsampling):
    from thconv_cli import TimeHeightConv

    model = random_model(rng)
    layer = TimeHeightConv(model, edges=edges, frame_subsampling_factor=subsampling)
    x = torch.ones(2, 30, model.input_dim)
    layer(x)  # whatever it keeps from this call is on the host
    with AsOnAGpu():
        layer.to("meta")(x.to("meta").requires_grad_()).sum().backward()
    assert layer.weight.grad.is_meta


def test_lyra_moves_only_its_features_and_its_output(meta_gpu, rng):
    from thconv_cli import Conditioning, ConditioningWeights

    stream = Conditioning(ConditioningWeights.random(8, 16, 12, density=0.5), use_gpu="yes").stream()
    with AsOnAGpu() as mode:
        assert np.shape(stream.push(normal(rng, 5, 8))) == (40, 36)
    assert mode.copies == {"up": 1, "down": 1}


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_every_command_keeps_to_the_device(meta_gpu, thconv, commands, monkeypatch, name):
    def in_turn(workers, compute, batches, is_ready):
        return (compute(batch) for batch, _ in batches if batch)

    monkeypatch.setattr("thconv_cli.backends.workers.Workers.map", in_turn)  # the mode is one thread's
    with AsOnAGpu() as mode:
        assert "torch (meta" in thconv(*commands[name], "--use-gpu=yes").stderr
    assert mode.copies["down"]
