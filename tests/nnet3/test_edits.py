"""`thconv copy`'s changes and `thconv sum` give the models that Kaldi's programs give."""

from pathlib import Path

import numpy as np
import pytest

from tests.network.helpers import SMALL_MODEL, as_acoustic_model
from thconv_cli import init_network, read_object, write_object

from .helpers import NETWORK, TRANSITIONS, assert_same_model, with_statistics


@pytest.fixture
def models(workdir, rng):
    """a.raw and b.raw, as if trained, and new.raw with no statistics."""
    Path("config").write_text(NETWORK)
    for seed, name in enumerate(("a.raw", "b.raw")):
        write_object(with_statistics(init_network("config", seed).nnet, rng), name)
    write_object(init_network("config", 2).nnet, "new.raw")
    Path("move").write_text("output-node name=output input=Offset(tdnn.relu, 4)\n")
    Path("edits").write_bytes(
        b"# freeze\n\n set-learning-rate-factor name='tdnn*' learning-rate-factor=0 # all of it\n"
    )


CHANGES = [
    ["--edits=rename-node old-name=tdnn.batchnorm new-name=norm;rename-node old-name=cut new-name=state"],
    ["--edits=remove-output-nodes name=output; rename-node old-name=output-xent new-name=output;"],
    ["--edits=remove-output-nodes name=*-xent; remove-orphans"],
    ["--edits=remove-orphan-nodes remove-orphan-inputs=true"],
    ["--edits=remove-orphan-components"],
    ["--edits=set-learning-rate name=*.affine learning-rate=0.02"],
    ["--edits=set-learning-rate-factor learning-rate-factor=0.25; set-learning-rate name=g* learning-rate=1"],
    ["--edits=set-learning-rate-factor learning-rate-factor=1"],
    ["--edits=set-dropout-proportion proportion=0.3; set-dropout-proportion name=?ask proportion=0"],
    ["--edits=convert-to-fixed-affine", "--scale=2"],
    ["--edits=set-learning-rate learning-rate=3", "--edits-config=edits", "--learning-rate=0.5"],
    ["--learning-rate=0.5", "--edits-config=edits"],
    ["--edits=remove-orphans", "--nnet-config=move"],
    ["--scale=0.9"],
    ["--scale=-1"],
    ["--scale=0"],
]


@pytest.mark.parametrize("options", CHANGES, ids=" ".join)
def test_a_change_is_nnet3_copys(kaldi, thconv, models, options):
    kaldi("nnet3-copy", *options, "a.raw", "theirs")
    thconv("copy", *options, "a.raw", "ours")
    assert_same_model("ours", "theirs")


@pytest.mark.parametrize("option", ["--nnet-config=move", "--edits=convert-to-fixed-affine", "--raw"])
def test_an_acoustic_model_is_changed_as_by_nnet3_am_copy(kaldi, thconv, models, option):
    raw = thconv("copy", "--binary=false", "--edits=remove-orphans remove-orphan-inputs=true", "a.raw", "-")
    text = raw.stdout.decode().replace("<TestMode> F <Count>", "<TestMode> T <Count>")
    Path("a.mdl").write_text(f"{TRANSITIONS}{text} <LeftContext> 2 <RightContext> 1 <Priors> [ 0.2 0.3 0.5 ]")
    kaldi("nnet3-am-copy", option, "--scale=0.5", "a.mdl", "theirs")
    thconv("copy", option, "--scale=0.5", "a.mdl", "ours")
    assert_same_model("ours", "theirs")
    assert np.array_equal(read_object("ours").priors, read_object("theirs").priors)


def test_edits_as_saved_on_windows(thconv, models):
    saved = Path("edits").read_text().replace("\n", "\r\n").encode("utf-8-sig")
    clean = thconv("copy", "--edits-config=edits", "a.raw", "-").stdout
    assert thconv("copy", "--edits-config=-", "a.raw", "-", stdin=saved).stdout == clean


def test_prepare_for_test_only_sets_test_modes(kaldi, thconv, models):
    thconv("copy", "--prepare-for-test", "a.raw", "ours")
    kaldi("nnet3-copy", "--batchnorm-test-mode", "ours", "read")
    assert_same_model("ours", "read")
    before, after = read_object("a.raw").components, read_object("ours").components
    changed = [
        name
        for name in before
        if list(map(str, before[name].fields.values())) != list(map(str, after[name].fields.values()))
    ]
    assert changed == ["tdnn.batchnorm", "tdnn.dropout", "mask", "drop", "time"]
    assert all(after[name]["TestMode"] for name in changed)
    thconv("copy", "--learning-rate=1", "ours", "trainable")
    kaldi("nnet3-copy", "--learning-rate=1", "ours", "theirs")
    assert_same_model("trainable", "theirs")


