"""The stand-in for online2-wav-nnet3-latgen-faster, beside the real program. Dither is off in both."""

import gzip
import shutil
import wave
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from tests.features.helpers import (
    CEPS,
    IVECTOR_DIM,
    MFCC,
    RATE,
    extraction_config,
    speech,
    write,
    write_extractor,
)

from .helpers import assert_did_the_work, assert_handed_over, assert_same_text, keys_of, script
from .small_system import NUM_PDFS

ONLINE2 = "online2-wav-nnet3-latgen-faster"
START = (ONLINE2, "--config=conf/online.conf", "--lattice-beam=0.01", "--acoustic-scale=1")
TABLES = ("HCLG.fst", "ark:spk2utt", "scp:wav.scp", "ark,t:-")
UNTOUCHED = ("HCLG.fst", "ark:touch started |", "scp:touch started |", "ark:out")
SAMPLES = {"a1": 9000, "a2": 200, "a3": 13000, "b1": 500, "b2": 4320, "b3": 2999}  # 200 make one frame
SPK2UTT = "ann a1 a2 a3\nbob b1 absent b2\nbob b3\n"
EXTRACTOR = extraction_config("extractor") + "--max-count=5\n--max-remembered-frames=80\n"
CONFIGS = {
    "online": "--mfcc-config=conf/mfcc.conf\n--ivector-extraction-config=conf/ivector.conf\n",
    "mfcc": MFCC,
    "unsnipped": MFCC + "--snip-edges=false\n",
    # Pieces end where frames do, so the few samples that the resampler holds back cost a frame.
    "down": MFCC + "--sample-frequency=4000\n--allow-downsample=true\n--frame-length=20\n--num-mel-bins=9\n",
    "up": MFCC + "--sample-frequency=8800\n--allow-upsample=true\n--frame-length=20\n--high-freq=3000\n",
    "fbank": f"--sample-frequency={RATE}\n--num-mel-bins={CEPS}\n--dither=0\n",
    "ivector": EXTRACTOR,
    "periodic": EXTRACTOR + "--use-most-recent-ivector=false\n--ivector-period=7\n",
    "greedy": EXTRACTOR + "--use-most-recent-ivector=false\n--greedy-ivector-extractor=true\n",
    "cmvn": "--cmn-window=90\n--speaker-frames=70\n--global-frames=10\n",
    "of_recordings": MFCC + "--subtract-mean=true\n",
}
IVECTOR = "ReplaceIndex(ivector, t, 0)"


def network(first, second):
    """Two layers with these inputs. The i-vector weighs heavily, so that a wrong one shows."""
    ivector = f"input-node name=ivector dim={IVECTOR_DIM}\n" * ("ivector" in first)
    width = CEPS * first.count("input") + IVECTOR_DIM * bool(ivector) + 8 * first.count("tanh")
    hidden = 8 * second.count("tanh")
    return f"""input-node name=input dim={CEPS}\n{ivector}
component name=a type=AffineComponent input-dim={width} output-dim=8 param-stddev=0.01 bias-stddev=0
component-node name=a component=a input=Append({first.replace(IVECTOR, f"Scale(30, {IVECTOR})")})
component name=tanh type=TanhComponent dim=8
component-node name=tanh component=tanh input=a
component name=b type=AffineComponent input-dim={hidden} output-dim={NUM_PDFS} param-stddev=1
component-node name=b component=b input=Append({second})
output-node name=output input=b
"""


NETWORKS = {
    "tdnn": network(f"Offset(input, -2), Offset(input, 2), {IVECTOR}", "Offset(tanh, -3), Offset(tanh, 6)"),
    "causal": network(f"input, {IVECTOR}, IfDefined(Offset(tanh, -1))", "tanh"),
    "plain": network("input, Offset(input, 1)", "tanh"),
}


