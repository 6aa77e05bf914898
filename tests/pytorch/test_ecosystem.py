"""The modules under torch's compiler, transforms and hooks, and their way back to Kaldi."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import thconv_cli
from tests.network.helpers import SMALL_MODEL, assert_close, entries, save
from tests.network.test_components import COMPONENTS, as_chain, initialise
from tests.network.test_conformance import CASES
from thconv_cli import ConvolutionModel, ThconvError, read_network

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("one_torch_thread")

CONFIG = (
    "num-filters-in=2 num-filters-out=3 height-in=3 height-out=3 time-offsets=-1,0,1 height-offsets=-1,0,1"
)


def make_layer(**options):
    torch.manual_seed(0)
    return thconv_cli.TimeHeightConv(ConvolutionModel.from_config(CONFIG), **options)


@pytest.fixture
def module(workdir):
    Path("final.raw").write_text(SMALL_MODEL)
    return read_network("final.raw").to_torch()


def test_all_three_passes_are_native_and_follow_torchs_threads(module):
    from thconv_cli.backends import _kernels

    for call in (lambda x: make_layer()(x), lambda x: module(x[..., :2], torch.ones(1))):
        spies = {name: mock.Mock(wraps=getattr(_kernels, name)) for name in ("apply", "gradient")}
        with mock.patch.multiple(_kernels, **spies), mock.patch("torch.get_num_threads", lambda: 3):
            call(torch.ones(2, 9, 6, requires_grad=True)).sum().backward()
        assert spies["apply"].call_count >= 2 and spies["gradient"].call_args.args[0][1] == 3


@pytest.mark.parametrize("step", [1, 2])
def test_double_backward_on_the_kernels_is_that_in_double(step):
    def second_derivatives(layer, x):
        (dx,) = torch.autograd.grad(layer(x.requires_grad_()).tanh().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), [x, layer.weight, layer.bias])

    layer, x = make_layer(frame_subsampling_factor=step), torch.randn(2, 8, 6)
    for got, wanted in zip(
        second_derivatives(layer, x), second_derivatives(layer.double(), x.double()), strict=True
    ):
        assert_close(got.numpy(), wanted.detach().numpy(), 1e-4)


def test_compile(module):
    for plain, x, whole in (
        (make_layer(), [torch.randn(2, 9, 6)], True),
        (module, [torch.randn(2, 9, 2), torch.ones(1)], False),
    ):
        compiled = torch.compile(plain, backend="aot_eager", fullgraph=whole)
        got, wanted = (
            torch.autograd.grad(f(*x).square().sum(), list(plain.parameters())) for f in (compiled, plain)
        )
        torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize(("step", "edges"), [(1, "repeat"), (1, "zero"), (3, "repeat")])
def test_export_with_a_free_length(step, edges):
    layer = make_layer(frame_subsampling_factor=step, edges=edges)
    free = {0: torch.export.Dim("batch"), 1: torch.export.Dim("frames", min=2 * step)}
    exported = torch.export.export(layer, (torch.ones(2, 10, 6),), dynamic_shapes=(free,)).module()
    for shape in (3, 20, 6), (2, 7, 6), (4, 33, 6):
        torch.testing.assert_close(exported(x := torch.randn(shape)), layer(x))


def test_func_grad_and_vmap(module):
    for plain, xs, rest in (
        (make_layer(), torch.randn(3, 9, 6), ()),
        (module, torch.randn(3, 9, 2), (torch.ones(1),)),
    ):

        def loss(parameters, x, plain=plain, rest=rest):
            return torch.func.functional_call(plain, parameters, (x, *rest)).square().sum()

        parameters = dict(plain.named_parameters())
        each = torch.func.vmap(torch.func.grad(loss), (None, 0))(parameters, xs)
        wanted = torch.autograd.grad(loss(parameters, xs[1]), list(parameters.values()))
        torch.testing.assert_close(tuple(gradient[1] for gradient in each.values()), wanted)


@pytest.mark.filterwarnings("ignore")
def test_tracing_is_refused(module):
    for plain, x in ((make_layer(), [torch.ones(1, 9, 6)]), (module, [torch.ones(1, 9, 2), torch.ones(1)])):
        with pytest.raises(ThconvError, match="would fix the length"):
            torch.jit.trace(plain, tuple(x))


def test_hooks_fire_and_may_change_the_result(module):
    seen, x = {}, (torch.randn(3, 9, 2), torch.ones(1))
    for name, part in module.named_children():
        part.register_forward_hook(
            lambda _, inputs, y, name=name: seen.update({name: (inputs[0].shape, y.shape)})
        )
    module.relu.register_forward_hook(lambda _, inputs, y: 0 * y)
    assert module(*x).eq(1).all()
    assert seen == {"tdnn": ((3, 12, 2), (3, 9, 1)), "relu": ((3, 9, 1), (3, 9, 1))}


def test_several_outputs(module, rng):
    x, names = rng.standard_normal((9, 2), np.float32), ["output-xent", "output", "relu"]
    outputs = read_network("final.raw").to_torch(outputs=names)(torch.tensor(x), torch.ones(1))
    for name, output in zip(names, outputs, strict=True):
        assert_close(output.detach().numpy(), read_network("final.raw", output_node=name).compute(x, [1]))
    with pytest.raises(ThconvError, match="no node called 'nowhere'"):
        read_network("final.raw").to_torch(outputs=["nowhere"])


def check_write_back(kaldi, path, feats, rng):
    network, data = read_network(path), Path(path).read_bytes()
    module = network.to_torch()
    module.write_model("new", binary=data.startswith(b"\0B"))
    assert Path("new").read_bytes() == data

    ivector = [rng.standard_normal(network.ivector_dim, np.float32)] if network.ivector_dim else []
    inputs = [torch.tensor(array) for array in (feats, *ivector)]
    module.refresh_batch_norm([inputs])
    if parameters := list(module.parameters()):
        module(*inputs).tanh().sum().backward()
        torch.optim.Adam(parameters, lr=1e-3).step()
    module.write_model("new")
    assert not parameters or Path("new").read_bytes() != data
    options = [f"--ivectors={save('iv', {'a': vector})}" for vector in ivector]
    kaldi("nnet3-compute", "--frames-per-chunk=1000", *options, "new", save("feats", {"a": feats}), "ark:out")
    assert_close(entries("out")[0][1], module(*inputs).detach().numpy())


@pytest.mark.parametrize("folder", sorted({case.values[0] for case in CASES}), ids=lambda folder: folder.name)
def test_kaldi_runs_a_conformance_network_as_trained(kaldi, workdir, rng, folder):
    check_write_back(kaldi, next(folder.glob("final.*")), entries(folder / "feats.ark")[0][1][:60], rng)


@pytest.mark.parametrize("component", COMPONENTS, ids=lambda component: as_chain(component)[-1].split()[0])
def test_kaldi_runs_each_component_as_trained(kaldi, workdir, rng, component):
    initialise(kaldi, as_chain(component), rng)
    check_write_back(kaldi, "binary.raw", rng.standard_normal((20, 12), np.float32), rng)


def test_refreshed_statistics_normalise_the_data(kaldi, workdir, rng):
    initialise(kaldi, ["Affine input-dim=12 output-dim=4", "BatchNorm dim=4"], rng)
    module, x = read_network("binary.raw").to_torch(), 3 * torch.randn(4, 50, 12) + 1
    module.refresh_batch_norm(x.split(1))
    y = module(x).detach().flatten(0, 1)
    assert y.mean(0).abs().max() < 1e-5 and (y.var(0, correction=0) - 1).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda m: m.c0.weight.fill_(np.nan), "c0: its weight is not finite"),
        (lambda m: setattr(m.c0, "bias", torch.nn.Parameter(torch.ones(4))), "c0: its bias .* can hold none"),
        (
            lambda m: setattr(m.c0, "weight", torch.nn.Parameter(torch.ones(5, 12))),
            "c0: its weight has the shape",
        ),
        (lambda m: m.c1.scale.neg_(), "c1: a batch-norm stores"),
        (lambda m: m.c2.scale.mul_(2), "c2: its scale has changed"),
    ],
)
def test_what_the_file_cannot_hold_is_refused(kaldi, workdir, rng, change, complaint):
    initialise(
        kaldi,
        ["Linear input-dim=12 output-dim=4", "BatchNorm dim=4", "BackpropTruncation dim=4 scale=0.5"],
        rng,
    )
    module, before = read_network("binary.raw").to_torch(), Path("binary.raw").read_bytes()
    with torch.no_grad():
        change(module)
    with pytest.raises(ThconvError, match=complaint):
        module.write_model("binary.raw")
    assert Path("binary.raw").read_bytes() == before


def test_a_network_under_autocast_and_twice_backward(module):
    feats, ivectors = torch.randn(2, 6, 2), torch.randn(2, 1)
    wanted = module(feats, ivectors)
    with torch.autocast("cpu"):
        torch.testing.assert_close(module(feats, ivectors).float(), wanted, atol=0.2, rtol=0.02)
    assert torch.autograd.gradgradcheck(module.double(), (feats.double().requires_grad_(), ivectors.double()))
