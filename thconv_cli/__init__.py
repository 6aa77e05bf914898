"""Kaldi's time-height convolution, nnet3 models and Lyra's conditioning stack.

Public names load on first use, so that a command can set the BLAS thread count before NumPy starts.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each public name stands twice: here for type checkers, and in _EXPORTS for the running program.
if TYPE_CHECKING:
    from .errors import ThconvError as ThconvError
    from .lyra.conditioning import Conditioning as Conditioning
    from .lyra.weights import ConditioningWeights as ConditioningWeights

_EXPORTS = {
    "errors": ["ThconvError"],
    "lyra.conditioning": ["Conditioning"],
    "lyra.weights": ["ConditioningWeights"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return __all__
