"""Decoding and alignment through the stand-ins, beside Kaldi's real programs, as whole processes.

    python benchmarks/decoding.py [--minutes=3] [--repeats=2] MODEL...

MODEL is a raw chain network, such as a CNN-TDNN. It gets a phone for every two outputs and a loop of random
words, and runs on random features, with online i-vectors if it takes any. The options are those that
steps/nnet3/align.sh passes by default, and those that chain recipes give to decode.sh. CPU time is that of
all processes. What is aligned is what was recognised, so that retries are as rare as with a trained model.
A MODEL that takes 40 MFCCs and i-vectors is also decoded from synthetic audio, with the options of
steps/online/nnet3/decode.sh, an acoustic scale of 3, and no dither, so that the words can be compared.
The programs take turns, and each figure is the best of its runs. Needs Kaldi on PATH.
"""

import argparse
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
from audio import make_audio, make_folder
from harness import hardware, print_table, with_threads
from processes import FRAMES_A_SECOND, IVECTOR_PERIOD, kaldi_folder, utterance_lengths

import thconv_cli as thconv

WORDS, PHONES_A_WORD = 5000, 4
TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> {phones} </ForPhones>
<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>
<State> 1 </State> </TopologyEntry> </Topology>
"""
PREPARE = """set -euo pipefail
gmm-init-mono topo 1 mono.mdl tree
nnet3-am-init mono.mdl "$0" final.mdl
fstcompile L.txt | fstarcsort --sort_type=olabel >L.fst
echo "G HCLG.fst" >HCLG.scp
compile-train-graphs-fsts --transition-scale=1 --self-loop-scale=1 tree final.mdl L.fst ark:G.txt scp:HCLG.scp
"$1" -m thconv_cli install-stand-ins stand-ins
stand-ins/$2 | compile-train-graphs tree final.mdl L.fst ark:- ark:graphs
"""
NETWORK = """--frame-subsampling-factor=3 --frames-per-chunk=50 --extra-left-context=0 --extra-right-context=0
    --extra-left-context-initial=-1 --extra-right-context-final=-1"""
JOBS = {
    "Alignment": """nnet3-align-compiled --transition-scale=1.0 --acoustic-scale=0.1 --self-loop-scale=0.1
        {network} --use-gpu=yes --beam=10 --retry-beam=40 final.mdl ark:graphs ark,s,cs:feats ark,t:-""",
    "Decoding": """nnet3-latgen-faster {network} --minimize=false --max-active=7000 --min-active=200 --beam=15
        --lattice-beam=8 --acoustic-scale=1.0 --allow-partial=true final.mdl HCLG.fst ark,s,cs:feats
        ark:/dev/null ark,t:-""",
}
# Random weights score this audio a third as sharply as they do random features. At a scale of 1 hardly a path
# is pruned, and the search takes 85% of the time.
ONLINE = """online2-wav-nnet3-latgen-faster --config=conf/online.conf --frame-subsampling-factor=3
    --frames-per-chunk=20 --max-active=7000 --min-active=200 --beam=15 --lattice-beam=6 --acoustic-scale=3.0
    final.mdl HCLG.fst ark:spk2utt scp:wav.scp 'ark:|lattice-best-path ark:- ark,t:-'"""


class Outcome(NamedTuple):
    cpu: float
    wall: float
    lines: list[str]
    retries: int  # Kaldi's aligner runs the network again for each


def prepare(model: Path, lengths: list[int]) -> str:
    """Fill the working folder, and return the network's options."""
    network, random = thconv.read_network(model), np.random.default_rng(0)
    phones = range(1, network.output_dim // 2 + 1)
    Path("topo").write_text(TOPOLOGY.format(phones=" ".join(map(str, phones))))
    arcs = []
    for word, spelling in enumerate(random.choice(phones, (WORDS, PHONES_A_WORD))):
        states = [0, *(word * PHONES_A_WORD + np.arange(1, PHONES_A_WORD)), 0]
        arcs += [f"{states[i]} {states[i + 1]} {p} {0 if i else word + 1}\n" for i, p in enumerate(spelling)]
    Path("L.txt").write_text("".join(arcs) + "0\n")
    loop = (f"0 0 {word} {word} {np.log(WORDS)}\n" for word in range(1, WORDS + 1))
    Path("G.txt").write_text(f"G \n{''.join(loop)}0\n\n")

    frames = {f"utt{number:05}": length for number, length in enumerate(lengths)}
    for name, period, dim in (
        ("feats", 1, network.input_dim),
        ("online", IVECTOR_PERIOD, network.ivector_dim),
    ):
        table = {key: random.standard_normal((-(-length // period), dim)) for key, length in frames.items()}
        thconv.write_table(f"ark:{name}", table)
    options = NETWORK
    if network.ivector_dim:
        options += f" --online-ivectors=ark:online --online-ivector-period={IVECTOR_PERIOD}"
    decoding = JOBS["Decoding"].format(network=options).replace("--allow-partial=true", "")
    run(["bash", "-c", PREPARE, str(model), sys.executable, decoding], with_threads(1))
    return options


def prepare_audio(model: Path, minutes: float) -> dict[str, str]:
    """Add recordings and an extractor to the empty working folder, and return the job on them, if any."""
    network = thconv.read_network(model)
    if network.input_dim != 40 or not network.ivector_dim:
        return {}
    make_audio(minutes)
    with open("conf/mfcc.conf", "a") as config:
        config.write("--dither=0\n")
    make_folder(str(model))
    Path("final.mdl").unlink()  # a link to MODEL, whose name the acoustic model will take
    return {"Online decoding": ONLINE}


def run(command: list[str], environment: dict[str, str]) -> Outcome:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode or "Handing over" in done.stderr:
        sys.exit(done.stderr[-3000:])
    retries = done.stderr.count("Retrying utterance")
    return Outcome(sum(after[:2]) - sum(before[:2]), wall, done.stdout.splitlines(), retries)


def compare(jobs: dict[str, str], network_options: str, repeats: int) -> None:
    kaldi = with_threads(1) | {"PATH": f"{kaldi_folder()}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
    ours = kaldi | {"PATH": f"{Path('stand-ins').absolute()}:{kaldi['PATH']}"}
    ways = {
        "Kaldi": kaldi,
        "stand-in": ours,
        "stand-in, fixed16": ours | {"THCONV_OPTIONS": "--precision=fixed16"},
    }
    rows = []
    for job, line in jobs.items():
        command = shlex.split(line.format(network=network_options))
        turns = [[run(command, environment) for environment in ways.values()] for _ in range(repeats)]
        best = [Outcome(*map(min, *runs, runs[0])) for runs in zip(*turns, strict=True)]
        real = best[0]
        for way, (cpu, wall, lines, retries) in zip(ways, best, strict=True):
            times = f"{cpu:.2f}", f"{real.cpu / cpu:.2f}", f"{wall:.2f}", f"{real.wall / wall:.2f}"
            rows.append(
                (job, way, *times, f"{len(set(lines) & set(real.lines))} of {len(real.lines)}", retries)
            )
    print_table(("Job", "Program", "CPU s", "Speed-up", "Wall s", "Speed-up", "Same result", "Retries"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=3, help="of speech")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("models", nargs="+", type=lambda name: Path(name).absolute(), metavar="MODEL")
    args = parser.parse_args()
    lengths = utterance_lengths(args.minutes)
    print(f"{hardware()}; {sum(lengths) / FRAMES_A_SECOND:.0f} s in {len(lengths)} utterances\n")
    for model in args.models:
        print(f"### {model.stem}\n")
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            jobs = JOBS | prepare_audio(model, args.minutes)
            compare(jobs, prepare(model, lengths), args.repeats)


if __name__ == "__main__":
    main()
