"""The layouts of model folders, and what is said of those that lack something."""

import json
import shutil
from pathlib import Path

import pytest

from tests.features.helpers import CEPS, MFCC, network, write, write_extractor, write_online
from tests.network.helpers import assert_same_table

AUDIO = "--spk2utt=ark:spk2utt", "scp:wav.scp"


@pytest.fixture
def plain(recordings):
    write("exp/final.mdl", network(CEPS))
    write("exp/frame_subsampling_factor", "3\n")
    write("exp/cmvn_opts", "--norm-means=false --norm-vars=false\n")
    write("mfcc.conf", MFCC)
    write_extractor("extractor")
    Path("extractor/splice.conf").unlink()
    write("extractor/splice_opts", "--left-context=1 --right-context=1\n")
    return "--mfcc-config=mfcc.conf", "--extractor-dir=extractor"


def test_three_layouts_of_one_model_agree(plain, thconv):
    write_online("my online")
    log = thconv("compute-audio", "vosk", *AUDIO, "ark:expected").stderr
    assert all(word in log for word in ("Vosk", "mfcc.conf", "ivector", "factor: 3"))
    for folder in (["my online"], [*plain, "exp"]):
        thconv("compute-audio", *folder, *AUDIO, "ark:out")
        assert_same_table("out", "expected", tolerance=1e-6)


def test_the_folders_own_files_win_over_those_that_its_paths_name(recordings, thconv, workdir):
    write_online("first", workdir / "first")
    thconv("compute-audio", "first", *AUDIO, "ark:expected")
    shutil.copytree("first", "copy")
    write("first/conf/mfcc.conf", MFCC + "--low-freq=500\n")
    thconv("compute-audio", "copy", *AUDIO, "ark:out")
    assert_same_table("out", "expected", tolerance=0)


def test_configs_as_windows_saves_them(recordings, thconv):
    write_online("online")
    thconv("compute-audio", "online", *AUDIO, "ark:expected")
    for path in [*Path("online").glob("*/*.conf"), Path("online/frame_subsampling_factor")]:
        path.write_text(path.read_text().rstrip().replace("\n", " \n\n"), "utf-8-sig", newline="\r\n")
    thconv("compute-audio", "online", *AUDIO, "ark:out")
    assert_same_table("out", "expected", tolerance=0)


def test_cmvn_by_speaker_is_kaldis(plain, kaldi, thconv):
    write("exp/cmvn_opts", "--norm-vars=true\n")
    write("utt2spk", "a one\nb one\nc two\n")
    write("ivectors", "a [ 1 2 3 ]\nb [ 0 1 0 ]\nc [ 2 0 1 ]\n")
    kaldi("compute-mfcc-feats", "--config=mfcc.conf", "scp:wav.scp", "ark:feats")
    kaldi("compute-cmvn-stats", AUDIO[0], "ark:feats", "ark:stats")
    feats = "ark:apply-cmvn --norm-vars --utt2spk=ark:utt2spk ark:stats ark:feats ark:- |"
    options = "--ivectors=ark:ivectors", "--frame-subsampling-factor=2"
    kaldi("nnet3-compute", *options, "exp/final.mdl", feats, "ark:theirs")
    thconv("compute-audio", plain[0], *options, "exp", *AUDIO, "ark:ours")
    assert_same_table("ours", "theirs")


@pytest.mark.parametrize(
    "args, words",
    [
        (["exp"], ["--mfcc-config", "--extractor-dir"]),
        (["--mfcc-config=mfcc.conf", "exp"], ["lacks the i-vector extractor"]),
        (["--extractor-dir=exp", "vosk"], ["exp lacks final.mat"]),
        (["--mfcc-config=/dev/null", "vosk"], ["13 columns", "takes 5"]),
        (["--mfcc-config=exp/cmvn_opts", "vosk"], ["line 1, --norm-means", "no such option"]),
        (["."], ["no model folder", "did you mean exp"]),
        (["exp/final.mdl"], ["is a file"]),
        (["absent"], ["does not exist"]),
    ],
)
def test_what_is_missing_is_named(plain, thconv, args, words):
    error = thconv("compute-audio", *args, "a.wav", "ark:out", status=1).error
    assert all(word in error for word in words) and not Path("out").exists()


@pytest.mark.parametrize("name", ["final.ie", "final.dubm", "final.mat", "global_cmvn.stats"])
def test_a_cut_file_of_the_extractor_is_named(recordings, thconv, name):
    path = Path("vosk/ivector", name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert name in thconv("compute-audio", "vosk", "a.wav", "ark:out", status=1).error


def test_inspect_describes_a_folder(plain, thconv):
    text = thconv("inspect", "vosk").stdout.decode()
    assert all(word in text for word in ("Vosk", "8000 Hz", "6 Gaussians", "tanh"))
    assert json.loads(thconv("inspect", "--json", "vosk").stdout)["folder"]["layout"] == "vosk"
    assert "--mfcc-config" in thconv("inspect", "exp").stdout.decode()
