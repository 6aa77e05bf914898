"""Runs a network as a whole process, thconv's or one of Kaldi's, on random features."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import hardware, print_table, with_threads

import thconv_cli as thconv

FRAMES_A_SECOND = 100
IVECTOR_PERIOD = 10
SUBSAMPLING = 3
LONG_FRAMES = 6000

# A child's peak memory starts from its parent's, so the parent of a measured program must be small.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
sys.exit(status != 0)
"""


class Job(NamedTuple):
    program: str  # thconv, looped, or the name of one of Kaldi's
    options: str = ""
    feats: str = "speech"
    online: bool = False
    threads: int = 1

    def plus(self, option: str) -> "Job":
        return self._replace(options=f"{self.options} {option}")


class Cost(NamedTuple):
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
            with thconv.write_table(f"ark:{self.folder / name}{suffix}") as table:
                for number, frames in enumerate(lengths):
                    table.write(f"utt{number:05}", self.random.standard_normal(shape_of(frames), np.float32))

    def run(self, job: Job, output: str = "/dev/null") -> Cost:
        feats = f"ark:{self.folder / job.feats}"
        if job.program == "thconv":
            command = [sys.executable, "-m", "thconv_cli", "compute", f"--num-threads={job.threads}"]
        else:
            command = (
                [_looped()] if job.program == "looped" else [kaldi_folder() / job.program, "--use-gpu=no"]
            )
        command += [
            f"--frame-subsampling-factor={self.network.frame_subsampling_factor}",
            *job.options.split(),
        ]
        if self.network.ivector_dim and job.online:
            command += [f"--online-ivectors={feats}.online", f"--online-ivector-period={IVECTOR_PERIOD}"]
        elif self.network.ivector_dim:
            command.append(f"--ivectors={feats}.ivectors")
        command = [sys.executable, "-S", "-c", LAUNCHER, *command, self.model, feats, f"ark:{output}"]
        done = subprocess.run(command, env=with_threads(job.threads), capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return Cost(*map(float, done.stdout.split()))

    def best(self, jobs: Iterable[Job], repeats: int) -> dict[Job, Cost]:
        distinct = dict.fromkeys(jobs)
        rounds = [{job: self.run(job) for job in distinct} for _ in range(repeats)]
        return {job: min(costs[job] for costs in rounds) for job in distinct}

    def difference(self, job: Job, reference: Job) -> float:
        """The greatest difference of their answers on two utterances, over the reference's greatest value."""
        answers = []
        for one in (job, reference):
            self.run(one._replace(feats="sample"), output=f"{self.folder}/answer")
            answers.append(
                np.concatenate([rows for _, rows in thconv.read_table(f"ark:{self.folder}/answer")])
            )
        return np.abs(answers[0] - answers[1]).max() / np.abs(answers[1]).max()

    def compare(self, pairs: Mapping[str, tuple[Job, Job]], repeats: int) -> None:
        """Each pair is Kaldi's job and thconv's, which also runs in fixed16."""
        trios = {name: (*pair, pair[1].plus("--precision=fixed16")) for name, pair in pairs.items()}
        costs, rows = self.best((job for trio in trios.values() for job in trio), repeats), []
        for name, trio in trios.items():
            theirs, *ours = (costs[job] for job in trio)
            times = (f"{cost.seconds:.2f} (**{theirs.seconds / cost.seconds:.2f}**)" for cost in ours)
            memory = " / ".join(f"{cost.megabytes:.0f}" for cost in (theirs, *ours))
            rows.append((name, f"{theirs.seconds:.2f}", *times, memory))
        print_table(("Run", "Kaldi, s", "float, s (ratio)", "fixed16, s (ratio)", "Peak MB of each"), rows)

    def print_checks(self, ours: Job, theirs: Job) -> None:
        errors = (self.difference(job, theirs) for job in (ours, ours.plus("--precision=fixed16")))
        print("Differences from Kaldi: {:.1e} in float, {:.1e} in fixed16.".format(*errors))
        long, longer = (self.run(ours._replace(feats=name)).megabytes for name in ("long", "longer"))
        network = self.network
        data = (
            9
            * LONG_FRAMES
            * 4e-6
            * (network.input_dim + network.output_dim / network.frame_subsampling_factor)
        )
        print(
            f"From 1 minute to 10, memory grows by {longer - long:.0f} MB; input and output, by {data:.0f}.\n"
        )


def benches(description: str | None, minutes: float, longest: int = 12) -> Iterator[tuple[Bench, int]]:
    """For each model on the command line, with the number of repeats."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--minutes", type=float, default=minutes)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--frame-subsampling-factor", type=int, default=SUBSAMPLING)
    args = parser.parse_args()
    lengths = utterance_lengths(args.minutes, longest)
    tables = {"speech": lengths, "sample": lengths[:2], "short": [30], "one": [6 * FRAMES_A_SECOND]}
    tables |= {"long": [LONG_FRAMES], "longer": [10 * LONG_FRAMES]}
    for model in args.models:
        print(f"{Path(model).stem}: {sum(lengths)} frames in {len(lengths)} utterances. {hardware()}\n")
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(model, args.frame_subsampling_factor, Path(folder))
            for name, table in tables.items():
                bench.write_features(name, table)
            yield bench, args.repeats


def kaldi_folder() -> Path:
    """Found by a program that bin/kaldi has no stand-in for."""
    return Path(shutil.which("nnet3-info") or sys.exit("Kaldi's programs are not on PATH")).parent


def utterance_lengths(minutes: float, longest: int = 12) -> list[int]:
    random, lengths = np.random.default_rng(0), []
    while sum(lengths) < minutes * 60 * FRAMES_A_SECOND:
        lengths.append(int(random.integers(2 * FRAMES_A_SECOND, longest * FRAMES_A_SECOND)))
    return lengths


@cache
def _looped() -> str:
    root = Path(__file__).resolve().parents[1]
    command = [root / "tools/kaldi-driver/build.sh", root / "build/kaldi-looped", "looped.cc"]
    return subprocess.check_output(command, text=True).strip()
