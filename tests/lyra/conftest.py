import pytest

from thconv_cli import ConditioningWeights
from thconv_cli.backends.isa import available_isas


@pytest.fixture(params=[*available_isas(), "numpy"])
def backend(request, monkeypatch):
    """The value for `backend=`: native on each instruction set that runs here, then NumPy."""
    if request.param == "numpy":
        return "numpy"
    monkeypatch.setenv("THCONV_ISA", request.param)
    return "native"


@pytest.fixture(scope="session")
def small():
    """A block-sparse stack from 8 features to 36 columns."""
    return ConditioningWeights.random(8, 16, 12, density=0.5)
