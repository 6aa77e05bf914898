"""split-scp --cmvn-of, against the programs that Kaldi's steps run."""

from pathlib import Path

import numpy as np
import pytest

from tests.network.helpers import assert_same_table
from tests.recipes.helpers import write_data

SPLIT = "split-scp", "--nj=2", "--utt2spk=data/utt2spk", "--cmvn-of=am", "data/feats.scp", "split"
FEATS, STATS = "scp:data/feats.scp", "scp:data/cmvn.scp"


@pytest.fixture
def data(workdir, rng):
    """Two speakers, whose second column varies so little that its variance needs double statistics."""
    keys = "a1", "a2", "a3", "b1"
    write_data("data", {key: rng.normal([9, 100, -3], [2, 0.05, 1], (40, 3)) for key in keys})
    Path("data/utt2spk").write_text("".join(f"{key} {key[0]}\n" for key in keys))
    Path("data/spk2utt").write_text("a a1 a2 a3\nb b1\n")
    Path("am").mkdir()


@pytest.fixture
def stats(data, kaldi):
    kaldi("compute-cmvn-stats", "--spk2utt=ark:data/spk2utt", FEATS, "ark,scp:cmvn.ark,data/cmvn.scp")


def assert_parts_hold(thconv, reference):
    thconv("copy-feats", "scp:cat split/1/feats.scp split/2/feats.scp |", "ark:ours")
    assert_same_table("ours", reference)  # Kaldi scales in float32, which leaves 3e-4 in the second column


@pytest.mark.parametrize(
    "options", ["", "--norm-means=false --norm-vars=false", "--norm_vars=true", "--norm-vars --skip-dims=0:2"]
)
def test_by_speaker(thconv, kaldi, stats, options):
    Path("am/cmvn_opts").write_text(options + "\n")
    kaldi("apply-cmvn", *options.split(), "--utt2spk=ark:data/utt2spk", STATS, FEATS, "ark:theirs")
    thconv(*SPLIT)
    assert_parts_hold(thconv, "theirs")


def test_online_with_a_speaker_in_two_parts(thconv, kaldi, data):
    Path("online.conf").write_text("--cmn-window=70\n--speaker-frames=60\n--global-frames=20\n")
    Path("am/cmvn_opts").write_text("--config=online.conf\n")
    Path("am/online_cmvn").touch()
    kaldi("compute-cmvn-stats", FEATS, "am/global_cmvn.stats")
    options = "--config=online.conf", "--spk2utt=ark:data/spk2utt"
    kaldi("apply-cmvn-online", *options, "am/global_cmvn.stats", FEATS, "ark:theirs")
    thconv(*SPLIT)
    assert_parts_hold(thconv, "theirs")


def test_a_speaker_without_statistics_is_skipped(thconv, data):
    Path("am/cmvn_opts").touch()
    write_data("data", {"a": np.ones((2, 4))}, "cmvn")
    assert "Skipping b1" in thconv(*SPLIT).stderr
    assert "no statistics for b" in thconv(*SPLIT, "--strict", status=1).error


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("cmvn_opts", "", "3 columns, but the CMVN statistics 4"),
        ("cmvn_opts", "--norm-mean=false", "did you mean --norm-means"),
        ("cmvn_opts", "--config=touch${IFS}ran|", "there is no file"),
        ("online_cmvn", "", "global_cmvn.stats is not there"),
        ("final.mat", "", "transformed features"),
    ],
)
def test_what_cannot_be_applied_is_refused(thconv, data, name, text, cause):
    Path("am/cmvn_opts").touch()
    Path("am", name).write_text(text)
    write_data("data", {"a": np.ones((2, 5))}, "cmvn")
    assert cause in thconv(*SPLIT, status=1).error
    assert not Path("ran").exists() and not Path("split/num_jobs").exists()
