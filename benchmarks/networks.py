"""`thconv compute` beside real nnet3-compute, as whole processes on the same model and features.

    python benchmarks/networks.py [--minutes=2] [--repeats=3] MODEL...

Utterances are 2 to 12 s of random features, and the output is discarded. The two programs take turns, and
each figure is the best of its runs. Needs Kaldi's programs on PATH.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from harness import hardware, print_table, with_threads

import thconv_cli as thconv
from thconv_cli.formats.tables import read_table, write_table

FRAMES_A_SECOND = 100
IVECTOR_PERIOD = 10
PUSH_FRAMES = 3
LONG_FRAMES = 6000

# A child's peak memory starts from its parent's, so the parent of a measured program must be small.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Job:
    program: str  # kaldi or thconv
    feats: str = "speech"
    chunk: int | None = None  # --frames-per-chunk, if not the default
    online: bool = False
    threads: int = 1


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    megabytes: float


class Bench:
    def __init__(self, model: str, subsampling: int, folder: Path) -> None:
        self.model = model
        self.folder = folder
        self.network = thconv.read_network(model, subsampling)
        self.random = np.random.default_rng(0)

    def write_features(self, name: str, lengths: list[int]) -> None:
        """The tables `name`, `name.ivectors` and `name.online`."""
        dim, ivector_dim = self.network.input_dim, self.network.ivector_dim
        for suffix, shape_of in (
            ("", lambda frames: (frames, dim)),
            (".ivectors", lambda frames: ivector_dim),
            (".online", lambda frames: (frames // IVECTOR_PERIOD + 1, ivector_dim)),
        ):
            with write_table(f"ark:{self.folder / name}{suffix}") as table:
                for number, frames in enumerate(lengths):
                    table.write(f"utt{number:05}", self.random.standard_normal(shape_of(frames), np.float32))

    def run(self, job: Job, output: str = "/dev/null") -> Cost:
        feats = f"ark:{self.folder / job.feats}"
        if job.program == "kaldi":
            command = [str(kaldi_folder() / "nnet3-compute"), "--use-gpu=no"]
        else:
            command = [sys.executable, "-m", "thconv_cli", "compute", f"--num-threads={job.threads}"]
        command.append(f"--frame-subsampling-factor={self.network.frame_subsampling_factor}")
        if job.chunk:
            command.append(f"--frames-per-chunk={job.chunk}")
        if job.online:
            command += [f"--online-ivectors={feats}.online", f"--online-ivector-period={IVECTOR_PERIOD}"]
        elif self.network.ivector_dim:
            command.append(f"--ivectors={feats}.ivectors")
        command = [sys.executable, "-S", "-c", LAUNCHER, *command, self.model, feats, f"ark:{output}"]
        done = subprocess.run(command, env=with_threads(job.threads), capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return Cost(*map(float, done.stdout.split()))

    def best(self, jobs: list[Job], repeats: int) -> dict[Job, Cost]:
        rounds = [{job: self.run(job) for job in dict.fromkeys(jobs)} for _ in range(repeats)]
        return {job: min(costs[job] for costs in rounds) for job in jobs}

    def difference(self, online: bool) -> float:
        """The greatest difference of the two programs' answers, over the greatest of Kaldi's."""
        answers = []
        for program in ("thconv", "kaldi"):
            self.run(Job(program, "sample", online=online), output=f"{self.folder}/answer")
            with read_table(f"ark:{self.folder}/answer") as table:
                answers.append(np.concatenate([matrix for _, matrix in table]))
        return np.abs(answers[0] - answers[1]).max() / np.abs(answers[1]).max()

    def push_seconds(self) -> float:
        """The median time of a push in a stream that is under way."""
        network = self.network
        stream = network.stream(np.ones(network.ivector_dim) if network.ivector_dim else None)
        seconds = []
        for piece in self.random.standard_normal((300, PUSH_FRAMES, network.input_dim), np.float32):
            start = time.perf_counter()
            stream.push(piece)
            seconds.append(time.perf_counter() - start)
        return median(seconds[100:])


def kaldi_folder() -> Path:
    """Found by a program that bin/kaldi has no stand-in for."""
    return Path(shutil.which("nnet3-info") or sys.exit("Kaldi's programs are not on PATH")).parent


def utterance_lengths(minutes: float) -> list[int]:
    random, lengths = np.random.default_rng(0), []
    while sum(lengths) < minutes * 60 * FRAMES_A_SECOND:
        lengths.append(int(random.integers(2 * FRAMES_A_SECOND, 12 * FRAMES_A_SECOND)))
    return lengths


def compare(bench: Bench, chunk_sizes: list[int], repeats: int) -> None:
    tried = bench.best([Job("kaldi", chunk=size) for size in chunk_sizes], 1)
    chunk = min(tried, key=tried.__getitem__).chunk
    pairs = {
        f"Kaldi's best chunk size ({chunk})": (Job("kaldi", chunk=chunk), Job("thconv")),
        "Default options": (Job("kaldi"), Job("thconv")),
        f"Two threads each, chunks of {chunk}": (
            Job("kaldi", chunk=chunk, threads=2),
            Job("thconv", threads=2),
        ),
        "Start, load and one short utterance": (Job("kaldi", "short"), Job("thconv", "short")),
    }
    if bench.network.ivector_dim:
        online = Job("kaldi", chunk=150, online=True), Job("thconv", chunk=150, online=True)
        pairs["Online i-vectors, chunks of 150"] = online
    costs = bench.best([job for pair in pairs.values() for job in pair], repeats)
    rows = []
    for name, pair in pairs.items():
        theirs, ours = (costs[job] for job in pair)
        seconds = f"{theirs.seconds:.2f}", f"{ours.seconds:.2f}", f"{theirs.seconds / ours.seconds:.2f}"
        memory = (
            f"{theirs.megabytes:.0f}",
            f"{ours.megabytes:.0f}",
            f"{ours.megabytes / theirs.megabytes:.2f}",
        )
        rows.append((name, *seconds, *memory))
    print_table(
        ("Run", "Kaldi s", "thconv s", "Times as fast", "Kaldi MB", "thconv MB", "Memory ratio"), rows
    )


def other_figures(bench: Bench) -> None:
    network = bench.network
    growth = bench.run(Job("thconv", "longer")).megabytes - bench.run(Job("thconv", "long")).megabytes
    values_a_frame = network.input_dim + network.output_dim / network.frame_subsampling_factor
    data_growth = 9 * LONG_FRAMES * values_a_frame * 4e-6
    start = time.perf_counter()
    thconv.read_network(bench.model, network.frame_subsampling_factor)
    load = time.perf_counter() - start
    difference = max(map(bench.difference, {False, bool(network.ivector_dim)}))
    rows = [
        ("read_network", f"{load * 1e3:.0f} ms"),
        (f"A streaming push of {PUSH_FRAMES} frames", f"{bench.push_seconds() * 1e3:.2f} ms"),
        (f"Peak memory, from {LONG_FRAMES} frames to ten times as many", f"+{growth:.0f} MB"),
        ("Input and output, likewise", f"+{data_growth:.0f} MB"),
        ("Greatest relative difference from Kaldi", f"{difference:.1e}"),
    ]
    print_table(("Figure", "thconv"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--frame-subsampling-factor", type=int, default=3)
    parser.add_argument(
        "--chunk-sizes",
        type=lambda text: [int(size) for size in text.split(",")],
        default="150,300,600,1200",
        help="where to look for Kaldi's best",
    )
    args = parser.parse_args()
    lengths = utterance_lengths(args.minutes)
    tables = {"speech": lengths, "sample": lengths[:2], "short": [30]}
    tables |= {"long": [LONG_FRAMES], "longer": [10 * LONG_FRAMES]}
    for model in args.models:
        print(f"{Path(model).stem}: {sum(lengths)} frames in {len(lengths)} utterances. {hardware()}\n")
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(model, args.frame_subsampling_factor, Path(folder))
            for name, table in tables.items():
                bench.write_features(name, table)
            compare(bench, args.chunk_sizes, args.repeats)
            other_figures(bench)


if __name__ == "__main__":
    main()
