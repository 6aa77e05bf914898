"""What each type of component computes at test time, as a few ops."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...backends.kernel import Epilogue
from ...errors import ThconvError
from ...formats.limits import MAX_DIM, check_limit
from ...nnet3.components import LINEAR_TYPES, Component
from ...plan.model import ConvolutionModel
from ..ops.base import Op
from ..ops.convolution import ConvOp
from ..ops.frame_ops import (
    Activation,
    Append,
    BlockAffine,
    DimRange,
    GruCell,
    Identity,
    Moments,
    Normalize,
    Permute,
    Product,
    Reduce,
    ScaleOffset,
    Statistics,
    SumBlock,
)
from ..ops.lstm import LstmCell
from ..ops.time_ops import Attention, Ones, Pool, Round

_LEAST_SCALE = 1e-4  # ScaleAndOffsetComponent keeps its scales this far from zero


class Step(NamedTuple):
    op: Op
    inputs: tuple[int, ...] = (-1,)  # places among the component's input and the results of the steps so far
    member: str = ""  # `.2` within member 2 of a composite


class Meaning(NamedTuple):
    input_dim: int  # 0 if it reads nothing
    ops: Sequence[Op | Step]
    spread: int = 1  # at index x it takes block x mod this of its input at x // this

    @property
    def steps(self) -> list[Step]:
        return [op if isinstance(op, Step) else Step(op) for op in self.ops]

    @property
    def output_dim(self) -> int:
        dims = [self.input_dim // self.spread]
        for step in self.steps:
            dims.append(step.op.output_dim([dims[place] for place in step.inputs]))
        return dims[-1]


def meaning_of(component: Component) -> Meaning:
    return COMPONENT_TYPES[component.type](component)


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
    return lambda component: Meaning(_size(component, "Dim"), [op])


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


def _ratio(component: Component) -> int:
    _check_multiple("<InputDim>", _size(component, "InputDim"), "<OutputDim>", component["OutputDim"])
    return component["InputDim"] // component["OutputDim"]


def _by_blocks(make: Callable[[Component, int], Op]) -> Callable[[Component], Meaning]:
    """For a type whose input is a multiple of its output. `make` gets the factor."""
    return lambda component: Meaning(component["InputDim"], [make(component, _ratio(component))])


def _shaped(component: Component, token: str, *shape: int) -> np.ndarray:
    if component[token].shape != shape or not all(shape):
        raise ThconvError(f"its <{token}> has the shape {component[token].shape}, but it needs {shape}")
    return component[token]


def _at_each_height(height: int, params: np.ndarray, bias: np.ndarray | None = None) -> ConvOp:
    model = ConvolutionModel(params.shape[1], len(params), height, height, 1, [(0, 0)], [0])
    model.validate()
    return ConvOp(model, params, Epilogue(bias))


def _repeated_affine(component: Component) -> Meaning:
    op = _at_each_height(_size(component, "NumRepeats"), component["LinearParams"], component["BiasParams"])
    return Meaning(op.model.input_dim, [op])


def _block_affine(component: Component) -> Meaning:
    weight, count = component["LinearParams"], _size(component, "NumBlocks")
    _check_multiple("number of rows", len(weight), "<NumBlocks>", count)
    return Meaning(
        count * weight.shape[1], [BlockAffine(count, weight, _shaped(component, "BiasParams", len(weight)))]
    )


def _boxes(component: Component, sizes: Sequence[int], steps: Sequence[int]) -> tuple[int, np.ndarray]:
    """The input's dimension, and its columns in each unpadded box: (box, place in it), both by x, y, z."""
    x, y, z = shape = [_size(component, f"Input{axis}Dim") for axis in "XYZ"]
    check_limit("its input dimension", x * y * z, MAX_DIM)
    if any(size > whole for size, whole in zip(sizes, shape, strict=True)):
        raise ThconvError(f"its boxes of {list(sizes)} do not fit its input of {shape}")
    columns = np.arange(x * y * z)
    by_y_first = component.get("InputVectorization") == 0
    columns = columns.reshape(x, z, y).swapaxes(1, 2) if by_y_first else columns.reshape(shape)
    boxes = sliding_window_view(columns, tuple(sizes))[:: steps[0], :: steps[1], :: steps[2]]
    check_limit("the size of all its boxes", boxes.size, MAX_DIM)
    return x * y * z, boxes.reshape(-1, prod(sizes))


def _convolution_in_a_frame(component: Component) -> Meaning:
    sizes = [_size(component, token) for token in ("FiltXDim", "FiltYDim", "InputZDim")]
    dim, boxes = _boxes(component, sizes, [_size(component, "FiltXStep"), _size(component, "FiltYStep"), 1])
    params = _shaped(component, "FilterParams", len(component["BiasParams"]), boxes.shape[1])
    return Meaning(
        dim, [Permute(boxes.ravel()), _at_each_height(len(boxes), params, component["BiasParams"])]
    )


def _max_pooling(component: Component) -> Meaning:
    sizes, steps = ([_size(component, f"Pool{axis}{word}") for axis in "XYZ"] for word in ("Size", "Step"))
    dim, boxes = _boxes(component, sizes, steps)
    return Meaning(dim, [Permute(boxes.ravel()), Reduce(boxes.shape[1], "max")])


def _sum_group(component: Component) -> Meaning:
    """Short groups are filled up with their last column, times 0."""
    sizes = np.array(component["Sizes"], np.intp)[:, None]
    if not sizes.size or sizes.min() < 1:
        raise ThconvError("its <Sizes> must all be positive")
    check_limit("its groups times the greatest of them", len(sizes) * int(sizes.max()), MAX_DIM)
    places = np.arange(sizes.max())
    columns = sizes.cumsum(0) - sizes + np.minimum(places, sizes - 1)
    filled = [Permute(columns.ravel()), ScaleOffset((places < sizes).ravel().astype(np.float32))]
    return Meaning(
        int(sizes.sum()), [*(filled if sizes.min() < sizes.max() else ()), Reduce(len(places), "sum")]
    )


