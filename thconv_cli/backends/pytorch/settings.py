"""torch keeps its precision and its thread count for the whole process. A call borrows them.

torch has two sets of TF32 switches. The old ones are `cudnn.allow_tf32` and the float32 matmul precision. The
new ones are a tree, in which a switch follows its parent until it is set, and shows only the outcome. Setting
an old switch sets some new ones, and reading it raises an error while they disagree with it.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import RLock
from typing import Any

import torch

_ROOT: Any = torch.backends  # whose annotations lack these switches
_CUDNN = _ROOT.cudnn
_LEAVES = [
    *[(leaf, _CUDNN) for leaf in (_CUDNN.conv, _CUDNN.rnn, _ROOT.cuda.matmul)],
    *[(leaf, _ROOT) for leaf in (_ROOT.mkldnn.conv, _ROOT.mkldnn.matmul)],
]
_TREE = [(_CUDNN, _ROOT), *_LEAVES]  # each switch with its parent, from the top down
_borrowed = RLock()  # or one thread would hand the settings back while another relies on them

with warnings.catch_warnings(action="ignore"), suppress(RuntimeError):
    torch.get_float32_matmul_precision()  # torch 2.9 warns of the first use of an old switch


@contextmanager
def borrowed_settings(allow_tf32: bool, num_threads: int | None = None) -> Iterator[None]:
    """Left alone, cuDNN rounds float32 operands to the 10 bits of TF32. None keeps the thread count."""
    with _borrowed, _switches_put_back():
        _set_old(allow_tf32, "high" if allow_tf32 else "highest")
        _set_leaves("tf32" if allow_tf32 else "ieee")
        threads_before = torch.get_num_threads()
        try:
            _set_threads(num_threads or threads_before)
            yield
        finally:
            _set_threads(threads_before)


@contextmanager
def _switches_put_back() -> Iterator[None]:
    """Finding out how the switches stand disturbs them, so the block must set those that it relies on.

    As after torch's own `cudnn.flags`, one state cannot return: since 2.13, cuDNN's switches start as TF32
    and yet follow a parent that is set later. No setter gives that, so they come back as TF32 outright.
    """
    root, shown = _ROOT.fp32_precision, [switch.fp32_precision for switch, _ in _TREE]
    follows = [_follows(switch, parent) for switch, parent in _TREE]
    old = _read_old()
    try:
        yield
    finally:
        _set_old(*old)
        _ROOT.fp32_precision = root
        for (switch, _), precision, followed in zip(_TREE, shown, follows, strict=True):
            switch.fp32_precision = "none"
            if not followed or switch.fp32_precision != precision:
                switch.fp32_precision = precision


def _follows(switch: Any, parent: Any) -> bool:
    other = "tf32" if switch.fp32_precision == "ieee" else "ieee"
    parent.fp32_precision = other
    return switch.fp32_precision == other


def _read_old() -> tuple[bool, str]:
    """Whatever the user has made of the new switches, which are changed so that the old can be read."""
    _set_leaves("ieee")
    _CUDNN.conv.fp32_precision = _CUDNN.rnn.fp32_precision = "tf32"
    try:
        cudnn = _CUDNN.allow_tf32
    except RuntimeError:
        cudnn = False
    return cudnn, torch.get_float32_matmul_precision()


def _set_old(cudnn: bool, matmul: str) -> None:
    _CUDNN.allow_tf32 = cudnn
    torch.set_float32_matmul_precision(matmul)


def _set_leaves(precision: str) -> None:
    for leaf, _ in _LEAVES:
        leaf.fp32_precision = precision


def _set_threads(count: int) -> None:
    if count != torch.get_num_threads():  # setting it empties torch's cache of CPU kernels
        torch.set_num_threads(count)
