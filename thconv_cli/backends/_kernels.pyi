"""The C extension, built from kernels/. It raises ValueError for any array that does not fit."""

from numpy import ndarray

def isas() -> list[str]:
    """The instruction sets that this build holds and this CPU runs, the fastest first."""

# The convolution kernels. `resources` is (instruction set, threads, most floats of workspace, workspace).
# Each returns 0 when it has run, or else the size of workspace that it needs. native/forms.py makes the
# tables, and kernels/conv.h describes them.

def panel_width(isa: str, /) -> int: ...
def pack(resources: tuple, params: ndarray, mix: tuple, transposed: bool, packed: ndarray, /) -> int: ...
def apply(
    resources: tuple,
    tables: tuple,
    sizes: tuple[int, int, int],
    packed: ndarray,
    epilogue: tuple,
    source: ndarray,
    residual: ndarray | None,
    result: ndarray,
    num_images: int,
    /,
) -> int: ...
def gradient(
    resources: tuple,
    tables: tuple,
    mix: tuple,
    x: ndarray,
    dy: ndarray,
    num_images: int,
    alpha: float,
    dw: ndarray,
    add: bool,
    /,
) -> int: ...
