"""Conformance cases that are kept outside the repository: what Kaldi and Lyra gave, and Lyra's weights.

`pytest --conformance=DIR` names their folder. A test takes it as the fixture `shared`, and a module that
makes its parameters from the cases reads `FOLDER`, which without the option leads nowhere.
"""

from pathlib import Path

FOLDER = Path(__file__) / "no conformance cases"
ABSENT = "needs outside conformance cases, which --conformance=DIR names"