def write_wave(path, samples, rate=RATE):
    with wave.open(path, "wb") as file:
        file.setparams((samples.ndim, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())


@pytest.fixture(scope="session")
def online_system(kaldi, small_system, tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("online")):
        shutil.copy(small_system / "HCLG.fst", ".")
        shutil.copy(small_system / "words.txt", ".")
        for name, text in NETWORKS.items():
            kaldi("nnet3-init", "-", "raw", stdin=text.encode())
            kaldi("nnet3-am-init", small_system / "gmm", "raw", "flat")
            kaldi("nnet3-am-adjust-priors", "flat", small_system / "counts", f"{name}.mdl")
        write_extractor("extractor")
        write("extractor/splice.conf", "--left-context=0\n--right-context=2\n")
        for name, text in CONFIGS.items():
            write(f"conf/{name}.conf", text)
        for seed, (key, length) in enumerate(SAMPLES.items()):
            samples = speech(length / RATE, seed=seed)
            write_wave(f"{key}.wav", np.stack([samples, samples[::-1]], 1) if key == "b2" else samples)
        write("wav.scp", "".join(f"{key} {key}.wav\n" for key in SAMPLES))
        write("spk2utt", SPK2UTT)
    return folder


@pytest.fixture
def online_folder(online_system, workdir):
    shutil.copytree(online_system, workdir, dirs_exist_ok=True)


@pytest.mark.parametrize(
    "options",
    [
        "--endpoint.silence-phones=1 tdnn.mdl",
        "--online=false --frame-subsampling-factor=3 tdnn.mdl",
        "--chunk-length=0.5 --frames-per-chunk=4 --frame-subsampling-factor=3 tdnn.mdl",
        "--chunk-length=0.013 --frames-per-chunk=7 --mfcc-config=conf/unsnipped.conf tdnn.mdl",
        "--chunk-length=0 --ivector-extraction-config=conf/periodic.conf tdnn.mdl",
        "--chunk-length=0.001 --frames-per-chunk=1 --ivector-extraction-config=conf/periodic.conf causal.mdl",
        "--chunk-length=0.00001 --frames-per-chunk=1 --extra-left-context-initial=4 causal.mdl",
        "--ivector-extraction-config=conf/greedy.conf tdnn.mdl",
        "--feature-type=fbank --fbank-config=conf/fbank.conf tdnn.mdl",
        "--mfcc-config=conf/down.conf tdnn.mdl",
        "--mfcc-config=conf/up.conf tdnn.mdl",
        "--cmvn-config=conf/cmvn.conf --global-cmvn-stats=extractor/global_cmvn.stats tdnn.mdl",
        """--ivector-extraction-config= --ivector-silence-weighting.silence-phones=1
            --ivector-silence-weighting.silence-weight=0 --acoustic-scale=0.1 plain.mdl""",
    ],
)
def test_lattices_are_kaldis(online_folder, beside_kaldi, options):
    result = beside_kaldi(*START, *options.split(), *TABLES)
    assert "Done 6 utterances, failed for 1" in result.stderr


@pytest.mark.parametrize("options", ["--online=true", "--online=false", "--online=true --chunk-length=0.05"])
def test_decode_sh_on_a_trained_folder(shared, stand_in, real, kaldi, options):
    audio = shared / "conformance/audio"
    shutil.copytree(audio / "online/conf", "conf", copy_function=shutil.copyfile)
    for path in Path("conf").iterdir():
        text = path.read_text().replace("/home/user/exp/chain/cnn_tdnn_online/conf", "conf")
        text = text.replace("/home/user/exp/chain/cnn_tdnn_online", str(audio / "online"))
        path.write_text(text + "--dither=0\n" * (path.name == "mfcc.conf"))
    write("wav.scp", "".join(f"{key} {audio}/wav/{key}.wav\n" for key in ("brief", "real16", "words16")))
    write("spk2utt", "ann brief real16 words16\n")
    graph, results = audio / "vosk/graph", []
    for run in real, stand_in:
        result = run(
            *f"""{ONLINE2} --do-endpointing=false --frames-per-chunk=20 --extra-left-context-initial=0
            {options} --frame-subsampling-factor=3 --config=conf/online.conf --min-active=200
            --max-active=7000 --beam=15.0 --lattice-beam=6.0 --acoustic-scale=1.0
            --word-symbol-table={graph}/words.txt {audio}/online/final.mdl
            {graph}/HCLG.fst ark:spk2utt""".split(),
            "ark,s,cs:wav-copy scp,p:wav.scp ark:- |",
            "ark:|lattice-scale --acoustic-scale=10.0 ark:- ark:- | gzip -c >out.gz",
        )
        lattices = gzip.decompress(Path("out.gz").read_bytes())
        results.append(kaldi("lattice-scale", "--acoustic-scale=0.1", "ark:-", "ark,t:-", stdin=lattices))
    assert_did_the_work(result)
    assert "words16 four four five" in result.stderr
    assert_same_text(*results)


def test_a_copied_folder_finds_its_own_parts(online_folder, stand_in):
    wanted = stand_in(*START, "tdnn.mdl", *TABLES).stdout
    for path in map(Path, ("conf/online.conf", "conf/ivector.conf")):
        path.write_text(
            path.read_text().replace("=conf/", "=/gone/conf/").replace("=extractor/", "=/gone/extractor/")
        )
    assert stand_in(*START, "tdnn.mdl", *TABLES, THCONV_OPTIONS="--num-threads=2").stdout == wanted


@pytest.mark.parametrize(
    "flaw, table, status, reason",
    [
        ("short", "scp,p", 255, "199 samples make no frame"),
        ("rate", "scp,p", 255, "16000 Hz"),
        ("damage", "scp", 255, "a2.wav"),
        ("damage", "scp,p", 0, "Skipping a2"),
    ],
)
def test_a_bad_recording_ends_the_job_as_in_kaldi(online_folder, stand_in, real, flaw, table, status, reason):
    write_wave("a2.wav", speech(1)[: 199 if flaw == "short" else None], 16000 if flaw == "rate" else RATE)
    if flaw == "damage":
        write("a2.wav", "no audio at all")
    command = (*START, "tdnn.mdl", *TABLES[:2], f"{table}:wav.scp", "ark,t:-")
    result = stand_in(*command, status=status)
    assert_did_the_work(result)
    assert reason in result.stderr
    assert_same_text(result.stdout, real(*command, status=status).stdout)


def test_dither_is_repeatable_and_the_log_says_that_it_is_not_kaldis(online_folder, stand_in):
    write("conf/mfcc.conf", MFCC + "--dither=1\n")
    first, second = (stand_in(*START, "tdnn.mdl", *TABLES) for _ in range(2))
    assert_did_the_work(first)
    assert first.stdout == second.stdout and "other noise than Kaldi's" in first.stderr


def test_no_audio_at_all_fails_the_job(online_folder, stand_in):
    assert not keys_of(stand_in(*START, "tdnn.mdl", *TABLES[:2], "scp:/dev/null", "ark,t:-", status=1))


@pytest.mark.parametrize(
    "options, reason",
    [
        ("--do-endpointing", "--do-endpointing needs the decoder's best path"),
        (
            "--ivector-silence-weighting.silence_phones=1 --ivector-silence-weighting.silence-weight=0.001",
            "silence weighting feeds",
        ),
        ("--add-pitch=true", "--add-pitch"),
        ("--feature-type=plp", "not --feature-type=plp"),
        ("--determinize-lattice=false", "--determinize-lattice"),
        ("--chunk-length=long", "--chunk-length"),
        ("--mfcc-config=conf/of_recordings.conf", "only compute-mfcc-feats takes"),
        ("--mfcc-config=/dev/stdin", "not a plain file"),
        ("--mfcc-config=", "13 columns"),
        ("--cmvn-config=conf/cmvn.conf", "needs --global-cmvn-stats"),
        ("--ivector-extraction-config=", "needs --ivector-extraction-config"),
    ],
)
def test_what_is_handed_over(online_folder, stand_in, options, reason):
    assert_handed_over(stand_in, (*START, *options.split(), "tdnn.mdl", *UNTOUCHED), reason)


@pytest.mark.parametrize("options", [(), ("--do-endpointing=true",)])
@pytest.mark.parametrize(
    "config, line",
    [
        ("online", b"--cmvn-config=conf/cmvn.conf\n--global-cmvn-stats=touch started |"),
        ("online", b"--word-symbol-table=touch started |"),
        ("ivector", b"--diag_ubm=touch started --num-gselect=5 |"),
        ("ivector", b"# caf\xe9 \0\n--lda-matrix=touch started |"),
        ("online", b"--word-symbol-table=touch started;\r: |"),
    ],
)
def test_a_config_runs_no_command_here_or_in_kaldi(online_folder, stand_in, options, config, line):
    script(f"next/{ONLINE2}", "touch started")
    with open(f"conf/{config}.conf", "ab") as file:
        file.write(line)
    assert "may not name" in stand_in(*START, *options, "tdnn.mdl", *TABLES, status=1).error
    assert not Path("started").exists()