BAD_EDITS = {
    "apply-svd name=* bottleneck-dim=2": "does not have the edit apply-svd",
    "reduce-rank name=* rank=2": "does not have the edit reduce-rank",
    "remove-orphan": "did you mean remove-orphans?",
    "remove-orphans name=x": "cannot have the key 'name'",
    "remove-output-nodes name=*": "name: * would remove every output",
    "remove-output-nodes": "lacks name=",
    "rename-node old-name=ldaa new-name=b": "old-name: there is no node called ldaa; did you mean lda?",
    "rename-node old-name=lda new-name=output": "new-name: there is a node called output already",
    "rename-node old-name=lda new-name=a(b)": "new-name: expected a letter",
    "set-learning-rate learning-rate=fast": "learning-rate: expected a number, found 'fast'",
    "set-dropout-proportion proportion=1.5": "proportion: the value is 1.5, but must be from 0 to 1",
}


@pytest.mark.parametrize("edit", BAD_EDITS)
def test_a_bad_edit_is_named_and_leaves_no_file(thconv, models, edit):
    Path("edits").write_text(f"# first\n{edit}\n")
    for option, place in (
        ("--edits-config=edits", "edits, line 2: "),
        (f"--edits=;{edit}", "--edits, line 2: "),
    ):
        error = thconv("copy", option, "a.raw", "out", status=1).error
        assert place in error and BAD_EDITS[edit] in error and not Path("out").exists()


def test_an_acoustic_model_needs_its_output_unless_it_is_written_raw(thconv, workdir):
    Path("a.mdl").write_text(as_acoustic_model(SMALL_MODEL, "1"))
    edit = "--edits=rename-node old-name=output new-name=old"
    assert "give --raw" in thconv("copy", edit, "a.mdl", "out", status=1).error
    thconv("copy", edit, "--raw", "a.mdl", "out")


@pytest.mark.parametrize("names", [("a.raw", "b.raw", "new.raw"), ("new.raw", "b.raw", "a.raw")])
def test_a_sum_is_nnet3_averages(kaldi, thconv, models, names):
    kaldi("nnet3-average", "--weights=0.2:0.3:0.5", *names, "theirs")
    thconv("sum", "--scales=0.2,0.3,0.5", *names, "ours")
    assert_same_model("ours", "theirs")


def test_sums_of_every_type_of_component(shared, kaldi, thconv, workdir):
    for path in sorted(shared.glob("conformance/recurrent/*/*.raw")):
        kaldi("nnet3-copy", "--scale=3", path, "thrice")
        kaldi("nnet3-average", "--weights=0.25:0.75", path, "thrice", "theirs")
        thconv("sum", "--scales=0.25,0.75", path, "thrice", "ours")
        kaldi("nnet3-copy", "ours", "read")
        assert_same_model("read", "theirs")


def test_adding_a_network_of_scale_0_changes_no_bit(thconv, models):
    thconv("copy", "--scale=0", "b.raw", "zero")
    thconv("sum", "--scales=1,5", "a.raw", "zero", "same")
    assert Path("same").read_bytes() == Path("a.raw").read_bytes()


def test_the_sum_of_an_acoustic_model_is_one(thconv, workdir):
    Path("a.mdl").write_text(f"{TRANSITIONS}{SMALL_MODEL} <LeftContext> 1 <RightContext> 2 <Priors> [ 0.5 ]")
    result = thconv("sum", "--scales=1,2", "a.mdl", "-", "out", stdin=SMALL_MODEL.encode())
    assert read_object("out").priors == [0.5] and read_object("out").components["tdnn"].bias == [1.5]
    assert "Sum of squares is 272.25 over 5 elements" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ("Offset(lda, 1)", "Offset(lda, 2)", "in node tdnn.affine: a.raw has 'component-node"),
        ("RectifiedLinear", "Tanh", "type of component tdnn.relu: a.raw has RectifiedLinearComponent, but"),
        (
            "input-dim=4 output-dim=3",
            "input-dim=4 output-dim=5",
            "has the shape (3, 4), but c.raw has the shape",
        ),
        (
            "block-dim=4",
            "block-dim=2",
            "<BlockDim> of component tdnn.batchnorm: a.raw has 4, but c.raw has 2",
        ),
        ("time-offsets=0", "time-offsets=-1", "<TimeOffsets> of component gates"),
        (
            "input=spare\n",
            "input=spare\ncomponent name=z type=TanhComponent dim=1",
            "has none, but c.raw has z",
        ),
    ],
)
def test_networks_that_differ_are_refused_with_the_difference(thconv, models, old, new, difference):
    thconv("init", "-", "c.raw", stdin=NETWORK.replace(old, new).encode())
    assert difference in thconv("sum", "a.raw", "c.raw", "out", status=1).error and not Path("out").exists()
