"""Small data directories, and the definition of what the recipes should make of them."""

import time
from pathlib import Path

import numpy as np

from thconv_cli.formats.tables import read_table, write_table

RECIPES = Path(__file__).resolve().parents[2] / "recipes"
RUN_PL = Path(__file__).with_name("run.pl")
CONFIG = "num-filters-in=2 num-filters-out=1 height-in=1 height-out=1 time-offsets=-1,0,1 height-offsets=0\n"


def write_data(folder, table, name="feats"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    with write_table(f"ark,scp:{folder}/{name}.ark,{folder}/{name}.scp") as output:
        for key, value in table.items():
            output.write(key, value)


def assert_output(folder, wanted):
    with read_table(f"scp:{folder}/output.scp") as table:
        found = list(table)
    assert [key for key, _ in found] == list(wanted)
    for key, matrix in found:
        np.testing.assert_allclose(matrix, wanted[key], atol=1e-4)


def spliced(feats):
    """What CONFIG's parameters multiply."""
    padded = np.pad(feats, ((1, 1), (0, 0)), "edge")
    return np.hstack([padded[:-2], padded[1:-1], padded[2:]])


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
