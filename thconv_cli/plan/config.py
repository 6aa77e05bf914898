"""The config line of a TimeHeightConvolutionComponent, which may be spread over lines with comments."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from math import isfinite, sqrt
from typing import Any

import numpy as np

from ..errors import ThconvError, located
from ..formats.limits import MAX_MAP_ENTRIES, check_limit
from ..formats.matrices import parse_float
from ..formats.text import did_you_mean, numbered_lines
from ..formats.tokens import Reader
from .component import TYPE
from .index_text import parse_int32
from .limits import DEFAULT_MAX_MEMORY_MB, memory_limit_as_float32
from .model import ConvolutionModel, Offset

log = logging.getLogger(__name__)

_KEY = re.compile(r"(?<!\S)([A-Za-z][^\s=]*)\s*=")
_MANDATORY = ("num-filters-in", "num-filters-out", "height-in", "height-out")


@dataclass(frozen=True)
class ConvolutionConfig:
    """What thconv uses of a config. The keys that steer training are checked, then dropped."""

    model: ConvolutionModel
    max_memory_mb: float = DEFAULT_MAX_MEMORY_MB
    param_stddev: float = -1.0  # negative for 1 / sqrt(number of inputs to an output)
    bias_stddev: float = 0.0
    init_unit: bool = False

    def initial_weights(self, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Parameters and bias. The numbers follow Kaldi's distributions, but not its generator."""
        model, rng = self.model, np.random.default_rng(seed)
        shape = (model.param_rows, model.param_cols)
        if self.init_unit:
            first_column = model.offsets.index(Offset(0, 0)) * model.num_filters_in
            params = np.eye(*shape, k=first_column, dtype=np.float32)
        else:
            params = rng.standard_normal(shape, np.float32)
            params *= self.param_stddev if self.param_stddev >= 0 else 1 / sqrt(model.param_cols)
        return params, rng.normal(0.0, self.bias_stddev, model.param_rows).astype(np.float32)


def parse_config(text: str, name: str = "the config") -> ConvolutionConfig:
    return config_from_lines(numbered_lines(Reader.from_bytes(os.fsencode(text), name)), name)


def config_from_lines(lines: Iterable[tuple[int, str]], name: str) -> ConvolutionConfig:
    values: dict[str, Any] = {}
    for number, line in lines:
        if line.startswith("component-node"):
            continue  # It comes along when a layer is grepped out of a network's config.
        with located(f"{name}, line {number}"):
            if line.split()[:1] == ["component"]:
                if values:
                    raise ThconvError("a second component starts here, but the config must describe one")
                line = line.removeprefix("component")
            for key, value in _parse_line(line):
                values.setdefault(key, value)  # Of a repeated key the first wins, as in Kaldi.
    with located(name):
        model = _make_model(values)
        if values.get("init-unit"):
            _check_unit_is_possible(model)
    if unused := model.unused_heights():
        log.warning(f"{name}: {len(unused)} of the input heights are never used; the first is {unused[0]}")
    keys = ("max-memory-mb", "param-stddev", "bias-stddev", "init-unit")
    return ConvolutionConfig(model, **{key.replace("-", "_"): values[key] for key in keys if key in values})


def _parse_line(line: str) -> Iterator[tuple[str, Any]]:
    """A value runs up to the next key, so it may hold spaces."""
    before, *parts = _KEY.split(line.removesuffix("\\"))
    if before.strip():
        raise ThconvError(f"expected key=value, found {before.strip()[:40]!r}")
    for key, text in zip(parts[::2], map(str.strip, parts[1::2]), strict=True):
        if key not in _PARSERS:
            raise ThconvError(f"unknown key {key[:40]!r}{did_you_mean(key, _PARSERS)}")
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
            text = text[1:-1]
        with located(key):
            value = _PARSERS[key](text)
        yield key, value


