"""The layer suite in all three passes: thconv beside Kaldi, torch, NNPACK, onnxruntime and OpenVINO.

Every library runs in its own process, in its fastest layout and axis order. Results are checked against
float64 first. Then the libraries take turns for some rounds, and each keeps its best time.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from harness import hardware, print_table, sgemm_gflops, with_threads
from layer_peers import VARIANTS
from suite import LAYERS, PASSES, SUITE, Dense, Layer, relative_error

import thconv_cli as thconv

HERE = Path(__file__).parent
TURN_SECONDS = 0.04
OUR_TOLERANCE, PEER_TOLERANCE = 2e-5, 1e-4

# Freed memory stays with the process, in huge pages, so that no library is timed on page faults.
MALLOC = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000:glibc.malloc.hugetlb=1"

Times = dict[tuple[str, str], dict[str, float]]  # seconds, by (layer, pass) and then by library


class Worker:
    """A process that answers a line with a line. It is stopped between turns, as idle thread pools spin."""

    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process

    def ask(self, *words: object) -> object:
        self._process.send_signal(signal.SIGCONT)
        print(*words, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit(f"{self._process.args} failed")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(answer)


@contextmanager
def start(command: list, threads: int) -> Iterator[Worker]:
    env = with_threads(threads) | {"GLIBC_TUNABLES": MALLOC}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    ) as process:
        try:
            yield Worker(process)
        finally:
            process.kill()


@contextmanager
def start_kaldi(layer: Layer, folder: Path, threads: int) -> Iterator[tuple[Worker, dict[str, float]]]:
    """Kaldi's driver on this layer, and the errors of its results."""
    driver = subprocess.check_output([HERE.parent / "tools/kaldi-driver/build.sh"], text=True).strip()
    sources = [folder / name for name in ("computation", "params", "input", "output-deriv")]
    for value, path in zip((layer.computation, *layer.operands()), sources, strict=True):
        thconv.write_object(value, str(path))
    results = [folder / which for which in PASSES]
    with start([driver, "--print-args=false", "run", *sources, *results], threads) as worker:
        worker.ask("forward", 1)
        errors = [relative_error(thconv.read_object(str(path)), np.load(f"{path}.npy")) for path in results]
        yield worker, dict(zip(PASSES, errors, strict=True))


