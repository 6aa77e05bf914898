"""`TimeHeightConv` and `Network.to_torch`."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import thconv_cli
from tests import definition
from tests.definition import assert_close
from tests.network import helpers
from tests.network.helpers import SMALL_MODEL, entries, save
from tests.network.test_random_networks import SEEDS, Case
from tests.strategies import normal, random_model, rngs
from thconv_cli import ConvolutionModel, ThconvError, read_network, read_object, write_object
from thconv_cli.layer.frames import EDGES

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("one_torch_thread")

SIZES = "num-filters-in=2 num-filters-out=3 height-in=3 height-out=3"
FORMS = ["time-offsets=-1,0,1 height-offsets=-1,0,1", "offsets=-2,0;0,-1;0,1;1,0", "offsets=-1,0;1,0"]


def array(tensor):
    return tensor.detach().cpu().numpy()


def as_function(module):
    """The module as a function of its input and its parameters, and those parameters."""
    names, parameters = zip(*module.named_parameters(), strict=True)

    def function(x, *values):
        return torch.func.functional_call(module, dict(zip(names, values, strict=True)), x)

    return function, parameters


@given(rngs, st.sampled_from(EDGES), st.integers(1, 3), st.integers(1, 20))
def test_layer_matches_the_definition(torch_device, rng, edges, subsampling, num_frames):
    model = random_model(rng)
    params, bias = normal(rng, model.param_rows, model.param_cols), normal(rng, model.param_rows)
    layer = thconv_cli.TimeHeightConv(model, params, bias, edges=edges, frame_subsampling_factor=subsampling)
    x = torch.tensor(normal(rng, 2, num_frames, model.input_dim), device=torch_device, requires_grad=True)
    y = layer.to(torch_device)(x)
    assert y.shape == (
        2,
        len(definition.output_times(model, num_frames, edges, subsampling)),
        model.output_dim,
    )
    assume(y.numel())
    dy = normal(rng, *y.shape)
    y.backward(torch.tensor(dy, device=torch_device))
    expected = [definition.on_frames(model, params, array(x[n]), dy[n], edges, subsampling) for n in (0, 1)]
    ys, dxs, dws = map(np.array, zip(*expected, strict=True))
    assert_close(array(y), ys + np.tile(bias, model.height_out))
    assert_close(array(x.grad), dxs)
    assert_close(array(layer.weight.grad), dws.sum(0))


@pytest.mark.parametrize("subsampling", [1, 2])
@pytest.mark.parametrize("offsets", FORMS)
def test_layer_gradcheck(torch_device, rng, offsets, subsampling):
    model = ConvolutionModel.from_config(f"{SIZES} {offsets}")
    layer = thconv_cli.TimeHeightConv(model, frame_subsampling_factor=subsampling)
    function, parameters = as_function(layer.to(torch_device, torch.float64))
    x = torch.tensor(rng.standard_normal((2, 4, 6)), device=torch_device, requires_grad=True)
    assert torch.autograd.gradcheck(function, (x, *parameters), nondet_tol=1e-12)  # a GPU adds in any order
    assert torch.autograd.gradgradcheck(function, (x, *parameters), nondet_tol=1e-12, fast_mode=True)


@pytest.mark.parametrize("offsets", FORMS)
def test_layer_has_the_gradients_of_thconv_backward(torch_device, thconv, workdir, rng, offsets):
    (workdir / "config").write_text(f"{SIZES} {offsets}")
    layer = thconv_cli.TimeHeightConv(ConvolutionModel.from_config(f"{SIZES} {offsets}")).to(torch_device)
    xs, dys = normal(rng, 2, 9, 6), normal(rng, 2, 9, 9)
    write_object(array(layer.weight), "params")
    tables = [save(name, zip("ab", values, strict=True)) for name, values in (("x", xs), ("dy", dys))]
    thconv(
        "backward",
        "--input-deriv=ark:dx",
        "--params-deriv=dw",
        "--bias-deriv=db",
        "config",
        "params",
        *tables,
    )

    x = torch.tensor(xs, device=torch_device, requires_grad=True)
    layer(x).backward(torch.tensor(dys, device=torch_device))
    assert_close(array(x.grad), np.array([dx for _, dx in entries("dx")]), 1e-5)
    assert_close(array(layer.weight.grad), read_object("dw"), 1e-5)
    assert_close(array(layer.bias.grad), read_object("db"), 1e-5)


@pytest.mark.parametrize("offsets", FORMS)
def test_layer_lives_among_torchs_own(torch_device, offsets):
    torch.manual_seed(0)
    layer = thconv_cli.TimeHeightConv(ConvolutionModel.from_config(f"{SIZES} {offsets}"), bias=False)
    stack = torch.nn.Sequential(layer, torch.nn.ReLU(inplace=True), torch.nn.Linear(9, 2)).to(torch_device)
    assert list(layer.state_dict()) == ["weight"] and "num-filters-in=2" in repr(stack)
    x = torch.randn(2, 5, 6, device=torch_device, requires_grad=True)
    with torch.inference_mode():
        y = stack(x)
    stack(x).sum().backward()
    with torch.autocast(torch_device):
        rough = stack(x)
    rough.sum().backward()
    assert rough.dtype != torch.float32 and layer.weight.grad.dtype == torch.float32
    assert_close(array(rough.float()), array(y), 0.05)
    assert_close(array(pickle.loads(pickle.dumps(stack))(x[1])), array(y[1]))
    assert layer(x[:0]).shape == (0, 5, 9) and layer(x[:, :0]).shape == (2, 0, 9)


def test_layer_faults():
    model = ConvolutionModel.from_config(f"{SIZES} {FORMS[0]}")
    for call, message in (
        (lambda: thconv_cli.TimeHeightConv(SIZES), "expected a ConvolutionModel, not a str"),
        (lambda: thconv_cli.TimeHeightConv(model, np.ones((18, 3))), r"\(18, 3\), but must have \(3, 18\)"),
        (lambda: thconv_cli.TimeHeightConv(model, bias=[1, 2]), r"bias has the shape \(2,\)"),
        (lambda: thconv_cli.TimeHeightConv(model)(torch.ones(2, 6, 5)), r"must be \(batch, frames, 6\)"),
    ):
        with pytest.raises(ThconvError, match=message):
            call()


@settings(max_examples=80)
@given(seed=SEEDS)
def test_network_matches_the_definition(torch_device, workdir, seed):
    case = Case.random(seed, workdir)
    feats, ivectors = np.array([case.feats, case.feats[::-1]]), case.ivectors[[0, -1]]
    expected = [case.twin.compute(feats[n], lambda t, n=n: ivectors[n], case.step) for n in (0, 1)]
    assume(expected[0] is not None)
    module = read_network("final.raw", case.step).to_torch().to(torch_device)
    inputs = (feats, ivectors) if module.ivector_dim else (feats,)
    output = module(*(torch.tensor(values, device=torch_device) for values in inputs))
    helpers.assert_close(array(output), np.array(expected), 1e-4)


@settings(max_examples=30)
@given(seed=SEEDS)
def test_network_gradcheck(torch_device, workdir, seed):
    case = Case.random(seed, workdir)
    assume(case.twin.compute(case.feats, lambda t: case.ivector, case.step) is not None)
    module = read_network("final.raw", case.step).to_torch().to(torch_device, torch.float64)
    names = [name for name, _ in module.named_parameters()]
    given = [a for a in (case.feats, case.ivector) if a is not None]
    inputs = [torch.tensor(a, dtype=torch.float64, device=torch_device, requires_grad=True) for a in given]

    def function(*tensors):
        parameters = dict(zip(names, tensors[len(inputs) :], strict=True))
        return torch.func.functional_call(module, parameters, tensors[: len(inputs)])

    assert torch.autograd.gradcheck(
        function, (*inputs, *module.parameters()), fast_mode=True, nondet_tol=1e-9
    )


@pytest.mark.parametrize("name", ["tdnn1.affine", "type", "output.to"])
def test_network_tensors_are_named_after_components_and_are_its_own(workdir, rng, name):
    renamed = SMALL_MODEL.replace("component=tdnn", f"component={name}").replace("> tdnn <", f"> {name} <")
    (workdir / "final.raw").write_text(renamed)
    network = read_network("final.raw", acoustic_scale=0.5)
    module, feats = network.to_torch(), normal(rng, 6, 2)
    assert {key: value.tolist() for key, value in module.named_parameters()} == {
        f"{name}.weight": [[1, 2, 3, 4]],
        f"{name}.bias": [0.5],
    }
    twins = copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    module.load_state_dict({key: 0 * value for key, value in module.state_dict().items()})
    inputs, expected = (torch.tensor(feats), torch.ones(1)), helpers.small_output(feats, 1) / 2
    assert module(*inputs).eq(0.5).all()
    for output in network.compute(feats, [1]), *(array(twin(*inputs)) for twin in twins):
        assert_close(output, expected)


def test_network_faults(workdir):
    (workdir / "final.raw").write_text(SMALL_MODEL)
    module = read_network("final.raw", 3).to_torch()
    assert module(torch.ones(2, 0, 2), torch.ones(2, 1)).shape == (2, 0, 1)
    for inputs, message in (
        ((torch.ones(2, 5, 3), torch.ones(2, 1)), r"must be \(batch, frames, 2\)"),
        ((torch.ones(2, 5, 2),), r"i-vectors of the shape \(2, 1\), but has none"),
        ((torch.ones(2, 5, 2), torch.ones(3, 1)), r"but has \(3, 1\)"),
    ):
        with pytest.raises(ThconvError, match=message):
            module(*inputs)


def test_the_example_in_the_manual():
    page, names = (Path(__file__).parents[2] / "docs/torch.md").read_text(), {}
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, names)
    assert names["y"].shape == (8, 100, 40 * 64)
