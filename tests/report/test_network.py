"""The figures for networks, against nnet3-info, the definition and real runs."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.features.helpers import network as folder_network
from tests.network.helpers import save
from tests.network.twin import RandomNetwork
from thconv_cli import read_network

TDNN = """
input-node name=input dim=4
input-node name=ivector dim=3
component name=speaker type=AffineComponent input-dim=3 output-dim=10
component-node name=speaker component=speaker input=ReplaceIndex(ivector, t, 0)
component name=cnn.conv type=TimeHeightConvolutionComponent {conv} height-offsets=-1,0,1 time-offsets=-1,0,1
component-node name=cnn.conv component=cnn.conv input=input
component name=cnn.relu type=RectifiedLinearComponent dim=20
component-node name=cnn.relu component=cnn.relu input=cnn.conv
component name=tdnn type=AffineComponent input-dim=40 output-dim=10
component-node name=tdnn component=tdnn input=Append(Offset(cnn.relu, -1), Offset(cnn.relu, 3))
component name=squash type=TanhComponent dim=10
component-node name=squash component=squash input=Sum(tdnn, speaker)
output-node name=output input=squash
output-node name=output-xent input=cnn.conv
""".format(conv="num-filters-in=1 num-filters-out=5 height-in=4 height-out=4")

XVECTOR = """
input-node name=input dim=2
component name=frame type=AffineComponent input-dim=2 output-dim=3
component-node name=frame component=frame input=input
component name=sums type=StatisticsExtractionComponent input-dim=3
component-node name=sums component=sums input=frame
component name=pool type=StatisticsPoolingComponent input-dim=7 left-context=0 right-context=10000
component-node name=pool component=pool input=sums
component name=embed type=AffineComponent input-dim=6 output-dim=5
component-node name=embed component=embed input=pool
output-node name=output input=embed
"""


@pytest.fixture
def make(kaldi, workdir):
    def initialise(config):
        Path("config").write_text(config)
        kaldi("nnet3-init", "config", "final.raw")

    return initialise


def nnet3_info(kaldi, model):
    found = dict(re.findall(r"^([\w-]+): (\d+)$", kaldi("nnet3-info", model).decode(), re.MULTILINE))
    assert len(found) == 4
    return {key.replace("-", "_"): int(value) for key, value in found.items()}


@pytest.mark.parametrize("seed", range(20))
def test_totals_are_nnet3_infos(kaldi, facts, workdir, seed):
    Path("final.raw").write_text(RandomNetwork(seed).text)
    found = facts(f"--frame-subsampling-factor={1 + seed % 3}", "final.raw")
    assert nnet3_info(kaldi, "final.raw").items() <= found.items()


def test_recipe_networks_agree_with_nnet3_info(kaldi, shared, facts, report):
    models = sorted(shared.glob("conformance/networks/*/final.*"))
    assert models
    for model in models:
        raw = f"nnet3-am-copy --raw=true '{model}' - |" if model.suffix == ".mdl" else model
        found = facts(model)
        assert nnet3_info(kaldi, raw).items() <= found.items()
        assert len(report(model).split("\n\n")[1].splitlines()) == 1 + len(found["layers"])


@given(st.integers(0, 10**6))
def test_a_layers_context_is_that_of_the_network_that_ends_there(facts, workdir, seed):
    twin = RandomNetwork(seed)
    Path("final.raw").write_text(twin.text)
    found = facts("final.raw")
    assert (found["left_context"], found["right_context"]) == twin.context()
    for layer in found["layers"]:
        # Only a whole node that has a value at every time can be a network's output.
        if "/" not in layer["name"] and not layer["fused"] and layer["operation"] != "statistics":
            cut = read_network("final.raw", output_node=layer["name"])
            if cut.schedule.modulus == found["modulus"]:  # the context is the greatest over so many shifts
                assert (layer["left_context"], layer["right_context"]) == (
                    cut.left_context,
                    cut.right_context,
                )


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 3, 4]))
def test_the_latency_is_the_longest_wait_of_a_stream(facts, workdir, seed, step):
    twin = RandomNetwork(seed)
    Path("final.raw").write_text(twin.text)
    latency = facts(f"--frame-subsampling-factor={step}", "final.raw")["latency"]
    stream = read_network("final.raw", step).stream(np.zeros(twin.ivector_dim) if twin.ivector_dim else None)
    assume(latency is not None)
    arrivals = [t for t in range(latency + 80) for _ in stream.push(np.zeros(twin.input_dim))]
    assert latency == max(arrival - row * step for row, arrival in enumerate(arrivals))


@pytest.mark.parametrize(("factor", "cnn_step"), [(1, 1), (3, 1), (4, 4), (6, 2)])
def test_multiply_adds_count_only_the_frames_that_are_computed(make, facts, factor, cnn_step):
    make(TDNN)
    found = facts(f"--frame-subsampling-factor={factor}", "final.raw")
    assert found["multiply_adds"] == pytest.approx(4 * 5 * 9 / cnn_step + 40 * 10 / factor)
    assert found["multiply_adds_once"] == 3 * 10


def test_layers_and_what_is_fused_into_them(make, facts, report):
    make(TDNN)
    found = facts("final.raw")
    assert found["inputs"] == [{"name": "input", "dim": 4}, {"name": "ivector", "dim": 3}]
    assert found["outputs"] == [{"name": "output", "dim": 10}, {"name": "output-xent", "dim": 20}]
    layers = {layer["name"]: layer for layer in found["layers"]}
    cnn, tdnn = layers["cnn.conv"], layers["tdnn"]
    assert (cnn["operation"], cnn["height"], cnn["num_weights"]) == ("convolution", 4, 45)
    assert cnn["fused"] == [{"name": "cnn.relu", "operation": "relu"}]
    assert (tdnn["time_offsets"], tdnn["left_context"], tdnn["right_context"]) == ([-1, 3], 2, 4)
    assert (layers["speaker"]["time_step"], layers["squash"]["operation"]) == (0, "tanh")
    assert re.search(r"^  cnn\.conv +convolution +4x5 .* relu$", report("final.raw"), re.MULTILINE)
    assert [layer["name"] for layer in facts("--output-node=output-xent", "final.raw")["layers"]] == [
        "cnn.conv"
    ]


def test_optional_frames_are_reach_but_not_context(make, facts):
    make(TDNN.replace("time-offsets=-1,0,1", "time-offsets=-2,0,1 required-time-offsets=0"))
    found = facts("final.raw")
    for where in (found, found["layers"][-1]):
        assert [where[key] for key in ("left_context", "right_context", "left_reach", "right_reach")] == [
            1,
            3,
            3,
            4,
        ]
    assert found["latency"] == 4 and "chunks" in found["warnings"][0]


def test_an_xvector_computes_its_last_layers_once(make, facts):
    make(XVECTOR)
    feats = save("feats", {"a": np.ones((150, 2)), "b": np.ones((120, 2))})
    found = facts("--xvector", f"--profile={feats}", "final.raw")
    assert (found["multiply_adds"], found["multiply_adds_once"], found["latency"]) == (6, 30, None)
    work = {layer["name"]: layer["multiply_adds"] for layer in found["profile"]["layers"]}
    assert (work["frame"], work["embed"]) == (270 * 6, 2 * 30)
    assert facts("final.raw")["multiply_adds"] == 36


def test_a_profile_counts_the_frames_that_each_layer_computed(make, facts):
    make(TDNN)
    feats = save("feats", {"a": np.ones((30, 4)), "empty": np.ones((0, 0)), "b": np.ones((10, 4))})
    found = facts("--frame-subsampling-factor=3", f"--profile={feats}", "final.raw")
    profile = found["profile"]
    assert (profile["num_utterances"], profile["num_frames"]) == (2, 40)
    work = {layer["name"]: layer["multiply_adds"] for layer in profile["layers"]}
    assert list(work) == [layer["name"] for layer in found["layers"]]
    # The outputs are at t = 0 to 27 and 0 to 9, and each reads cnn at t - 1 and t + 3.
    assert (work["tdnn"], work["cnn.conv"], work["speaker"]) == (14 * 400, (32 + 14) * 180, 2 * 30)


def test_a_recurrence_is_one_layer_that_is_drawn_and_timed(facts, workdir, rng):
    pytest.importorskip("matplotlib")
    Path("raw").write_text(folder_network(5, recurrent=True))
    save("feats", {"a": rng.standard_normal((30, 5))})
    found = facts("--profile=ark:feats", "--plot=plot.png", "raw")
    [(loop, timed)] = (
        pair
        for pair in zip(found["layers"], found["profile"]["layers"], strict=True)
        if pair[0]["operation"] == "recurrence"
    )
    assert (loop["time_offsets"], loop["multiply_adds"]) == ([-3], 4 * 4) and timed["seconds"] > 0
    assert Path("plot.png").stat().st_size and "recurrent" in found["warnings"][0]
