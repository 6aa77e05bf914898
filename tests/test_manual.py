"""Runs the examples of the README and of docs/, page by page, and follows their links."""

import io
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest

import thconv_cli
from tests.conftest import ROOT
from tests.features.helpers import RATE, extraction_config, speech, write, write_vosk
from tests.folder.helpers import write_vosk_speaker
from tests.tables import save

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FOR_NEWCOMERS = [ROOT / "README.md", ROOT / "docs/tutorial.md"]  # they need nothing but a clone

# Lines that need a network or a GPU, or that are whole steps of CI or of benchmarking.
NOT_RUN = re.compile(
    r"^(git clone|pip install|bin/|egs/|\.ci/|python benchmarks/|\. \.venv|.*--use-gpu=yes).*$", re.M
)

CONVOLUTION = "height-in=40 height-out=40 time-offsets=-1,0,1 height-offsets=-1,0,1"
NETWORK = f"""
input-node name=input dim=40
component name=cnn2.conv type=TimeHeightConvolutionComponent num-filters-in=1 num-filters-out=2 {CONVOLUTION}
component-node name=cnn2.conv component=cnn2.conv input=input
component name=tdnn6.affine type=AffineComponent input-dim=80 output-dim=5
component-node name=tdnn6.affine component=tdnn6.affine input=cnn2.conv
output-node name=output input=tdnn6.affine
"""
XVECTOR = NETWORK.replace("input=input", "input=Offset(input, 1)")
WITH_IVECTOR = "input-node name=ivector dim=3" + NETWORK.replace(
    "input=tdnn6.affine", "input=Append(tdnn6.affine, ReplaceIndex(ivector, t, 0))"
)


def examples(page):
    """Each one's language, its code, and the output that the page shows right after it."""
    pattern = r"^```(sh|python)\n((?:(?!```).)*)```\n(?:\n```text\n(.*?)^```)?"
    blocks = re.findall(pattern, page.read_text(), re.M | re.S)
    runnable = [(language, NOT_RUN.sub("", code), shown) for language, code, shown in blocks]
    return [example for example in runnable if example[1].strip()]


def starts_as_shown(output, shown):
    """A line of three dots stands for any lines."""
    lines = [
        r"(.*\n)*?" if line.strip() == "..." else re.escape(line) + r" *\n" for line in shown.splitlines()
    ]
    return bool(re.match("".join(lines), output))


def run_examples(page, names):
    for language, code, shown in examples(page):
        if language == "python":
            with redirect_stdout(io.StringIO()) as printed:
                exec(code, names)
            output = printed.getvalue()
        else:
            command = ["bash", "-euo", "pipefail", "-c", code]
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            output = done.stdout.decode(errors="replace")
            assert done.returncode == 0, f"{code}\n{output}"
        assert starts_as_shown(output, shown), f"{code}\n{output}"


@pytest.fixture
def clone(thconv_on_path):
    """A checkout's folders, with `thconv` and its `python` on PATH."""
    for name in ("egs", "recipes"):
        Path(name).symlink_to(ROOT / name)
    python = Path(shutil.which("thconv")).with_name("python")
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    pytest.importorskip("soundfile")


@pytest.fixture
def users_folder(clone, thconv):
    """The files that the other pages take a reader to have."""
    thconv("init", "-", "final.mdl", stdin=WITH_IVECTOR.encode())
    thconv("init", "-", "final.raw", stdin=XVECTOR.encode())
    save("ark,scp:ivectors.ark,ivectors.scp", [("utt", np.ones(3, np.float32))])
    Path("conv.config").write_text(f"num-filters-in=1 num-filters-out=8 {CONVOLUTION}")
    model = thconv_cli.read_object("conv.config")
    plan = thconv_cli.compile_plan(model, [(0, t, 0) for t in range(3)], [(0, 1, 0)])
    thconv_cli.write_object(plan, "conv.plan")
    thconv_cli.ConditioningWeights.random(40, 16, 12, density=0.5).write("lyra/wavegru")
    write_vosk("vosk-model")
    pytest.importorskip("onnx")
    pytest.importorskip("soundfile").write("speech.wav", speech(1), RATE)
    write_vosk_speaker("vosk-model-spk")
    for seed, name in enumerate(("ann.wav", "bob.wav")):
        pytest.importorskip("soundfile").write(name, speech(1, seed=seed), RATE)
    write("wav.scp", "utt speech.wav\n")
    write("spk2utt", "speaker utt\n")
    write("ivector_extractor.conf", extraction_config("vosk-model/ivector"))


@pytest.mark.parametrize("page", FOR_NEWCOMERS, ids=lambda page: page.name)
def test_a_newcomer_can_follow(clone, page):
    assert examples(page)
    run_examples(page, {})


def test_wrong_output_is_noticed():
    assert sum(bool(shown) for *_, shown in examples(FOR_NEWCOMERS[1])) >= 4
    assert starts_as_shown("a\nb\nc \nd\n", "a\n  ...\nc\n")
    assert not starts_as_shown("a\nb\nc\n", "a\nc\n") and not starts_as_shown("a\n", "...\nb\n")


# tests/pytorch runs the example of torch.md.
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page not in FOR_NEWCOMERS and page.name != "torch.md"],
    ids=lambda page: page.name,
)
def test_the_examples_run(users_folder, rng, page):
    if page.name == "training.md":
        pytest.importorskip("torch")
    feats = rng.random((30, 40), np.float32)
    save("ark,scp:feats.ark,feats.scp", [("utt", feats)])
    layers = thconv_cli.ConditioningWeights.read("lyra/wavegru").layers
    names = {"feats": feats, "pieces": np.split(feats, 3), "ivector": np.ones(3), "names": list(layers)}
    for plural, field in (("weights", "weights"), ("biases", "bias"), ("masks", "mask")):
        names[plural] = {name: getattr(layer, field) for name, layer in layers.items()}
    run_examples(page, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_names_in_the_table_exist():
    names = set(re.findall(r"`thconv\.(\w+)", (ROOT / "docs/names.md").read_text()))
    assert len(names) > 10 and names <= {*thconv_cli.__all__, "TimeHeightConv"}
