"""Building a stack from arrays, and Lyra's files."""

import gzip
import struct

import numpy as np
import pytest

from thconv_cli import Conditioning, ConditioningWeights, ThconvError
from thconv_cli.lyra.files import find_prefixes, stored_exponent_bits


@pytest.fixture
def layers(small):
    return {name: (layer.weights, layer.bias, layer.mask) for name, layer in small.layers.items()}


@pytest.fixture
def folder(small, tmp_path):
    small.write(tmp_path / "model")
    return tmp_path / "model"


def test_the_files_are_in_lyras_format(tmp_path):
    shapes = [(1, 3), *[(1, 2)] * 3, *[(2, 1)] * 3, (1, 1), (3, 1)]
    names = ConditioningWeights.random(1, 1, 1).layers
    layers = {name: (np.ones(shape), np.zeros(shape[0])) for name, shape in zip(names, shapes, strict=True)}
    layers["conv1d"] = [[4.0, 9.0, -2.5 / 8192]], [0.25], [[1, 0, 1]]
    ConditioningWeights(layers).write(tmp_path, "mine")

    assert len(list(tmp_path.iterdir())) == 36 and find_prefixes(tmp_path) == ["mine"]
    for kind, expected in {
        "weights": struct.pack("<3f", 4, 0, -2.5 / 8192),
        "fixed16_weights": struct.pack("<3h", 32767, 0, -3),
        "mask": struct.pack("<3f", 1, 0, 1),
        "bias": struct.pack("<f", 0.25),
    }.items():
        assert gzip.decompress((tmp_path / f"mine_conv1d_{kind}.raw.gz").read_bytes()) == expected


@pytest.mark.parametrize("precision", ["float", "bfloat16", "fixed16"])
@pytest.mark.parametrize("bits", [None, 5, list(range(2, 11)) * 2])
def test_a_written_stack_computes_as_before(small, tmp_path, rng, precision, bits):
    small.write(tmp_path, "own", bits)
    feats = rng.uniform(-1, 1, (5, 8))
    before = Conditioning(small, precision=precision, exponent_bits=bits).compute(feats)
    for given in bits, None:
        after = Conditioning.load(tmp_path, "own", precision, exponent_bits=given).compute(feats)
        np.testing.assert_array_equal(after, before)


def test_exponent_bits_go_with_the_weights_until_others_are_written(small, tmp_path):
    small.write(tmp_path / "first", exponent_bits=6)
    ConditioningWeights.read(tmp_path / "first").write(tmp_path / "copy")
    assert ConditioningWeights.read(tmp_path / "copy", fixed16=True).exponent_bits() == [(6, 6)] * 9
    small.write(tmp_path / "copy")
    assert ConditioningWeights.read(tmp_path / "copy", fixed16=True).exponent_bits() == small.exponent_bits()


def test_exponent_bits_that_the_files_contradict_are_refused(folder):
    with pytest.raises(ThconvError, match="with 2 exponent bits, not 6; give exponent_bits= with"):
        Conditioning(ConditioningWeights.read(folder, fixed16=True), precision="fixed16", exponent_bits=6)


@pytest.mark.parametrize("text", ["", "6 6", "six", "-1"])
def test_damaged_exponent_bits_name_their_file(folder, text):
    (folder / "lyra_16khz_exponent_bits.txt").write_text(text)
    with pytest.raises(ThconvError, match=r"exponent_bits\.txt: .*exponent bits"):
        Conditioning.load(folder)


@pytest.mark.parametrize("precision", ["float", "bfloat16", "fixed16"])
def test_an_edit_holds_for_stacks_and_files_made_after_it(layers, tmp_path, rng, backend, precision):
    feats, options = rng.uniform(-1, 1, (5, 8)), {"precision": precision, "backend": backend}
    weights = ConditioningWeights(layers)
    earlier = Conditioning(weights, **options)
    before = earlier.compute(feats)
    edited = weights.layers["conv_cond"]
    edited.mask[:8] = False
    edited.weights[:] *= 0.5
    edited.bias[:] += 1
    weights.write(tmp_path)

    fresh = ConditioningWeights(
        layers | {"conv_cond": (edited.weights * edited.mask, edited.bias, edited.mask)}
    )
    wanted = Conditioning(fresh, **options).compute(feats)
    np.testing.assert_array_equal(Conditioning(weights, **options).compute(feats), wanted)
    np.testing.assert_array_equal(Conditioning.load(tmp_path, **options).compute(feats), wanted)
    np.testing.assert_array_equal(earlier.compute(feats), before)
    assert np.abs(wanted - before).max() > 0.1


def test_a_write_that_fails_leaves_the_old_stack(folder):
    last = folder / "lyra_16khz_conv_to_gates_bias.raw.gz"
    last.unlink()
    before = {path: path.read_bytes() for path in folder.iterdir()}
    last.mkdir()
    with pytest.raises(ThconvError, match="conv_to_gates_bias"):
        ConditioningWeights.random(8, 16, 12, seed=1).write(folder)
    assert {path: path.read_bytes() for path in folder.iterdir() if path != last} == before


