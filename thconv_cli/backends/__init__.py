"""NumPy, native and torch behind one narrow interface. Each loads only when it is chosen."""

from importlib.util import find_spec

from ..errors import ThconvError
from .base import Backend

BACKENDS = ("auto", "native", "numpy", "torch")
ALGORITHMS = ("auto", "direct", "winograd")
GPU_CHOICES = ("no", "yes", "optional", "wait")


def get_backend(
    backend: str = "auto", algorithm: str = "auto", use_gpu: str = "no", num_threads: int = 1
) -> Backend:
    """The backend that these options ask for. `auto` is native on the CPU, where that was built."""
    for name, value, choices in (
        ("backend", backend, BACKENDS),
        ("algorithm", algorithm, ALGORITHMS),
        ("use_gpu", use_gpu, GPU_CHOICES),
    ):
        if value not in choices:
            raise ThconvError(f"{name} is {value!r}, but must be one of {', '.join(choices)}")
    if num_threads < 1:
        raise ThconvError(f"num_threads is {num_threads}, but must be at least 1")

    if backend == "native" or (backend == "auto" and find_spec("._kernels", __name__)):
        from .native import NativeBackend

        return NativeBackend(algorithm, num_threads)
    from .numpy_backend import NumpyBackend

    return NumpyBackend(num_threads)
