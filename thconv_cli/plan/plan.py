"""A plan: a computation together with the request that it was compiled for, and its file."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ThconvError, located
from ..formats.tokens import Reader, Writer
from .compile import run_stages
from .computation import ConvolutionComputation
from .grid import (
    blank_unusable_inputs,
    check_indexes,
    get_computation_io,
    get_indexes_for_computation,
    grid_rows,
)
from .indexes import as_indexes, read_index_vector, write_index_vector
from .io import ConvolutionComputationIo
from .limits import DEFAULT_MAX_MEMORY_MB, memory_limit_as_float32
from .model import ConvolutionModel

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Plan:
    """Made by `compile_plan`. The index lists are the caller's, in the caller's order."""

    model: ConvolutionModel
    input_indexes: np.ndarray
    output_indexes: np.ndarray
    io_listed: ConvolutionComputationIo  # the grids that just cover the lists: what the stages start from
    io: ConvolutionComputationIo
    computation: ConvolutionComputation

    @property
    def max_memory_mb(self) -> float:
        return self.computation.max_memory_mb

    @property
    def input_indexes_modified(self) -> np.ndarray:
        """The index of each row of the input grid."""
        return self._modified[0]

    @property
    def output_indexes_modified(self) -> np.ndarray:
        """The index of each row of the output grid."""
        return self._modified[1]

    def grid_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The grid row of each listed input and of each listed output; -1 where it has none."""
        return grid_rows(self.io, self._usable_inputs(), self.output_indexes)

    @cached_property
    def _modified(self) -> tuple[np.ndarray, np.ndarray]:
        return get_indexes_for_computation(self.io, self._usable_inputs(), self.output_indexes)

    def _usable_inputs(self) -> np.ndarray:
        return blank_unusable_inputs(self.model, self.input_indexes, self.output_indexes)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Plan)
            and (self.model, self.computation) == (other.model, other.computation)
            and np.array_equal(self.input_indexes, other.input_indexes)
            and np.array_equal(self.output_indexes, other.output_indexes)
        )

    def write(self, writer: Writer) -> None:
        """Kaldi's computation comes first, and Kaldi stops reading at its end."""
        self.computation.write(writer)
        writer.write_token("<ThconvPlan>")
        writer.write_token("<Version>")
        writer.write_int(FORMAT_VERSION)
        self.model.write(writer)
        writer.write_token("<MaxMemoryMb>")
        limit_mb = memory_limit_as_float32(self.max_memory_mb)
        if writer.binary:
            writer.write_float(float(limit_mb))
        else:
            writer.write_token(str(limit_mb))  # Exact: rounding to 7 digits could change temp_rows.
        self.io.write(writer)
        writer.write_token("<InputIndexes>")
        write_index_vector(writer, self.input_indexes)
        writer.write_token("<OutputIndexes>")
        write_index_vector(writer, self.output_indexes)
        writer.write_token("</ThconvPlan>")


def compile_plan(
    model: ConvolutionModel,
    input_indexes: ArrayLike,
    output_indexes: ArrayLike,
    max_memory_mb: float = DEFAULT_MAX_MEMORY_MB,
) -> Plan:
    """Kaldi's CompileConvolutionComputation. The lists are (rows, 3) arrays of n, t and x, in any order."""
    if not isinstance(model, ConvolutionModel):
        raise ThconvError(f"expected a ConvolutionModel, not a {type(model).__name__}")
    model.validate()
    inputs = as_indexes(input_indexes, "the input list")
    outputs = as_indexes(output_indexes, "the output list")
    check_indexes(model, inputs, outputs)
    io_listed = get_computation_io(blank_unusable_inputs(model, inputs, outputs), outputs)
    stages = run_stages(model, io_listed, max_memory_mb)
    return Plan(model, inputs, outputs, io_listed, stages.io, stages.computation)


def read_rest_of_plan(reader: Reader, computation: ConvolutionComputation) -> Plan:
    """What follows the computation in a plan file. Its request is compiled again, to prove the file whole."""
    reader.expect("<ThconvPlan>")
    reader.expect("<Version>")
    if (version := reader.read_int()) != FORMAT_VERSION:
        raise reader.error(f"the plan has format version {version}, but this thconv reads {FORMAT_VERSION}")
    model = ConvolutionModel.read(reader)
    reader.expect("<MaxMemoryMb>")
    max_memory_mb = reader.read_float()
    io = ConvolutionComputationIo.read(reader)
    reader.expect("<InputIndexes>")
    inputs = read_index_vector(reader)
    reader.expect("<OutputIndexes>")
    outputs = read_index_vector(reader)
    reader.expect("</ThconvPlan>")
    with located(f"{reader.name}: the plan is damaged"):
        plan = compile_plan(model, inputs, outputs, max_memory_mb)
        if (plan.computation, plan.io) != (computation, io):
            raise ThconvError("its computation and io are not what its model and index lists compile to")
    return plan
