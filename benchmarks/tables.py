"""Table throughput beside Kaldi's copy-feats, memory against table size, and start-up time.

    python benchmarks/tables.py [--megabytes=200] [--repeats=5] [--only=everyday|other-forms|memory|start-up]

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
from thconv_cli.formats import native
from thconv_cli.formats.tables import write_table
from thconv_cli.formats.tokens import save_array

PYTHON = shlex.quote(sys.executable)
THCONV = f"{PYTHON} -m thconv_cli"


class Case(NamedTuple):
    name: str
    command: str  # {copy} is the program, and {table} the input's name without its ending
    shape: tuple[int, int] = (500, 40)
    share: float = 1.0  # times --megabytes
    form: str = "binary"


FILE_TO_FILE = "{copy} ark:{table}.ark ark:out.ark"
PIPE_TO_PIPE = "cat {table}.ark | {copy} ark:- ark:- | cat >/dev/null"
# Each goes to a file and to /dev/null. The quick ones get larger tables, so that start-up weighs less.
EVERYDAY = [
    Case("a plain archive", FILE_TO_FILE, share=4),
    Case("through an scp", "{copy} scp:{table}.scp ark:out.ark", share=4),
    Case("compressed input", FILE_TO_FILE, share=2, form="compressed"),
    Case("many small entries", FILE_TO_FILE, shape=(20, 40), share=2),
]
OTHER_FORMS = [
    Case("pipe to pipe", PIPE_TO_PIPE, share=2),
    Case("command to command", "{copy} 'ark:cat {table}.ark |' 'ark:| cat >/dev/null'", share=2),
    Case("scp to ark,scp", "{copy} scp:{table}.scp ark,scp:out.ark,out.scp", share=2),
    Case("compressed, through an scp", "{copy} scp:{table}.scp ark:out.ark", form="compressed"),
    Case("file to file", FILE_TO_FILE, shape=(5000, 400), share=2),
    Case("through an scp", "{copy} scp:{table}.scp ark:out.ark", shape=(20, 40), share=0.5),
    Case("to compressed", "{copy} --compress=true ark:{table}.ark ark:out.ark", share=0.2),
    Case("from text", FILE_TO_FILE, share=0.02, form="text"),
    Case("to text", "{copy} ark:{table}.ark ark,t:out.ark", share=0.02),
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


def rates(case: Case, commands: Sequence[str], megabytes: float, repeats: int) -> list[str]:
    """For each command, thconv's and Kaldi's MB/s and their ratio, less the time for a table of one entry."""
    size = make_table("big", case.shape, megabytes * case.share, case.form)
    size -= make_table("one", case.shape, 0, case.form)
    os.sync()  # or writing the table back would disturb the first runs
    jobs = [(commands[0], "one"), *((command, "big") for command in commands)]
    programs = f"{THCONV} copy-feats", "copy-feats"
    lines = [command.format(copy=copy, table=table) for command, table in jobs for copy in programs]
    seconds = np.reshape(best_seconds_each(lines, repeats), (-1, len(programs)))
    cells = []
    for ours, kaldi in size / (seconds[1:] - seconds[0]):
        cells += [f"{ours:.0f}", f"{kaldi:.0f}", f"{ours / kaldi:.2f}"]
    return [case.name, "{} x {}".format(*case.shape), f"{size:.0f}", *cells]


def everyday(megabytes: float, repeats: int) -> None:
    rows = [
        rates(case, [case.command, case.command.replace("out.ark", os.devnull)], megabytes, repeats)
        for case in EVERYDAY
    ]
    to_file, to_null = ([f"To {where}, MB/s", "Kaldi", "Ratio"] for where in ("a file", "`/dev/null`"))
    print_table(["Copying features", "Entries", "MB", *to_file, *to_null], rows)


def other_forms(megabytes: float, repeats: int) -> None:
    rows = [rates(case, [case.command], megabytes, repeats) for case in OTHER_FORMS]
    print_table(["Copying features", "Entries", "MB", "MB/s", "Kaldi", "Ratio"], rows)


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
    parts = {"everyday": everyday, "other-forms": other_forms, "memory": memory, "start-up": start_up}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=float, default=200, help="the tables are multiples of this size")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    if args.only in (None, "everyday", "other-forms") and not shutil.which("copy-feats"):
        parser.error("Kaldi's copy-feats is not on PATH")

    compileall.compile_dir(Path(thconv_cli.__file__).parent, quiet=1)  # as an installation does
    print(hardware())
    print(f"The C for tables is {'in use' if native.binary else 'not built'}.", end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, part in parts.items():
            if args.only in (None, name):
                part(args.megabytes, args.repeats)


if __name__ == "__main__":
    main()
