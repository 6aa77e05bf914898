"""Which instruction set the native kernels use."""

import os
from importlib import import_module

from ..errors import Option, ThconvError


def why_no_kernels() -> str:
    """Empty if the C extension loads."""
    try:
        import_module("._kernels", __package__)
    except ModuleNotFoundError:
        return "the C kernels were not built"
    except ImportError as error:
        return f"the C kernels cannot be loaded ({error})"
    return ""


def available_isas() -> list[str]:
    """Those that this CPU runs, the fastest first. None without the C extension."""
    return [] if why_no_kernels() else import_module("._kernels", __package__).isas()


def choose_isa() -> str:
    """The one that the environment variable THCONV_ISA names, or else the fastest."""
    if not (available := available_isas()):
        raise ThconvError(
            f"{why_no_kernels()}: install a C compiler and reinstall thconv, or use "
            f"{Option('backend', 'numpy')}"
        )
    isa = os.environ.get("THCONV_ISA") or available[0]
    if isa not in available:
        raise ThconvError(f"THCONV_ISA is {isa!r}, but this CPU runs only {', '.join(available)}")
    return isa
