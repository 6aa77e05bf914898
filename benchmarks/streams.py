"""How many live streams one core keeps up with: a pool beside Kaldi's looped evaluation.

    python benchmarks/streams.py [--minutes=0.5] [--repeats=3] MODEL...

MODEL is a raw network. A stream's count is the speech computed over the time taken, once under way. Kaldi has
chunks of 24 frames, and its start-up is taken off. Ragged streams last 2 to 12 s, start at random times, and
have pieces of 10 to 400 ms; their starts and ends are timed too. Needs Kaldi on PATH, and a C++ compiler.
"""

import time
import tracemalloc
from functools import partial
from typing import NamedTuple

import numpy as np
from harness import print_table
from processes import FRAMES_A_SECOND, Bench, Job, benches

import thconv_cli as thconv

WARM_SECONDS, SECONDS, RAGGED_SECONDS = 3, 5, 12
TICK = 3  # frames between the ragged streams' pushes


class Pushes(NamedTuple):
    streams: float
    seconds: list[float]


def steady(network: thconv.Network, num_streams: int, size: int, seconds: float = SECONDS) -> Pushes:
    pool, pieces = started(network, num_streams, size)
    times = []
    for _ in range(round(seconds * FRAMES_A_SECOND / size)):
        start = time.perf_counter()
        pool.push(pieces)
        times.append(time.perf_counter() - start)
    return Pushes(num_streams * size / FRAMES_A_SECOND / np.mean(times), times)


def started(network: thconv.Network, num_streams: int, size: int) -> tuple[thconv.StreamPool, dict]:
    pool, random = network.stream_pool(), np.random.default_rng(0)
    pieces = dict(enumerate(random.standard_normal((num_streams, size, network.input_dim), np.float32)))
    pool.push(pieces, ivectors_for(network, list(pieces)))
    for _ in range(WARM_SECONDS * FRAMES_A_SECOND // size):
        pool.push(pieces)
    return pool, pieces


def ragged(network: thconv.Network, num_streams: int) -> Pushes:
    pool, random, times, total = network.stream_pool(), np.random.default_rng(0), [], 0
    feats = random.standard_normal((40, network.input_dim), np.float32)
    last = random.integers(0, 200, num_streams)  # when each was last heard, or starts
    due, end = last + random.integers(1, 41, num_streams), last + random.integers(200, 1200, num_streams)
    for now in range(0, RAGGED_SECONDS * FRAMES_A_SECOND, TICK):
        keys = np.flatnonzero(due <= now).tolist()
        pieces = {key: feats[: due[key] - last[key]] for key in keys}
        start = time.perf_counter()
        pool.push(pieces, ivectors_for(network, [key for key in keys if key not in pool]))
        for key in (key for key in keys if end[key] <= now):
            pool.finish(key)
            end[key] = now + random.integers(200, 1200)
        times.append(time.perf_counter() - start)
        total += sum(map(len, pieces.values()))
        last[keys], due[keys] = due[keys], due[keys] + random.integers(1, 41, len(keys))
    return Pushes(total / FRAMES_A_SECOND / sum(times), times)


def ivectors_for(network: thconv.Network, keys: list[int]) -> dict[int, np.ndarray]:
    return dict.fromkeys(keys if network.ivector_dim else (), np.ones(network.ivector_dim))


def kaldi_streams(bench: Bench) -> float:
    job = Job("looped", "--frames-per-chunk=24", "long", online=True)
    return 59.7 / (bench.run(job).seconds - bench.run(job._replace(feats="short")).seconds)


def kilobytes_a_stream(network: thconv.Network, num_streams: int) -> float:
    started(network, num_streams, 24)  # what streams share is made now
    tracemalloc.start()
    _kept = started(network, num_streams, 24)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / num_streams / 1e3


def main() -> None:
    loads = {
        "24 streams, 240 ms": partial(steady, num_streams=24, size=24),
        "24 streams, 30 ms": partial(steady, num_streams=24, size=3, seconds=2),
        "One stream, 30 ms": partial(steady, num_streams=1, size=3),
        "240 streams, 240 ms": partial(steady, num_streams=240, size=24, seconds=1),
        "24 ragged streams": partial(ragged, num_streams=24),
    }
    for bench, repeats in benches(__doc__, minutes=0.5):
        step = bench.network.frame_subsampling_factor
        networks = [thconv.read_network(bench.model, step, precision=name) for name in ("float", "fixed16")]
        kaldi, results = 0.0, {name: [[], []] for name in loads}
        for _ in range(repeats):
            kaldi = max(kaldi, kaldi_streams(bench))
            for name, load in loads.items():
                for network, runs in zip(networks, results[name], strict=True):
                    runs.append(load(network))
        rows = []
        for name, both in results.items():
            best = list(map(max, both))
            counts = (f"{run.streams:.0f} (**{run.streams / kaldi:.2f}**)" for run in best)
            pushes = ("{:.1f} / {:.1f}".format(*np.percentile(run.seconds, [50, 99]) * 1e3) for run in best)
            rows.append((name, *counts, *pushes))
        header = "float (ratio)", "fixed16 (ratio)", "float, ms a push: median / p99", "fixed16, likewise"
        print_table((f"Streams a core; Kaldi has {kaldi:.1f}", *header), rows)
        sizes = (kilobytes_a_stream(networks[0], count) for count in (24, 240))
        print("A stream holds {:.0f} kB among 24, and {:.0f} kB among 240.\n".format(*sizes))


if __name__ == "__main__":
    main()
