"""What the benchmarks share: timing, the machine's description and sgemm rate, and tables."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path


def best_seconds(call: Callable[[], object], repeats: int) -> float:
    """The shortest of some calls: noise on a shared machine only ever adds time."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
    return best


def best_in_turns(calls: Sequence[Callable[[], object]], rounds: int, repeats: int = 1) -> list[float]:
    """`best_seconds` of each call. They take turns, so that a busy spell on the machine slows them all."""
    turns = [[best_seconds(call, repeats) for call in calls] for _ in range(rounds)]
    return [min(seconds) for seconds in zip(*turns, strict=True)]


def with_threads(threads: int) -> dict[str, str]:
    """The environment for a child process whose BLAS and OpenMP use this many threads."""
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    return os.environ | dict.fromkeys(names, str(threads))


def sgemm_gflops(threads: int) -> float:
    """NumPy's best float32 matrix product rate, measured in a process of its own."""
    size = 1536
    program = (
        f"import numpy, timeit; a = numpy.ones(({size}, {size}), 'f'); b, c = a.copy(), a.copy();"
        "print(min(timeit.repeat(lambda: numpy.matmul(a, b, c), number=1, repeat=15)))"
    )
    seconds = float(subprocess.check_output([sys.executable, "-c", program], env=with_threads(threads)))
    return 2 * size**3 / seconds / 1e9


def hardware() -> str:
    from thconv_cli.backends.isa import choose_isa

    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {choose_isa()}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for docs/performance.md."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