def _constant(input_dim: int, values: np.ndarray, dim: int) -> Meaning:
    _check_multiple("dimension", dim, "vector's length", len(values))
    return Meaning(input_dim, [Step(Ones(dim), (0,) if input_dim else ()), ScaleOffset(values)])


def _dropout_mask(component: Component) -> Meaning:
    value = 1 if component.get("Continuous") else 1 - component["DropoutProportion"]
    return _constant(0, np.array([value], np.float32), _size(component, "OutputDim"))


def _lstm(component: Component) -> Meaning:
    peepholes = _shaped(component, "Params", 3, component["Params"].shape[1])
    return Meaning(5 * peepholes.shape[1] + 3 * component.get("UseDropout", False), [LstmCell(peepholes)])


def _columns(*dims: int) -> list[Step]:
    """The input, cut into these widths: results 1, 2, ..."""
    return [Step(DimRange(end - dim, dim), (0,)) for end, dim in zip(accumulate(dims), dims, strict=True)]


def _gru(component: Component) -> Meaning:
    """The input is [z, r, u, c, s], with no s if that would be as wide as c."""
    cell, recurrent = _size(component, "CellDim"), _size(component, "RecurrentDim")
    dims = [cell, recurrent, cell, cell, *[recurrent] * (recurrent != cell)]
    product = _at_each_height(1, _shaped(component, "w_h", cell, recurrent))
    reset = [Step(Append(), (2, len(dims))), Step(Product(recurrent)), Step(product)]
    return Meaning(sum(dims), [*_columns(*dims), *reset, Step(GruCell(), (1, 3, -1, 4))])


def _output_gru(component: Component) -> Meaning:
    """The input is [z, u, c]."""
    cell = _size(component, "CellDim")
    scaled = ScaleOffset(_shaped(component, "w_h", cell))
    return Meaning(3 * cell, [*_columns(cell, cell, cell), scaled, Step(GruCell(), (1, 2, 4, 3))])


def _composite(component: Component) -> Meaning:
    meanings, steps = [meaning_of(member) for member in component.members], list[Step]()
    if not meanings or not all(meaning.input_dim and meaning.spread == 1 for meaning in meanings):
        raise ThconvError("it must hold components that work frame by frame")
    for number, meaning in enumerate(meanings):
        if number and meaning.input_dim != (dim := meanings[number - 1].output_dim):
            raise ThconvError(f"its member {number} takes {meaning.input_dim} columns, but gets {dim}")
        first = len(steps)
        steps += [
            Step(op, tuple(i if i < 0 else first + i for i in at), f".{number}")
            for op, at, _ in meaning.steps
        ]
    return Meaning(meanings[0].input_dim, steps)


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
    "ClipGradientComponent": _plain(Identity()),
    "NoOpComponent": _plain(Identity()),
    "GeneralDropoutComponent": _plain(Identity()),
    "SpecAugmentTimeMaskComponent": _plain(Identity()),
    "DropoutComponent": lambda c: _times(c["Dim"], 1 - c["DropoutProportion"]),
    "BackpropTruncationComponent": lambda c: _times(c["Dim"], c.get("Scale", 1.0)),
    "FixedScaleComponent": lambda c: _scale_offset(len(c["Scales"]), scale=c["Scales"]),
    "PerElementScaleComponent": lambda c: _scale_offset(len(c["Params"]), scale=c["Params"]),
    "NaturalGradientPerElementScaleComponent": lambda c: _scale_offset(len(c["Params"]), scale=c["Params"]),
    "PerElementOffsetComponent": lambda c: _scale_offset(
        c.get("Dim", len(c["Offsets"])), offset=c["Offsets"]
    ),
    "FixedBiasComponent": lambda c: _scale_offset(len(c["Bias"]), offset=c["Bias"]),
    "ScaleAndOffsetComponent": _scale_and_offset,
    "BatchNormComponent": _batch_norm,
    "NormalizeComponent": _normalize,
    "PermuteComponent": _permute,
    "SumBlockComponent": _by_blocks(lambda c, ratio: SumBlock(c["OutputDim"], c["Scale"])),
    "ElementwiseProductComponent": _by_blocks(lambda c, ratio: Product(c["OutputDim"])),
    "PnormComponent": _by_blocks(lambda c, ratio: Reduce(ratio, "norm")),
    "DistributeComponent": lambda c: Meaning(c["InputDim"], [Identity()], _ratio(c)),
    "SumGroupComponent": _sum_group,
    "MaxpoolingComponent": _max_pooling,
    "ConvolutionComponent": _convolution_in_a_frame,
    "BlockAffineComponent": _block_affine,
    "RepeatedAffineComponent": _repeated_affine,
    "NaturalGradientRepeatedAffineComponent": _repeated_affine,
    "CompositeComponent": _composite,
    "ConstantComponent": lambda c: _constant(0, c["Output"], len(c["Output"])),
    "ConstantFunctionComponent": lambda c: _constant(_size(c, "InputDim"), c["Output"], len(c["Output"])),
    "DropoutMaskComponent": _dropout_mask,
    "LstmNonlinearityComponent": _lstm,
    "GruNonlinearityComponent": _gru,
    "OutputGruNonlinearityComponent": _output_gru,
    "StatisticsExtractionComponent": _statistics_extraction,
    "StatisticsPoolingComponent": _statistics_pooling,
    "RestrictedAttentionComponent": _attention,
}
