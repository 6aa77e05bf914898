"""`thconv backward` on whole networks, against finite differences of `compute`."""

import gc
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.network.helpers import SMALL_MODEL, assert_close, entries, save
from tests.nnet3.helpers import TRANSITIONS, assert_same_model
from tests.strategies import normal
from thconv_cli import read_network, read_object

from .helpers import NETWORKS, network

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("one_torch_thread")

BOTH = "--input-deriv=ark:dx", "--params-deriv=deriv"


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("kind", NETWORKS)
def test_derivatives_agree_with_finite_differences(thconv, workdir, rng, kind, step):
    net = network(NETWORKS[kind], step, trained=True)
    feats = {"long": normal(rng, 23, 6), "short": normal(rng, 7, 6)}
    ivectors = {key: normal(rng, 2) for key in feats} if net.ivector_dim else {}
    dys = {key: normal(rng, -(-len(x) // step), net.output_dim) for key, x in feats.items()}
    options = [f"--frame-subsampling-factor={step}", *[f"--ivectors={save('iv', ivectors)}"] * bool(ivectors)]
    thconv("backward", *BOTH, *options, "start.raw", save("feats", feats), save("dy", dys))

    def objective(model, inputs):
        return sum(
            np.vdot(read_network(model, step).compute(x, ivectors.get(key)).astype(float), dys[key])
            for key, x in inputs.items()
        )

    for key, dx in entries("dx"):
        move = (dx / np.linalg.norm(dx) + normal(rng, *dx.shape) / dx.size**0.5) * 0.01
        change = objective("start.raw", {key: feats[key] + move}) - objective(
            "start.raw", {key: feats[key] - move}
        )
        assert change / 2 == pytest.approx(np.vdot(dx, move), rel=5e-3)

    nnet = read_object("start.raw")
    for name, component in read_object("deriv").components.items():
        for token, deriv in ((token, deriv) for token, deriv in component.parameters.items() if deriv.size):
            move = (deriv / np.linalg.norm(deriv) + normal(rng, *deriv.shape) / deriv.size**0.5 / 2) * 0.005
            more, less = (
                objective(nnet.with_parameters({name: {token: nnet.components[name][token] + m}}), feats)
                for m in (move, -move)
            )
            assert (more - less) / 2 == pytest.approx(np.vdot(deriv, move), rel=1e-2), (name, token)


def test_the_derivative_is_the_network_scaled_by_0_and_sum_takes_a_step(kaldi, thconv, workdir, rng):
    net = network(NETWORKS["factorized"], trained=True)
    x, dy = normal(rng, 9, 6), normal(rng, 9, 6)
    thconv(
        "backward",
        "--params-deriv=deriv",
        "--alpha=2",
        "start.raw",
        save("x", {"a": x}),
        save("dy", {"a": dy}),
    )
    kaldi("nnet3-copy", "--scale=0", "start.raw", "zero")
    assert_same_model("deriv", "zero", ("LinearParams", "BiasParams", "Scales", "Offsets"))
    assert np.array_equal(read_object("deriv").components["lda"].params, net.nnet.components["lda"].params)

    log = thconv("sum", "deriv", "-").stderr
    thconv("sum", "--scales=1,1e-4", "start.raw", "deriv", "new")
    gain = np.vdot(read_network("new").compute(x) - net.compute(x), dy)
    assert gain == pytest.approx(1e-4 * float(log.split("Sum of squares is ")[1].split()[0]) / 2, rel=0.02)


@pytest.fixture
def small(workdir, rng):
    """final.raw, and a function that writes tables for some utterances and gives the arguments."""
    Path("final.raw").write_text(SMALL_MODEL)

    def arguments(count):
        keys, rng = [f"u{number:03}" for number in range(count)], np.random.default_rng(0)
        tables = {"x": normal(rng, 8, 2), "dy": normal(rng, 8, 1), "iv": np.ones(1)}
        x, dy, ivectors = (save(name, dict.fromkeys(keys, value)) for name, value in tables.items())
        return f"--ivectors={ivectors}", "final.raw", x, dy

    return arguments


def test_every_backend_gives_the_same_and_the_native_one_runs_the_kernels(thconv, small, torch_option):
    kernels, results = pytest.importorskip("thconv_cli.backends._kernels"), []
    for option in ("--backend=native", "--algorithm=direct", "--backend=numpy", torch_option):
        with mock.patch.object(kernels, "gradient", wraps=kernels.gradient) as gradient:
            thconv("backward", *BOTH, option, *small(2))
        assert gradient.called == (len(results) < 2)
        results.append(np.append(entries("dx")[1][1], read_object("deriv").components["tdnn"].params))
        assert_close(results[-1], results[0], 1e-5)


def test_a_long_table_is_summed_and_nothing_of_it_is_kept(thconv, small):
    from thconv_cli.network.training.derivatives import Derivatives

    def counting_tensors(self, alpha, as_network=Derivatives.as_network):
        counts.append(sum(type(value) is torch.Tensor for value in gc.get_objects()))
        return as_network(self, alpha)

    counts, biases = [], []
    with mock.patch.object(Derivatives, "as_network", counting_tensors):
        for count in (1, 50):
            thconv("backward", *BOTH, *small(count))
            biases.append(read_object("deriv").components["tdnn"].bias / count)
    assert counts[1] <= counts[0] and biases[1] == pytest.approx(biases[0], rel=1e-6)


def test_speakers_skips_another_node_and_an_acoustic_model(thconv, small):
    _, _, *tables = small(3)
    Path("final.mdl").write_text(
        f"{TRANSITIONS}{SMALL_MODEL} <LeftContext> 1 <RightContext> 2 <Priors> [ 1 ]"
    )
    Path("utt2spk").write_text("u000 u001\nu001 nobody\nu002 u001\n")
    options = "--ivectors=ark:iv", "--utt2spk=ark:utt2spk", "--output-node=output-xent"
    assert (
        "Done 2 utterances, failed for 1" in thconv("backward", *BOTH, *options, "final.mdl", *tables).stderr
    )
    assert [key for key, _ in entries("dx")] == ["u000", "u002"] and read_object("deriv").priors == [1]
    assert read_object("deriv").components["tdnn"].bias == pytest.approx(2 * entries("dy")[0][1].sum())


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        ("final.raw ark:x ark:dy", 1, "needs i-vectors: give --ivectors"),
        (
            "--ivectors=ark:iv final.raw ark:x ark:x",
            1,
            "the shape (8, 2), but needs (8, 1)",
        ),
        (
            "--ivectors=ark:iv final.raw ark:dy ark:dy",
            1,
            "the features have 1 columns, but the model takes 2",
        ),
        ("--ivectors=ark:iv final.raw ark:x ark:/dev/null", 1, "no entry for u000"),
        ("--edges=zero final.raw ark:x ark:dy", 2, "--edges is for a layer"),
        ("--ivectors=ark:iv conv params ark:x ark:dy", 2, "--ivectors is for a network"),
        ("conv ark:x ark:dy", 2, "a layer is followed by its PARAMS"),
        ("final.raw ark:x", 2, "3 for a network, but there are 2"),
    ],
)
def test_a_fault_is_named_and_leaves_no_file(thconv, small, arguments, status, complaint):
    small(1)
    Path("conv").write_text("num-filters-in=2 num-filters-out=1 height-in=1 height-out=1 offsets=0,0")
    assert complaint in thconv("backward", *BOTH, *arguments.split(), status=status).error
    assert not Path("deriv").exists() and not Path("dx").exists()


def test_without_torch_it_says_what_to_install(program, small):
    script = "import sys; sys.modules['torch'] = None; from thconv_cli.commands.main import main; main()"
    done = subprocess.run(
        [program[0], "-c", script, "backward", *BOTH, *small(1)], capture_output=True, text=True
    )
    assert done.returncode == 1 and "pip install 'thconv[torch]'" in done.stderr and not Path("dx").exists()
