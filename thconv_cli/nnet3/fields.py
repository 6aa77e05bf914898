"""Kaldi's types of component, and what follows each of their tokens.

A binary number shows its width, and keeps it. Text does not, so the table says which are doubles.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..formats.matrices import Kind, read_stored
from ..formats.tokens import Double, Reader, Writer
from ..plan.model import ConvolutionModel

_TYPES = """Affine BackpropTruncation BatchNorm BlockAffine ClipGradient Composite Constant ConstantFunction
    Convolution Distribute Dropout DropoutMask ElementwiseProduct FixedAffine FixedBias FixedScale
    GeneralDropout GruNonlinearity Linear LogSoftmax LstmNonlinearity Maxpooling NaturalGradientAffine
    NaturalGradientPerElementScale NaturalGradientRepeatedAffine NoOp Normalize OutputGruNonlinearity
    PerElementOffset PerElementScale Permute Pnorm RectifiedLinear RepeatedAffine RestrictedAttention
    ScaleAndOffset Sigmoid Softmax SpecAugmentTimeMask StatisticsExtraction StatisticsPooling SumBlock
    SumGroup Tanh Tdnn TimeHeightConvolution"""
TYPES = frozenset(f"{name}Component" for name in _TYPES.split())

# What any trainable component may start with. Kaldi leaves out those at their defaults.
LEARNING_TOKENS = ("<LearningRateFactor>", "<IsGradient>", "<MaxChange>", "<L2Regularize>", "<LearningRate>")


class Codec(NamedTuple):
    read: Callable[[Reader], Any]
    write: Callable[[Writer, Any], object]


def _number(double: bool) -> Codec:
    return Codec(
        lambda reader: reader.read_float(double),
        lambda writer, value: writer.write_float(value, isinstance(value, Double)),
    )


def _array(kind: Kind, text_dtype: type) -> Codec:
    return Codec(
        lambda reader: read_stored(reader, kind, text_dtype),
        lambda writer, array: writer.write_array(array, array.dtype == np.float64),
    )


def _two_of(codec: Codec) -> Codec:
    return Codec(
        lambda reader: (codec.read(reader), codec.read(reader)),
        lambda writer, values: [codec.write(writer, value) for value in values],
    )


class _OldColumnMap(tuple[int, ...]):
    """Old binary files hold floats, of which the last stands for the last column whatever it is."""

    floats: np.ndarray


def _read_column_map(reader: Reader) -> tuple[int, ...]:
    if not (reader.binary and reader.peek(1) == b"F"):
        return reader.read_ints()
    floats = reader.read_vector()
    columns = _OldColumnMap((*map(int, np.rint(np.nan_to_num(floats[:-1])).tolist()), len(floats) - 1))
    columns.floats = floats
    return columns


def _write_column_map(writer: Writer, columns: tuple[int, ...]) -> None:
    if writer.binary and isinstance(columns, _OldColumnMap):
        writer.write_vector(columns.floats)
    else:
        writer.write_ints(columns)


_INT = Codec(Reader.read_int, Writer.write_int)
_FLOAT = _number(double=False)
_VECTOR = _array("vector", np.float32)
_MATRIX = _array("matrix", np.float32)
_FLAG = Codec(lambda reader: True, lambda writer, value: None)

_TOKENS = {
    _INT: """Dim BlockDim InputDim OutputDim Rank RankIn RankOut UpdatePeriod TimePeriod SpecAugmentMaxRegions
        TimeMaskMaxFrames InputPeriod OutputPeriod LeftContext RightContext NumLogCountFeatures NumHeads
        KeyDim ValueDim NumLeftInputs NumRightInputs TimeStride NumLeftInputsRequired NumRightInputsRequired
        ZeroingInterval RecurrenceInterval CellDim RecurrentDim NumSelfRepaired NumBackpropped NumBlocks
        NumRepeats MaxRowsProcess InputXDim InputYDim InputZDim FiltXDim FiltYDim FiltXStep FiltYStep
        InputVectorization PoolXSize PoolYSize PoolZSize PoolXStep PoolYStep PoolZStep""",
    _FLOAT: """LearningRateFactor MaxChange L2Regularize LearningRate MaxMemoryMb NumMinibatchesHistory
        OrthonormalConstraint NumSamplesHistory Alpha MaxChangePerSample MaxChangePerMinibatch Epsilon
        TargetRms DropoutProportion SpecAugmentMaxProportion ZeroedProportion BackpropScale Scale KeyScale
        VarianceFloor ClippingThreshold ZeroingThreshold SelfRepairLowerThreshold SelfRepairUpperThreshold
        SelfRepairThreshold SelfRepairScale SelfRepairTarget SelfRepairClippedProportionThreshold""",
    _number(double=True): """Count OderivCount NumDimsSelfRepaired NumDimsProcessed SelfRepairTotal StatsCount
        NumElementsClipped NumElementsZeroed NumElementsProcessed NumZeroingBoundaries UpdateCount
        ActiveScalingCount MaxChangeScaleStats""",
    Codec(Reader.read_bool, Writer.write_bool): """IsGradient UseNaturalGradient TestMode DropoutPerFrame
        AddLogStddev IncludeVarinance OutputStddevs OutputContext UseDropout NormBasedClipping IsUpdatable""",
    _VECTOR: """BiasParams ValueAvg DerivAvg OderivRms StatsMean StatsVar Scales Offsets Bias Output
        SelfRepairConfig SelfRepairProb""",
    _MATRIX: "LinearParams Params FilterParams w_h",
    _array("vector", np.float64): "EntropyStats",
    _array("matrix", np.float64): "PosteriorStats",
    _FLAG: "Continuous",
    _two_of(_INT): "RankInOut",
    _two_of(_FLOAT): "AlphaInOut",
    Codec(Reader.read_ints, Writer.write_ints): "TimeOffsets Sizes",
    Codec(_read_column_map, _write_column_map): "ColumnMap",
    Codec(ConvolutionModel.read, lambda writer, model: model.write(writer)): "Model",
}
_CODECS = {token: codec for codec, tokens in _TOKENS.items() for token in tokens.split()}
_CODECS_OF_ONE_TYPE = {
    ("ClipGradientComponent", "NumElementsClipped"): _INT,
    ("ClipGradientComponent", "NumElementsProcessed"): _INT,
    ("GeneralDropoutComponent", "TestMode"): _FLAG,
    ("SpecAugmentTimeMaskComponent", "TestMode"): _FLAG,
    ("LstmNonlinearityComponent", "ValueAvg"): _MATRIX,
    ("LstmNonlinearityComponent", "DerivAvg"): _MATRIX,
    ("NaturalGradientPerElementScaleComponent", "Params"): _VECTOR,
    ("PerElementScaleComponent", "Params"): _VECTOR,
    ("OutputGruNonlinearityComponent", "w_h"): _VECTOR,
}


def codec_of(component_type: str, token: str) -> Codec | None:
    return _CODECS_OF_ONE_TYPE.get((component_type, token)) or _CODECS.get(token)
