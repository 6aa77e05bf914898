"""The short cuts of _binary.c for the usual entries of tables. `binary` is None if it was not built."""

from types import ModuleType

binary: ModuleType | None
try:
    from . import _binary as binary
except ImportError:
    binary = None
