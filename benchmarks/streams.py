"""How many live streams one core keeps up with: a pool beside Kaldi's looped evaluation.

    python benchmarks/streams.py [--repeats=3] [--beside=CHECKOUT] [--loads=ragged,...] MODEL...

MODEL is a raw chain network. A count is the speech computed over the CPU time taken. Kaldi has chunks of 24
frames, and its start-up is taken off. Ragged callers are those of callers.py, whose starts and ends are timed
too. --beside runs another built checkout in turns with this one. Needs Kaldi on PATH, and a C++ compiler.
"""

import argparse
import inspect
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from callers import ragged_ticks
from harness import hardware, print_table, with_threads
from processes import FRAMES_A_SECOND, LONG_FRAMES, SUBSAMPLING, Bench, Job

import thconv_cli as thconv

PRECISIONS = "float", "fixed16"
WARM_SECONDS = 1.5
Pushes = tuple[int, list[float]]  # the frames computed, and the seconds of each push


def ragged(network: thconv.Network, num_lines: int, seconds: float) -> Pushes:
    pool, times, total = network.stream_pool(), [], 0
    feats = np.random.default_rng(0).standard_normal((100, network.input_dim), np.float32)
    ends_in_the_pass = "finish" in inspect.signature(pool.push).parameters
    for sizes, endings in ragged_ticks(num_lines, seconds):
        pieces = {key: feats[:size] for key, size in sizes.items()}
        ivectors = ivectors_for(network, [key for key in pieces if key not in pool])
        start = time.process_time()
        pool.push(pieces, ivectors, **{"finish": endings} if ends_in_the_pass else {})
        for key in () if ends_in_the_pass else endings:
            pool.finish(key)
        times.append(time.process_time() - start)
        total += sum(sizes.values())
    return total, times


def lockstep(network: thconv.Network, num_streams: int, size: int, seconds: float) -> Pushes:
    pool, random, times = network.stream_pool(), np.random.default_rng(0), []
    pieces = dict(enumerate(random.standard_normal((num_streams, size, network.input_dim), np.float32)))
    pool.push(pieces, ivectors_for(network, list(pieces)))
    for _ in range(round((WARM_SECONDS + seconds) * FRAMES_A_SECOND / size)):
        start = time.process_time()
        pool.push(pieces)
        times.append(time.process_time() - start)
    times = times[round(WARM_SECONDS * FRAMES_A_SECOND / size) :]
    return num_streams * size * len(times), times


def ivectors_for(network: thconv.Network, keys: list[int]) -> dict[int, np.ndarray]:
    return dict.fromkeys(keys if network.ivector_dim else (), np.ones(network.ivector_dim))


LOADS = {
    "ragged": ("24 ragged lines", partial(ragged, num_lines=24, seconds=12)),
    "many": ("240 ragged lines", partial(ragged, num_lines=240, seconds=4)),
    "lockstep": ("24 in lockstep, 240 ms", partial(lockstep, num_streams=24, size=24, seconds=3)),
    "short": ("24 in lockstep, 30 ms", partial(lockstep, num_streams=24, size=3, seconds=1.5)),
    "lone": ("One stream, 30 ms", partial(lockstep, num_streams=1, size=3, seconds=3)),
}


def serve(model: str) -> None:
    """A worker. For each line that names a precision and a load, it prints the figures."""
    networks = {name: thconv.read_network(model, SUBSAMPLING, precision=name) for name in PRECISIONS}
    for network in networks.values():
        ragged(network, 4, 2)  # the weights are packed now
    for precision, load in map(str.split, sys.stdin):
        frames, times = LOADS[load][1](networks[precision])
        print(
            json.dumps([frames / FRAMES_A_SECOND / sum(times), *np.percentile(times, [50, 99])]), flush=True
        )


def kaldi_streams(bench: Bench) -> float:
    job = Job("looped", "--frames-per-chunk=24", "long", online=True)
    seconds = bench.run(job).seconds - bench.run(job._replace(feats="short")).seconds
    return (LONG_FRAMES - 30) / FRAMES_A_SECOND / seconds


def measure(model: str, checkouts: list[Path], loads: list[str], repeats: int, folder: Path) -> None:
    bench, kaldi, best = Bench(model, SUBSAMPLING, folder), 0.0, {}
    bench.write_features("long", [LONG_FRAMES])
    bench.write_features("short", [30])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, "--serve", model],
            env=with_threads(1) | {"PYTHONPATH": str(path)},
            **pipes,
        )
        for path in checkouts
    ]
    for _ in range(repeats):
        for key in ((load, name, worker) for load in loads for name in PRECISIONS for worker in workers):
            print(key[1], key[0], file=key[2].stdin, flush=True)
            best[key] = max(best.get(key, [0]), json.loads(key[2].stdout.readline()))
        kaldi = max(kaldi, kaldi_streams(bench))
    rows = []
    for load, name in ((load, name) for load in loads for name in PRECISIONS):
        (streams, median, worst), *others = (best[load, name, worker] for worker in workers)
        figures = f"{streams:.0f}", f"{streams / kaldi:.2f}", f"{1e3 * median:.1f} / {1e3 * worst:.1f}"
        rows.append((LOADS[load][0], name, *figures, *(f"{streams / other[0]:.2f}" for other in others)))
    print(f"{os.path.basename(model)} on {hardware()}. Kaldi keeps up with {kaldi:.1f} streams.\n")
    header = "Load", "Precision", "Streams", "Times Kaldi", "A push, ms: median / p99"
    print_table((*header, *(f"Times {path}" for path in checkouts[1:])), rows)
    for worker in workers:
        worker.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--beside", type=Path, action="append", default=[])
    parser.add_argument("--loads", default=",".join(LOADS), help="default: %(default)s")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    args = parser.parse_args()
    for model in args.models:
        if args.serve:
            return serve(model)
        with tempfile.TemporaryDirectory() as folder:
            checkouts = [Path(__file__).resolve().parents[1], *args.beside]
            measure(model, checkouts, args.loads.split(","), args.repeats, Path(folder))


if __name__ == "__main__":
    main()
