"""Features, i-vectors and whole folders, against what real Kaldi gave and gives."""

import json
from pathlib import Path

import pytest

from tests.network.helpers import assert_same_table

from .helpers import MFCC, extraction_config, speech, write, write_vosk

NUM_CASES = 15


@pytest.mark.parametrize("number", range(NUM_CASES))
def test_shared_cases(shared, thconv, monkeypatch, tmp_path, number):
    monkeypatch.chdir(shared / "conformance/audio")
    cases = json.loads(Path("cases.json").read_text())
    assert len(cases) == NUM_CASES
    case = cases[number]
    if case["program"] == "folder":
        command = "compute-audio", "--dither=0", "--looped=false", case["folder"], f"scp:{case['wav_scp']}"
    else:
        command = case["program"].replace("ivector-extract-online2", "extract-ivectors"), *case["args"]
    thconv(*command, f"ark:{tmp_path}/out")
    assert_same_table(tmp_path / "out", case["expected"], tolerance=case["tolerance"])


@pytest.mark.parametrize(
    "options",
    [
        "mfcc --snip-edges=false --subtract-mean --raw-energy=false --window-type=blackman",
        "mfcc --htk-compat --energy-floor=1e9 --remove-dc-offset=false --preemphasis-coefficient=0",
        "fbank --use-power=false --use-log-fbank=false --frame-length=10 --frame-shift=15 --num-mel-bins=9",
        "fbank --use-energy --htk-compat --low-freq=100 --high-freq=-300 --min-duration=1",
    ],
)
def test_features(recordings, kaldi, thconv, options):
    kind, *options = options.split()
    command = f"compute-{kind}-feats", "--dither=0", "--sample-frequency=8000", *options
    kaldi(*command, "--write-utt2dur=ark,t:their_dur", "scp:wav.scp", "ark:theirs")
    thconv(*command, "--write-utt2dur=ark,t:our_dur", "scp:wav.scp", "ark:ours")
    assert_same_table("ours", "theirs", tolerance=1e-4)
    assert Path("our_dur").read_text().split() == Path("their_dur").read_text().split()


@pytest.mark.parametrize("rate", [6000, 11025, 44100, 48000])
def test_resampling(workdir, soundfile, kaldi, thconv, rate):
    soundfile.write("a.wav", speech(0.731, rate), rate)
    write("mfcc.conf", f"{MFCC}--allow-downsample\n--allow-upsample\n--high-freq=2900\n")
    command = "compute-mfcc-feats", "--config=mfcc.conf", "scp:echo a a.wav |"
    kaldi(*command, "ark:theirs")
    thconv(*command, "ark:ours")
    assert_same_table("ours", "theirs", tolerance=1e-4)


def test_segments(recordings, kaldi, thconv):
    write("segments", "a1 a 0.1 0.63\nshort a 1 1.05\nc1 c 2.00006 -1\nover c 6 7.4\nfar c 6 9\nno x 0 1\n")
    command = "compute-mfcc-feats", "--config=vosk/conf/mfcc.conf"
    kaldi(*command, "ark:extract-segments scp:wav.scp segments ark:- |", "ark:theirs")
    log = thconv(*command, "--segments=segments", "scp:wav.scp", "ark:ours").stderr
    assert_same_table("ours", "theirs", tolerance=1e-4)
    assert "Done 3 utterances, failed for 3" in log


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--repeat --ivector-period=3 --max-remembered-frames=30",
        "--online-cmvn-iextractor --max-count=2 --num-gselect=2 --min-post=0.3",
        "--frame-weights-rspecifier=ark:weights --length-tolerance=2",
    ],
)
def test_ivectors(recordings, kaldi, thconv, rng, options):
    kaldi("compute-mfcc-feats", "--config=vosk/conf/mfcc.conf", "scp:wav.scp", "ark:feats")
    write("conf", extraction_config("vosk/ivector"))
    lengths = {"a": 128, "b": 37, "c": 698}
    write("weights", "".join(f"{k} [ {' '.join(map(str, rng.random(n)))} ]\n" for k, n in lengths.items()))
    args = "--config=conf", *options.split(), "ark:spk2utt", "ark:feats"
    kaldi("ivector-extract-online2", *args, "ark:theirs")
    thconv("extract-ivectors", *args, "ark:ours")
    assert_same_table("ours", "theirs")


@pytest.mark.parametrize("pitch", [False, True])
@pytest.mark.parametrize("cmvn", [False, True])
def test_a_folder_gives_what_kaldis_programs_do_in_turn(recordings, kaldi, thconv, pitch, cmvn):
    write_vosk("model", pitch, cmvn)
    write("conf", extraction_config("model/ivector") + "--max-count=100\n")
    kaldi("compute-mfcc-feats", "--config=model/conf/mfcc.conf", "scp:wav.scp", feats := "ark:mfcc")
    kaldi("ivector-extract-online2", "--config=conf", "ark:spk2utt", feats, "ark:ivectors")
    if pitch:
        kaldi(
            "compute-and-process-kaldi-pitch-feats", "--config=model/conf/pitch.conf", "scp:wav.scp", "ark:f0"
        )
        kaldi("paste-feats", "--length-tolerance=2", feats, "ark:f0", feats := "ark:both")
    if cmvn:
        speakers = "--spk2utt=ark:spk2utt"
        kaldi("apply-cmvn-online", speakers, "model/am/global_cmvn.stats", feats, feats := "ark:normal")
    online = "--online-ivectors=ark:ivectors", "--online-ivector-period=10", "--frame-subsampling-factor=3"
    kaldi("nnet3-compute", *online, "model/am/final.mdl", feats, "ark:theirs")
    thconv("compute-audio", "--looped=false", "--spk2utt=ark:spk2utt", "model", "scp:wav.scp", "ark:ours")
    assert_same_table("ours", "theirs")
