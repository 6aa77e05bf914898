"""The C extension, built from kernels/. It raises ValueError for any array that does not fit."""

def isas() -> list[str]:
    """The instruction sets that this build holds and this CPU runs, the fastest first."""
