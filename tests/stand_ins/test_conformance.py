"""The stand-ins beside the real programs: on outside cases, and the command lines of Kaldi's steps."""

import gzip
import json
import re
import shutil
from pathlib import Path

import pytest

from .helpers import IVECTORS, assert_did_the_work, assert_same_text, keys_of

NUM_CASES = 13

FEATS = '"ark,s,cs:apply-cmvn --norm-means=false --utt2spk=ark:utt2spk scp:cmvn.scp scp:feats.scp ark:- |"'
ONLINE = "--online-ivectors=scp:online.scp --online-ivector-period=10 --frame-subsampling-factor=3"
CONTEXT = """--frames-per-chunk=50 --extra-left-context=0 --extra-right-context=0
    --extra-left-context-initial=-1 --extra-right-context-final=-1"""
SEARCH = """--minimize=false --max-active=7000 --min-active=200 --beam=15.0 --lattice-beam=8.0
    --acoustic-scale=1.0 --allow-partial=true --word-symbol-table=words.txt"""
LATTICES = '"ark:|lattice-scale --acoustic-scale=10.0 ark:- ark:- | gzip -c >out.gz"'
MODEL_COMMAND = "\"nnet3-am-copy --edits='remove-output-nodes name=none' final.mdl - |\""
ALIGN = f"""cat graphs.fsts | nnet3-align-compiled --transition-scale=1.0 --acoustic-scale=0.1
    --self-loop-scale=0.1 {ONLINE} {CONTEXT} --use-gpu=yes --beam=10 --retry-beam=40"""
STEPS = {
    "decode": f"nnet3-latgen-faster {ONLINE} {CONTEXT} {SEARCH} final.mdl HCLG.fst {FEATS} {LATTICES}",
    "decode, threads": f"""nnet3-latgen-faster-parallel --num-threads=2 {ONLINE} {CONTEXT} {SEARCH}
        {MODEL_COMMAND} HCLG.fst {FEATS} "ark:|gzip -c >out.gz" """,
    "decode_looped": f"""nnet3-latgen-faster-looped {ONLINE} --frames-per-chunk=50
        --extra-left-context-initial=0 {SEARCH} final.mdl HCLG.fst {FEATS} {LATTICES}""",
    "align": f'{ALIGN} final.mdl ark:- {FEATS} "ark:|gzip -c >out.gz"',
    "align, model from a command": f'{ALIGN} {MODEL_COMMAND} ark:- {FEATS} "ark:|gzip -c >out.gz"',
    "align_lats": f"""cat graphs_scaled.fsts | nnet3-latgen-faster --acoustic-scale=0.1 {ONLINE} {CONTEXT}
        --beam=20 --lattice-beam=20 --allow-partial=false --word-determinize=false final.mdl ark:- {FEATS}
        "ark:|gzip -c >out.gz" """,
}


@pytest.fixture
def scripts(decode_folder, kaldi):
    kaldi("copy-feats", "ark:feats.ark", "ark,scp:feats,feats.scp")
    kaldi("copy-feats", "ark:ivectors_online.ark", "ark,scp:online,online.scp")
    Path("spk2utt").write_text("ann ann_1 ann_2\nbob bob_1 bob_2\n")
    kaldi("compute-cmvn-stats", "--spk2utt=ark:spk2utt", "scp:feats.scp", "ark,scp:cmvn,cmvn.scp")


@pytest.mark.parametrize("number", range(NUM_CASES))
def test_cases_on_a_trained_model(shared, beside_kaldi, number):
    for path in (shared / "conformance/audio/decode").iterdir():
        shutil.copyfile(path, path.name)
    cases = json.loads(Path("cases.json").read_text())
    assert len(cases) == NUM_CASES
    log = beside_kaldi(cases[number]["program"], *cases[number]["args"]).stderr
    is_short = cases[number]["name"] == "latgen_missing_ivector"
    assert ("WARNING" in log) == is_short == ("Done 3 utterances, failed for 1" in log)


@pytest.mark.parametrize("step", STEPS)
def test_the_command_lines_of_kaldis_steps(scripts, stand_in, real, kaldi, step):
    copy, results = "copy-int-vector" if "align-compiled" in STEPS[step] else "lattice-copy", []
    for run in (real, stand_in):
        result = run("bash", "-o", "pipefail", "-c", " ".join(STEPS[step].split()))
        results.append(kaldi(copy, "ark:-", "ark,t:-", stdin=gzip.decompress(Path("out.gz").read_bytes())))
        Path("out.gz").unlink()
    assert_did_the_work(result)
    assert_same_text(*results)


