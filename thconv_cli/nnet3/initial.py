"""What each type of component starts as: the keys of its config line, their defaults, and its tokens.

Each function returns a component's fields in the file's order. A new array is only described here, as a
`Gaussian`, so that the size of a whole network is known before any of it is allocated.
"""

from collections.abc import Callable
from difflib import get_close_matches
from math import inf, sqrt
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..errors import ThconvError
from ..formats.limits import MAX_PARAMS, check_limit
from ..formats.matrices import Kind
from ..formats.tokens import Double
from ..plan.config import MANDATORY, parse_value
from ..plan.limits import DEFAULT_MAX_MEMORY_MB
from ..plan.model import Offset, model_of_values
from .fields import TYPES
from .lines import Line

Fields: TypeAlias = dict[str, Any]
ReadArray: TypeAlias = Callable[[str, Kind], np.ndarray]
"""Gives the matrix or vector in the file that a config names."""

_NO_COUNT = Double(0)
_EMPTY = np.zeros(0, np.float32)


class Gaussian(NamedTuple):
    """An array that is yet to be drawn."""

    shape: tuple[int, ...]
    stddev: float = 0.0
    mean: float = 0.0
    unit_column: int | None = None  # if given, an identity matrix starts here and the rest is zero

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if self.unit_column is not None:
            return np.eye(self.shape[0], self.shape[1], k=self.unit_column, dtype=np.float32)
        if not self.stddev:
            return np.full(self.shape, self.mean, np.float32)
        array = rng.standard_normal(self.shape, np.float32)
        array *= self.stddev
        array += self.mean
        return array


def initial_fields(component_type: str, line: Line, read: ReadArray) -> Fields:
    name = component_type.removesuffix("Component")
    if component_type not in TYPES:
        close = [f"did you mean {known}?" for known in get_close_matches(f"{name}Component", TYPES, n=1)]
        raise ThconvError(f"Kaldi's nnet3 has no type {component_type[:40]!r}", ("type",), "".join(close))
    if name not in _STARTS:
        raise ThconvError(
            f"thconv runs a {component_type}, but cannot create one", ("type",), "Kaldi's nnet3-init can"
        )
    return _STARTS[name](line, read)


def _unless(default: Any, **fields: Any) -> Fields:
    """Kaldi stores some tokens only when they do not have their default."""
    return {token: value for token, value in fields.items() if value != default}


def _learning(line: Line) -> Fields:
    return (
        _unless(1, LearningRateFactor=line.number("learning-rate-factor", 1, least=0))
        | _unless(0, MaxChange=line.number("max-change", 0, least=0))
        | _unless(0, L2Regularize=line.number("l2-regularize", 0, least=0))
        | {"LearningRate": line.number("learning-rate", 0.001, least=0)}
    )


def _weights(line: Line, rows: int, columns: int, least_stddev: float = 0) -> Gaussian:
    """Some types take a negative deviation for the default."""
    check_limit("the number of its weights", rows * columns, MAX_PARAMS)
    stddev = line.number("param-stddev", -1, least_stddev)
    return Gaussian((rows, columns), stddev if stddev >= 0 else 1 / sqrt(columns))


def _bias(line: Line, rows: int, has_mean: bool = True) -> Gaussian:
    return Gaussian((rows,), line.number("bias-stddev", 1, least=0), has_mean and line.number("bias-mean", 0))


def _matrix_in_file(line: Line, read: ReadArray, bias_columns: int) -> np.ndarray:
    matrix = line.get("matrix", lambda name: read(name, "matrix"))
    if matrix.shape[1] <= bias_columns:
        raise ThconvError("it needs a column for each input, and then one for the bias", ("matrix",))
    for key, size in (("input-dim", matrix.shape[1] - bias_columns), ("output-dim", len(matrix))):
        if line.dim(key, size) != size:
            raise ThconvError(f"the value is {line.dim(key)}, but the matrix makes it {size}", (key,))
    return matrix


def _linear_and_bias(line: Line, read: ReadArray, has_mean: bool) -> Fields:
    if "matrix" in line:
        matrix = _matrix_in_file(line, read, bias_columns=1)
        return {"LinearParams": matrix[:, :-1].copy(), "BiasParams": matrix[:, -1].copy()}
    columns, rows = line.dim("input-dim"), line.dim("output-dim")
    return {"LinearParams": _weights(line, rows, columns), "BiasParams": _bias(line, rows, has_mean)}


