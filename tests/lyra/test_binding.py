"""The C extension refuses whatever would take it outside its arrays."""

import numpy as np
import pytest

from thconv_cli.lyra.stack import build_stack

_kernels = pytest.importorskip("thconv_cli.backends._kernels", reason="the C extension was not built")


@pytest.fixture
def layers(small):
    from thconv_cli.lyra.native_engine import pack_layer

    return [pack_layer(layer) for layer in build_stack(small, "fixed16", None, 0).layers]


@pytest.mark.parametrize(
    ("index", "field", "change", "complaint"),
    [
        (0, "columns", lambda old: np.full_like(old, 6), "column is outside"),
        (0, "columns", lambda old: np.full_like(old, -1), "column is outside"),
        (0, "columns", lambda old: old[:-1], "columns must have"),
        (0, "row_starts", lambda old: old + 1, "rise from 0"),
        (0, "row_starts", lambda old: -old, "rise from 0"),
        (0, "row_starts", lambda old: old[:-1], "row_starts must have"),
        (0, "blocks", lambda old: old[:-1], "blocks must have"),
        (0, "blocks", lambda old: old.astype(np.float32), "format 'h'"),
        (0, "bias", lambda old: old[:0], "bias must have"),
        (0, "arithmetic", lambda old: 4, "unknown arithmetic"),
        (0, "shift", lambda old: 32, "shift"),
        (0, "shift", lambda old: -1, "shift"),
        (0, "skip", lambda old: True, "a skip needs"),
        (1, "dilation", lambda old: 0, "out of range"),
        (1, "taps", lambda old: 2**31 - 1, "out of range"),
        (4, "input_quads", lambda old: old + 1, "not the size of what comes before"),
        (5, "taps", lambda old: 2, "comes too late"),
    ],
)
def test_a_bad_layer_is_refused(layers, index, field, change, complaint):
    layers[index] = layers[index]._replace(**{field: change(getattr(layers[index], field))})
    with pytest.raises(ValueError, match=complaint):
        _kernels.lyra_stack(8, True, 1.0, tuple(layers))


def test_a_bad_chain_is_refused(layers):
    for num_features, chain in (
        (0, layers),
        (9, layers),
        (8, []),
        (8, layers * 2),
        (8, layers[:2]),
        (8, [None]),
    ):
        with pytest.raises(ValueError):
            _kernels.lyra_stack(num_features, True, 1.0, tuple(chain))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("isa", lambda old: "mmx"),
        ("stack", lambda old: None),
        ("feats", lambda old: old[:, :-1]),
        ("feats", lambda old: old.astype(np.float64)),
        ("feats", lambda old: old[::-1]),
        ("output", lambda old: old[:-1]),
        ("output", lambda old: old[:-8]),
        ("output", lambda old: old[:, :-1]),
        ("output", lambda old: np.broadcast_to(old, old.shape)),
        ("history", lambda old: old[:-1]),
        ("scratch", lambda old: old[:-1]),
        ("seconds", lambda old: old[:-1]),
    ],
)
def test_a_bad_push_is_refused(layers, name, change):
    stack, scratch_size = _kernels.lyra_stack(8, True, 1.0, tuple(layers))
    shapes = {"feats": (3, 8), "output": (24, 36), "history": 128, "scratch": scratch_size, "seconds": 9}
    arguments = {"isa": _kernels.isas()[0], "stack": stack}
    arguments |= {array: np.zeros(shape, np.float32) for array, shape in shapes.items()}
    _kernels.lyra_push(*arguments.values())
    assert arguments["output"].any()

    arguments[name] = change(arguments[name])
    with pytest.raises(ValueError):
        _kernels.lyra_push(*arguments.values())
