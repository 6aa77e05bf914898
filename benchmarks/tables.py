"""Table throughput beside Kaldi's copy-feats, memory against table size, and start-up time.

    python benchmarks/tables.py [--megabytes=400] [--repeats=5] [--only=throughput|memory|start-up]

Kaldi's programs must be on PATH. The tables lie under TMPDIR, and are read from the page cache.
"""

import argparse
import compileall
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import hardware, print_table, with_threads

import thconv_cli
from thconv_cli.formats.tables import write_table
from thconv_cli.formats.tokens import save_array

PYTHON = shlex.quote(sys.executable)
THCONV = f"{PYTHON} -m thconv_cli"


class Case(NamedTuple):
    name: str
    command: str  # {copy} is the program, and {table} the input's name without its ending
    shape: tuple[int, int] = (500, 40)
    share: float = 1.0  # of --megabytes; less for the slow forms
    form: str = "binary"


FILE_TO_FILE = "{copy} ark:{table}.ark ark:out.ark"
PIPE_TO_PIPE = "cat {table}.ark | {copy} ark:- ark:- | cat >/dev/null"
CASES = [
    Case("file to file", FILE_TO_FILE),
    Case("pipe to pipe", PIPE_TO_PIPE),
    Case("command to command", "{copy} 'ark:cat {table}.ark |' 'ark:| cat >/dev/null'"),
    Case("scp to ark,scp", "{copy} scp:{table}.scp ark,scp:out.ark,out.scp"),
    Case("file to file", FILE_TO_FILE, shape=(5000, 400)),
    Case("file to file", FILE_TO_FILE, shape=(20, 40), share=0.1),
    Case("from compressed", FILE_TO_FILE, share=0.25, form="compressed"),
    Case("to compressed", "{copy} --compress=true ark:{table}.ark ark:out.ark", share=0.1),
    Case("from text", FILE_TO_FILE, share=0.01, form="text"),
    Case("to text", "{copy} ark:{table}.ark ark,t:out.ark", share=0.01),
]


def make_table(name: str, shape: tuple[int, int], megabytes: float, form: str = "binary") -> float:
    """Write NAME.ark and NAME.scp, with at least one entry. Returns the megabytes of float32 in it."""
    matrix = np.random.default_rng(0).standard_normal(shape, np.float32)
    count = max(1, round(megabytes * 1e6 / matrix.nbytes))
    wspecifier = f"ark,scp,{'t' if form == 'text' else 'b'}:{name}.ark,{name}.scp"
    with write_table(wspecifier, compress=form == "compressed") as table:
        for index in range(count):
            table.write(f"utt{index:07}", matrix)
    return count * matrix.nbytes / 1e6


def run(command: str) -> bytes:
    done = subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True, env=with_threads(1))
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr.decode()}")
    return done.stdout


def best_seconds_each(commands: Sequence[str], repeats: int) -> list[float]:
    """The commands take turns, so that a busy spell on the machine slows them all."""
    best = [float("inf")] * len(commands)
    for _ in range(repeats):
        for index, command in enumerate(commands):
            for output in Path().glob("out.*"):
                output.unlink()
            start = time.perf_counter()
            run(command)
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def throughput(megabytes: float, repeats: int) -> None:
    """Start-up is set aside by taking off the time for a table of one entry."""
    rows = []
    for case in CASES:
        size = make_table("big", case.shape, megabytes * case.share, case.form)
        size -= make_table("one", case.shape, 0, case.form)
        commands = [
            case.command.format(copy=copy, table=table)
            for copy in (f"{THCONV} copy-feats", "copy-feats")
            for table in ("big", "one")
        ]
        ours, our_start, kaldi, kaldi_start = best_seconds_each(commands, repeats)
        our_rate, kaldi_rate = size / (ours - our_start), size / (kaldi - kaldi_start)
        shape = "{} x {}".format(*case.shape)
        rows.append(
            [case.name, shape, f"{our_rate:.0f}", f"{kaldi_rate:.0f}", f"{our_rate / kaldi_rate:.2f}"]
        )
    print_table(["copy-feats", "Entries", "thconv, MB/s", "Kaldi, MB/s", "Ratio"], rows)


def peak_megabytes(command: str) -> float:
    """Measured from a small process, since a child's peak starts at its parent's."""
    probe = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1], shell=True, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(run(f"{PYTHON} -c {shlex.quote(probe)} {shlex.quote(command)}"))
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def memory(megabytes: float, repeats: int) -> None:
    commands = {
        "copy-feats, ark to ark": FILE_TO_FILE,
        "copy-feats, pipe to pipe": PIPE_TO_PIPE,
        "copy-feats, scp to ark,scp": "{copy} scp:{table}.scp ark,scp:out.ark,out.scp",
        "copy-feats, ark to HDF5": "{copy} ark:{table}.ark hdf5:{table}.h5",
        "copy-feats, HDF5 to ark": "{copy} hdf5:{table}.h5 ark:out.ark",
        "sum of two archives": f"{THCONV} sum ark:{{table}}.ark ark:{{table}}.ark ark:out.ark",
    }
    sizes = {"small": megabytes / 10, "big": megabytes}
    for table, size in sizes.items():
        make_table(table, (500, 40), size)
    rows = []
    for name, command in commands.items():
        small, big = (peak_megabytes(command.format(copy=f"{THCONV} copy-feats", table=t)) for t in sizes)
        rows.append([name, f"{small:.1f}", f"{big:.1f}", f"{big / small:.2f}"])
    print_table(["Peak memory, MB", *(f"{size:g} MB table" for size in sizes.values()), "Ratio"], rows)


def start_up(megabytes: float, repeats: int) -> None:
    """A 2-second utterance through a first layer of 64 filters. Every process has one BLAS thread."""
    make_table("one", (200, 40), 0)
    save_array(np.random.default_rng(0).standard_normal((64, 9)), "params.mat")
    Path("conv.config").write_text(
        "num-filters-in=1 num-filters-out=64 height-in=40 height-out=40 "
        "time-offsets=-1,0,1 height-offsets=-1,0,1"
    )
    commands = {
        '`python -c "import numpy, click"`': f"{PYTHON} -c 'import numpy, click'",
        "`thconv forward`, one utterance": f"{THCONV} forward conv.config params.mat ark:one.ark ark:out.ark",
        "`thconv copy-feats`, one utterance": f"{THCONV} copy-feats ark:one.ark ark:out.ark",
        "`thconv --help`": f"{THCONV} --help",
    }
    seconds = best_seconds_each(list(commands.values()), 4 * repeats)
    rows = [
        [name, f"{1e3 * taken:.0f}", f"{taken / seconds[0]:.2f}"]
        for name, taken in zip(commands, seconds, strict=True)
    ]
    print_table(["Whole process", "ms", "Ratio"], rows)


def main() -> None:
    parts = {"throughput": throughput, "memory": memory, "start-up": start_up}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=float, default=400, help="the size of the largest table")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    if args.only in (None, "throughput") and not shutil.which("copy-feats"):
        parser.error("Kaldi's copy-feats is not on PATH")

    compileall.compile_dir(Path(thconv_cli.__file__).parent, quiet=1)  # as an installation does
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, part in parts.items():
            if args.only in (None, name):
                part(args.megabytes, args.repeats)


if __name__ == "__main__":
    main()
