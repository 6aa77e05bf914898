"""The layouts of model folders, and what is said of those that lack something."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.features.helpers import (
    CEPS,
    MFCC,
    RATE,
    extraction_config,
    network,
    speech,
    write,
    write_extractor,
    write_online,
    write_vosk,
)
from tests.network.helpers import as_acoustic_model, assert_close, assert_same_table, entries
from thconv_cli import ThconvError, read_model_folder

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
        (["exp/final.mdl"], ["is a file", "give its folder, exp"]),
        (["vosk/am/final.mdl"], ["give its folder, vosk"]),
        (["vosk/am"], ["did you mean vosk?"]),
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
    assert all(
        word in text for word in ("Vosk", "3, from vosk/conf/model.conf", "8000 Hz", "6 Gaussians", "tanh")
    )
    assert json.loads(thconv("inspect", "--json", "vosk").stdout)["folder"]["layout"] == "vosk"
    assert "--mfcc-config" in thconv("inspect", "exp").stdout.decode()


def flat_extractor(folder):
    write(f"{folder}/final.mdl", network(CEPS))
    write(f"{folder}/mfcc.conf", f"--sample-frequency={RATE}\n")  # that of a GMM
    write(f"{folder}/mfcc_hires.conf", MFCC)
    write_extractor(folder)


def active_grammar(folder):
    flat_extractor(folder)
    write(f"{folder}/ivector_extractor.conf", extraction_config("exp/old") + "--max-count=100\n")


def zamia(folder):
    write(f"{folder}/model/final.mdl", network(CEPS))
    write(f"{folder}/model/cmvn_opts", "--norm-means=false --norm-vars=false\n")
    write(f"{folder}/conf/mfcc.conf", f"--sample-frequency={RATE}\n")
    write(f"{folder}/conf/mfcc_hires.conf", MFCC)
    write_extractor(f"{folder}/extractor")
    Path(folder, "extractor/online_cmvn.conf").rename(f"{folder}/conf/online_cmvn.conf")


def chain2(folder):
    flat_extractor(folder)
    write(f"{folder}/init/info.txt", "langs default\nframe_subsampling_factor 4\n")


def old_vosk(folder):
    write(f"{folder}/final.mdl", network(CEPS))
    write(f"{folder}/mfcc.conf", MFCC)
    write(f"{folder}/frame_subsampling_factor", "3\n")
    write_extractor(f"{folder}/ivector")


def vosk_with_leftovers(folder):
    write_vosk(folder)
    write(f"{folder}/conf/online.conf", "--mfcc-config=/gone\n--frame-subsampling-factor=1\n")
    write(f"{folder}/am/frame_subsampling_factor", "2\n")
    write(f"{folder}/conf/model.conf", "--frame-subsampling-factor=3\n--frames-per-chunk=51\n")
    Path(folder, "conf/mfcc.conf").rename(f"{folder}/conf/mfcc_hires.conf")
    write(f"{folder}/conf/mfcc.conf", f"--sample-frequency={RATE}\n")


@pytest.mark.parametrize(
    "make, layout, factor, max_count, chunks",
    [
        (write_online, "online", 3, 100, ["--looped"]),
        (active_grammar, "active-grammar", 3, 100, ["--looped"]),
        (zamia, "zamia", 1, 0, ["--looped"]),
        (chain2, "chain2", 4, 0, []),
        (old_vosk, "vosk", 3, 100, ["--looped"]),
        (vosk_with_leftovers, "vosk", 3, 100, ["--looped", "--frames-per-chunk=51"]),
    ],
)
def test_each_layout_runs_as_its_program_does(recordings, thconv, make, layout, factor, max_count, chunks):
    make("folder")
    write("conf", extraction_config("vosk/ivector") + f"--max-count={max_count}\n")
    thconv("compute-mfcc-feats", "--config=vosk/conf/mfcc.conf", "scp:wav.scp", "ark:feats")
    thconv("extract-ivectors", "--config=conf", "ark:spk2utt", "ark:feats", "ark:ivectors")
    online = (
        "--online-ivectors=ark:ivectors",
        "--online-ivector-period=10",
        f"--frame-subsampling-factor={factor}",
    )
    thconv("compute", *online, *chunks, "vosk/am/final.mdl", "ark:feats", "ark:expected")
    thconv("compute-audio", "folder", *AUDIO, "ark:out")
    assert_same_table("out", "expected", tolerance=1e-5)
    facts = json.loads(thconv("inspect", "--json", "folder").stdout)["folder"]
    assert (facts["layout"], facts["chunks"]["looped"]) == (layout, bool(chunks))
    assert facts["origins"]["features"] == f"from {facts['features']['config']}"


def test_a_chain_model_is_not_taken_to_give_every_frame(plain, thconv):
    Path("exp/frame_subsampling_factor").unlink()
    chain = as_acoustic_model(network(CEPS), "").replace("</Topology>", "</Topology> <Tuples> 0 </Tuples>")
    write("exp/final.mdl", chain)
    job = "compute-audio", *plain, "exp", "a.wav", "ark:out"
    assert "--frame-subsampling-factor=3" in thconv(*job, status=1).error
    thconv(*job, "--frame-subsampling-factor=1")
    with pytest.raises(ThconvError, match="frame_subsampling_factor=3"):
        read_model_folder("exp", mfcc_config="mfcc.conf", extractor_dir="extractor")


def test_a_recurrent_network_keeps_its_state_or_asks_for_context(plain, thconv):
    job = "compute-audio", *plain, "exp", "a.wav"
    write("exp/final.mdl", network(CEPS, recurrent=True))
    thconv(*job, "--looped", "ark:expected")
    thconv(*job, "ark:out")
    assert_same_table("out", "expected", tolerance=0)
    assert "not looped, since extra context" in thconv(*job, "--extra-left-context=9", "ark:out").stderr
    write("exp/final.mdl", network(CEPS, recurrent=True).replace("Offset(tanh, -3))", "Offset(tanh, 3))", 1))
    assert "--extra-right-context=50" in thconv(*job, "ark:out", status=1).error
    thconv(*job, "--looped=false", "ark:out")


def test_a_looped_run_resamples_as_kaldis_online_programs_do(recordings, kaldi, soundfile):
    soundfile.write("fast.wav", samples := speech(1, 16000), 16000)
    write("vosk/conf/mfcc.conf", MFCC + "--allow-downsample=true\n")
    kaldi(
        "online2-wav-dump-features",
        "--mfcc-config=vosk/conf/mfcc.conf",
        "ark:echo u u|",
        "scp:echo u fast.wav|",
        "ark:online",
    )
    kaldi("compute-mfcc-feats", "--config=vosk/conf/mfcc.conf", "scp:echo u fast.wav|", "ark:offline")
    model = read_model_folder("vosk")
    assert_close(model.features(samples, 16000), entries("online")[0][1], 5e-5)
    assert_close(model.features(samples, 16000, looped=False), entries("offline")[0][1], 5e-5)


def test_the_features_config_has_all_options_of_their_program(recordings, thconv, soundfile):
    soundfile.write("two.wav", np.stack([recordings["a"] // 9, recordings["a"]], 1), RATE)
    write("vosk/conf/mfcc.conf", MFCC + "--channel=1\n--subtract-mean=true\n--min-duration=0.5\n")
    thconv("compute-mfcc-feats", "--config=vosk/conf/mfcc.conf", "two.wav", "ark:feats")
    model = read_model_folder("vosk")
    assert_close(model.features(recordings["a"], RATE), entries("feats")[0][1], 1e-5)
    thconv("compute-audio", "vosk", "two.wav", "ark:out")
    assert_close(entries("out")[0][1], model.compute(recordings["a"], RATE), 1e-5)
    assert "too short" in thconv("compute-audio", "--channel=0", "vosk", "b.wav", "ark:out", status=1).stderr


@pytest.mark.parametrize(
    "folder, name, text, words",
    [
        (
            "vosk",
            "conf/model.conf",
            "--frame-subsampling-facter=3",
            "did you mean --frame-subsampling-factor",
        ),
        ("vosk", "conf/model.conf", "--frames-per-chunk=0", "line 1, --frames-per-chunk: expected"),
        ("online", "conf/online.conf", "--cmvn-conf=x", "did you mean --cmvn-config"),
        ("online", "frame_subsampling_factor", "3 1", "expected a whole number"),
        ("online", "final.ie.id", "other", "another extractor"),
    ],
)
def test_a_wrong_setting_is_named(recordings, thconv, folder, name, text, words):
    write_online("online")
    write("online/ivector_extractor/final.ie.id", "one\n")
    write(f"{folder}/{name}", text)
    error = thconv("compute-audio", folder, "a.wav", "ark:out", status=1).error
    assert name in error and words in error


@pytest.mark.parametrize(
    "name", ["ivector/final.ie", "ivector/final.dubm", "ivector/final.mat", "am/final.mdl"]
)
def test_a_part_that_holds_nan_is_named(recordings, thconv, name):
    text = (path := Path("vosk", name)).read_text()
    number = list(re.finditer(r"-?\d\.\d+(e-\d+)?", text))[12]
    path.write_text(f"{text[: number.start()]}nan{text[number.end() :]}")
    error = thconv("compute-audio", "vosk", "a.wav", "ark:out", status=1).error
    assert name in error and "NaN" in error


def test_a_bad_value_is_blamed_on_its_line_or_on_its_keyword(recordings):
    with pytest.raises(ThconvError, match=r"^dither= is -1"):
        read_model_folder("vosk", dither=-1)
    write("vosk/conf/mfcc.conf", MFCC + "--low-freq=-5")
    with pytest.raises(ThconvError, match=r"mfcc.conf, line 4: --low-freq is -5"):
        read_model_folder("vosk")


def test_cmvn_by_speaker_has_no_stream(plain):
    write("exp/cmvn_opts", "")
    model = read_model_folder("exp", mfcc_config="mfcc.conf", extractor_dir="extractor")
    with pytest.raises(ThconvError, match=r"^exp normalizes by a speaker.*global_cmvn_stats="):
        model.stream(RATE)
