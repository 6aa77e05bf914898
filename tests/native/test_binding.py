"""The extension refuses what does not fit. Under AddressSanitizer, these show that it strays nowhere."""

from unittest import mock

import numpy as np
import pytest

from .cases import make_computation, native_kernel, operands, run_passes


def recorded_calls(kernels, algorithm):
    """(function, arguments) for each call that ran, in packing and in the three passes."""
    calls = []

    def recording(function):
        def record(*arguments):
            wanted = function(*arguments)
            if not wanted:
                calls.append((function, arguments))
            return wanted

        return record

    computation = make_computation(filters=(5, 9), strides=(2, 2), images=2)
    spies = {name: recording(getattr(kernels, name)) for name in ("pack", "apply", "gradient")}
    with mock.patch.multiple(kernels, **spies):
        run_passes(native_kernel(computation, algorithm), computation)
    return calls


def damaged(value):
    """Copies of a nest of tuples, each with one thing changed."""
    numbers = -(2**31), -1, 0, 1, 7, 33, 2**31 - 1
    if isinstance(value, tuple):
        for i, part in enumerate(value):
            yield from ((*value[:i], other, *value[i + 1 :]) for other in damaged(part))
    elif isinstance(value, np.ndarray):
        yield from (
            value[:-1].copy(),
            value[..., :-1].copy(),
            value[::-1],
            value.T,
            value.astype(float),
            None,
        )
        for place in np.ndindex(value[:3].shape) if value.dtype.kind == "i" else ():
            for number in numbers:
                other = value.copy()
                other[place] = number
                yield other
    elif type(value) is int:
        yield from numbers


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_damaged_arguments_are_refused_or_harmless(kernels, algorithm):
    calls = recorded_calls(kernels, algorithm)
    assert len(calls) == 5
    for function, arguments in calls:
        refused = 0
        for other in damaged(arguments):
            try:
                function(*other)
            except (ValueError, TypeError):
                refused += 1
        assert refused > 20


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_each_kind_of_misfit_is_refused(algorithm):
    computation = make_computation()
    _, x, dy = operands(computation)
    kernel = native_kernel(computation, algorithm)
    frozen = dy.copy()
    frozen.flags.writeable = False
    for call, complaint in [
        (lambda: kernel.forward(x[:, :-8], 1), "outside the input|columns are not"),
        (lambda: kernel.forward(x[::-1], 1), "separate rows"),
        (lambda: kernel.forward(np.asfortranarray(x), 1), "adjacent columns"),
        (lambda: kernel.forward(x.astype(float), 1), "format 'f'"),
        (lambda: kernel.forward(x, 0), "zero or too large"),
        (lambda: kernel.forward(x, 1, residual=dy[1:]), "residual differs"),
        (lambda: kernel.forward(x, 1, add_to=frozen), "read-only"),
        (lambda: kernel.backward_params(x, dy[:, 8:], 1), "columns are not"),
        (lambda: kernel.backward_params(x, dy, 1, add_to=np.zeros((8, 71), "f")), "for each tap"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            call()
