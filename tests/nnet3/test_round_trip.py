"""Random components and small models come back byte for byte, and damaged ones are refused."""

import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.network.helpers import SMALL_MODEL
from thconv_cli import ThconvError, read_object, write_object
from thconv_cli.nnet3.fields import TYPES

FLOATS, INTS = st.floats(width=32, allow_nan=False), st.integers(-(2**31), 2**31 - 1)


def packed(layout, strategy):
    return strategy.map(lambda value: struct.pack(f"<b{layout}", struct.calcsize(layout), value))


def matrices(token, dtype, num_axes):
    def encode(array):
        return token + b"".join(struct.pack("<bi", 4, size) for size in array.shape) + array.tobytes()

    elements = st.floats(width=8 * np.dtype(dtype).itemsize, allow_nan=False)
    return arrays(dtype, st.tuples(*[st.integers(1, 4)] * num_axes), elements=elements).map(encode)


# Kaldi's bytes for a token of each kind, written out by hand.
VALUES = {
    "Dim": packed("i", INTS),
    "Epsilon": packed("f", FLOATS),
    "Count": packed("d", st.floats(allow_nan=False)),
    "IsGradient": st.sampled_from([b"T", b"F"]),
    "StatsMean": matrices(b"FV ", "<f4", 1),
    "FilterParams": matrices(b"FM ", "<f4", 2),
    "EntropyStats": matrices(b"DV ", "<f8", 1),
    "PosteriorStats": matrices(b"DM ", "<f8", 2),
    "Continuous": st.just(b""),
    "RankInOut": st.tuples(packed("i", INTS), packed("i", INTS)).map(b"".join),
    "Sizes": st.lists(INTS, max_size=4).map(
        lambda ints: struct.pack(f"<bi{len(ints)}i", 4, len(ints), *ints)
    ),
}


@st.composite
def models(draw):
    kinds = draw(st.lists(st.sampled_from(sorted(TYPES)), max_size=3))
    data = b"\0B<Nnet3> \ninput-node name=input dim=2\n\n<NumComponents> " + struct.pack("<bi", 4, len(kinds))
    for number, kind in enumerate(kinds):
        data += f"<ComponentName> c{number} <{kind}> ".encode()
        for token in draw(st.lists(st.sampled_from(list(VALUES)), unique=True)):
            data += f"<{token}> ".encode() + draw(VALUES[token])
        data += f"</{kind}> ".encode()
    return data + b"</Nnet3> "


def test_there_are_46_types():
    assert len(TYPES) == 46


@given(models(), st.booleans())
def test_random_components_come_back(workdir, data, by_way_of_binary):
    Path("in").write_bytes(data)
    write_object(read_object("in"), "between", binary=by_way_of_binary)
    write_object(read_object("between"), "out")
    assert Path("out").read_bytes() == data


@given(models(), st.data())
def test_a_damaged_model_is_read_or_refused_by_name(workdir, model, data):
    place = data.draw(st.integers(2, len(model) - 1))
    Path("in").write_bytes(model[:place] + data.draw(st.binary(max_size=2)) + model[place + 1 :])
    try:
        write_object(read_object("in"), "out")
    except ThconvError as error:
        assert str(error).startswith("in")


@pytest.mark.parametrize("name", ["tdnn", "relu"])
@pytest.mark.parametrize("binary", ["true", "false"])
def test_a_component_that_was_taken_out_is_read_back(thconv, workdir, name, binary):
    Path("model").write_text(SMALL_MODEL)
    taken = thconv("copy", f"--binary={binary}", f"--component={name}", "model", "-").stdout
    assert thconv("copy", f"--binary={binary}", "-", "-", stdin=taken).stdout == taken


def test_new_parameters_must_fit_and_be_finite(workdir):
    Path("model").write_text(SMALL_MODEL)
    nnet = read_object("model")
    assert nnet.with_parameters({"tdnn": {"BiasParams": [2]}}).components["tdnn"].bias == [2]
    assert nnet.components["tdnn"].bias == [0.5]
    for value, complaint in (([1, 2], "has the shape"), ([np.inf], "not finite")):
        with pytest.raises(ThconvError, match=f"component tdnn: .*{complaint}"):
            nnet.with_parameters({"tdnn": {"BiasParams": value}})
