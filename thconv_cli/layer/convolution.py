"""A computation bound to parameters, on matrices in Kaldi's grid order."""

from collections.abc import Callable
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import as_real
from ..backends import get_backend
from ..backends.array_ops import Array
from ..errors import ThconvError
from ..formats.limits import MAX_ELEMENTS, check_limit
from ..plan.computation import ConvolutionComputation

Shape = tuple[int, int]


class Convolution:
    """Kaldi's ConvolveForward, ConvolveBackwardData and ConvolveBackwardParams. There is no bias.

    Rows follow the plan's modified index lists, and the caller sets the blank rows of the input and of
    the output derivative to zero. As in Kaldi, an input may have its rows split evenly, which is how a
    subsampling plan has one row for each index. Results are float32. Given `add_to`, a pass adds its
    result to that array and returns it.
    """

    def __init__(
        self,
        computation: ConvolutionComputation,
        params: ArrayLike,
        num_threads: int = 1,
        backend: str = "auto",
        algorithm: str = "auto",
        use_gpu: str = "no",
        allow_tf32: bool = False,
        precision: str = "float",
    ) -> None:
        if not isinstance(computation, ConvolutionComputation):
            raise ThconvError(
                f"expected a computation, such as plan.computation, not a {type(computation).__name__}"
            )
        computation.check()
        check_limit("the output, in values,", prod(computation.output_shape), MAX_ELEMENTS)
        self.computation = computation
        self.backend = get_backend(backend, algorithm, use_gpu, num_threads, allow_tf32, precision=precision)
        self._input_shape = computation.input_shape
        self._output_shape = computation.output_shape
        self._params_shape = computation.params_shape
        self._num_images = computation.num_images
        own_params = np.array(
            as_shape("the parameter matrix", params, self._params_shape), np.float32, order="C"
        )
        self.kernel = self.backend.prepare(computation, own_params)

    def forward(self, x: ArrayLike, add_to: np.ndarray | None = None) -> np.ndarray:
        """The output, of `computation.output_shape`."""
        x = self._upload("the input", x, self._input_shape, True)
        if add_to is None:
            return self.backend.download(self.kernel.forward(x, self._num_images))
        return self._accumulate(self.kernel.forward, (x,), add_to, self._output_shape)

    def backward_data(self, dy: ArrayLike, add_to: np.ndarray | None = None) -> np.ndarray:
        """The derivative by the input, of `computation.input_shape`. `add_to` may have any input's shape."""
        dy = self._upload("the output derivative", dy, self._output_shape)
        if add_to is None:
            return self.backend.download(self.kernel.backward_data(dy, self._num_images))
        return self._accumulate(self.kernel.backward_data, (dy,), add_to, self._input_shape, True)

    def backward_params(
        self, x: ArrayLike, dy: ArrayLike, alpha: float = 1.0, add_to: np.ndarray | None = None
    ) -> np.ndarray:
        """`alpha` times the derivative by the parameters, in their shape."""
        x = self._upload("the input", x, self._input_shape, True)
        dy = self._upload("the output derivative", dy, self._output_shape)
        if add_to is None:
            return self.backend.download(self.kernel.backward_params(x, dy, self._num_images, alpha=alpha))
        return self._accumulate(self.kernel.backward_params, (x, dy), add_to, self._params_shape, alpha=alpha)

    def _upload(self, what: str, matrix: ArrayLike, shape: Shape, may_be_split: bool = False) -> Array:
        return self.backend.upload(as_shape(what, matrix, shape, may_be_split))

    def _accumulate(
        self,
        run: Callable[..., Array],
        operands: tuple[Array, ...],
        add_to: np.ndarray,
        shape: Shape,
        may_be_split: bool = False,
        **options: float,
    ) -> np.ndarray:
        """The kernel adds in place where it can. Any other target gets a finished result added to it."""
        if not (isinstance(add_to, np.ndarray) and add_to.dtype.kind == "f" and add_to.flags.writeable):
            raise ThconvError("add_to must be a writable NumPy array of floats")
        target = self._upload("add_to", add_to, shape, may_be_split)
        in_place = isinstance(target, np.ndarray) and np.may_share_memory(target, add_to)
        if in_place and not any(np.may_share_memory(target, operand) for operand in operands):
            run(*operands, self._num_images, add_to=target, **options)
        else:
            add_to += self.backend.download(run(*operands, self._num_images, **options)).reshape(add_to.shape)
        return add_to


def as_shape(what: str, matrix: ArrayLike, shape: Shape, may_be_split: bool = False) -> np.ndarray:
    """`matrix`, which must have this shape or, if `may_be_split`, its rows cut into equal parts."""
    array = as_real(what, matrix)
    if array.shape == shape:
        return array
    rows, cols = shape
    if may_be_split and array.ndim == 2 and array.size == rows * cols and len(array) % rows == 0:
        return array.reshape(shape)
    found = " x ".join(map(str, array.shape)) if array.ndim == 2 else f"of shape {array.shape}"
    split = ", or that with each row split evenly" if may_be_split else ""
    raise ThconvError(f"{what} is {found}, but must be {rows} x {cols}{split}")
