"""Recipe networks against the answers that real Kaldi gave."""

import json
from pathlib import Path

import numpy as np
import pytest

from thconv_cli.formats.tables import read_table

FOLDER = Path(__file__).resolve().parents[3] / "shared/conformance/networks"
CASES = [
    pytest.param(path.parent, case, id=f"{path.parent.name}-{case['name']}")
    for path in sorted(FOLDER.glob("*/cases.json"))
    for case in json.loads(path.read_text())
]
COMMANDS = {"nnet3-compute": ("compute", "matrix"), "nnet3-xvector-compute": ("compute-xvector", "vector")}


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize(("folder", "case"), CASES)
def test_case(thconv, monkeypatch, tmp_path, folder, case, backend):
    monkeypatch.chdir(folder)
    command, kind = COMMANDS[case["program"]]
    thconv(
        command,
        f"--backend={backend}",
        *case["args"],
        case["model"],
        f"ark:{case['feats']}",
        f"ark:{tmp_path}/o",
    )
    with read_table(f"ark:{tmp_path}/o", kind) as a, read_table(f"ark:{case['expected']}", kind) as b:
        for (k, x), (l, y) in zip(a, b, strict=True):
            assert k == l and x.shape == y.shape
            assert np.abs(x - y).max() <= 1e-3 * np.abs(y).max()
