"""The facts of a convolution model."""

from dataclasses import dataclass

from ..plan.model import ConvolutionModel, Offset
from .wording import runs


@dataclass(frozen=True)
class ModelFacts:
    kind: str
    info: str
    num_filters_in: int
    num_filters_out: int
    height_in: int
    height_out: int
    height_subsample_out: int
    input_dim: int
    output_dim: int
    offsets: tuple[Offset, ...]
    required_time_offsets: tuple[int, ...]
    params_shape: tuple[int, int]
    num_parameters: int
    multiply_adds: int  # for one output frame, products with padding included
    padding_share: float
    left_context: int
    right_context: int
    time_padding: tuple[int, int]  # frames before and after the context that are zeros if absent
    height_padding: tuple[int, int]  # zeros below and above the input
    unused_heights: list[int]
    warnings: list[str]


def model_facts(model: ConvolutionModel) -> ModelFacts:
    heights = model.input_heights()
    left, right = _context(model.required_time_offsets)
    farthest_left, farthest_right = _context(model.all_time_offsets)
    unused = model.unused_heights()
    return ModelFacts(
        kind="model",
        info=model.info(),
        num_filters_in=model.num_filters_in,
        num_filters_out=model.num_filters_out,
        height_in=model.height_in,
        height_out=model.height_out,
        height_subsample_out=model.height_subsample_out,
        input_dim=model.input_dim,
        output_dim=model.output_dim,
        offsets=model.offsets,
        required_time_offsets=model.required_time_offsets,
        params_shape=(model.param_rows, model.param_cols),
        num_parameters=model.param_rows * model.param_cols,
        multiply_adds=model.height_out * model.param_rows * model.param_cols,
        padding_share=float(((heights < 0) | (heights >= model.height_in)).mean()),
        left_context=left,
        right_context=right,
        time_padding=(farthest_left - left, farthest_right - right),
        height_padding=(max(0, -int(heights.min())), max(0, int(heights.max()) + 1 - model.height_in)),
        unused_heights=unused,
        warnings=[f"unused input heights, which no output reads: {runs(unused)}"] if unused else [],
    )


def _context(time_offsets: tuple[int, ...]) -> tuple[int, int]:
    return max(0, -time_offsets[0]), max(0, time_offsets[-1])
