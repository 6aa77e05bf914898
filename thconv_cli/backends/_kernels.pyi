"""The C extension, built from kernels/. It raises ValueError for any array that does not fit."""

from numpy import ndarray

def isas() -> list[str]:
    """The instruction sets that this build holds and this CPU runs, the fastest first."""

# The convolution kernels. `resources` is (instruction set, threads, most floats of workspace, workspace).
# Each returns 0 when it has run, or else the size of workspace that it needs. native/tables.py makes the
# tables, and kernels/conv.h describes them.

def panel_width(isa: str, /) -> int: ...
def panel_rows(isa: str, precision: str, depth: int, /) -> int: ...
def pack(
    resources: tuple,
    params: ndarray,
    mix: tuple,
    transposed: bool,
    by_point: bool,
    packed: ndarray,
    precision: str,
    /,
) -> int: ...
def apply(
    resources: tuple,
    tables: tuple,
    sizes: tuple[int, int, int, str, ndarray | None],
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

# Step programs. native/step.py makes the tables, and kernels/step.h describes them.

def step_program(isa: str, tables: tuple[ndarray, ...], products: tuple, /) -> object:
    """The tables are the rings, the reads, the instructions, the row instructions and their constants."""

def run_step(
    resources: tuple,
    scratch: ndarray,
    program: object,
    bounds: ndarray,
    gaps: ndarray,
    externals: list[ndarray],
    histories: list[ndarray | None],
    new_histories: list[ndarray | None],
    seconds: ndarray | None,
    /,
) -> tuple[int, int]:
    """(0, 0) when it has run, or else the size of workspace or of scratch that it needs."""

# Online i-vectors. features/solver.py has the twins, and kernels/ivector.h describes the arrays.

def multiply_windows(
    isa: str, values: ndarray, starts: ndarray, affine: tuple, result: ndarray, /
) -> None: ...
def rank_windows(
    isa: str,
    values: ndarray,
    starts: ndarray,
    affine: tuple,
    count: int,
    columns: ndarray,
    largest: ndarray,
    /,
) -> None: ...
def adapt_ivector(
    isa: str, terms: tuple, evidence: tuple, ends: ndarray, stats: ndarray, rows: ndarray, /
) -> None: ...

# Features. features/spectra.py and features/resample.py call these, and kernels/spectra.h describes them.

def spectra_rows(
    isa: str,
    recipe: tuple,
    signal: ndarray,
    starts: ndarray,
    noise: ndarray,
    noise_starts: ndarray,
    output: ndarray,
    scratch: ndarray,
    /,
) -> None: ...
def resample(
    isa: str, weights: ndarray, step: int, phase: int, signal: ndarray, output: ndarray, /
) -> None: ...

# Lyra's stack. lyra/native_engine.py packs the layers, and kernels/lyra.h describes them.

def lyra_stack(num_features: int, fixed: bool, input_scale: float, layers: tuple, /) -> tuple[object, int]:
    """A checked copy of the layers, and how many floats of scratch memory a thread needs for it."""

def lyra_push(
    isa: str,
    stack: object,
    feats: ndarray,
    output: ndarray,
    history: ndarray,
    scratch: ndarray,
    seconds: ndarray | None,
    /,
) -> None:
    """Run the frames through the stack, on as many threads as `scratch` has room for."""

# Training. pytorch/batch_norm.py has the twin, and kernels/batch_norm.c describes the arrays.

def batch_norm(
    threads: int,
    rms: float,
    epsilon: float,
    rectify: bool,
    source: ndarray,
    result: ndarray,
    y: ndarray | None,
    statistics: ndarray,
    sums: ndarray,
    /,
) -> None:
    """From x to y or, given y, from dy to dx."""