@pytest.mark.parametrize("period", [10, 3, 25])
def test_batch_lattices_have_the_same_best_paths(scripts, stand_in, real, kaldi, period):
    """That is decode.sh with --use-gpu true. Kaldi's has weights on other arcs, and prunes otherwise.

    The i-vectors have a period of 10. With another, Kaldi's program leaves rows unused or repeats the last.
    """
    options = f"--num-threads=2 {ONLINE} --online-ivector-period={period} {CONTEXT} {SEARCH}"
    results = []
    for run in real, stand_in:
        result = run(*f"nnet3-latgen-faster-batch {options} final.mdl HCLG.fst scp:feats.scp ark:-".split())
        paths = kaldi("lattice-to-nbest", "--n=10", "ark:-", "ark:-", stdin=result.stdout)
        kaldi("nbest-to-linear", "ark:-", *(f"ark,t:{part}" for part in "abcd"), stdin=paths)
        results.append(b"".join(Path(part).read_bytes() for part in "abcd"))
    assert_did_the_work(result)
    assert_same_text(*results)


@pytest.mark.parametrize(
    "name, outputs",
    [
        ("nnet3-align-compiled", ["ark,t:-"]),
        ("nnet3-latgen-faster", ["ark:/dev/null", "ark,t:-"]),
        ("nnet3-latgen-faster-parallel", ["ark:/dev/null", "ark,t:-"]),
    ],
)
def test_graphs_say_what_is_decoded_and_in_which_order(scripts, beside_kaldi, kaldi, name, outputs):
    kaldi("fstcopy", "ark:graphs.fsts", "ark,scp:graphs,graphs.scp")
    ann_1, _, bob_1, bob_2 = Path("graphs.scp").read_text().splitlines()
    Path("some.scp").write_text("\n".join([bob_2, bob_1.replace("bob_1", "absent"), ann_1, ""]))
    result = beside_kaldi(name, *IVECTORS, "final.mdl", "scp:some.scp", "scp:feats.scp", *outputs)
    assert keys_of(result) == ["bob_2", "ann_1"]
    assert re.search("Done 2(, errors on| utterances, failed for) 1", result.stderr)


def test_text_models_and_graphs(decode_folder, beside_kaldi, kaldi):
    kaldi("nnet3-am-copy", "--binary=false", "final.mdl", "text.mdl")
    kaldi("fstcopy", "ark:graphs.fsts", "ark,t:graphs")
    beside_kaldi("nnet3-align-compiled", *IVECTORS, "text.mdl", "ark:graphs", "ark:feats.ark", "ark,t:-")


def test_a_model_without_priors_gets_no_warning(decode_folder, beside_kaldi, kaldi):
    kaldi("nnet3-am-init", "final.mdl", "nnet3-am-copy --raw final.mdl - |", "chain.mdl")
    args = (*IVECTORS, "--lattice-beam=1", "chain.mdl", "HCLG.fst", "ark:feats.ark", "ark,t:-")
    assert "WARNING" not in beside_kaldi("nnet3-latgen-faster", *args).stderr


def test_one_graph_or_the_features_may_be_stdin_or_inherited(decode_folder, beside_kaldi):
    start = f"nnet3-latgen-faster {' '.join(IVECTORS)} --lattice-beam=1 final.mdl"
    beside_kaldi("bash", "-c", f"{start} - ark:<(cat feats.ark) ark,t:- <HCLG.fst")
    beside_kaldi("bash", "-c", f"{start} <(cat HCLG.fst) ark:- ark,t:- <feats.ark")


def test_arguments_stay_text(decode_folder, beside_kaldi):
    """Kaldi itself takes no `|` in the name of a file, but its configs and commands may have one."""
    odd = """a b'c"d e$(touch run);*"""
    for name in ("final.mdl", "HCLG.fst", "feats.ark", "words.txt", "ivectors_utt.ark"):
        Path(name).rename(odd + name)
    Path("my | options").write_text(
        f"--ivectors=ark:{odd}ivectors_utt.ark # each utterance's\n\n--Lattice_Beam=1\n"
    )
    options = ("--word-symbol-table=" + odd + "words.txt", "--config=my | options", "--allow-partial", "--")
    files = (odd + "final.mdl", odd + "HCLG.fst", f"ark:{odd}feats.ark", "ark,t:-", f"ark,t:{odd}out")
    beside_kaldi("nnet3-latgen-faster", "--frame-subsampling-factor=3", *options, *files)
    assert Path(odd + "out").read_text() and not Path("run").exists()
