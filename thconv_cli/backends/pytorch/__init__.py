"""The torch backend, for a GPU or for torch's CPU device. Importing this package imports torch.

passes     the three passes of a computation, as torch's convolution or as matrix products
settings   torch's process-wide switches, held for the length of a call
array_ops  the row operations
backend    kernels, transfers and faults of memory
autograd   the same arithmetic with gradients, for the torch modules
device     finding a GPU, and waiting for one
"""

from ...errors import ThconvError

try:
    import torch  # noqa: F401
except (ImportError, OSError) as error:
    raise ThconvError(f"torch cannot be imported ({error}): pip install 'thconv[torch]'") from None
