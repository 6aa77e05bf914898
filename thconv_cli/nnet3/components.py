"""A component as it is stored: a type, then tokens with values."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import ThconvError
from ..formats.tokens import Reader, Writer
from ..plan.config import TYPE as CONVOLUTION
from ..plan.limits import DEFAULT_MAX_MEMORY_MB, memory_limit_as_float32
from ..plan.model import ConvolutionModel
from ..records import Record
from .fields import TYPES, Codec, codec_of

# The types that are convolutions, most of them of height 1, and the token of each one's matrix.
LINEAR_TYPES = {
    CONVOLUTION: "LinearParams",
    "TdnnComponent": "LinearParams",
    "NaturalGradientAffineComponent": "LinearParams",
    "AffineComponent": "LinearParams",
    "FixedAffineComponent": "LinearParams",
    "LinearComponent": "Params",
}
_TRAINED = ("LinearParams", "BiasParams", "Params", "FilterParams", "w_h", "Scales", "Offsets", "Output")
_COMPOSITE = "CompositeComponent"


class Component(Record):
    """`fields` holds the values in the file's order and width, by token without its angle brackets.

    A second <IsGradient>, which some types have, is under `IsGradient+`. A composite's <NumComponents>
    holds the components. `component[token]` gives arrays as float32.
    """

    type: str
    fields: dict[str, Any]
    closes_as_it_opens: bool = False  # as in some old files

    def __getitem__(self, token: str) -> Any:
        if token not in self.fields:
            raise ThconvError(f"it has no <{token}>, which every {self.type} needs")
        value = self.fields[token]
        return value.astype(np.float32, copy=False) if isinstance(value, np.ndarray) else value

    def get(self, token: str, default: Any = None) -> Any:
        return self[token] if token in self.fields else default

    @property
    def members(self) -> tuple["Component", ...]:
        """Those of a composite, in the order in which they run."""
        return self.get("NumComponents", ())

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The arrays that training updates, by token. Those of member 2 have keys like `2.LinearParams`."""
        is_trained = "LearningRate" in self.fields and self.get("IsUpdatable", True)
        found = {token: self[token] for token in self.fields if is_trained and token in _TRAINED}
        for number, member in enumerate(self.members):
            found |= {f"{number}.{token}": array for token, array in member.parameters.items()}
        return found

    def with_fields(self, changes: Mapping[str, Any]) -> "Component":
        """A copy with new arrays and floats, keyed like `parameters`. Shapes and widths stay as they are."""
        fields = dict(self.fields)
        for key, value in changes.items():
            number, _, token = key.rpartition(".")
            if number:
                members = list(fields["NumComponents"])
                members[int(number)] = members[int(number)].with_fields({token: value})
                fields["NumComponents"] = tuple(members)
            else:
                fields[token] = self._as_stored(token, value)
        return replace(self, fields=fields)

    def with_token(self, token: str, value: Any, before: str = "") -> "Component":
        """A copy with any value for one token. A new token goes last, unless the token `before` is there."""
        tokens = list(self.fields)
        if token not in tokens:
            tokens.insert(tokens.index(before) if before in tokens else len(tokens), token)
        return replace(self, fields={key: value if key == token else self.fields[key] for key in tokens})

    def _as_stored(self, token: str, value: Any) -> Any:
        old = self.fields.get(token)
        if not isinstance(old, np.ndarray | float):
            raise ThconvError(f"it has no array or float called <{token}>")
        with np.errstate(over="ignore"):
            new = np.array(value, np.asarray(old).dtype)
        if new.shape != np.shape(old):
            raise ThconvError(f"its <{token}> has the shape {np.shape(old)}, but the new one {new.shape}")
        if not np.isfinite(new).all():
            raise ThconvError(f"its new <{token}> is not finite")
        return new if isinstance(old, np.ndarray) else type(old)(new)

    @property
    def is_linear(self) -> bool:
        """Whether it has a `model`, `params` and `bias`."""
        return self.type in LINEAR_TYPES

    @cached_property
    def model(self) -> ConvolutionModel:
        if self.type == CONVOLUTION:
            return self["Model"]
        (rows, columns), times = self._matrix.shape, self._time_offsets
        if not times or columns % len(times):
            raise ThconvError(f"its {columns} columns do not suit {len(times)} time offsets")
        model = ConvolutionModel(columns // len(times), rows, 1, 1, 1, [(t, 0) for t in sorted(times)], times)
        model.validate()
        return model

    @property
    def params(self) -> np.ndarray:
        """With the columns in the order of the model's offsets, which a TDNN's need not be stored in."""
        shape = self.model.param_rows, self.model.param_cols
        if self._matrix.shape != shape:
            raise ThconvError(f"its parameters have the shape {self._matrix.shape}, but it needs {shape}")
        return _with_blocks_in_order(self._matrix, np.argsort(self._time_offsets))

    @property
    def bias(self) -> np.ndarray | None:
        """An entry for each output filter, if it has any."""
        bias = self.get("BiasParams", ())
        if len(bias) not in (0, self.model.param_rows):
            raise ThconvError(f"its bias has {len(bias)} entries, but it needs {self.model.param_rows}")
        return bias if len(bias) else None

    @property
    def max_memory_mb(self) -> float:
        return self.get("MaxMemoryMb", DEFAULT_MAX_MEMORY_MB)

    def stored_params(self, params: np.ndarray) -> dict[str, np.ndarray]:
        """The change, for `with_fields`, after which `params` are these."""
        return {
            LINEAR_TYPES[self.type]: _with_blocks_in_order(params, np.argsort(self._time_offsets).argsort())
        }

    def check(self) -> None:
        """Refuse a linear component whose parts do not fit together."""
        if self.is_linear:
            _ = self.params, self.bias
            memory_limit_as_float32(self.max_memory_mb)

    @property
    def _matrix(self) -> np.ndarray:
        if not self.is_linear:
            raise ThconvError(f"a {self.type} is no convolution, TDNN or affine layer")
        return self[LINEAR_TYPES[self.type]]

    @property
    def _time_offsets(self) -> tuple[int, ...]:
        return self["TimeOffsets"] if self.type == "TdnnComponent" else (0,)

    @classmethod
    def read(cls, reader: Reader, component_type: str | None = None) -> "Component":
        """Give the type only if the opening token is missing. The other tokens vary with a file's age."""
        component_type = component_type or reader.read_token("the type of the component").strip("<>")
        if component_type not in TYPES:
            raise reader.error(
                f"its type, {component_type}, is not supported: Kaldi's nnet3 has no such type"
            )
        closing = f"</{component_type}>"
        fields: dict[str, Any] = {}
        while (token := reader.peek_token()) not in (closing, f"<{component_type}>"):
            key = token[1:-1] + "+" * (token == "<IsGradient>" and "IsGradient" in fields)
            codec = _codec(component_type, key)
            if codec is None or key in fields or not reader.accept(f"<{token[1:-1]}>"):
                raise reader.unexpected(f"a field of the component, or {closing}")
            fields[key] = codec.read(reader)
        return cls(component_type, fields, reader.read_token() != closing)

    def write(self, writer: Writer) -> None:
        writer.write_token(f"<{self.type}>")
        for key, value in self.fields.items():
            codec = _codec(self.type, key)
            assert codec  # or it could not have been read
            writer.write_token(f"<{key.rstrip('+')}>")
            codec.write(writer, value)
        writer.write_token(f"<{self.type}>" if self.closes_as_it_opens else f"</{self.type}>")


def _with_blocks_in_order(matrix: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Its columns, cut into equal blocks and taken in that order. Uncopied, if that changes nothing."""
    if (order == np.arange(len(order))).all():
        return matrix
    return matrix.reshape(len(matrix), len(order), -1).take(order, axis=1).reshape(matrix.shape)


def _codec(component_type: str, key: str) -> Codec | None:
    if (component_type, key) == (_COMPOSITE, "NumComponents"):
        return Codec(_read_members, _write_members)
    return codec_of(component_type, "IsGradient" if key == "IsGradient+" else key)


def _read_members(reader: Reader) -> tuple[Component, ...]:
    members = []
    for _ in range(reader.read_int()):
        if reader.peek_token().strip("<>") == _COMPOSITE:
            raise reader.error(f"a {_COMPOSITE} cannot hold another")
        members.append(Component.read(reader))
    return tuple(members)


def _write_members(writer: Writer, members: tuple[Component, ...]) -> None:
    writer.write_int(len(members))
    for member in members:
        member.write(writer)