def time_layer(layer: Layer, workers: dict[str, Worker], threads: int, rounds: int) -> tuple[Times, float]:
    """The times, and our largest error."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        exact = Dense(layer).exact_results()
        for which, result in (exact | {"training-step": exact["forward"]}).items():
            np.save(f"{folder}/{which}.npy", result)
        errors = {name: worker.ask("load", layer.name, folder) for name, worker in workers.items()}
        kaldi, errors["Kaldi"] = stack.enter_context(start_kaldi(layer, Path(folder), threads))
        workers = workers | {"Kaldi": kaldi}

        best = {}
        for name, by_pass in errors.items():
            for which, error in by_pass.items():
                if not error <= (OUR_TOLERANCE if name == "thconv" else PEER_TOLERANCE):
                    sys.exit(f"{name} is wrong by {error:.2g} in {which} on {layer.name}")
                if which in PASSES or layer.name == "L6":
                    best[which, name] = workers[name].ask(which, 1)
        for _ in range(rounds):
            for (which, name), seconds in best.items():
                calls = max(1, round(TURN_SECONDS / seconds))
                best[which, name] = min(seconds, workers[name].ask(which, calls))

    times: Times = {}
    for (which, name), seconds in best.items():
        times.setdefault((layer.name, which), {})[name] = seconds
    return times, max(errors["thconv"].values())


def best_peer(seconds: dict[str, float]) -> float:
    return min(value for name, value in seconds.items() if name != "thconv")


def ratio(seconds: dict[str, float]) -> float:
    return best_peer(seconds) / seconds["thconv"]


def report(layers: list[Layer], runs: dict[int, Times]) -> None:
    """Each cell has a figure for each thread count."""

    def cell(values: Iterator[float | None], style: str) -> str:
        return " / ".join(format(value, style) for value in values if value)

    for which in PASSES:
        first = next(iter(runs.values()))
        names = list(dict.fromkeys(name for layer in layers for name in first[layer.name, which]))
        rows = []
        for layer in layers:
            found = [times[layer.name, which] for times in runs.values()]
            conv = thconv.Convolution(layer.computation, layer.operands()[0])
            method = conv.kernel.method(which).removeprefix("winograd ")
            ms = [cell((1e3 * seconds.get(name, 0) for seconds in found), ".3g") for name in names]
            rows.append([layer.name, method, *ms, f"**{cell(map(ratio, found), '.2f')}**"])
        print_table([f"{which}, ms", "method", *names, "ratio"], rows)

    suite = [layer for layer in layers if layer in SUITE]
    rows = []
    for which in PASSES if suite else ():
        ratios = [[ratio(times[layer.name, which]) for layer in suite] for times in runs.values()]
        rows.append([which, cell(map(geometric_mean, ratios), ".2f"), cell(map(min, ratios), ".2f")])
    print_table(["best peer's time ÷ thconv's", "geometric mean", "lowest"], rows)

    for threads, times in runs.items():
        if ours := times.get(("L6", "training-step"), {}).get("thconv"):
            theirs = sum(best_peer(times["L6", which]) for which in PASSES)
            print(
                f"Training step on L6, {threads} thread(s), with weight preparation: {1e3 * ours:.0f} ms; "
                f"the best peer of each pass, summed, {1e3 * theirs:.0f} ms; ratio {theirs / ours:.2f}"
            )


def draw(layers: list[Layer], runs: dict[int, Times], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 0.3 * len(layers) + 1.3), layout="constrained")
    places, thickness = np.arange(len(layers)), 0.8 / len(runs)
    for axes, which in zip(figure.subplots(1, 3, sharex=True, sharey=True), PASSES, strict=True):
        for i, (threads, times) in enumerate(runs.items()):
            ratios = [ratio(times[layer.name, which]) for layer in layers]
            label = f"{threads} thread{'s' if threads > 1 else ''}"
            bars = axes.barh(places - 0.4 + (i + 0.5) * thickness, ratios, thickness, label=label)
            axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=7)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(places, [f"{layer.name}  {layer.about}" for layer in layers], fontsize=8)
        axes.set(title=which, ylim=(len(layers) - 0.5, -0.5), xmargin=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False, loc="upper right", fontsize=8)
    figure.supxlabel("the fastest peer's time ÷ thconv's", fontsize=10)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--chart", type=Path, default=Path("exp/layers.png"))
    options = parser.parse_args()
    layers = [LAYERS[name] for name in options.layers]

    runs: dict[int, Times] = {}
    errors, rates = [], []
    for threads in options.threads:
        with ExitStack() as stack:
            command = [sys.executable, HERE / "layer_worker.py"]
            workers = {
                name: stack.enter_context(start([*command, name, str(threads)], threads)) for name in VARIANTS
            }
            for layer in layers:
                print(f"{layer.name}, {threads} thread(s)", file=sys.stderr)
                times, error = time_layer(layer, workers, threads, options.rounds)
                runs.setdefault(threads, {}).update(times)
                errors.append(error)
        rates.append(f"{sgemm_gflops(threads):.0f}")

    print(f"{hardware()}. Threads: {' / '.join(map(str, runs))}. sgemm: {' / '.join(rates)} GFLOP/s.")
    print(f"thconv's largest error: {max(errors):.1e} of the largest value.\n")
    report(layers, runs)
    os.makedirs(options.chart.parent, exist_ok=True)
    draw(layers, runs, options.chart)
    print(f"Chart: {options.chart}")


if __name__ == "__main__":
    main()
