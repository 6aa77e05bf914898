"""A component as it is stored: a type, then tokens with values. One table says what follows each token."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import ThconvError
from ..formats.tokens import Reader, Writer
from ..plan.model import ConvolutionModel


class _Codec(NamedTuple):
    read: Callable[[Reader], Any]
    write: Callable[[Writer, Any], object]


def _two_of(codec: _Codec) -> _Codec:
    return _Codec(
        lambda reader: (codec.read(reader), codec.read(reader)),
        lambda writer, values: [codec.write(writer, value) for value in values],
    )


def _read_column_map(reader: Reader) -> tuple[int, ...]:
    """Old binary files hold floats, of which the last stands for the last column whatever it is."""
    if reader.binary and reader.peek(1) == b"F":
        columns = np.rint(np.nan_to_num(reader.read_vector())).tolist()
        return (*map(int, columns[:-1]), len(columns) - 1)
    return reader.read_ints()


_INT = _Codec(Reader.read_int, Writer.write_int)
_FLOAT = _Codec(Reader.read_float, Writer.write_float)
_BOOL = _Codec(Reader.read_bool, Writer.write_bool)
_VECTOR = _Codec(Reader.read_vector, Writer.write_vector)
_MATRIX = _Codec(Reader.read_matrix, Writer.write_matrix)
_FLAG = _Codec(lambda reader: True, lambda writer, value: None)

_TOKENS = {
    _INT: """Dim BlockDim InputDim OutputDim Rank RankIn RankOut UpdatePeriod TimePeriod SpecAugmentMaxRegions
        TimeMaskMaxFrames InputPeriod OutputPeriod LeftContext RightContext NumLogCountFeatures NumHeads
        KeyDim ValueDim NumLeftInputs NumRightInputs TimeStride NumLeftInputsRequired NumRightInputsRequired
        ZeroingInterval RecurrenceInterval""",
    _FLOAT: """LearningRateFactor MaxChange L2Regularize LearningRate MaxMemoryMb NumMinibatchesHistory
        OrthonormalConstraint NumSamplesHistory Alpha MaxChangePerSample UpdateCount ActiveScalingCount
        MaxChangeScaleStats Count OderivCount NumDimsSelfRepaired NumDimsProcessed SelfRepairLowerThreshold
        SelfRepairUpperThreshold SelfRepairScale Epsilon TargetRms DropoutProportion SpecAugmentMaxProportion
        ZeroedProportion BackpropScale Scale VarianceFloor KeyScale StatsCount ClippingThreshold
        ZeroingThreshold NumElementsClipped NumElementsZeroed NumElementsProcessed NumZeroingBoundaries""",
    _BOOL: """IsGradient UseNaturalGradient TestMode DropoutPerFrame AddLogStddev IncludeVarinance
        OutputStddevs OutputContext""",
    _VECTOR: "BiasParams ValueAvg DerivAvg OderivRms StatsMean StatsVar EntropyStats Scales Offsets Bias",
    _MATRIX: "LinearParams Params PosteriorStats",
    _FLAG: "Continuous",
    _two_of(_INT): "RankInOut",
    _two_of(_FLOAT): "AlphaInOut",
    _Codec(Reader.read_ints, Writer.write_ints): "TimeOffsets",
    _Codec(_read_column_map, Writer.write_ints): "ColumnMap",
    _Codec(ConvolutionModel.read, lambda writer, model: model.write(writer)): "Model",
}
_CODECS = {token: codec for codec, tokens in _TOKENS.items() for token in tokens.split()}
_CODECS_OF_ONE_TYPE = {
    ("GeneralDropoutComponent", "TestMode"): _FLAG,
    ("SpecAugmentTimeMaskComponent", "TestMode"): _FLAG,
    ("PerElementScaleComponent", "Params"): _VECTOR,
}


def _codec(component_type: str, token: str) -> _Codec | None:
    return _CODECS_OF_ONE_TYPE.get((component_type, token)) or _CODECS.get(token)


@dataclass(frozen=True, eq=False)
class Component:
    """`fields` holds the values in the file's order, by token without its angle brackets."""

    type: str
    fields: dict[str, Any]

    def __getitem__(self, token: str) -> Any:
        if token not in self.fields:
            raise ThconvError(f"it has no <{token}>, which every {self.type} needs")
        return self.fields[token]

    def get(self, token: str, default: Any = None) -> Any:
        return self.fields.get(token, default)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The arrays that training updates, by token."""
        if "LearningRate" not in self.fields:
            return {}
        return {token: value for token, value in self.fields.items() if isinstance(value, np.ndarray)}

    @classmethod
    def read(cls, reader: Reader, component_type: str) -> "Component":
        """What follows the opening token. Which tokens are there, and in what order, varies with its age."""
        closing = f"</{component_type}>"
        fields = {}
        # Some old files close with the opening token.
        while not (reader.accept(closing) or reader.accept(f"<{component_type}>")):
            token = reader.peek_token()[1:-1]
            codec = _codec(component_type, token)
            if codec is None or not reader.accept(f"<{token}>"):
                raise reader.unexpected(f"a field of the component, or {closing}")
            fields[token] = codec.read(reader)
        return cls(component_type, fields)

    def write(self, writer: Writer) -> None:
        writer.write_token(f"<{self.type}>")
        for token, value in self.fields.items():
            codec = _codec(self.type, token)
            assert codec  # or it could not have been read
            writer.write_token(f"<{token}>")
            codec.write(writer, value)
        writer.write_token(f"</{self.type}>")
