"""What all kinds of report share: input, options, faults, pictures, and the documents that show them."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.network.helpers import SMALL_MODEL, save
from thconv_cli.report.wording import amount, percent, runs

DOCS = Path(__file__).parents[2] / "docs"
KINDS = ["model", "plan", "computation", "network", "lyra"]
EXTRAS = {"plan": ["--stages"], "network": ["--profile=ark:feats"], "lyra": ["--profile=ark:feats"]}


def key_paths(value, path=""):
    """Such as steps[].time_shift. The names of what a stage changed are data, not keys."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, path + "[]")}
    if not isinstance(value, dict):
        return set()
    children = {f"{path}.{'*' if path.endswith('changes') else key}": item for key, item in value.items()}
    return set(children).union(*(key_paths(item, key) for key, item in children.items()))


@pytest.mark.parametrize("kind", KINDS)
def test_json_keys_stay_and_are_documented(facts, objects, kind):
    found = facts(*EXTRAS.get(kind, []), kind)
    assert (found["version"], found["kind"], found["source"]) == (1, kind, kind)
    promised = json.loads((Path(__file__).parents[1] / "data/inspect_v1.json").read_text())[kind]
    assert key_paths(promised) <= key_paths(found)
    documented = set(re.findall(r"`(\w+)`", (DOCS / "inspect.md").read_text()))
    assert {path.rpartition(".")[2] for path in key_paths(found)} - {"*"} <= documented


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_files_pipes_and_stdin_agree(report, objects, kind):
    from_file = report(kind)
    assert report("-", stdin=Path(kind).read_bytes()) == from_file.replace(f": {kind}\n", ": stdin\n", 1)
    assert report(f"cat {kind} |").splitlines()[1:] == from_file.splitlines()[1:]
    assert from_file.splitlines()[1].startswith("  Multiply-adds")


@pytest.mark.parametrize("kind", ["network", "lyra"])
@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_profile_adds_up(facts, report, objects, kind, backend):
    args = f"--backend={backend}", "--profile=ark:feats", kind
    profile = facts(*args)["profile"]
    assert sum(layer["share"] for layer in profile["layers"]) == pytest.approx(1)
    assert 0 < sum(layer["seconds"] for layer in profile["layers"]) <= profile["seconds"]
    for layer in profile["layers"]:
        assert layer["gflops"] * layer["seconds"] == pytest.approx(2e-9 * layer["multiply_adds"])
    assert re.search(r"307 frames of 2 utterances.* ms +time +GFLOP/s", report(*args), re.DOTALL)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--stages", "model"], "--stages is for a plan, but model is a model"),
        (["--stages", "computation"], "computation is a bare computation"),
        (["--profile=ark:feats", "plan"], "--profile is for a network or a Lyra folder"),
        (["--profile=ark:wide", "network"], "wide in ark:wide: the features have 5 columns"),
        (["--profile=ark:wide", "lyra"], "wide in ark:wide: the features have 5 columns"),
        (["--profile=ark:/dev/null", "network"], "no utterance was done"),
        (["--xvector", "network"], "needs i-vectors"),
        (["--plot=plan.jpg", "plan"], ".png, .svg or .pdf"),
        (["thconv-absent"], "cannot read thconv-absent"),
        (["echo '[ 1 2 ]' |"], "holds a vector"),
        (["head -c 60 plan |"], "head -c 60 plan"),
        (["/dev/null"], "/dev/null"),
    ],
)
def test_faults(thconv, objects, args, message):
    save("wide", {"wide": np.ones((3, 5))})
    result = thconv("inspect", *args, status=1)
    assert message in result.error and not result.stdout


def test_a_setting_for_another_kind_gets_a_warning(thconv, objects):
    result = thconv("inspect", "--frame-subsampling-factor=3", "--stages=false", "model")
    assert "WARNING (thconv inspect) --frame-subsampling-factor is for a network" in result.stderr


def texts_of(svg):
    return [element.text for element in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("model", {"Offsets: hollow if optional", "blank", "step 2, shift 2"}),
        ("plan", {"Input: 24 rows, 7 blank", "Output: 8 rows, 1 blank, t step 3", "17"}),
        ("computation", {"step 0, shift 0", "-1"}),
        ("network", {"tdnn", "Cost: 4 in all", "Context: 1 left, 2 right", "milliseconds"}),
        ("lyra", {"conv_to_gates", "Context: 9 left, 0 right", "milliseconds"}),
    ],
)
def test_a_plot_shows_the_facts(report, objects, kind, shown):
    assert "Multiply-adds" in report("--plot=plot.svg", *EXTRAS.get(kind, []), kind)
    assert shown <= set(texts_of("plot.svg"))


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF")])
def test_the_name_gives_the_format(facts, objects, name, start):
    assert facts(f"--plot={name}", "computation")["steps"]
    assert Path(name).read_bytes().startswith(start)


def test_names_stay_text(facts, report, workdir):
    layer, file = r"$\frac$<b>&$x^2$", os.fsdecode(b"$a\\b$ \x1b\n\xff\xe6\x97\xa5")
    Path(file).write_text(
        SMALL_MODEL.replace("name=tdnn", f"name={layer}").replace("input=tdnn", f"input={layer}")
    )
    heading = "Network: $a\\b$ \\x1b\\n\\udcff\u65e5"
    text = report("--plot=plot.svg", file)
    assert text.startswith(heading + "\n") and f"  {layer}  " in text
    assert {heading, layer} <= set(texts_of("plot.svg"))
    found = facts(file)
    assert found["source"] == file and layer in [each["name"] for each in found["layers"]]


def test_only_a_plot_needs_matplotlib(thconv, report, objects, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert report("plan")
    result = thconv("inspect", "--plot=plan.png", "plan", status=1)
    assert "pip install 'thconv[plot]'" in result.error and not Path("plan.png").exists()


def test_the_walk_through_compilation_is_what_the_commands_print(thconv, workdir):
    page = (DOCS / "compilation.md").read_text()
    Path("conv.config").write_text(re.search(r"echo '(.*?)' >conv.config", page, re.DOTALL)[1])
    commands = re.findall(r"^thconv (.*)$", page, re.MULTILINE)
    printed = b"".join(thconv(*shlex.split(command)).stdout for command in commands).decode()
    quoted = re.findall(r"^```text\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    stages = re.findall(r"^\d\. `(\w+)`", page, re.MULTILINE)
    assert quoted and stages == re.findall(r"Stage \d: (\w+)", printed)
    for block in quoted:
        assert block in printed


@given(st.lists(st.integers(-8, 8), max_size=12, unique=True).map(sorted))
def test_runs_spell_out_to_their_values(values):
    spelt = []
    for first, *rest in (map(int, run.split(":")) for run in runs(values).split(",") if run):
        last, step, *_ = *(rest or [first]), 1
        spelt += range(first, last + 1, step)
    assert spelt == values


def test_rounding_hides_nothing():
    assert [amount(value) for value in (0, 4 / 3, 999, 999.6, 18432, 2e20)] == [
        "0",
        "1.33",
        "999",
        "1k",
        "18.4k",
        "2e+05P",
    ]
    assert [percent(share) for share in (0, 1e-6, 0.5, 0.9999, 1)] == [
        "0.0%",
        "<0.1%",
        "50.0%",
        ">99.9%",
        "100.0%",
    ]
