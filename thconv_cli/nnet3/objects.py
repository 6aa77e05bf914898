"""Files of one object, whose kind is told from how it starts."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from typing import Any, TypeAlias

import numpy as np

from ..errors import ThconvError, located
from ..formats.matrices import describe_shape, read_array
from ..formats.names import Filename, parse_input
from ..formats.text import numbered_lines
from ..formats.tokens import Reader, load_one, open_writer
from ..plan.computation import ConvolutionComputation
from ..plan.config import TYPE, config_from_lines
from ..plan.index_text import parse_index_text, read_index_text
from ..plan.indexes import as_indexes, read_index_vector, write_index_vector
from ..plan.io import ConvolutionComputationIo
from ..plan.limits import DEFAULT_MAX_MEMORY_MB
from ..plan.model import ConvolutionModel, Offset, model_of_config
from ..plan.plan import Plan, read_rest_of_plan
from .build import NetworkConfig, is_network_config
from .components import Component
from .fields import LEARNING_TOKENS
from .nnet import FIRST_TOKENS, Nnet


@dataclass(frozen=True)
class ConvolutionConfig:
    """What thconv uses of a config. The keys that steer training are checked, then dropped."""

    model: ConvolutionModel
    max_memory_mb: float = DEFAULT_MAX_MEMORY_MB
    param_stddev: float = -1.0  # negative for 1 / sqrt(number of inputs to an output)
    bias_stddev: float = 0.0
    init_unit: bool = False

    @classmethod
    def from_values(cls, values: dict[str, Any], name: str) -> "ConvolutionConfig":
        keys = values.keys() & {"max-memory-mb", "param-stddev", "bias-stddev", "init-unit"}
        return cls(model_of_config(values, name), **{key.replace("-", "_"): values[key] for key in keys})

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


# An array of integers is an index list. One of floats is a matrix or a vector.
Writable: TypeAlias = (
    Nnet
    | Component
    | Plan
    | ConvolutionComputation
    | ConvolutionModel
    | ConvolutionComputationIo
    | np.ndarray
)
Object: TypeAlias = Writable | ConvolutionConfig | NetworkConfig

_KINDS = {
    Plan: "a plan",
    ConvolutionComputation: "a bare computation",
    ConvolutionModel: "a model",
    ConvolutionComputationIo: "an io",
    Nnet: "a network",
    ConvolutionConfig: "a config",
    NetworkConfig: "the config of a network",
}
MAKE_A_MODEL = "`thconv init CONFIG MODEL-OUT` makes a model of it"
_ADVICE: dict[type, str] = {
    NetworkConfig: MAKE_A_MODEL,
    Nnet: "run it with `thconv compute`, or take out a layer with `thconv copy --component=NAME`",
}
_RANGES_AS_ARGUMENT = re.compile(r"\s*(\[\s*[(\]]|\(\s*[-+\d])[^|]*")
_INDEX_TEXT = re.compile(r"[-+\d\[(]")
_TEXT_MATRIX = re.compile(rb"\[\s*[^\s(#\]]")


def read_object(rxfilename: Filename) -> Any:
    """A network, component, plan, computation, model (a config's too), io, index list, matrix or vector."""
    found = load(rxfilename)
    return found.model if isinstance(found, ConvolutionConfig) else found


def write_object(value: Writable, wxfilename: Filename, binary: bool = True) -> None:
    """Write any object that `read_object` returns, as Kaldi would."""
    if not isinstance(value, Writable):
        raise ThconvError(
            f"cannot write a {type(value).__name__}: it is no network, plan, part of one, or array"
        )
    with open_writer(wxfilename, binary) as writer:
        if not isinstance(value, np.ndarray):
            value.write(writer)
        elif is_index_list(value):
            write_index_vector(writer, as_indexes(value))
        elif value.ndim in (1, 2):
            writer.write_array(value)
        else:
            raise ThconvError(f"cannot write an array of shape {value.shape}: it is no matrix or vector")


def load(rxfilename: Filename, read: Callable[[Reader], Any] | None = None) -> Any:
    """The one object in a file, by `read_any` unless told otherwise."""
    return load_one(rxfilename, read or read_any)


def load_config(rxfilename: Filename) -> ConvolutionConfig:
    """A MODEL argument: a config, a serialized model or a serialized component."""
    found = load(rxfilename)
    if (config := as_config(found)) is None:
        raise wrong_kind(rxfilename, found, "a config, a model or a component")
    return config


def as_config(found: Object) -> ConvolutionConfig | None:
    if isinstance(found, ConvolutionModel):
        return ConvolutionConfig(found)
    if isinstance(found, Component) and found.is_linear:
        return ConvolutionConfig(found.model, found.max_memory_mb)
    return found if isinstance(found, ConvolutionConfig) else None


def load_indexes(argument: Filename) -> np.ndarray:
    """An INDEXES argument: a file with a list in any form, or ranges written out in place."""
    if isinstance(argument, str) and is_ranges(argument):
        return parse_index_text(list(enumerate(argument.strip().splitlines(), 1)), "the index argument")
    return load(argument, _read_indexes)


def is_ranges(argument: str) -> bool:
    """Whether an argument is itself an index list, such as `(0,0:9)`, rather than the name of one."""
    return bool(_RANGES_AS_ARGUMENT.fullmatch(argument))


def is_index_list(found: Object) -> bool:
    return isinstance(found, np.ndarray) and found.dtype.kind in "iu"


def describe(found: Object) -> str:
    if isinstance(found, np.ndarray):
        return "an index list" if is_index_list(found) else describe_shape(found.shape)
    return f"a component of type {found.type}" if isinstance(found, Component) else _KINDS[type(found)]


def wrong_kind(rxfilename: Filename, found: Object, wanted: str) -> ThconvError:
    problem = f"{parse_input(rxfilename).shown} holds {describe(found)}, but {wanted} is wanted"
    return ThconvError(problem, advice=_ADVICE.get(type(found), ""))


def read_any(reader: Reader) -> Object:
    """The next object. As in Kaldi, a model, computation or component may lack its opening token."""
    token = _first_token(reader)
    if token in ("<ConvComputation>", "<NumFiltersInOut>"):
        computation = ConvolutionComputation.read(reader)
        is_plan = reader.peek_token() == "<ThconvPlan>"
        return read_rest_of_plan(reader, computation) if is_plan else computation
    if token in ("<ConvolutionModel>", "<NumFiltersIn>"):
        return ConvolutionModel.read(reader)
    if token in FIRST_TOKENS:
        return Nnet.read(reader)
    if re.fullmatch(r"<\w+Component>", token) or token in LEARNING_TOKENS:
        component = Component.read(reader, TYPE if token in LEARNING_TOKENS else None)
        with located(reader.name):
            component.check()
        return component
    if token == "<ConvCompIo>":
        return ConvolutionComputationIo.read(reader)
    if token == "<I1V>":
        return read_index_vector(reader)
    if not token or token.startswith("<"):
        raise reader.unexpected(
            "a config, model, component, network, plan, computation, io, index list or matrix"
        )
    if reader.binary or _TEXT_MATRIX.match(reader.peek(256)):
        return read_array(reader, "matrix or vector")
    if _INDEX_TEXT.match(token):
        return read_index_text(reader)
    lines = list(numbered_lines(reader))
    if is_network_config(lines):
        return NetworkConfig(reader.name, tuple(lines))
    try:
        values = config_from_lines(lines, reader.name)
    except ThconvError as error:
        raise reader.explained(error, "config") from None
    return ConvolutionConfig.from_values(values, reader.name)


def _read_indexes(reader: Reader) -> np.ndarray:
    if reader.binary or _first_token(reader).startswith("<"):
        return read_index_vector(reader)
    return read_index_text(reader)


def _first_token(reader: Reader) -> str:
    """The token after any opening comments, left unread."""
    while not reader.binary and reader.peek_token().startswith("#"):
        while reader.peek(1) not in b"\r\n":
            reader.read_bytes(1)
    return reader.peek_token()
