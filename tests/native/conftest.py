import pytest

from thconv_cli.backends.isa import available_isas


@pytest.fixture(autouse=True)
def kernels():
    return pytest.importorskip("thconv_cli.backends._kernels", reason="the C extension is not built")


@pytest.fixture(params=available_isas())
def isa(request, monkeypatch):
    """Runs the test on each instruction set that this CPU has."""
    monkeypatch.setenv("THCONV_ISA", request.param)
    return request.param
