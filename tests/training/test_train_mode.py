"""A network's module in train mode, beside Kaldi's own training."""

import copy
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.network.helpers import assert_close, entries, save
from tests.strategies import normal
from thconv_cli import ThconvError, read_network, read_object, write_object

from .helpers import CONV, array, config, example, network

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("one_torch_thread")

# With an output at every third frame, Kaldi computes `a` at only two frames in three.
NORMALIZED = config(
    f"a TimeHeightConvolution {CONV}",
    "a.relu RectifiedLinear dim=9",
    "a.norm BatchNorm dim=9 block-dim=3 target-rms=0.5",
    "b Affine input-dim=18 output-dim=5 < Append(Offset(a.norm, -1), a.norm)",
    "b.relu RectifiedLinear dim=5",
    "b.norm BatchNorm dim=5",
    "c Tdnn input-dim=5 output-dim=4 time-offsets=0,3 orthonormal-constraint=-1",
    "c.norm BatchNorm dim=4 epsilon=0.1",
)


def write_examples(net, batches):
    """Each batch of utterances as one example, with the edge frames repeated."""
    padding = (0, 0), (net.left_context, net.right_context), (0, 0)
    outputs = range(0, batches[0].shape[1], net.frame_subsampling_factor)
    texts = [example(np.pad(x, padding, "edge"), -net.left_context, outputs, net.output_dim) for x in batches]
    Path("egs").write_text("".join(texts))
    return "ark:egs"


@pytest.mark.parametrize("step", [1, 3])
def test_batch_norm_uses_and_gathers_kaldis_statistics(kaldi, torch_device, workdir, rng, step):
    net = network(NORMALIZED, step, trained=True)
    batches = [normal(rng, 4, 10, 6) * size + size for size in (1, 2, 3)]
    module = read_network("start.raw", step).to_torch().to(torch_device)
    assert not any(part.training for part in module.modules())
    outputs = [array(module.train()(torch.tensor(x, device=torch_device))) for x in batches]
    module.write_model("ours")

    kaldi("nnet3-compute-from-egs", "start.raw", write_examples(net, batches), "ark:out")
    for got, (_, wanted) in zip(outputs, entries("out"), strict=True):
        assert_close(got.reshape(wanted.shape), wanted, 1e-4)
    kaldi("nnet3-train", "--use-gpu=no", "nnet3-copy --learning-rate=0 start.raw - |", "ark:egs", "theirs")
    for name in ("a.norm", "b.norm", "c.norm"):
        ours, theirs = (read_object(path).components[name] for path in ("ours", "theirs"))
        for token in ("Count", "StatsMean", "StatsVar"):
            assert_close(np.array(ours[token]), np.array(theirs[token]), 1e-4)


