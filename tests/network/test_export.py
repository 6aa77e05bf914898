"""Exported models in onnxruntime, against `compute`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

from thconv_cli import ThconvError, read_network

from .helpers import SMALL_MODEL, as_acoustic_model, assert_close, entries, small_output
from .test_commands import XVECTOR_CONFIG
from .test_components import COMPONENTS, as_chain, initialise
from .test_conformance import CASES, FOLDER
from .test_random_networks import SEEDS, Case

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def node_names(graph):
    for node in graph.node:
        yield node.name
        for attribute in node.attribute:
            yield from node_names(attribute.g)


def session(path):
    onnx.checker.check_model(str(path), full_check=True)
    names = list(node_names(onnx.load(path).graph))
    assert all(names) and len(set(names)) == len(names)  # as onnxruntime 1.19 and 1.20 insist
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    loaded = onnxruntime.InferenceSession(str(path), options)
    return lambda **inputs: loaded.run(["output"], {k: v for k, v in inputs.items() if v is not None})[0]


def check(network, rng, lengths, feats=None):
    """Returns the number of lengths at which the network has an output at all."""
    network.export_onnx("m.onnx")
    run, count = session("m.onnx"), 0
    for length, batch in zip(lengths, [1, 3] * len(lengths), strict=False):
        x = rng.standard_normal((batch, length, network.input_dim), np.float32)
        x = x if feats is None else feats[rng.integers(len(feats), size=(batch, length))]
        ivectors = (
            rng.standard_normal((batch, network.ivector_dim), np.float32) if network.ivector_dim else None
        )
        try:
            wanted = [network.compute(x[n], None if ivectors is None else ivectors[n]) for n in range(batch)]
        except ThconvError:
            continue
        assert_close(run(input=x, ivector=ivectors), np.array(wanted))
        count += 1
    return count


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("folder", sorted({case.values[0] for case in CASES}), ids=lambda folder: folder.name)
def test_conformance_networks(workdir, rng, folder, step):
    network = read_network(next(folder.glob("final.*")), step)
    assert check(network, rng, [1, 2, 3, 4, 8, 19, 61], entries(folder / "feats.ark")[0][1])


@settings(max_examples=100)
@given(seed=SEEDS)
def test_random_networks(workdir, seed):
    case = Case.random(seed, workdir)
    check(read_network("final.raw", case.step), case.twin.random, [1, 2, 5, 12, 13, 30])


@pytest.mark.parametrize("component", COMPONENTS, ids=lambda component: as_chain(component)[-1].split()[0])
def test_every_component(kaldi, workdir, rng, component):
    initialise(kaldi, as_chain(component), rng)
    assert check(read_network("binary.raw"), rng, [1, 17])


@pytest.mark.parametrize("recipe", [False, True])
def test_xvectors(kaldi, thconv, workdir, rng, request, recipe):
    if recipe:
        request.getfixturevalue("shared")
    else:
        kaldi("nnet3-init", "-", "x.raw", stdin=XVECTOR_CONFIG)
    model = FOLDER / "voxceleb_xvector/extract.raw" if recipe else "x.raw"
    thconv("export", "--xvector", model, "x.onnx")
    network, run = read_network(model), session("x.onnx")
    for length in (15, 16, 41, 130):
        x = rng.standard_normal((2, length, network.input_dim), np.float32)
        wanted = [vector for _, vector in network.xvectors(zip("ab", x, strict=True), min_chunk_size=1)]
        assert_close(run(input=x), np.array(wanted))


def test_the_command_takes_computes_options_and_records_the_contexts(thconv, small):
    Path("final.mdl").write_text(as_acoustic_model(SMALL_MODEL, "0.25"))
    options = "--frame-subsampling-factor=2", "--use-priors", "--acoustic-scale=0.1", "--apply-exp"
    thconv("export", *options, "final.mdl", "m.onnx")
    got = session("m.onnx")(input=small["a"][None], ivector=np.ones((1, 1), np.float32))
    assert_close(got[0], np.exp(0.1 * (small_output(small["a"], 1)[::2] - np.log(0.25))), 1e-6)
    facts = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    assert [facts[key] for key in ("left_context", "right_context", "frame_subsampling_factor")] == [
        "1",
        "2",
        "2",
    ]


def test_a_refusal_leaves_no_file(thconv, small):
    assert "needs i-vectors" in thconv("export", "--xvector", "final.raw", "m.onnx", status=1).error
    assert not list(Path().glob("*onnx*"))


def test_it_needs_onnx_but_not_torch(program, small):
    script = "import sys; sys.modules[%r] = None; from thconv_cli.commands.main import main; main()"
    for lacking, status in (("torch", 0), ("onnx", 1)):
        command = [sys.executable, "-c", script % lacking, "export", "final.raw", "m.onnx"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status and ("thconv[onnx]" in done.stderr) == status
