"""The conformance models come back byte for byte, and Kaldi reads our text."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests import outside
from thconv_cli import read_object

CONFORMANCE = outside.FOLDER / "conformance"
MODELS = [
    str(path.relative_to(CONFORMANCE))
    for folder in ("networks", "recurrent", "audio")
    for path in sorted((CONFORMANCE / folder).rglob("*"))
    if path.suffix in (".raw", ".mdl")
]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_byte_for_byte(shared, thconv, name):
    data = (CONFORMANCE / name).read_bytes()
    binary = data.startswith(b"\0B")
    for via in (binary, not binary):
        copied = thconv("copy", f"--binary={via}", "-", "-", stdin=data).stdout
        assert copied.startswith(b"\0B") == via
        assert thconv("copy", f"--binary={binary}", "-", "-", stdin=copied).stdout == data


@pytest.mark.parametrize("name", MODELS)
def test_kaldi_reads_our_other_form_as_it_reads_the_original(shared, kaldi, thconv, workdir, name):
    path, program = CONFORMANCE / name, "nnet3-am-copy" if name.endswith(".mdl") else "nnet3-copy"
    thconv("copy", f"--binary={not path.read_bytes().startswith(bytes(1))}", path, "ours")
    kaldi(program, "ours", "got")
    kaldi(program, path, "wanted")
    got, wanted = read_object("got"), read_object("wanted")
    assert got.lines == wanted.lines and list(got.components) == list(wanted.components)
    for ours, theirs in zip(got.components.values(), wanted.components.values(), strict=True):
        assert list(ours.fields) == list(theirs.fields)
        for token, array in theirs.parameters.items():
            assert np.array_equal(ours.parameters[token], array)
        for token, value in theirs.fields.items():
            if isinstance(value, np.ndarray | float):  # Kaldi reads statistics from text as doubles
                np.testing.assert_allclose(ours.fields[token], value, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in MODELS if name.endswith(".mdl")])
def test_the_counts_and_the_raw_network_of_an_acoustic_model(shared, kaldi, thconv, workdir, name):
    nnet, info = read_object(CONFORMANCE / name), kaldi("nnet3-am-info", CONFORMANCE / name).decode()
    assert f"number of pdfs {nnet.num_pdfs}\n" in kaldi("am-info", CONFORMANCE / name).decode()
    assert f"num-parameters: {nnet.num_parameters}\n" in info
    thconv("copy", "--raw", CONFORMANCE / name, "raw")
    whole = thconv("copy", CONFORMANCE / name, "-").stdout
    assert Path("raw").read_bytes() == b"\0B" + re.search(rb"<Nnet3>.*</Nnet3> ", whole, re.DOTALL)[0]
    assert read_object("raw").num_pdfs is None
