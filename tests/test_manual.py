"""Runs the examples of the README and of docs/, page by page, and follows their links."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import thconv_cli
from tests.conftest import ROOT
from tests.features.helpers import RATE, extraction_config, speech, write, write_vosk
from tests.folder.helpers import write_vosk_speaker
from tests.tables import save

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# Lines that need a network or a GPU, or that are whole steps of CI or of benchmarking.
NOT_RUN = re.compile(r"^(git clone|pip install|bin/|egs/|\.ci/|python benchmarks/|.*--use-gpu=yes).*$", re.M)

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
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S)
    runnable = [(language, NOT_RUN.sub("", code)) for language, code in blocks]
    return [(language, code) for language, code in runnable if code.strip()]


@pytest.fixture
def users_folder(workdir, kaldi, program, monkeypatch):
    """The files that the pages take a reader to have, beside the checkout's folders, and `thconv` on PATH."""
    for name in ("egs", "recipes"):
        Path(name).symlink_to(ROOT / name)
    Path("thconv").write_text(f'#!/bin/sh\nexec "{program[0]}" -m thconv_cli "$@"\n')
    Path("thconv").chmod(0o755)
    monkeypatch.setenv("PATH", f"{workdir}:{os.environ['PATH']}")

    kaldi("nnet3-init", "-", "final.mdl", stdin=WITH_IVECTOR.encode())
    kaldi("nnet3-init", "-", "final.raw", stdin=XVECTOR.encode())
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


# tests/pytorch runs the example of torch.md.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page.name != "torch.md"], ids=lambda page: page.name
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

    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        else:
            done = subprocess.run(["bash", "-euo", "pipefail", "-c", code], capture_output=True)
            assert done.returncode == 0, f"{code}\n{done.stderr.decode(errors='replace')}"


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
