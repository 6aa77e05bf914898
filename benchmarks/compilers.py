"""The kernels as each of several compilers builds them, side by side, on one thread.

    python benchmarks/compilers.py [--builds=DIR] [COMPILER...]

Each compiler builds a copy of the package, which takes about a minute. With --builds the copies are kept, and
a later run reuses those whose C is unchanged. THCONV_ISA chooses the instruction set. The builds take turns,
and each figure is the least CPU time of its rounds.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import hardware, print_table, with_threads

ROOT = Path(__file__).resolve().parents[1]
ROUNDS, REPEATS = 6, 2


def workloads() -> dict[str, Callable[[], object]]:
    import numpy as np
    from cnn_tdnn import random_cnn_tdnn

    import thconv_cli as thconv
    from thconv_cli.backends import get_backend

    def pushed(start: Callable, pieces: list[np.ndarray]) -> None:
        stream = start()
        for piece in pieces:
            stream.push(piece)

    rng, nnet, weights = np.random.default_rng(0), random_cnn_tdnn(), thconv.ConditioningWeights.random()
    feats, lyra_feats = rng.standard_normal((720, 40), np.float32), rng.random((400, 160), np.float32)
    calls = {}
    for precision in "float", "fixed16":
        network = thconv.Network(nnet, get_backend("native", precision=precision), 3)
        stack = thconv.Conditioning(weights, precision=precision, backend="native")
        calls |= {
            f"CNN-TDNN, {precision}": partial(network.compute, feats),
            f"CNN-TDNN, {precision}, 24 frames a push": partial(pushed, network.stream, np.split(feats, 30)),
            f"Lyra, {precision}": partial(stack.compute, lyra_feats),
            f"Lyra, {precision}, 1 frame a push": partial(pushed, stack.stream, list(lyra_feats)),
        }
    return calls


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def build(compiler: str, folder: Path) -> None:
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "thconv_cli", folder / "thconv_cli", ignore=ignored, dirs_exist_ok=True)
    shutil.copy2(ROOT / "setup.py", folder)
    built = folder / "thconv_cli/backends/_kernels.abi3.so"
    sources = [folder / "setup.py", *folder.glob("thconv_cli/**/*.[ch]")]
    if not built.exists() or max(path.stat().st_mtime for path in sources) > built.stat().st_mtime:
        built.unlink(missing_ok=True)
        command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace", "--force"]
        subprocess.run(command, cwd=folder, env=os.environ | {"CC": compiler}, check=True)
    if not built.exists():
        raise SystemExit(f"{compiler} did not build the kernels")


def measure(folder: Path) -> dict[str, float]:
    environment = with_threads(1) | {"PYTHONPATH": str(folder)}
    return json.loads(subprocess.check_output([sys.executable, __file__, "--worker"], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--builds", type=Path)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("compilers", nargs="*", metavar="COMPILER", default=["gcc", "clang"])
    args = parser.parse_args()
    if args.worker:
        best = {name: min(cpu_seconds(call) for _ in range(REPEATS)) for name, call in workloads().items()}
        print(json.dumps(best))
        return

    with tempfile.TemporaryDirectory() as scratch:
        folders = [(args.builds or Path(scratch)).resolve() / Path(name).name for name in args.compilers]
        for compiler, folder in zip(args.compilers, folders, strict=True):
            build(compiler, folder)
        rounds = [[measure(folder) for folder in folders] for _ in range(ROUNDS)]

    rows = []
    for name in rounds[0][0]:
        first, *others = (min(turn[name] for turn in turns) for turns in zip(*rounds, strict=True))
        times = [f"{1e3 * seconds:.1f}" for seconds in (first, *others)]
        rows.append([name, *times, *(f"{seconds / first:.2f}" for seconds in others)])
    print(f"{hardware()}. Times are in ms.\n")
    ratios = [f"{name} / {args.compilers[0]}" for name in args.compilers[1:]]
    print_table(["Work", *args.compilers, *ratios], rows)


if __name__ == "__main__":
    main()
