"""Speaker folders: one vector for a recording."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.features.helpers import RATE, speech, write
from tests.network.helpers import assert_close, assert_same_table, entries
from thconv_cli import ThconvError, read_model_folder
from thconv_cli.features.cmvn import less_sliding_mean
from thconv_cli.features.vad import VadOptions, voiced

from .helpers import VAD, with_pauses, write_vosk_speaker, write_xvector

SLIDING = "apply-cmvn-sliding", "--norm-vars=false", "--center=true", "--cmn-window=300"


@pytest.fixture(autouse=True)
def talks(workdir, soundfile):
    samples = {"long": with_pauses(), "short": speech(0.6), "quiet": np.zeros(RATE, np.int16)}
    for key, values in samples.items():
        soundfile.write(f"{key}.wav", values, RATE)
    write("wav.scp", "".join(f"{key} {key}.wav\n" for key in samples))
    write_xvector("xvector")
    write_vosk_speaker("speaker")
    return samples


@pytest.fixture
def kaldis_vad(kaldi):
    kaldi("compute-mfcc-feats", "--config=xvector/mfcc.conf", "scp:wav.scp", "ark:raw")
    kaldi("compute-vad", *VAD.split(), "ark:raw", "ark:vad")


def test_an_xvector_folder_gives_what_kaldis_recipe_does(kaldis_vad, kaldi, thconv, talks):
    kaldi(*SLIDING, "ark:raw", "ark:centred")
    kaldi("select-voiced-frames", "ark:centred", "ark:vad", "ark:speech")
    kaldi("nnet3-copy", "--nnet-config=xvector/extract.config", "xvector/final.raw", "net")
    kaldi(
        "nnet3-xvector-compute", "--min-chunk-size=25", "--chunk-size=200", "net", "ark:speech", "ark:theirs"
    )
    log = thconv("compute-audio", "xvector", "scp:wav.scp", "ark:ours").stderr
    assert_same_table("ours", "theirs", "vector")
    assert (
        "quiet in scp:wav.scp: it has too little speech" in log and "Done 2 utterances, failed for 1" in log
    )
    assert_close(read_model_folder("xvector").features(talks["long"], RATE), dict(entries("speech"))["long"])


def test_vosks_drops_silence_first_and_transforms_the_vector(kaldis_vad, kaldi, thconv):
    kaldi("select-voiced-frames", "ark:raw", "ark:vad", "ark:speech")
    kaldi(*SLIDING, "ark:speech", "ark:centred")
    kaldi("nnet3-xvector-compute", "--min-chunk-size=50", "speaker/final.ext.raw", "ark:centred", "ark:x")
    kaldi("ivector-subtract-global-mean", "speaker/mean.vec", "ark:x", "ark:less")
    kaldi("transform-vec", "speaker/transform.mat", "ark:less", "ark:turned")
    kaldi("ivector-normalize-length", "ark:turned", "ark:theirs")
    thconv("compute-audio", "speaker", "scp:wav.scp", "ark:ours")
    assert_same_table("ours", "theirs", "vector")


@pytest.mark.parametrize("folder", ["xvector", "speaker"])
def test_python_gives_what_the_command_does(thconv, talks, folder):
    thconv("compute-audio", folder, "scp:wav.scp", "ark:out")
    model = read_model_folder(folder)
    for key, vector in entries("out", "vector"):
        assert_close(model.compute(talks[key], RATE), vector, 1e-5)
    for samples in (talks["quiet"], speech(0.01), speech(0.4 if folder == "speaker" else 0)):
        with pytest.raises(ThconvError, match="too little speech"):
            model.compute(samples, RATE)
    with pytest.raises(ThconvError, match="no stream"):
        model.stream(RATE)
    facts = json.loads(thconv("inspect", "--json", folder).stdout)
    assert facts["folder"]["embedding"]["vad"]["vad_frames_context"] == 2 and not facts["warnings"]
    assert "by energy" in thconv("inspect", folder).stdout.decode()


def test_a_download_runs_from_its_top_and_from_its_networks_folder(thconv):
    write_xvector("download/exp/xvector_nnet_1a", "download/conf")
    thconv("compute-audio", "xvector", "long.wav", "ark:expected")
    for folder in ("download", "download/exp/xvector_nnet_1a"):
        thconv("compute-audio", folder, "long.wav", "ark:out")
        assert_same_table("out", "expected", "vector", tolerance=0)
    write_xvector("download/exp/other")
    assert (
        "give download/exp/other or"
        in thconv("compute-audio", "download", "long.wav", "ark:out", status=1).error
    )


@pytest.mark.parametrize(
    "name, option",
    [
        ("vad.conf", "--vad-config=kept"),
        ("mfcc.conf", "--mfcc-config=kept"),
        ("max_chunk_size", "--chunk-size=200"),
        ("extract.config", "--output-node=embedding"),
    ],
)
def test_what_it_lacks_is_asked_for(thconv, name, option):
    thconv("compute-audio", "xvector", "long.wav", "ark:expected")
    Path("xvector", name).rename("kept")
    assert (
        option.partition("=")[0] in thconv("compute-audio", "xvector", "long.wav", "ark:out", status=1).error
    )
    thconv("compute-audio", option, "xvector", "long.wav", "ark:out")
    assert_same_table("out", "expected", "vector", tolerance=0)


@pytest.mark.parametrize("line", ["", "component name=a type=FixedAffineComponent matrix='touch ran|'"])
def test_extract_config_only_names_a_node(thconv, line):
    write("xvector/extract.config", line)
    assert "extract.config" in thconv("compute-audio", "xvector", "long.wav", "ark:out", status=1).error


@given(st.lists(st.integers(0, 20), min_size=1, max_size=30), st.integers(0, 4), st.integers(1, 12))
def test_the_vad_and_the_sliding_mean_follow_their_definitions(energies, reach, window):
    x = np.array(energies, np.float32)
    loud = x > 2 + 0.5 * np.mean(energies)
    near = [loud[max(0, t - reach) : t + reach + 1] for t in range(len(x))]
    assert voiced(x, VadOptions(2, 0.5, reach, 0.5)).tolist() == [one.mean() >= 0.5 for one in near]
    starts = [max(0, min(t - window // 2, len(x) - window)) for t in range(len(x))]
    means = [x[start : start + window].mean() for start in starts]
    np.testing.assert_allclose(less_sliding_mean(x[:, None], window)[:, 0], x - means, atol=1e-5)
