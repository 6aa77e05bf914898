"""Which instruction set the native kernels use."""

import os

from ..errors import ThconvError


def available_isas() -> list[str]:
    """Those that this CPU runs, the fastest first. None if thconv was installed without a C compiler."""
    try:
        from . import _kernels
    except ImportError:
        return []
    return _kernels.isas()


def choose_isa() -> str:
    """The one that the environment variable THCONV_ISA names, or else the fastest."""
    available = available_isas()
    if not available:
        raise ThconvError(
            "the native kernels were not built: install a C compiler and reinstall thconv, "
            "or use --backend=numpy"
        )
    isa = os.environ.get("THCONV_ISA") or available[0]
    if isa not in available:
        raise ThconvError(f"THCONV_ISA is {isa!r}, but this CPU runs only {', '.join(available)}")
    return isa