def test_a_precision_needs_only_its_own_weights(folder):
    assert stored_exponent_bits(folder) == [2, 1, 1, 1, 1, 1, 2, 1, 4]
    (folder / "lyra_16khz_transpose_0_weights.raw.gz").unlink()
    assert Conditioning.load(folder, precision="fixed16").output_dim == 36
    assert stored_exponent_bits(folder) == [2, 1, 1, 1, None, 1, 2, 1, 4]
    with pytest.raises(ThconvError, match=r"transpose_0_weights\.raw\.gz: No such file"):
        Conditioning.load(folder)


def test_a_weight_too_large_for_fixed16_is_refused_before_anything_is_written(layers, tmp_path):
    layers["conv_cond"] = np.full((12, 16), -5.0), np.zeros(12)
    with pytest.raises(ThconvError, match="layer conv_cond: a weight of size 5 needs 3 exponent bits"):
        ConditioningWeights(layers).write(tmp_path)
    assert not list(tmp_path.iterdir())


def test_fixed16_weights_cannot_stand_in_for_floats(folder):
    with pytest.raises(ThconvError, match="found fixed16 weights"):
        Conditioning(ConditioningWeights.read(folder, fixed16=True))


@pytest.mark.parametrize(
    ("name", "arrays", "complaint"),
    [
        ("transpose_1", (np.ones((16, 16)), np.ones(16)), "transpose_1 is 16 x 16, but must be 32 x 16"),
        ("conv1d", (np.ones((16, 25)), np.ones(16)), "conv1d is 16 x 25, but must be 16 x 27"),
        ("conv_to_gates", (np.ones((34, 12)), np.ones(34)), "conv_to_gates is 34 x 12, but must be 36 x 12"),
        ("conv_cond", (np.ones((12, 16)), np.ones(16)), "conv_cond: the bias has shape"),
        ("conv_cond", (np.ones((12, 16)), np.ones(12), np.ones((3, 4))), "conv_cond: the mask has shape"),
        ("conv_cond", (np.ones(12), np.ones(12)), "conv_cond: .* must be a matrix"),
        ("conv_cond", (np.ones((12, 16)),), r"conv_cond: .*\(weights, bias\)"),
        ("conv_cond", (np.full((12, 16), np.nan), np.ones(12)), "conv_cond: .* not finite"),
        ("gru", (np.ones((1, 1)), np.ones(1)), "layer gru is unknown"),
        ("transpose_2", None, "layer transpose_2 is missing"),
    ],
)
def test_arrays_that_do_not_fit_name_their_layer(layers, name, arrays, complaint):
    layers[name] = arrays
    with pytest.raises(ThconvError, match=complaint):
        ConditioningWeights({name: arrays for name, arrays in layers.items() if arrays})


def regzip(change):
    return lambda packed: gzip.compress(change(gzip.decompress(packed)))


@pytest.mark.parametrize("kind", ["weights", "mask", "bias"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: packed[:-9],
        lambda packed: packed[:12] + bytes(8) + packed[20:],
        lambda packed: b"",
        gzip.decompress,
        regzip(lambda raw: raw[:-1]),
        regzip(lambda raw: raw[:-4]),
        regzip(lambda raw: raw * 2),
    ],
)
def test_a_damaged_file_names_its_layer(folder, kind, damage):
    path = folder / f"lyra_16khz_conditioning_stack_1_{kind}.raw.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ThconvError, match=r"^layer conditioning_stack_1\b"):
        Conditioning.load(folder)


def test_a_wrong_folder_or_prefix_is_explained(small, folder):
    with pytest.raises(ThconvError, match="no stack with the prefix lyra, only with lyra_16khz"):
        Conditioning.load(folder, "lyra")
    a_file = next(folder.iterdir())
    with pytest.raises(ThconvError, match="is not a folder"):
        Conditioning.load(a_file)
    with pytest.raises(ThconvError, match="cannot write"):
        small.write(a_file)


def test_random_weights_have_the_blocks_and_density_asked_for():
    for layer in ConditioningWeights.random(16, 40, 20, density=0.2).layers.values():
        assert layer.is_blocked and layer.density == 0.2
    assert not any(
        layer.is_blocked for layer in ConditioningWeights.random(16, 40, 20, block=1).layers.values()
    )


def test_ragged_weights_name_their_layer(layers):
    with pytest.raises(ThconvError, match="layer conv_cond: the weights must have rows of one length"):
        ConditioningWeights(layers | {"conv_cond": ([[1, 2], [3]], [0, 0])})


def test_a_name_that_cannot_be_looked_up_is_no_folder():
    with pytest.raises(ThconvError, match="is not a folder"):
        ConditioningWeights.read("x" * 300)
