"""What `read_network` and a `Network` take from a Python caller, and what they refuse."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from thconv_cli import ThconvError, read_network

from .helpers import SMALL_MODEL, assert_close, small_output


def test_arguments_may_come_in_any_form(small):
    network = read_network(Path("final.raw"), np.uint8(3))
    feats, wanted = small["a"], small_output(small["a"], 10)[::3]
    for form in feats.tolist(), feats.astype(">f8"), np.asfortranarray(feats):
        assert_close(network.compute(form, [10]), wanted, 1e-6)


@pytest.mark.parametrize(
    ("feats", "ivector", "complaint"),
    [
        ([[1, 2], [3]], [0], "the features must have rows of one length"),
        ("feats.ark", [0], "the features must hold real numbers"),
        ([[1j, 2]], [0], "the features must hold real numbers, not complex128"),
        ([[1, 2]], "speaker", "the i-vector must hold real numbers"),
    ],
)
def test_bad_arrays_are_refused(small, feats, ivector, complaint):
    network = read_network("final.raw")
    with pytest.raises(ThconvError, match=complaint):
        network.compute(feats, ivector)
    with pytest.raises(ThconvError, match=complaint):
        network.stream(ivector).push(feats)


@pytest.mark.parametrize("name", ["frame_subsampling_factor", "num_threads"])
@pytest.mark.parametrize("value", [0, 1.5, "3"])
def test_counts_must_be_whole_numbers(small, name, value):
    with pytest.raises(ThconvError, match=f"{name} is {value!r}, but must be a whole number"):
        read_network("final.raw", **{name: value})


@pytest.mark.parametrize(("name", "limit"), [("frame_subsampling_factor", 2**20), ("num_threads", 1024)])
def test_counts_have_the_limits_of_the_command(small, name, limit):
    with pytest.raises(ThconvError, match=f"{name} is too large"):
        read_network("final.raw", **{name: limit + 1})


def test_a_network_that_has_run_can_be_pickled(small):
    network = read_network("final.raw")
    network.compute(small["a"], [1])
    network.stream([1]).push(small["a"][0])
    copy = pickle.loads(pickle.dumps(network))
    assert_close(copy.compute(small["b"], [2]), small_output(small["b"], 2), 1e-6)


def with_batch_norm(folder, epsilon, target_rms):
    fields = f"""<Dim> 1 <BlockDim> 1 <Epsilon> {epsilon} <TargetRms> {target_rms} <TestMode> T <Count> 9
        <StatsMean> [ 0 ] <StatsVar> [ 0 ]"""
    head = SMALL_MODEL.partition("<RectifiedLinearComponent>")[0]
    (folder / "norm.raw").write_text(f"{head}<BatchNormComponent> {fields} </BatchNormComponent> </Nnet3>\n")
    return folder / "norm.raw"


def test_a_negative_epsilon_is_refused(tmp_path):
    with pytest.raises(ThconvError, match="component relu: its <Epsilon> is -1"):
        read_network(with_batch_norm(tmp_path, -1, 1))


@pytest.mark.filterwarnings("error")
def test_weights_that_overflow_show_only_in_the_result(tmp_path):
    network = read_network(with_batch_norm(tmp_path, 1e-4, 1e38))
    assert not np.isfinite(network.compute([[1, 2]], [0])).any()