@pytest.mark.parametrize("step", [1, 3])
def test_gradients_pass_through_the_statistics(workdir, rng, step):
    """The kernels, with and without the ReLU inside, against torch's layers in double."""
    module, results = network(NORMALIZED, step).to_torch().train(), []
    x, dy = normal(rng, 3, 9, 6), normal(rng, 3, 9 // step, 4)
    hooked, double = copy.deepcopy(module), copy.deepcopy(module).double()
    hooked.b.relu.register_forward_hook(lambda _, inputs, y: results.append(y.min().item()))
    kernels = pytest.importorskip("thconv_cli.backends._kernels")

    def derivatives(module, dtype):
        feats = torch.tensor(x, dtype=dtype, requires_grad=True)
        with mock.patch.object(kernels, "batch_norm", wraps=kernels.batch_norm) as spy:
            loss = (module(feats).tanh() * torch.tensor(dy)).sum()
            first = torch.autograd.grad(loss, [feats, module.a.weight], retain_graph=True)
        (dx,) = torch.autograd.grad(loss, feats, create_graph=True)
        second = torch.autograd.grad(dx.square().sum(), module.b.weight)
        return [call.args[3] for call in spy.call_args_list], [*map(array, (*first, *second))]

    (fused, ours), (apart, watched) = derivatives(module, torch.float32), derivatives(hooked, torch.float32)
    unused, wanted = derivatives(double, torch.float64)
    assert sum(fused) == sum(apart) + 2 and results == [0] and not unused
    for got, reference in zip(ours + watched, wanted * 2, strict=True):
        assert_close(got, reference, 2e-4)
    assert torch.autograd.gradcheck(
        double, torch.tensor(x, dtype=torch.float64, requires_grad=True), fast_mode=True
    )


def test_a_batch_norm_in_a_recurrence_has_the_statistics_of_each_step(kaldi, workdir, rng):
    layers = (
        "a Affine input-dim=10 output-dim=4 < Append(input, IfDefined(Offset(norm, -1)))",
        "norm BatchNorm dim=4 epsilon=0.1",
        "out NoOp dim=8 < Append(Offset(norm, -1), norm)",
    )
    net, x = network(config(*layers), 3), normal(rng, 9, 7, 6)
    kaldi("nnet3-compute-from-egs", "start.raw", write_examples(net, [x]), "ark:out")
    assert_close(array(net.to_torch().train()(torch.tensor(x))).reshape(-1, 8), entries("out")[0][1], 1e-4)


@pytest.mark.parametrize("step", [1, 3])
def test_train_mode_under_autocast(torch_device, workdir, step):
    torch.manual_seed(0)
    module, x = (
        network(NORMALIZED, step).to_torch().to(torch_device).train(),
        torch.randn(8, 20, 6, device=torch_device),
    )
    wanted = array(module(x))
    with torch.autocast(torch_device):
        output = module(x)
    output.float().tanh().sum().backward()
    assert_close(array(output.float()), wanted, 0.1)
    assert module.a.weight.grad.isfinite().all() and module.b.norm.scale.dtype == torch.float32


def test_a_model_trained_from_scratch_is_the_same_in_kaldi_which_can_train_on(kaldi, workdir, rng):
    torch.manual_seed(0)
    net = network(NORMALIZED.replace("input=c.norm\n", "input=c.norm objective=quadratic\n"), 3)
    module, x = net.to_torch().train(), torch.tensor(normal(rng, 4, 30, 6))
    optimizer, losses = torch.optim.Adam(module.parameters(), lr=0.02), []
    for _ in range(30):
        optimizer.zero_grad()
        (loss := (module(x) - x[:, ::3, :4]).square().mean()).backward()
        optimizer.step()
        module.constrain_orthonormal()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    module.write_model("trained.raw")
    kaldi(
        "nnet3-compute", "--frame-subsampling-factor=3", "trained.raw", save("x", {"a": array(x[0])}), "ark:y"
    )
    assert_close(entries("y")[0][1], array(module.eval()(x[0])), 1e-5)
    kaldi("nnet3-train", "--use-gpu=no", "trained.raw", write_examples(net, [array(x)] * 3), "further.raw")
    before, after = (read_object(path).components["b"].params for path in ("trained.raw", "further.raw"))
    assert 0 < np.abs(after - before).max() < 1


def test_batch_norms_that_saw_no_data_are_written_as_they_run(kaldi, workdir, rng):
    module, x = network(NORMALIZED).to_torch(), normal(rng, 9, 6)
    module.write_model("written")
    kaldi("nnet3-compute", "written", save("x", {"a": x}), "ark:y")
    assert_close(entries("y")[0][1], array(module(torch.tensor(x))), 1e-5)


def test_a_part_in_eval_mode_keeps_its_statistics_and_a_refresh_keeps_the_modes(workdir):
    module, x = network(NORMALIZED).to_torch().train(), torch.randn(4, 20, 6) + 3
    module.a.eval()
    before = copy.deepcopy(module)
    module(x)
    assert module.a.norm.scale.equal(before.a.norm.scale) and not module.b.norm.scale.equal(
        before.b.norm.scale
    )
    module.refresh_batch_norm([x])
    assert module.b.norm.training and not module.a.norm.training
    assert_close(array(module.eval()(x)), array(module.train()(x)), 1e-4)


MASKS = [
    "Dropout dim=12 dropout-proportion=0.3",
    "Dropout dim=12 dropout-proportion=0.3 dropout-per-frame=true",
    "GeneralDropout dim=12 block-dim=4 dropout-proportion=0.3",
    "GeneralDropout dim=12 dropout-proportion=0.3 time-period=4 continuous=true",
    "GeneralDropout dim=12 specaugment-max-proportion=0.5",
    "GeneralDropout dim=12 specaugment-max-proportion=0.7 specaugment-max-regions=3",
    "SpecAugmentTimeMask dim=12 zeroed-proportion=0.2 time-mask-max-frames=3",
    "DropoutMask output-dim=3 dropout-proportion=0.4 < m",
    "DropoutMask output-dim=4 dropout-proportion=0.4 < m",
    "DropoutMask output-dim=3 dropout-proportion=0.4 continuous=true < m",
]


@pytest.mark.parametrize("mask", MASKS)
def test_masks_are_drawn_as_kaldi_draws_them(kaldi, torch_device, workdir, mask):
    """They have the same moments, and the same dependence between frames, columns and sequences."""
    torch.manual_seed(0)
    net = network(config(f"m {mask}", dim=12).replace("output input=m", "output input=Append(m, input)"))
    module, ones = net.to_torch().to(torch_device), np.ones((1000, 12, 12), np.float32)
    ours = array(module.train()(torch.tensor(ones, device=torch_device)))[..., :-12]
    kaldi("nnet3-compute-from-egs", "start.raw", write_examples(net, [ones.astype(int)]), "ark:out")
    theirs = entries("out")[0][1].reshape(1000, 12, -1)[..., :-12]

    def statistics(m):
        lags = [np.mean((m - np.roll(m, lag, axis)) ** 2) for axis in range(3) for lag in (1, 2, 4)]
        return [m.min(), m.max(), m.mean(), m[:, 0].mean(), m.var(), m[..., :2].max(2).min() > 0, *lags]

    np.testing.assert_allclose(statistics(ours), statistics(theirs), atol=0.04, rtol=0.04)
    assert_close(array(module.eval()(torch.tensor(ones[0], device=torch_device))), net.compute(ones[0]), 1e-6)


def test_a_dropout_schedule_acts_at_once_and_is_written(workdir):
    layers = "a Dropout dim=6 dropout-proportion=0", "b GeneralDropout dim=6 dropout-proportion=0"
    module, x = network(config(*layers)).to_torch().train(), torch.ones(50, 9, 6)
    assert module(x).equal(x)
    module.set_dropout_proportion(0.25, "a*")
    assert module(x).unique().tolist() == [0, 1] and module.eval()(x).equal(0.75 * x)
    module.write_model("written")
    assert (read_network("written").compute(x[0]) == 0.75).all()
    with pytest.raises(ThconvError, match="must be from 0 to 1"):
        module.set_dropout_proportion(2)


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW"])
def test_learning_rate_factors_hold_under_any_optimizer_and_in_copies(torch_device, workdir, optimizer):
    def steps(module):
        before, x = copy.deepcopy(module.to(torch_device)), torch.ones(1, 5, 6, device=torch_device)
        module(x).square().sum().backward()
        getattr(torch.optim, optimizer)(module.parameters(), lr=0.01).step()
        return [array(getattr(module, name).weight - getattr(before, name).weight) for name in "abcde"]

    rates = [*(f"learning-rate-factor={factor}" for factor in (0, 0.25, 1, 5)), "learning-rate=0"]
    layers = [f"{name} Affine input-dim=6 output-dim=6" for name in "abcde"]
    plain = steps(network(config(*layers)).to_torch())
    module = network(config(*map(" ".join, zip(layers, rates, strict=True)))).to_torch()
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module)), module):
        for got, step, factor in zip(steps(twin), plain, (0, 0.25, 1, 5, 0), strict=True):
            assert_close(got, factor * step, 1e-4)
    assert steps(module.requires_grad_())[0].any()


