"""NumPy, native and torch behind one narrow interface. Each loads only when it is chosen."""

import logging

from ..arguments import as_count
from ..errors import Message, Option, ThconvError
from ..formats.limits import MAX_THREADS, check_limit
from .base import Backend
from .isa import available_isas
from .precision import PRECISIONS

BACKENDS = ("auto", "native", "numpy", "torch")
ALGORITHMS = ("auto", "direct", "winograd")
GPU_CHOICES = ("no", "yes", "optional", "wait")

_log = logging.getLogger(__name__)


def get_backend(
    backend: str = "auto",
    algorithm: str = "auto",
    use_gpu: str = "no",
    num_threads: int = 1,
    allow_tf32: bool = False,
    *,
    precision: str = "float",
    cpu_only: str = "",
) -> Backend:
    """The backend that these options ask for. `auto` is torch on a GPU, else native where that was built.

    `cpu_only` names work that torch cannot do, and that therefore stays on the other backends.
    """
    for name, value, choices in (
        ("backend", backend, BACKENDS),
        ("algorithm", algorithm, ALGORITHMS),
        ("use_gpu", use_gpu, GPU_CHOICES),
        ("precision", precision, PRECISIONS),
    ):
        if value not in tuple(choices):
            raise ThconvError(f"{name} is {value!r}, but must be one of {', '.join(choices)}")
    num_threads = as_count("num_threads", num_threads)
    check_limit("num_threads", num_threads, MAX_THREADS)

    if cpu_only and (backend == "torch" or use_gpu != "no"):
        _log.warning(f"{cpu_only} does not run on torch or on a GPU, so it stays on the CPU")
        backend, use_gpu = "auto" if backend == "torch" else backend, "no"
    device = "cpu" if use_gpu == "no" else _gpu_or_cpu(backend, use_gpu)
    if backend == "torch" or device != "cpu":
        from .pytorch.backend import TorchBackend

        if precision != "float":
            _log.warning(f"torch has no {precision}, so the products stay in float32")
        return TorchBackend(device, num_threads, allow_tf32)
    if backend == "native" or (backend == "auto" and available_isas()):
        from .native import NativeBackend

        return NativeBackend(algorithm, num_threads, precision)
    from .numpy_backend import NumpyBackend

    return NumpyBackend(num_threads, precision)


def _gpu_or_cpu(backend: str, use_gpu: str) -> str:
    """The name of a torch device: `cpu` only if a GPU is optional and none can be had."""
    try:
        if backend not in ("auto", "torch"):
            raise ThconvError(f"the {backend} backend runs only on the CPU: leave out {Option('backend')}")
        from .pytorch.device import find_gpu

        return str(find_gpu(wait=use_gpu == "wait"))
    except ThconvError as error:
        if use_gpu != "optional":
            raise ThconvError(f"{Option('use_gpu', use_gpu)}, but {error.text}") from None
        _log.info(Message(f"Not using a GPU, since {error.text}"))
        return "cpu"
