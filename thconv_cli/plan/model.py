"""The structure of a convolution, without its parameters."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from math import gcd
from operator import index
from typing import Any, NamedTuple

import numpy as np

from ..errors import ThconvError, located
from ..formats.limits import MAX_DIM, MAX_MAP_ENTRIES, MAX_PARAMS, check_limit
from ..formats.tokens import Reader, Writer
from .config import MANDATORY, parse_config
from .limits import INT32_MAX

log = logging.getLogger(__name__)

_SIZES = {
    "<NumFiltersIn>": "num_filters_in",
    "<NumFiltersOut>": "num_filters_out",
    "<HeightIn>": "height_in",
    "<HeightOut>": "height_out",
    "<HeightSubsampleOut>": "height_subsample_out",
}


class Offset(NamedTuple):
    time_offset: int
    height_offset: int

    def __str__(self) -> str:
        return f"{self.time_offset},{self.height_offset}"


@dataclass(frozen=True)
class ConvolutionModel:
    """Which inputs each output sums. With s = height_subsample_out and offsets[o] = (dt, dh):

        out[t, k, g] = sum over o and f of params[g, o * num_filters_in + f] * in[t + dt, k * s + dh, f]

    A row of a matrix is one frame, with the filter varying fastest. Heights outside the input count as
    zero, and so do absent frames, but an output needs the frames at its required time offsets.

    The constructor takes any values. `from_config` and `read` return only valid models.
    """

    num_filters_in: int
    num_filters_out: int
    height_in: int
    height_out: int
    height_subsample_out: int
    offsets: tuple[Offset, ...]
    required_time_offsets: tuple[int, ...]

    def __init__(
        self,
        num_filters_in: int,
        num_filters_out: int,
        height_in: int,
        height_out: int,
        height_subsample_out: int,
        offsets: Iterable[tuple[int, int]],
        required_time_offsets: Iterable[int],
    ) -> None:
        # Plain integers in tuples, so that models compare and hash by value and no product overflows.
        self.__dict__.update(
            num_filters_in=index(num_filters_in),
            num_filters_out=index(num_filters_out),
            height_in=index(height_in),
            height_out=index(height_out),
            height_subsample_out=index(height_subsample_out),
            offsets=tuple(Offset(index(time), index(height)) for time, height in offsets),
            required_time_offsets=tuple(sorted(set(map(index, required_time_offsets)))),
        )

    @staticmethod
    def from_config(text: str) -> "ConvolutionModel":
        """The model of a TimeHeightConvolutionComponent's config line."""
        return model_of_config(parse_config(text), "the config")

    @cached_property
    def all_time_offsets(self) -> tuple[int, ...]:
        return tuple(sorted({offset.time_offset for offset in self.offsets}))

    @property
    def time_offsets_modulus(self) -> int:
        """The greatest common divisor of the gaps between time offsets; 0 if there is only one."""
        return gcd(*(later - earlier for earlier, later in pairwise(self.all_time_offsets)))

    @property
    def input_dim(self) -> int:
        return self.num_filters_in * self.height_in

    @property
    def output_dim(self) -> int:
        return self.num_filters_out * self.height_out

    @property
    def param_rows(self) -> int:
        return self.num_filters_out

    @property
    def param_cols(self) -> int:
        return self.num_filters_in * len(self.offsets)

    def input_heights(self) -> np.ndarray:
        """(height_out, offsets): the input height that each reads, which may lie outside the input."""
        starts = np.arange(self.height_out) * self.height_subsample_out
        return starts[:, None] + np.array([offset.height_offset for offset in self.offsets])

    def unused_heights(self) -> list[int]:
        """Input heights that no output reads: legal, but seldom intended."""
        heights = self.input_heights()
        unused = np.ones(self.height_in, bool)
        unused[heights[(heights >= 0) & (heights < self.height_in)]] = False
        return np.flatnonzero(unused).tolist()

    def info(self) -> str:
        """One line, the same as Kaldi's Info()."""
        sizes = [f"{name.replace('_', '-')}={getattr(self, name)}" for name in _SIZES.values()]
        return (
            f"{', '.join(sizes)}, {{time,height}}-offsets=[{' '.join(map(str, self.offsets))}], "
            f"required-time-offsets=[{','.join(map(str, self.required_time_offsets))}], "
            f"input-dim={self.input_dim}, output-dim={self.output_dim}"
        )

    def check(self, check_heights_used: bool = True, allow_height_padding: bool = True) -> bool:
        """Whether the model makes sense, as Kaldi's Check() judges it. `validate` says why not."""
        try:
            self.validate(check_heights_used, allow_height_padding)
        except ThconvError:
            return False
        return True

    def validate(self, check_heights_used: bool = False, allow_height_padding: bool = True) -> None:
        """Raise the first fault. The defaults accept every model that can be compiled."""
        self._validate_sizes()
        self._validate_offsets()
        self._validate_heights(allow_height_padding)
        if check_heights_used and (unused := self.unused_heights()):
            raise ThconvError(f"input height {unused[0]} (counted from 0) is never used")

    def _validate_sizes(self) -> None:
        for name in _SIZES.values():
            size, key = getattr(self, name), name.replace("_", "-")
            if size < 1:
                raise ThconvError(f"{key} is {size}, but must be positive")
            check_limit(key, size, INT32_MAX)
        check_limit("the input dimension (height-in * num-filters-in)", self.input_dim, MAX_DIM)
        check_limit("the output dimension (height-out * num-filters-out)", self.output_dim, MAX_DIM)
        check_limit(
            "height-out times the number of offsets", self.height_out * len(self.offsets), MAX_MAP_ENTRIES
        )
        check_limit("the number of parameters", self.param_rows * self.param_cols, MAX_PARAMS)

    def _validate_offsets(self) -> None:
        if not self.offsets:
            raise ThconvError("the model's list of offsets is empty")
        for offset in self.offsets:
            if max(map(abs, offset)) > INT32_MAX:
                raise ThconvError(f"offset {offset} does not fit in 32 bits")
        for earlier, later in pairwise(self.offsets):
            if earlier == later:
                raise ThconvError(f"offset {later} is repeated")
            if earlier > later:
                raise ThconvError(
                    f"the model's offsets must be sorted by time, then height, but {later} follows {earlier}"
                )
        if not self.required_time_offsets:
            raise ThconvError("the model's list of required time offsets is empty")
        if unknown := set(self.required_time_offsets) - set(self.all_time_offsets):
            raise ThconvError(f"required time offset {min(unknown)} is not among the time offsets")

    def _validate_heights(self, allow_height_padding: bool) -> None:
        heights = self.input_heights()
        inside = (heights >= 0) & (heights < self.height_in)
        required_times = set(self.required_time_offsets)
        required = [offset.time_offset in required_times for offset in self.offsets]
        shape = f"height-in={self.height_in}, height-out={self.height_out}"
        if self.height_subsample_out > 1:
            shape += f", height-subsample-out={self.height_subsample_out}"

        meets_input = inside.any(axis=0)
        if not meets_input.all():
            offset = self.offsets[meets_input.argmin()]
            raise ThconvError(
                f"offset {offset} is never used: it meets the input at no output height ({shape})"
            )
        reached = inside[:, required].any(axis=1)
        if not reached.all():
            raise ThconvError(
                f"no required input reaches output height {reached.argmin()} (counted from 0): "
                f"it would see only padding ({shape})"
            )
        if not allow_height_padding and not inside.all():
            offset = self.offsets[inside.all(axis=0).argmin()]
            raise ThconvError(f"offset {offset} needs padding of the height, which is not allowed ({shape})")

    @classmethod
    def read(cls, reader: Reader) -> "ConvolutionModel":
        reader.accept("<ConvolutionModel>")
        sizes = {}
        for token, name in _SIZES.items():
            reader.expect(token)
            sizes[name] = reader.read_int()
        reader.expect("<Offsets>")
        offsets = reader.read_pairs()
        reader.expect("<RequiredTimeOffsets>")
        required = reader.read_ints()
        reader.expect("</ConvolutionModel>")
        model = cls(**sizes, offsets=offsets, required_time_offsets=required)
        with located(reader.name):
            model.validate()
        return model

    def write(self, writer: Writer) -> None:
        writer.write_token("<ConvolutionModel>")
        for token, name in _SIZES.items():
            writer.write_token(token)
            writer.write_int(getattr(self, name))
        writer.write_token("<Offsets>")
        writer.write_pairs(self.offsets)
        writer.write_token("<RequiredTimeOffsets>")
        writer.write_ints(self.required_time_offsets)
        writer.write_token("</ConvolutionModel>")


def model_of_config(values: dict[str, Any], name: str) -> ConvolutionModel:
    with located(name):
        model = model_of_values(values)
    if unused := model.unused_heights():
        log.warning(f"{name}: {len(unused)} of the input heights are never used; the first is {unused[0]}")
    return model


def model_of_values(values: dict[str, Any]) -> ConvolutionModel:
    if missing := [key for key in MANDATORY if key not in values]:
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
    if values.get("init-unit"):
        _check_unit_is_possible(model)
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
