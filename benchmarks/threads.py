"""What more threads gain: whole processes on one thread and on several, beside separate processes.

python benchmarks/threads.py [--minutes=20] [--repeats=2] [--threads=2] [--folder=DIR] [--options=...] MODEL

MODEL takes 40 MFCCs and i-vectors. `compute-audio` runs on the model folder DIR, or else on one that Kaldi's
programs make for MODEL. Separate processes each take an equal part of the table, and show what the machine
allows. The GIL's share is of one thread's work after start-up. It is sampled by gil.c, which needs `cc`.
"""

import argparse
import ctypes
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from audio import make_audio, make_folder
from harness import hardware, print_table
from processes import SUBSAMPLING, utterance_lengths

import thconv_cli as thconv
from thconv_cli.commands.common.loop import Utterances
from thconv_cli.commands.common.process import keep_freed_arrays
from thconv_cli.commands.main import run

SAMPLER = Path(__file__).resolve().with_name("gil.c")
SECONDS_A_SAMPLE = 0.0002


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def together(commands: Sequence[list[str]]) -> Cost:
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    children = [
        subprocess.Popen([sys.executable, "-m", "thconv_cli", *command], stderr=subprocess.PIPE, text=True)
        for command in commands
    ]
    for child in children:
        log = child.communicate()[1]
        if child.returncode:
            sys.exit(log)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(time.perf_counter() - start, sum(after[:2]) - sum(before[:2]))


def share_with_the_gil(command: list[str]) -> float:
    """On one thread, in this process, over the walk alone."""
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "gil.so", SAMPLER], check=True)
    sampler, store = ctypes.CDLL("./gil.so"), Utterances.store
    samples, held = (ctypes.c_long.in_dll(sampler, name) for name in ("num_samples", "num_held"))
    samples.value = held.value = 0
    sampler.install()

    def sampled(*arguments: Any) -> None:
        signal.setitimer(signal.ITIMER_REAL, SECONDS_A_SAMPLE, SECONDS_A_SAMPLE)
        store(*arguments)
        signal.setitimer(signal.ITIMER_REAL, 0)

    with mock.patch.object(Utterances, "store", sampled), redirect_stderr(None):
        run(command)
    return held.value / samples.value


def make_features(model: str, minutes: float) -> None:
    network, random = thconv.read_network(model), np.random.default_rng(0)
    lengths = {f"utt{number:05}": frames for number, frames in enumerate(utterance_lengths(minutes))}
    feats = ((key, random.standard_normal((frames, network.input_dim))) for key, frames in lengths.items())
    thconv.write_table("ark,scp:random.ark,feats.scp", feats)
    thconv.write_table("ark:ivectors", {key: random.standard_normal(network.ivector_dim) for key in lengths})


def row(command: list[str], script: str, threads: int, repeats: int) -> list[str]:
    """`command` lacks its two tables, the first of which is the scp file `script`."""

    def on(lines: list[str], name: str, *options: str) -> list[str]:
        Path(name).write_text("".join(lines))
        return [*command, *options, f"scp:{name}", "ark:/dev/null"]

    lines = Path(script).read_text().splitlines(keepends=True)
    parts = [on(lines[part::threads], f"part{part}") for part in range(threads)]
    ways = [on(lines, "all")], [on(lines, "all", f"--num-threads={threads}")], parts, [on(lines[:1], "first")]
    rounds = [list(map(together, ways)) for _ in range(repeats)]
    one, several, separate, start = (min(costs) for costs in zip(*rounds, strict=True))
    return [
        f"{one.seconds:.2f}",
        *(f"{cost.seconds:.2f} (**{one.seconds / cost.seconds:.2f}**)" for cost in (several, separate)),
        " / ".join(f"{cost.cpu_seconds:.2f}" for cost in (one, several, separate)),
        f"{start.seconds:.2f}",
        f"{share_with_the_gil(on(lines[: 1 + len(lines) // 4], 'quarter')):.1%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", metavar="MODEL", type=os.path.abspath)
    parser.add_argument("--folder", metavar="DIR", type=os.path.abspath)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--options", type=str.split, default=[], help="for both commands")
    args = parser.parse_args()
    print(f"{Path(args.model).stem}: {args.minutes:g} minutes of speech. {hardware()}\n")
    keep_freed_arrays()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make_features(args.model, args.minutes)
        make_audio(args.minutes)
        if not args.folder:
            make_folder(args.model)
        network = [f"--frame-subsampling-factor={SUBSAMPLING}", "--ivectors=ark:ivectors", args.model]
        commands = {"compute": (network, "feats.scp"), "compute-audio": ([args.folder or "."], "wav.scp")}
        rows = [
            (f"`{name}`", *row([name, *args.options, *arguments], script, args.threads, args.repeats))
            for name, (arguments, script) in commands.items()
        ]
    ways = "1 thread, s", f"{args.threads} threads, s (gain)", f"{args.threads} processes, s (gain)"
    print_table(("Command", *ways, "CPU s of each", "One utterance, s", "GIL held"), rows)


if __name__ == "__main__":
    main()
