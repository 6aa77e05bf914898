"""Ranges after the name of a matrix: `feats.ark:17[10:19,0:12]` gives rows and columns, ends included."""

import logging
import re

import numpy as np

from ..errors import ThconvError
from .matrices import describe_shape

log = logging.getLogger(__name__)

_RANGED = re.compile(r"(.+)\[([^][]*:[^][]*)\]")
_SPAN = re.compile(r" *([0-9]{1,10}) *: *([0-9]{1,10}) *")
_SPARE_ROWS = 3  # segment times are rounded, so Kaldi lets a range pass the last row by this much


def split_range(name: str) -> tuple[str, str | None]:
    """The name without its range, and the text between the brackets if there is one."""
    if name.endswith("]") and (ranged := _RANGED.fullmatch(name)):
        return ranged[1].rstrip(), ranged[2]
    return name, None


def cut_range(value: object, spans: str, place: str) -> np.ndarray:
    """The part of a matrix or vector that `r1:r2`, `r1:r2,c1:c2` or `:,c1:c2` names."""
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        raise ThconvError(f"{place}: the range [{spans}] needs a matrix or a vector")
    subject, shape = f"{place}: the range [{spans}]", describe_shape(value.shape)
    slices = []
    for axis, span in enumerate(spans.split(",")):
        ends = _SPAN.fullmatch(span)
        if axis >= value.ndim or not (ends or span.strip() == ":"):
            raise ThconvError(f"{subject} of {shape} is not of the form [r1:r2], [r1:r2,c1:c2] or [:,c1:c2]")
        if not ends:
            slices.append(slice(None))
            continue
        first, last, size = int(ends[1]), int(ends[2]), value.shape[axis]
        if first > last or first >= size or last >= size + (_SPARE_ROWS if axis == 0 else 0):
            raise ThconvError(f"{subject} is reversed or lies outside {shape}")
        if last >= size:
            log.warning(f"{subject} passes the end of {shape}, and is cut there")
        slices.append(slice(first, last + 1))
    return value[tuple(slices)].copy()
