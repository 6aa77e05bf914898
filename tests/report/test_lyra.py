"""The figures for Lyra stacks, against their files and their behaviour."""

import gzip

import numpy as np
import pytest

from tests.lyra.definition import LYRA_BITS, NAMES
from thconv_cli import Conditioning, ConditioningWeights

VECTORS_IN = [1, 1, 1, 1, 1, 2, 4, 8, 8]


def check_against_files(found, folder, prefix):
    def read(name, kind):
        return np.frombuffer(gzip.decompress((folder / f"{prefix}_{name}_{kind}.raw.gz").read_bytes()), "<f4")

    kept = []
    for name, layer in zip(NAMES, found["layers"], strict=True):
        mask = read(name, "mask").reshape(len(read(name, "bias")), -1)
        kept.append(np.count_nonzero(mask))
        assert (layer["name"], layer["shape"], layer["num_weights"]) == (name, list(mask.shape), kept[-1])
        assert layer["density"] == pytest.approx(kept[-1] / mask.size)
    assert found["multiply_adds"] == np.dot(kept, VECTORS_IN)
    assert found["num_parameters"] == sum(kept) + sum(len(read(name, "bias")) for name in NAMES)


@pytest.mark.parametrize(
    ("density", "block", "pattern"), [(0.5, 4, "4x4"), (0.5, 1, "unstructured"), (1.0, 4, "dense")]
)
def test_figures_are_those_of_the_files(facts, workdir, density, block, pattern):
    ConditioningWeights.random(8, 16, 12, density=density, block=block).write("stack", prefix="own")
    found = facts("stack")
    check_against_files(found, workdir / "stack", "own")
    assert {layer["block_pattern"] for layer in found["layers"]} == {pattern}
    assert (found["prefix"], found["input_dim"], found["output_dim"], found["warnings"]) == ("own", 8, 36, [])


def test_the_released_stack(facts, shared):
    found = facts(shared / "lyra/lyra_16khz")
    check_against_files(found, shared / "lyra/lyra_16khz", "lyra_16khz")
    assert [layer["stored_exponent_bits"] for layer in found["layers"]] == LYRA_BITS[::2]
    assert [layer["input_exponent_bits"] for layer in found["layers"]] == LYRA_BITS[1::2]


def test_the_receptive_field_is_how_long_a_frame_is_felt(facts, workdir, rng):
    ConditioningWeights.random(8, 16, 12, density=1.0).write("stack")
    stack, feats = Conditioning.load("stack"), rng.standard_normal((20, 8))
    changed = stack.compute(feats) != stack.compute(feats + (np.arange(20) == 3)[:, None])
    felt = np.flatnonzero(changed.reshape(20, -1).any(axis=1))
    found = facts("stack")
    assert felt.tolist() == list(range(3, 3 + found["receptive_field"]))
    assert [layer["left_context"] for layer in found["layers"]] == [2, 3, 5, 9, 9, 9, 9, 9, 9]


def test_other_exponent_bits_are_noticed(facts, workdir):
    ConditioningWeights.random(8, 16, 12, density=0.5).write("stack", exponent_bits=6)
    found = facts("stack")
    assert {layer["input_exponent_bits"] for layer in found["layers"]} == {6} and not found["warnings"]
    (workdir / "stack/lyra_16khz_exponent_bits.txt").unlink()
    found = facts("stack")
    assert {layer["stored_exponent_bits"] for layer in found["layers"]} == {6}
    assert "--exponent-bits" in found["warnings"][0]
    assert facts("--exponent-bits=6", "--precision=fixed16", "stack")["warnings"] == []


def test_a_folder_with_several_stacks_or_none(thconv, facts, workdir):
    assert "no Lyra stack" in thconv("inspect", ".", status=1).error
    for prefix, num_features in (("one", 4), ("two", 8)):
        ConditioningWeights.random(num_features, 4, 4, density=1.0).write(".", prefix=prefix)
    assert "one, two" in thconv("inspect", ".", status=1).error
    assert facts("--prefix=two", ".")["input_dim"] == 8


def test_a_profile_counts_every_frame_once(facts, objects):
    found = facts("--profile=ark:feats", "lyra")
    work = [layer["multiply_adds"] for layer in found["profile"]["layers"]]
    assert work == [307 * layer["multiply_adds"] for layer in found["layers"]]