def _ranks(line: Line, rows: int, columns: int, most_in: int = 20) -> tuple[int, int]:
    """Those of the natural gradient. A negative one stands for the default."""

    def rank(key: str, default: int) -> int:
        return line.integer(key, default) if line.integer(key, -1, least=-inf) >= 0 else default

    return rank("rank-in", min(most_in, (columns + 1) // 2)), rank("rank-out", min(80, (rows + 1) // 2))


def _constraint(line: Line) -> Fields:
    return _unless(0, OrthonormalConstraint=line.number("orthonormal-constraint", 0))


def _history(line: Line) -> float:
    return line.positive("num-samples-history", 2000)


def _alpha(line: Line, key: str = "alpha") -> float:
    return line.number(key, 4, least=0)


def _affine(line: Line, read: ReadArray) -> Fields:
    return _learning(line) | _linear_and_bias(line, read, has_mean=False) | _constraint(line)


def _natural_gradient_affine(line: Line, read: ReadArray) -> Fields:
    fields = _learning(line) | _linear_and_bias(line, read, has_mean=True)
    fields["RankIn"], fields["RankOut"] = _ranks(line, *fields["LinearParams"].shape)
    period = line.integer("update-period", 4)
    return (
        fields
        | _constraint(line)
        | {"UpdatePeriod": period, "NumSamplesHistory": _history(line), "Alpha": _alpha(line)}
    )


def _fixed_affine(line: Line, read: ReadArray) -> Fields:
    if "matrix" in line:
        return _linear_and_bias(line, read, has_mean=False)
    columns, rows = line.dim("input-dim"), line.dim("output-dim")
    check_limit("the number of its weights", rows * columns, MAX_PARAMS)
    return {"LinearParams": Gaussian((rows, columns), 1), "BiasParams": Gaussian((rows,), 1)}


def _linear(line: Line, read: ReadArray) -> Fields:
    params: Any
    if "matrix" in line:
        params = _matrix_in_file(line, read, bias_columns=0)
    else:
        params = _weights(line, line.dim("output-dim"), line.dim("input-dim"))
    return {
        **_learning(line),
        "Params": params,
        **_constraint(line),
        "UseNaturalGradient": line.flag("use-natural-gradient", True),
        "RankInOut": _ranks(line, *params.shape),
        "Alpha": _alpha(line),
        "NumSamplesHistory": _history(line),
        "UpdatePeriod": line.integer("update-period", 4),
    }


def _tdnn(line: Line, _: ReadArray) -> Fields:
    offsets, rows = line.integers("time-offsets"), line.dim("output-dim")
    if len(set(offsets)) < len(offsets):
        raise ThconvError("the values must be distinct", ("time-offsets",))
    weights, bias = _weights(line, rows, line.dim("input-dim") * len(offsets), -inf), _bias(line, rows)
    return {
        **_learning(line),
        "TimeOffsets": offsets,
        "LinearParams": weights,
        "BiasParams": bias if line.flag("use-bias", True) else _EMPTY,
        "OrthonormalConstraint": line.number("orthonormal-constraint", 0),
        "UseNaturalGradient": line.flag("use-natural-gradient", True),
        "NumSamplesHistory": _history(line),
        "AlphaInOut": (_alpha(line, "alpha-in"), _alpha(line, "alpha-out")),
        "RankInOut": _ranks(line, *weights.shape),
    }


def _convolution(line: Line, _: ReadArray) -> Fields:
    def value(key: str, default: Any = None) -> Any:
        return line.get(key, lambda text: parse_value(key, text), default)

    optional = ("height-subsample-out", "offsets", "time-offsets", "height-offsets", "required-time-offsets")
    values = {key: value(key) for key in MANDATORY} | {
        key: value(key, ()) for key in (*optional, "init-unit")
    }
    model = model_of_values({key: found for key, found in values.items() if key in line})
    weights = _weights(line, model.param_rows, model.param_cols, -inf)
    if values["init-unit"]:
        weights = weights._replace(unit_column=model.offsets.index(Offset(0, 0)) * model.num_filters_in)
    return {
        **_learning(line),
        "Model": model,
        "LinearParams": weights,
        "BiasParams": Gaussian((model.param_rows,), value("bias-stddev", 0.0)),
        "MaxMemoryMb": value("max-memory-mb", DEFAULT_MAX_MEMORY_MB),
        "UseNaturalGradient": line.flag("use-natural-gradient", True),
        "NumMinibatchesHistory": value("num-minibatches-history", 4.0),
        "AlphaInOut": (_alpha(line, "alpha-in"), _alpha(line, "alpha-out")),
        "RankInOut": _ranks(line, model.param_rows, model.param_cols + 1, most_in=80),
    }


def _blocks(line: Line, key: str = "dim") -> tuple[int, int]:
    dim = line.dim(key)
    if dim % (block_dim := line.dim("block-dim", dim)):
        raise ThconvError(f"the value is {block_dim}, but must divide {key}={dim}", ("block-dim",))
    return dim, block_dim


def _nonlinearity(line: Line, _: ReadArray) -> Fields:
    (dim, block_dim), unset = _blocks(line), -1000
    return {
        "Dim": dim,
        **_unless(dim, BlockDim=block_dim),
        "ValueAvg": _EMPTY,
        "DerivAvg": _EMPTY,
        "Count": _NO_COUNT,
        "OderivRms": _EMPTY,
        **dict.fromkeys(("OderivCount", "NumDimsSelfRepaired", "NumDimsProcessed"), _NO_COUNT),
        **_unless(unset, SelfRepairLowerThreshold=line.number("self-repair-lower-threshold", unset)),
        **_unless(unset, SelfRepairUpperThreshold=line.number("self-repair-upper-threshold", unset)),
        **_unless(0, SelfRepairScale=line.number("self-repair-scale", 0)),
    }


def _batch_norm(line: Line, _: ReadArray) -> Fields:
    dim, block_dim = _blocks(line)
    return {
        "Dim": dim,
        "BlockDim": block_dim,
        "Epsilon": line.positive("epsilon", 0.001),
        "TargetRms": line.positive("target-rms", 1),
        "TestMode": line.flag("test-mode", False),
        "Count": _NO_COUNT,
        "StatsMean": Gaussian((block_dim,)),
        "StatsVar": Gaussian((block_dim,)),
    }


def _normalize(line: Line, _: ReadArray) -> Fields:
    dim, block_dim = _blocks(line, "input-dim" if "input-dim" in line and "dim" not in line else "dim")
    return {
        "InputDim": dim,
        **_unless(dim, BlockDim=block_dim),
        "TargetRms": line.positive("target-rms", 1),
        "AddLogStddev": line.flag("add-log-stddev", False),
    }


def _backprop_truncation(line: Line, _: ReadArray) -> Fields:
    counts = ("NumElementsClipped", "NumElementsZeroed", "NumElementsProcessed", "NumZeroingBoundaries")
    return {
        "Dim": line.dim("dim"),
        "Scale": line.positive("scale", 1),
        "ClippingThreshold": line.number("clipping-threshold", 30, least=0),
        "ZeroingThreshold": line.number("zeroing-threshold", 15, least=0),
        "ZeroingInterval": line.integer("zeroing-interval", 20),
        "RecurrenceInterval": line.integer("recurrence-interval", 1),
        **dict.fromkeys(counts, _NO_COUNT),
    }


def _lstm(line: Line, _: ReadArray) -> Fields:
    cell = line.dim("cell-dim")
    sigmoid = line.number("sigmoid-self-repair-threshold", 0.05, 0, 0.25)
    tanh = line.number("tanh-self-repair-threshold", 0.2, 0, 1)
    scale = line.number("self-repair-scale", 1e-5, 0, 0.1)
    return {
        **_learning(line),
        "Params": Gaussian((3, cell), line.number("param-stddev", 1, least=0)),
        "ValueAvg": Gaussian((5, cell)),
        "DerivAvg": Gaussian((5, cell)),
        "SelfRepairConfig": np.array([sigmoid, sigmoid, tanh, sigmoid, tanh, *[scale] * 5], np.float32),
        "SelfRepairProb": Gaussian((5,)),
        **_unless(False, UseDropout=line.flag("use-dropout", False)),
        "Count": _NO_COUNT,
    }


def _gru_statistics(line: Line, cell: int) -> Fields:
    return {
        "ValueAvg": Gaussian((cell,)),
        "DerivAvg": Gaussian((cell,)),
        "SelfRepairTotal": _NO_COUNT,
        "Count": _NO_COUNT,
        "SelfRepairThreshold": line.number("self-repair-threshold", 0.2, least=0),
        "SelfRepairScale": line.number("self-repair-scale", 1e-5, least=0),
        "Alpha": _alpha(line),
    }


def _gru(line: Line, _: ReadArray) -> Fields:
    cell = line.dim("cell-dim")
    if (recurrent := line.dim("recurrent-dim", cell)) > cell:
        raise ThconvError(
            f"the value is {recurrent}, but must be at most cell-dim={cell}", ("recurrent-dim",)
        )
    check_limit("the number of its weights", cell * recurrent, MAX_PARAMS)
    return {
        **_learning(line),
        "CellDim": cell,
        "RecurrentDim": recurrent,
        "w_h": Gaussian((cell, recurrent), line.number("param-stddev", 1 / sqrt(cell), least=0)),
        **_gru_statistics(line, cell),
        "RankInOut": (line.integer("rank-in", 20), line.integer("rank-out", 80)),
        "UpdatePeriod": line.integer("update-period", 4),
    }


def _output_gru(line: Line, _: ReadArray) -> Fields:
    cell = line.dim("cell-dim")
    return {
        **_learning(line),
        "CellDim": cell,
        "w_h": Gaussian((cell,), line.number("param-stddev", 1, least=0), line.number("param-mean", 0)),
        **_gru_statistics(line, cell),
        "Rank": line.integer("rank", 8),
        "UpdatePeriod": line.integer("update-period", 10),
    }


def _general_dropout(line: Line, _: ReadArray) -> Fields:
    dim, block_dim = _blocks(line)
    fields = {
        "Dim": dim,
        "BlockDim": block_dim,
        "TimePeriod": line.integer("time-period", 0, least=0),
        "DropoutProportion": line.number("dropout-proportion", 0.5, 0, 1),
    }
    regions, continuous = line.integer("specaugment-max-regions", 1), line.flag("continuous", False)
    if proportion := line.number("specaugment-max-proportion", 0, 0, 1):
        if continuous:
            raise ThconvError("it cannot be combined with specaugment-max-proportion", ("continuous",))
        fields |= {"SpecAugmentMaxProportion": proportion, **_unless(1, SpecAugmentMaxRegions=regions)}
    return fields | _unless(False, TestMode=line.flag("test-mode", False), Continuous=continuous)


def _dropout(line: Line, _: ReadArray) -> Fields:
    return {
        "Dim": line.dim("dim"),
        "DropoutProportion": line.number("dropout-proportion", None, 0, 1),
        "DropoutPerFrame": line.flag("dropout-per-frame", False),
        "TestMode": line.flag("test-mode", False),
    }


def _dropout_mask(line: Line, _: ReadArray) -> Fields:
    return {
        "OutputDim": line.dim("output-dim"),
        "DropoutProportion": line.number("dropout-proportion", 0.5, 0, 1),
        "TestMode": line.flag("test-mode", False),
        **_unless(False, Continuous=line.flag("continuous", False)),
    }


def _time_mask(line: Line, _: ReadArray) -> Fields:
    return {
        "Dim": line.dim("dim"),
        "ZeroedProportion": line.number("zeroed-proportion", 0.25, 0, 1),
        "TimeMaskMaxFrames": line.integer("time-mask-max-frames", 10, least=2),
    }


def _vector_in_file(line: Line, read: ReadArray) -> np.ndarray:
    scales = line.get("scales", lambda name: read(name, "vector"))
    if line.dim("dim", len(scales)) != len(scales):
        raise ThconvError(f"the value is {line.dim('dim')}, but there are {len(scales)} scales", ("dim",))
    return scales


def _per_element_scale(line: Line, read: ReadArray) -> Fields:
    params: Any
    if "scales" in line:
        params = _vector_in_file(line, read)
    else:
        params = Gaussian(
            (line.dim("dim"),), line.number("param-stddev", 0, least=0), line.number("param-mean", 1)
        )
    return {
        **_learning(line),
        "Params": params,
        "IsGradient": False,
        "Rank": line.integer("rank", 8),
        "UpdatePeriod": line.integer("update-period", 10),
        "NumSamplesHistory": _history(line),
        "Alpha": _alpha(line),
    }


def _fixed_scale(line: Line, read: ReadArray) -> Fields:
    if "scales" in line:
        return {"Scales": _vector_in_file(line, read)}
    return {"Scales": Gaussian((line.dim("dim"),), float("scale" not in line), line.number("scale", 0))}


def _scale_and_offset(line: Line, _: ReadArray) -> Fields:
    dim, block_dim = _blocks(line)
    return {
        **_learning(line),
        "Dim": dim,
        "Scales": Gaussian((block_dim,), mean=1),
        "Offsets": Gaussian((block_dim,)),
        "UseNaturalGradient": line.flag("use-natural-gradient", True),
        "Rank": line.integer("rank", 20),
    }


def _attention(line: Line, _: ReadArray) -> Fields:
    def required(side: str, most: int) -> int:
        key = f"num-{side}-inputs-required"
        if (count := line.integer(key, most, least=-inf)) > most:
            raise ThconvError(f"the value is {count}, but must be at most num-{side}-inputs={most}", (key,))
        return count if count >= 0 else most

    key_dim = line.dim("key-dim")
    left, right = line.integer("num-left-inputs", least=0), line.integer("num-right-inputs", least=0)
    if not left + right:
        raise ThconvError("num-left-inputs and num-right-inputs cannot both be 0")
    return {
        "NumHeads": line.dim("num-heads", 1),
        "KeyDim": key_dim,
        "ValueDim": line.dim("value-dim"),
        "NumLeftInputs": left,
        "NumRightInputs": right,
        "TimeStride": line.integer("time-stride", 1),
        "NumLeftInputsRequired": required("left", left),
        "NumRightInputsRequired": required("right", right),
        "OutputContext": line.flag("output-context", True),
        "KeyScale": scale if (scale := line.number("key-scale", -1, most=1)) > 0 else 1 / sqrt(key_dim),
        "StatsCount": _NO_COUNT,
        "EntropyStats": np.zeros(0),
        "PosteriorStats": np.zeros((0, 0)),
    }


def _statistics_extraction(line: Line, _: ReadArray) -> Fields:
    return {
        "InputDim": line.dim("input-dim"),
        "InputPeriod": line.integer("input-period", 1),
        "OutputPeriod": line.integer("output-period", 1),
        "IncludeVarinance": line.flag("include-variance", True),  # sic
    }


def _statistics_pooling(line: Line, _: ReadArray) -> Fields:
    left, right = line.integer("left-context", least=0), line.integer("right-context", least=0)
    if not left + right:
        raise ThconvError("left-context and right-context cannot both be 0")
    return {
        "InputDim": line.dim("input-dim"),
        "InputPeriod": line.integer("input-period", 1),
        "LeftContext": left,
        "RightContext": right,
        "NumLogCountFeatures": line.integer("num-log-count-features", 0, least=0),
        "OutputStddevs": line.flag("output-stddevs", False),
        "VarianceFloor": line.positive("variance-floor", 1e-10),
    }


def _narrowing(line: Line, _: ReadArray) -> Fields:
    input_dim, output_dim = line.dim("input-dim"), line.dim("output-dim")
    if input_dim % output_dim:
        raise ThconvError(
            f"the value is {output_dim}, but must divide input-dim={input_dim}", ("output-dim",)
        )
    return {"InputDim": input_dim, "OutputDim": output_dim}


def _permute(line: Line, _: ReadArray) -> Fields:
    columns = line.integers("column-map")
    if sorted(columns) != list(range(len(columns))):
        raise ThconvError(f"it must hold each of 0 to {len(columns) - 1} once", ("column-map",))
    return {"ColumnMap": columns}


_STARTS: dict[str, Callable[[Line, ReadArray], Fields]] = {
    "Affine": _affine,
    "NaturalGradientAffine": _natural_gradient_affine,
    "FixedAffine": _fixed_affine,
    "Linear": _linear,
    "Tdnn": _tdnn,
    "TimeHeightConvolution": _convolution,
    **dict.fromkeys(("RectifiedLinear", "Sigmoid", "Tanh", "Softmax", "LogSoftmax"), _nonlinearity),
    "BatchNorm": _batch_norm,
    "Normalize": _normalize,
    "BackpropTruncation": _backprop_truncation,
    "LstmNonlinearity": _lstm,
    "GruNonlinearity": _gru,
    "OutputGruNonlinearity": _output_gru,
    "GeneralDropout": _general_dropout,
    "Dropout": _dropout,
    "DropoutMask": _dropout_mask,
    "SpecAugmentTimeMask": _time_mask,
    "NaturalGradientPerElementScale": _per_element_scale,
    "FixedScale": _fixed_scale,
    "ScaleAndOffset": _scale_and_offset,
    "RestrictedAttention": _attention,
    "StatisticsExtraction": _statistics_extraction,
    "StatisticsPooling": _statistics_pooling,
    "NoOp": lambda line, _: {"Dim": line.dim("dim"), "BackpropScale": line.number("backprop-scale", 1)},
    "ElementwiseProduct": _narrowing,
    "SumBlock": lambda line, read: _narrowing(line, read) | {"Scale": line.number("scale", 1)},
    "Permute": _permute,
}
