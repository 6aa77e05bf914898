"""Kaldi's serialized TimeHeightConvolutionComponent: a model, its weights and its training settings."""

from dataclasses import dataclass

import numpy as np

from ..errors import located
from ..formats.tokens import Reader, Writer
from .limits import memory_limit_as_float32
from .model import ConvolutionModel

TYPE = "TimeHeightConvolutionComponent"

# What any trainable component may start with, in order. Kaldi leaves out those at their defaults.
LEARNING_TOKENS = ("<LearningRateFactor>", "<IsGradient>", "<MaxChange>", "<L2Regularize>", "<LearningRate>")
_NATURAL_GRADIENT = {
    "<UseNaturalGradient>": (bool,),
    "<NumMinibatchesHistory>": (float,),
    "<AlphaInOut>": (float, float),
    "<RankInOut>": (int, int),
}

Settings = dict[str, tuple[bool | int | float, ...]]


@dataclass(frozen=True, eq=False)
class ConvolutionComponent:
    """`bias` has an entry for each output filter. The settings are kept only to be written back."""

    model: ConvolutionModel
    params: np.ndarray
    bias: np.ndarray
    max_memory_mb: float
    learning_settings: Settings
    natural_gradient_settings: Settings

    @classmethod
    def read(cls, reader: Reader) -> "ConvolutionComponent":
        reader.accept(f"<{TYPE}>")
        learning: Settings = {}
        for token in LEARNING_TOKENS:
            if reader.accept(token):
                learning[token] = (_read_value(reader, bool if token == "<IsGradient>" else float),)
        reader.expect("<Model>")
        model = ConvolutionModel.read(reader)
        reader.expect("<LinearParams>")
        params = reader.read_matrix()
        reader.expect("<BiasParams>")
        bias = reader.read_vector()
        if params.shape != (model.param_rows, model.param_cols) or len(bias) != model.param_rows:
            raise reader.error(
                f"the component has {params.shape[0]} x {params.shape[1]} parameters and {len(bias)} biases, "
                f"but its model needs {model.param_rows} x {model.param_cols} and {model.param_rows}"
            )
        reader.expect("<MaxMemoryMb>")
        max_memory_mb = reader.read_float()
        with located(reader.name):
            memory_limit_as_float32(max_memory_mb)
        natural_gradient: Settings = {}
        for token, kinds in _NATURAL_GRADIENT.items():
            reader.expect(token)
            natural_gradient[token] = tuple(_read_value(reader, kind) for kind in kinds)
        reader.expect(f"</{TYPE}>")
        return cls(model, params, bias, max_memory_mb, learning, natural_gradient)

    def write(self, writer: Writer) -> None:
        writer.write_token(f"<{TYPE}>")
        _write_settings(writer, self.learning_settings)
        writer.write_token("<Model>")
        self.model.write(writer)
        writer.write_token("<LinearParams>")
        writer.write_matrix(self.params)
        writer.write_token("<BiasParams>")
        writer.write_vector(self.bias)
        writer.write_token("<MaxMemoryMb>")
        writer.write_float(self.max_memory_mb)
        _write_settings(writer, self.natural_gradient_settings)
        writer.write_token(f"</{TYPE}>")


def _read_value(reader: Reader, kind: type) -> bool | int | float:
    return {bool: reader.read_bool, int: reader.read_int, float: reader.read_float}[kind]()


def _write_settings(writer: Writer, settings: Settings) -> None:
    for token, values in settings.items():
        writer.write_token(token)
        for value in values:
            if isinstance(value, bool):
                writer.write_bool(value)
            elif isinstance(value, int):
                writer.write_int(value)
            else:
                writer.write_float(value)