def _make_model(values: dict[str, Any]) -> ConvolutionModel:
    if missing := [key for key in _MANDATORY if key not in values]:
        raise ThconvError(f"the config lacks {', '.join(missing)}")
    offsets = _offsets(values)
    model = ConvolutionModel(
        num_filters_in=values["num-filters-in"],
        num_filters_out=values["num-filters-out"],
        height_in=values["height-in"],
        height_out=values["height-out"],
        height_subsample_out=values.get("height-subsample-out", 1),
        offsets=offsets,
        required_time_offsets=values.get("required-time-offsets") or [time for time, _ in offsets],
    )
    model.validate()
    return model


def _offsets(values: dict[str, Any]) -> list[tuple[int, int]]:
    given = [key for key in ("offsets", "time-offsets", "height-offsets") if key in values]
    if given == ["offsets"]:
        return sorted(values["offsets"])
    if given == ["time-offsets", "height-offsets"]:
        times, heights = values["time-offsets"], values["height-offsets"]
        check_limit("the number of offsets", len(times) * len(heights), MAX_MAP_ENTRIES)
        return list(product(times, heights))
    raise ThconvError(
        "the config needs either offsets, or both time-offsets and height-offsets, "
        f"but has {' and '.join(given) or 'none of them'}"
    )


def _check_unit_is_possible(model: ConvolutionModel) -> None:
    if model.num_filters_in != model.num_filters_out:
        raise ThconvError("init-unit=true needs num-filters-in and num-filters-out to be equal")
    if Offset(0, 0) not in model.offsets:
        raise ThconvError("init-unit=true needs the offset 0,0")


def _rising_ints(text: str) -> list[int]:
    values = [parse_int32(word) for word in text.split(",")]
    for earlier, later in pairwise(values):
        if earlier >= later:
            raise ThconvError(f"the values must be sorted and distinct, but {later} follows {earlier}")
    return values


def _pairs(text: str) -> list[tuple[int, ...]]:
    pairs = [pair.split(",") for pair in text.split(";")]
    for pair in pairs:
        if len(pair) != 2:
            raise ThconvError(f"expected time,height pairs such as -1,0;0,0, found {','.join(pair)[:40]!r}")
    return [tuple(map(parse_int32, pair)) for pair in pairs]


def _number(text: str) -> float:
    value = parse_float(os.fsencode(text))
    if value is None or not isfinite(value):
        raise ThconvError(f"expected a number, found {text[:40]!r}")
    return value


def _not_negative(text: str) -> float:
    if (value := _number(text)) < 0:
        raise ThconvError(f"the value is {text}, but must not be negative")
    return abs(value)  # -0 as 0


def _memory_limit(text: str) -> float:
    memory_limit_as_float32(value := _number(text))
    return value


def _history(text: str) -> float:
    if (value := _number(text)) <= 1:
        raise ThconvError(f"the value is {text}, but must be greater than 1")
    return value


def _boolean(text: str) -> bool:
    if not re.fullmatch(r"[tTfF]\S*", text):  # Kaldi looks only at the first letter.
        raise ThconvError(f"expected true or false, found {text[:40]!r}")
    return text[0] in "tT"


def _component_type(text: str) -> str:
    if text != TYPE:
        raise ThconvError(f"expected {TYPE}, found {text[:40]!r}")
    return text


_PARSERS: dict[str, Callable[[str], Any]] = {
    "name": str,
    "type": _component_type,
    **dict.fromkeys((*_MANDATORY, "height-subsample-out", "rank-in", "rank-out"), parse_int32),
    "offsets": _pairs,
    "time-offsets": _rising_ints,
    "height-offsets": _rising_ints,
    "required-time-offsets": lambda text: None if text == "undef" else _rising_ints(text),
    "max-memory-mb": _memory_limit,
    "param-stddev": _number,
    "bias-stddev": _not_negative,
    "init-unit": _boolean,
    **dict.fromkeys(("learning-rate", "learning-rate-factor", "max-change", "l2-regularize"), _not_negative),
    "use-natural-gradient": _boolean,
    "alpha-in": _number,
    "alpha-out": _number,
    "num-minibatches-history": _history,
}
