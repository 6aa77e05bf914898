"""What each type of component computes at test time, as a chain of ops."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...backends.base import Epilogue
from ...errors import ThconvError
from ...nnet3.components import LINEAR_TYPES, Component
from ..ops.base import Op
from ..ops.convolution import ConvOp
from ..ops.frame_ops import (
    Activation,
    Identity,
    Moments,
    Normalize,
    Permute,
    ScaleOffset,
    Statistics,
    SumBlock,
)
from ..ops.time_ops import Attention, Pool, Round

_LEAST_SCALE = 1e-4  # ScaleAndOffsetComponent keeps its scales this far from zero


class Meaning(NamedTuple):
    input_dim: int
    ops: Sequence[Op]


def _size(component: Component, token: str, least: int = 1) -> int:
    if component[token] < least:
        raise ThconvError(f"its <{token}> is {component[token]}, but must be at least {least}")
    return component[token]


def _check_multiple(what: str, size: int, of_what: str, divisor: int) -> None:
    if divisor < 1 or size % divisor:
        raise ThconvError(f"its {what} is {size}, which is not a multiple of its {of_what}, {divisor}")


def _linear(component: Component) -> Meaning:
    op = ConvOp(component.model, component.params, Epilogue(component.bias))
    return Meaning(op.model.input_dim, [op])


def _plain(op: Op) -> Callable[[Component], Meaning]:
    return lambda component: Meaning(component["Dim"], [op])


def _scale_offset(dim: int, scale: np.ndarray | None = None, offset: np.ndarray | None = None) -> Meaning:
    for vector in (scale, offset):
        if vector is not None:
            _check_multiple("dimension", dim, "vector's length", len(vector))
    return Meaning(dim, [ScaleOffset(scale, offset)])


def _times(dim: int, factor: float) -> Meaning:
    return Meaning(dim, [Identity() if factor == 1 else ScaleOffset(np.array([factor], np.float32))])


def _batch_norm(component: Component) -> Meaning:
    mean, variance = (component[token].astype(np.float64) for token in ("StatsMean", "StatsVar"))
    if not len(mean) == len(variance) == component["BlockDim"]:
        raise ThconvError(f"its statistics do not have <BlockDim> = {component['BlockDim']} entries")
    if not component["Epsilon"] >= 0:
        raise ThconvError(f"its <Epsilon> is {component['Epsilon']}, but must be at least 0")
    if lacks_statistics(component):
        mean, variance = np.zeros_like(mean), np.ones_like(variance)
    scale = component["TargetRms"] / np.sqrt(np.maximum(variance, 0) + component["Epsilon"])
    return _scale_offset(component["Dim"], scale.astype(np.float32), (-mean * scale).astype(np.float32))


def lacks_statistics(component: Component) -> bool:
    """Whether it is a batch-norm that has never seen data."""
    return component.type == "BatchNormComponent" and component["Count"] == 0


def _scale_and_offset(component: Component) -> Meaning:
    scales = component["Scales"]
    scales = np.where(scales < 0, np.minimum(scales, -_LEAST_SCALE), np.maximum(scales, _LEAST_SCALE))
    return _scale_offset(component["Dim"], scales, component["Offsets"])


def _permute(component: Component) -> Meaning:
    columns = component["ColumnMap"]
    if sorted(columns) != list(range(len(columns))):
        raise ThconvError("its <ColumnMap> is not a permutation")
    return Meaning(len(columns), [Permute(np.array(columns, np.intp))])


def _sum_block(component: Component) -> Meaning:
    _check_multiple("<InputDim>", component["InputDim"], "<OutputDim>", component["OutputDim"])
    return Meaning(component["InputDim"], [SumBlock(component["OutputDim"], component["Scale"])])


def _normalize(component: Component) -> Meaning:
    dim = component.get("Dim") or component["InputDim"]
    block_dim = component.get("BlockDim", dim)
    _check_multiple("dimension", dim, "<BlockDim>", block_dim)
    op = Normalize(block_dim, component.get("TargetRms", 1.0), component.get("AddLogStddev", False))
    return Meaning(dim, [op])


def _statistics_extraction(component: Component) -> Meaning:
    input_period, output_period = _size(component, "InputPeriod"), _size(component, "OutputPeriod")
    _check_multiple("<OutputPeriod>", output_period, "<InputPeriod>", input_period)
    ops: list[Op] = [Moments(component["IncludeVarinance"])]
    if output_period > input_period:
        ops.append(Pool(range(0, output_period, input_period)))
    if output_period > 1:
        ops.append(Round(output_period))
    return Meaning(component["InputDim"], ops)


def _statistics_pooling(component: Component) -> Meaning:
    period = _size(component, "InputPeriod")
    for token in ("LeftContext", "RightContext"):
        _check_multiple(f"<{token}>", _size(component, token, least=0), "<InputPeriod>", period)
    if component["OutputStddevs"] and component["InputDim"] % 2 == 0:
        raise ThconvError(f"its <InputDim> is {component['InputDim']}, but <OutputStddevs> needs an odd one")
    pool = Pool(range(-component["LeftContext"], component["RightContext"] + 1, period))
    num_log_counts = _size(component, "NumLogCountFeatures", least=0)
    statistics = Statistics(num_log_counts, component["OutputStddevs"], component["VarianceFloor"])
    return Meaning(component["InputDim"], [pool, statistics])


def _attention(component: Component) -> Meaning:
    stride = _size(component, "TimeStride")

    def offsets(left_token: str, right_token: str) -> range:
        left, right = _size(component, left_token, least=0), _size(component, right_token, least=0)
        return range(-left * stride, right * stride + 1, stride)

    op = Attention(
        num_heads=_size(component, "NumHeads"),
        key_dim=_size(component, "KeyDim"),
        value_dim=_size(component, "ValueDim"),
        offsets=offsets("NumLeftInputs", "NumRightInputs"),
        required=offsets("NumLeftInputsRequired", "NumRightInputsRequired"),
        key_scale=component["KeyScale"],
        output_context=component["OutputContext"],
    )
    return Meaning(op.num_heads * op.head_dim, [op])


COMPONENT_TYPES: dict[str, Callable[[Component], Meaning]] = {
    **dict.fromkeys(LINEAR_TYPES, _linear),
    "RectifiedLinearComponent": _plain(Activation("relu")),
    "SigmoidComponent": _plain(Activation("sigmoid")),
    "TanhComponent": _plain(Activation("tanh")),
    "SoftmaxComponent": _plain(Activation("softmax")),
    "LogSoftmaxComponent": _plain(Activation("log_softmax")),
    "NoOpComponent": _plain(Identity()),
    "GeneralDropoutComponent": _plain(Identity()),
    "SpecAugmentTimeMaskComponent": _plain(Identity()),
    "DropoutComponent": lambda c: _times(c["Dim"], 1 - c["DropoutProportion"]),
    "BackpropTruncationComponent": lambda c: _times(c["Dim"], c.get("Scale", 1.0)),
    "FixedScaleComponent": lambda c: _scale_offset(len(c["Scales"]), scale=c["Scales"]),
    "PerElementScaleComponent": lambda c: _scale_offset(len(c["Params"]), scale=c["Params"]),
    "FixedBiasComponent": lambda c: _scale_offset(len(c["Bias"]), offset=c["Bias"]),
    "ScaleAndOffsetComponent": _scale_and_offset,
    "BatchNormComponent": _batch_norm,
    "NormalizeComponent": _normalize,
    "PermuteComponent": _permute,
    "SumBlockComponent": _sum_block,
    "StatisticsExtractionComponent": _statistics_extraction,
    "StatisticsPoolingComponent": _statistics_pooling,
    "RestrictedAttentionComponent": _attention,
}
