"""Whole networks in fixed16: how far they stray, and what is said."""

import json
import re
from pathlib import Path
from unittest import mock

import pytest

from thconv_cli import ThconvError, read_network
from thconv_cli.backends import _kernels

from .helpers import assert_same_table
from .test_conformance import CASES, COMMANDS

CONFIG = """input-node name=input dim=40
component name=wide type=AffineComponent input-dim=40 output-dim=64
component-node name=wide component=wide input=input
component name=narrow type=AffineComponent input-dim=64 output-dim=8
component-node name=narrow component=narrow input=Append(Sum(wide, Offset(wide, 1)))
output-node name=output input=Append(narrow, wide)
"""


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_case(thconv, monkeypatch, tmp_path, folder, case):
    monkeypatch.chdir(folder)
    command, kind = COMMANDS[case["program"]]
    files = case["model"], f"ark:{case['feats']}", f"ark:{tmp_path}/out"
    monkeypatch.setattr("thconv_cli.backends.precision.LEAST_FILTERS", 1)  # these networks are narrow
    with mock.patch.object(_kernels, "pack", wraps=_kernels.pack) as pack:
        thconv(*command, "--precision=fixed16", *case["args"], *files)
    assert {call.args[-1] for call in pack.call_args_list} == {"fixed16"}
    assert_same_table(tmp_path / "out", case["expected"], kind, 3e-2)


@pytest.mark.parametrize("model, audio", [("online", "wav16.scp"), ("vosk", "vosk.scp")])
def test_trained_models_give_the_same_words(shared, kaldi, thconv, monkeypatch, tmp_path, model, audio):
    monkeypatch.chdir(shared / "conformance/audio")
    words, transitions = [], next(Path(model).rglob("final.mdl"))
    for precision in ("float", "fixed16"):
        scores = f"ark:{tmp_path / precision}"
        thconv("compute-audio", f"--precision={precision}", model, f"scp:{audio}", scores)
        search = "latgen-faster-mapped", "--acoustic-scale=1", transitions, "vosk/graph/HCLG.fst"
        words.append(kaldi(*search, scores, "ark:/dev/null", "ark,t:-"))
    assert words[0] == words[1] and len(words[0].split()) > 5
    assert_same_table(tmp_path / "fixed16", tmp_path / "float", tolerance=5e-3)


@pytest.fixture
def two_layers(kaldi, workdir):
    kaldi("nnet3-init", "-", "raw", stdin=CONFIG.encode())
    Path("feats").write_text(f"a [ {' 1' * 40} ]\n")


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_inspect_and_the_log_say_where_it_is_used(two_layers, thconv, backend):
    options = "--precision=fixed16", f"--backend={backend}"
    lines = thconv("inspect", *options, "raw").stdout.decode().splitlines()
    assert [line.split()[0] for line in lines if "fixed16" in line and line.split()[0] in CONFIG] == ["wide"]
    assert "fixed16" in json.dumps(json.loads(thconv("inspect", "--json", *options, "raw").stdout))
    assert "fixed16" in thconv("compute", *options, "raw", "ark:feats", "ark:out").stderr


def test_torch_says_that_it_stays_in_float(two_layers, thconv, torch_option):
    log = thconv("compute", "--precision=fixed16", torch_option, "raw", "ark:feats", "ark:out").stderr
    assert re.search("WARNING.*fixed16.*float", log)


def test_an_unknown_precision_is_refused(small):
    with pytest.raises(ThconvError, match="int8"):
        read_network("final.raw", precision="int8")
