"""The released weights and the tiny test model, against what Lyra v0.0.2 and TensorFlow computed."""

import gzip
import hashlib
import json
import zlib
from functools import cache

import numpy as np
import pytest

from thconv_cli import Conditioning, ConditioningWeights
from thconv_cli.formats.tables import read_table
from thconv_cli.lyra.files import stored_exponent_bits

PREFIXES = {"lyra_16khz": "lyra_16khz", "tiny": "lyra"}


@cache
def read_weights(folder, precision):
    return ConditioningWeights.read(folder, PREFIXES[folder.name], fixed16=precision == "fixed16")


def read_ark(path):
    with read_table(f"ark:{path}") as table:
        return dict(table)


def assert_as_lyra(got, expected, precision):
    assert got.shape == expected.shape
    if precision == "fixed16":
        assert got.tobytes() == expected.tobytes()
    else:
        assert np.abs(got - expected).max() <= 1e-5 * np.abs(expected).max()


@pytest.fixture
def lyra(shared):
    return shared / "lyra"


@pytest.mark.parametrize("precision", ["float", "bfloat16", "fixed16"])
def test_every_case(lyra, backend, precision):
    check_every_case(lyra, precision, backend=backend)


@pytest.mark.parametrize("precision", ["float", "bfloat16", "fixed16"])
def test_every_case_on_torch(lyra, torch_engine, precision):
    check_every_case(lyra, precision, **torch_engine)


def check_every_case(lyra, precision, **engine):
    checked = 0
    for case in json.loads((lyra / "golden/cases.json").read_text())["cases"]:
        if precision not in case.get("expected", ["fixed16"]):
            continue
        for key, feats in read_ark(lyra / "golden" / case["input"]).items():
            stack = Conditioning(
                read_weights(lyra / case["model"], precision),
                precision=precision,
                exponent_bits=case.get("exponent_bits"),
                silence_value=case["silence_value"][key],
                **engine,
            )
            stream = stack.stream()
            pieces = np.split(feats, range(1, 13))  # twelve single frames, then the rest
            for got in stack.compute(feats), np.concatenate([stream.push(piece) for piece in pieces]):
                if "expected" in case:
                    expected = read_ark(lyra / "golden" / case["expected"][precision])[key]
                    assert_as_lyra(got[:, :: case.get("column_step", 1)], expected, precision)
                else:
                    frames = (got * 2**18).astype("<i4").reshape(len(feats), -1)
                    assert [zlib.crc32(frame) for frame in frames] == case["fixed16_frame_crc32"]
                    assert hashlib.sha256(frames).hexdigest() == case["fixed16_sha256"]
            checked += 1
    assert checked >= 3


def test_the_packet_window(lyra, backend):
    golden = json.loads((lyra / "golden/tiny_at_step.json").read_text())
    feats = read_ark(lyra / "golden/tiny_input.ark")["silence_lyra"]
    for precision, records in golden["results"].items():
        stack = Conditioning.load(
            lyra / "tiny",
            prefix="lyra",
            precision=precision,
            exponent_bits=6,
            samples_per_hop=golden["num_samples_per_hop"],
            frames_per_packet=golden["num_frames_per_packet"],
            silence_value=golden["silence_value"],
            backend=backend,
        )
        for record in records:
            stack.reset()
            for frame in feats[: record["frames_fed"]]:
                stack.precompute(frame)
            assert stack.num_samples == record["num_samples"]
            got = np.array([stack.at_step(step) for step in golden["steps"]])
            assert_as_lyra(got, np.array(record["at_step"], np.float32), precision)


@pytest.mark.parametrize(("precision", "tolerance"), [("float", 2e-6), ("fixed16", 0.03)])
def test_tensorflows_values_after_the_transposes(lyra, backend, precision, tolerance):
    """The projections are identities. TensorFlow numbers and pads frames otherwise, so three compare."""
    feats, expected = (
        np.frombuffer(gzip.decompress((lyra / "tiny" / name).read_bytes()), "<f4")
        for name in ("codec.gz", "transpose_2.gz")
    )
    layers = {
        name: (layer.weights, layer.bias, layer.mask)
        for name, layer in read_weights(lyra / "tiny", precision).layers.items()
    }
    layers |= {"conv_cond": (np.eye(8), np.zeros(8)), "conv_to_gates": (np.eye(24, 8), np.zeros(24))}
    stack = Conditioning(
        ConditioningWeights(layers), precision=precision, exponent_bits=6, silence_value=0, backend=backend
    )
    got = stack.compute(feats.reshape(10, 3))[:, :8].reshape(10, 8, 8)
    np.testing.assert_allclose(got[7:], expected.reshape(10, 8, 8)[6:9], rtol=0, atol=tolerance)


@pytest.mark.parametrize(("model", "bits"), [("lyra_16khz", None), ("tiny", 6)])
def test_writing_gives_lyras_files_back(lyra, tmp_path, model, bits):
    read_weights(lyra / model, "float").write(tmp_path, PREFIXES[model], bits)
    originals = sorted((lyra / model).glob("*.raw.gz"))
    assert [path.name for path in originals] == sorted(path.name for path in tmp_path.glob("*.gz"))
    for original in originals:
        dtype = "<i2" if "fixed16" in original.name else "<f4"
        ours, theirs = (
            np.frombuffer(gzip.decompress(path.read_bytes()), dtype)
            for path in (tmp_path / original.name, original)
        )
        assert np.array_equal(ours, theirs), original.name


def test_what_the_released_files_say_of_themselves(lyra):
    assert stored_exponent_bits(lyra / "lyra_16khz") == [2, 1, 1, 1, 1, 1, 2, 1, 4]
    assert stored_exponent_bits(lyra / "tiny", "lyra") == [6] * 9
    weights = read_weights(lyra / "lyra_16khz", "float")
    assert sum(weights.multiply_adds().values()) == 2_787_824
    layers = weights.layers.values()
    assert all(layer.is_blocked and round(layer.density, 3) == 0.08 for layer in layers)
    assert not any(layer.is_blocked for layer in read_weights(lyra / "tiny", "float").layers.values())