@pytest.mark.parametrize(("rows", "scale"), [(3, -1), (3, 0.7), (9, -1), (9, 1)])
def test_the_orthonormal_constraint_takes_kaldis_steps(kaldi, torch_device, workdir, rows, scale):
    net = network(config(f"a Linear input-dim=6 output-dim={rows} orthonormal-constraint={scale}"))
    module, weights = net.to_torch().to(torch_device), []
    for _ in range(40):
        module.constrain_orthonormal()
        weights.append(array(module.a.weight).copy())
    values = np.linalg.svd(weights[-1], compute_uv=False)
    assert values == pytest.approx(scale if scale > 0 else values[0], rel=1e-4)

    egs = write_examples(net, [np.ones((1, 1, 6))] * 8)  # Kaldi takes a step after some of them
    kaldi("nnet3-train", "--use-gpu=no", "nnet3-copy --learning-rate=0 start.raw - |", egs, "theirs")
    assert min(np.abs(w - read_object("theirs").components["a"].params).max() for w in weights[:4]) < 1e-5


def test_the_constraint_leaves_frozen_and_zero_matrices_alone(workdir):
    keys = "Linear input-dim=6 output-dim=6 orthonormal-constraint=-1"
    module = network(config(f"a {keys} learning-rate-factor=0", f"b {keys} param-stddev=0")).to_torch()
    module.constrain_orthonormal()
    module.write_model("written")
    assert Path("written").read_bytes() == Path("start.raw").read_bytes()


def test_a_checkpoint_of_version_0_1_loads(workdir):
    folder = ROOT / "tests/data/module_v1"
    module = read_network(folder / "start.raw").to_torch()
    module.load_state_dict(torch.load(folder / "state.pt"))
    feats, output = (read_object(folder / name) for name in ("feats.mat", "output.mat"))
    assert_close(array(module(torch.tensor(feats))), output, 1e-5)
    module.write_model("written")
    write_object(read_network("written").compute(feats), "output")
    assert_close(read_object("output"), output, 1e-5)
