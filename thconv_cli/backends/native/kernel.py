"""One convolution on the C kernels."""

from typing import NamedTuple

import numpy as np

from ...plan.computation import ConvolutionComputation
from .. import _kernels
from ..kernel import Epilogue, Kernel, KernelOptions, Pass
from ..precision import FLOAT
from .choice import Request, choose_form, name_of_form
from .memory import aligned_empty, run_with_workspace
from .tables import Form

_NO_EPILOGUE = (None, False, None, None, 1.0, False)


class _Packed(NamedTuple):
    """A pass that is ready to run."""

    form: Form
    sizes: tuple[int, int, int, str, np.ndarray | None]  # filters read and written, points, precision, blends
    weights: np.ndarray


class NativeKernel(Kernel):
    def __init__(
        self,
        computation: ConvolutionComputation,
        params: np.ndarray,
        epilogue: Epilogue,
        options: KernelOptions,
        algorithm: str,
        isa: str,
        num_threads: int,
    ) -> None:
        self._computation = computation
        self._params: np.ndarray | None = params
        self._options = options
        self._algorithm = algorithm
        self._span = computation.num_t_in - computation.num_t_out
        self._panel_width = _kernels.panel_width(isa)
        self._budget = isa, num_threads, int(min(computation.max_memory_mb * 1e6 / 4, 2**40))
        self._packed: dict[Pass, _Packed] = {}
        self._gradient_form: Form | None = None
        self._epilogue = self._pad_epilogue(epilogue)

    def forward(
        self,
        x: np.ndarray,
        num_images: int,
        *,
        residual: np.ndarray | None = None,
        add_to: np.ndarray | None = None,
    ) -> np.ndarray:
        shape = len(x) - self._span * num_images, self._computation.output_dim
        y = _new_matrix(*shape) if add_to is None else add_to
        epilogue = self._epilogue
        if add_to is not None:
            residual, epilogue = add_to, (*epilogue[:4], 1.0, False)
        self._apply("forward", epilogue, x, residual, y, num_images)
        return y

    def backward_data(
        self, dy: np.ndarray, num_images: int, *, add_to: np.ndarray | None = None
    ) -> np.ndarray:
        shape = len(dy) + self._span * num_images, self._computation.input_dim
        dx = _new_matrix(*shape) if add_to is None else add_to
        self._apply("backward-data", _NO_EPILOGUE, dy, add_to, dx, num_images)
        return dx

    def backward_params(
        self,
        x: np.ndarray,
        dy: np.ndarray,
        num_images: int,
        *,
        alpha: float = 1.0,
        add_to: np.ndarray | None = None,
    ) -> np.ndarray:
        dw = _new_matrix(*self._computation.params_shape) if add_to is None else add_to
        form = self._gradient_form = self._gradient_form or self._choose("backward-params")
        arguments = form.tables, form.mix, x, dy, num_images * form.dilation, alpha, dw, add_to is not None
        run_with_workspace(_kernels.gradient, self._budget, *arguments)
        return dw

    def method(self, which: Pass) -> str:
        request = self._request(which)
        return name_of_form(request, self._algorithm) + request.precision.suffix

    def pack(self) -> None:
        self._packed_for("forward")

    def for_step(self) -> tuple:
        """The forward pass, as `_kernels.step_program` takes a product."""
        form, sizes, weights = self._packed_for("forward")
        return form.tables, sizes, weights, self._epilogue, form.dilation

    def _choose(self, which: Pass) -> Form:
        return choose_form(self._request(which), self._algorithm)

    def _request(self, which: Pass) -> Request:
        computation, lanes = self._computation, self._panel_width // 2
        precision = self._options.precision if which == "forward" else FLOAT
        return Request(
            computation, which, lanes, computation.max_memory_mb, self._options.max_weight_growth, precision
        )

    def _packed_for(self, which: Pass) -> _Packed:
        """Under no lock, which a forked child could inherit. Two threads at worst both pack."""
        if (params := self._params) is None or which in self._packed:
            return self._packed[which]
        form, request = self._choose(which), self._request(which)
        (read, written), precision = request.filters, request.precision.name
        rows = _kernels.panel_rows(self._budget[0], precision, read)
        weights = aligned_empty(form.mix[1] * rows * self._whole_panels(written))
        layout = which == "backward-data", form.is_by_point
        run_with_workspace(_kernels.pack, self._budget, params, form.mix, *layout, weights, precision)
        self._packed[which] = _Packed(form, (read, written, form.points, precision, form.blends), weights)
        if self._options.forward_only:
            self._params = None
        return self._packed[which]

    def _apply(
        self,
        which: Pass,
        epilogue: tuple,
        source: np.ndarray,
        residual: np.ndarray | None,
        result: np.ndarray,
        num_images: int,
    ) -> None:
        form, sizes, weights = self._packed_for(which)
        operands = source, residual, result, num_images * form.dilation
        run_with_workspace(_kernels.apply, self._budget, form.tables, sizes, weights, epilogue, *operands)

    def _pad_epilogue(self, epilogue: Epilogue) -> tuple:
        filters = self._computation.num_filters_out

        def padded(vector: np.ndarray | None, default: float) -> np.ndarray:
            result = np.zeros(self._whole_panels(filters), np.float32)
            result[:filters] = default if vector is None else vector
            return result

        bias = None if epilogue.bias is None else padded(epilogue.bias, 0)
        scale = offset = None
        if epilogue.scale is not None or epilogue.offset is not None:
            scale, offset = padded(epilogue.scale, 1), padded(epilogue.offset, 0)
        return bias, epilogue.relu, scale, offset, epilogue.residual_scale, epilogue.residual_first

    def _whole_panels(self, filters: int) -> int:
        return filters + -filters % self._panel_width


def _new_matrix(rows: int, cols: int) -> np.ndarray:
    return aligned_empty(rows * cols).reshape(rows, cols)
