"""Recipe networks against the answers that real Kaldi gave."""

import json

import numpy as np
import pytest

from tests import outside
from thconv_cli import read_network

from .helpers import assert_close, assert_same_table, entries, save

FOLDER = outside.FOLDER / "conformance/networks"
CASES = [
    pytest.param(path.parent, case, id=f"{path.parent.name}-{case['name']}")
    for path in sorted([*FOLDER.glob("*/cases.json"), *FOLDER.parent.glob("recurrent/*/cases.json")])
    for case in json.loads(path.read_text())
]
COMMANDS = {
    "nnet3-compute": (["compute"], "matrix"),
    "looped": (["compute", "--looped", "--frames-per-chunk=20"], "matrix"),  # the default of Kaldi's class
    "nnet3-xvector-compute": (["compute-xvector"], "vector"),
}
LOOPED = [case for case in CASES if case.values[1]["program"] == "looped"]


def test_all_cases_are_found(shared):
    assert len(CASES) == 41 + 31


@pytest.mark.parametrize("choice", ["--backend=native", "--algorithm=winograd", "--backend=numpy"])
@pytest.mark.parametrize(("folder", "case"), CASES)
def test_case(thconv, monkeypatch, tmp_path, folder, case, choice):
    check_case(thconv, monkeypatch, tmp_path, folder, case, choice)


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_case_on_torch(thconv, monkeypatch, tmp_path, folder, case, torch_option):
    check_case(thconv, monkeypatch, tmp_path, folder, case, torch_option)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("folder", "case"), LOOPED)
def test_a_looped_case_streamed(thconv, monkeypatch, tmp_path, folder, case, interleaved):
    monkeypatch.chdir(folder)
    table = entries(case["feats"])
    pieces = [(start, key, x[start : start + 7]) for key, x in table for start in range(0, len(x), 7)]
    pieces = sorted(pieces, key=lambda piece: piece[0]) if interleaved else pieces
    tables = save(tmp_path / "pieces", [piece[1:] for piece in pieces]), f"ark:{tmp_path}/out"
    thconv(
        *COMMANDS["looped"][0],
        "--streaming",
        f"--interleaved={interleaved}",
        *case["args"],
        case["model"],
        *tables,
    )
    for key, wanted in entries(case["expected"]):
        assert_close(
            np.concatenate([rows for other, rows in entries(tmp_path / "out") if other == key]), wanted
        )


def check_case(thconv, monkeypatch, tmp_path, folder, case, choice):
    monkeypatch.chdir(folder)
    command, kind = COMMANDS[case["program"]]
    thconv(*command, choice, *case["args"], case["model"], f"ark:{case['feats']}", f"ark:{tmp_path}/out")
    assert_same_table(tmp_path / "out", case["expected"], kind)


@pytest.mark.parametrize("folder", sorted({case.values[0] for case in CASES}), ids=lambda folder: folder.name)
def test_a_frame_at_a_time_gives_the_whole(folder, rng):
    network = read_network(next(folder.glob("final.*")), 3)
    feats = entries(folder / "feats.ark")[0][1][:100]
    ivector = rng.standard_normal(network.ivector_dim) if network.ivector_dim else None
    stream = network.stream(ivector)
    rows = [stream.push(frame) for frame in feats]
    assert_close(np.concatenate([*rows, stream.finish()]), network.compute(feats, ivector))


@pytest.mark.parametrize("folder", sorted({case.values[0] for case in CASES}), ids=lambda folder: folder.name)
def test_the_torch_module_computes_the_same_and_trains_what_kaldi_does(folder, rng, torch_device):
    import torch

    network = read_network(next(folder.glob("final.*")), 3)
    module = network.to_torch().to(torch_device)
    inputs = [entries(folder / "feats.ark")[0][1][:60]]
    inputs += [rng.standard_normal(network.ivector_dim, np.float32)] if network.ivector_dim else []
    output = module(*(torch.tensor(array, device=torch_device) for array in inputs))
    assert_close(output.detach().cpu().numpy(), network.compute(*inputs), 1e-4)

    used = {node.component for node in network.lowered.values() if node.component}
    trained = [array for name in used for array in network.nnet.component_at(name).parameters.values()]
    assert sum(p.numel() for p in module.parameters()) == sum(array.size for array in trained)
    output.square().sum().backward()
    assert all(p.grad.isfinite().all() for p in module.parameters())


def test_a_hidden_node_as_the_output(thconv, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(FOLDER / "voxceleb_xvector")
    thconv(
        "compute-xvector", "--output-node=tdnn6.affine", "final.raw", "ark:feats.ark", f"ark:{tmp_path}/out"
    )
    assert_same_table(tmp_path / "out", "expected_embedding_defaults.ark", "vector")


def test_a_recipe_network_is_all_convolutions_after_its_inputs(shared):
    network = read_network(FOLDER / "librispeech_cnn_tdnn/final.mdl", 3)
    names = list(network.optimised)
    layers = names[names.index("cnn1.conv") : -1]
    assert set(layers) <= set(network.bind(network.optimised, network.schedule).kernels) and not any(
        "xent" in name for name in names
    )
    assert network.optimised["tdnnf9.affine"].fused[:2] == ("tdnnf9.relu", "tdnnf9.batchnorm")
    assert len(network.optimised["tdnnf9.affine"].edges) == 2  # the second is the residual
    steps = {name: grid.step for name, grid in network.schedule.grids.items()}
    assert (steps["ivector-linear"], steps["cnn5.conv"], steps["cnn6.conv"], steps["output.affine"]) == (
        0,
        1,
        3,
        3,
    )
