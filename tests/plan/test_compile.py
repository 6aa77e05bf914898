"""The stages of compilation, and what holds for every plan."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

import thconv_cli as thconv
from tests.strategies import requests
from thconv_cli import NO_TIME, ConvolutionStep, ThconvError
from thconv_cli import ConvolutionComputationIo as Io

MODEL = thconv.ConvolutionModel.from_config(
    "num-filters-in=2 num-filters-out=3 height-in=2 height-out=2 "
    "time-offsets=-1,0,1 height-offsets=-1,0 required-time-offsets=0"
)
INPUTS, OUTPUTS = [(0, t, 0) for t in range(5)], [(0, t, 0) for t in (0, 2, 4)]
COMPUTATION = thconv.compile_plan(MODEL, INPUTS, OUTPUTS).computation


def test_the_stages_one_by_one():
    io = thconv.get_computation_io(INPUTS, OUTPUTS)
    assert io == Io(1, 0, 1, 5, 0, 2, 3, 1)
    thconv.check_model_and_io(MODEL, io)

    io = thconv.pad_computation_input_time(MODEL, io)
    assert io == Io(1, -1, 1, 7, 0, 2, 3, 1)

    padded = thconv.pad_model_height(MODEL)
    assert (padded.height_in, padded.offsets[:2]) == (3, ((-1, 0), (-1, 1)))

    io, appended, io_appended = thconv.append_input_frames(padded, io)
    assert (io, io_appended) == (Io(1, -1, 1, 8, 0, 2, 3, 2), Io(1, -1, 2, 4, 0, 2, 3, 1))
    assert appended.offsets == ((-1, 0), (-1, 1), (-1, 3), (-1, 4), (1, 0), (1, 1))
    assert appended.check(check_heights_used=False, allow_height_padding=False)

    computation = thconv.make_computation(appended, io_appended)
    assert [step.height_map for step in computation.steps] == [(0, 1, 3, 4, 1, 2, 4, 5), (0, 1, 1, 2)]

    computation = thconv.unpad_model_height(MODEL, padded, computation)
    assert computation.steps[0] == ConvolutionStep(0, 0, (-1, 0, -1, 2, 0, 1, 2, 3))
    assert computation.steps[1] == ConvolutionStep(1, 8, (-1, 0, 0, 1))
    assert computation == COMPUTATION == thconv.compile_grid(MODEL, io)

    inputs, outputs = thconv.get_indexes_for_computation(io, INPUTS, OUTPUTS)
    assert inputs[:, 1].tolist() == [NO_TIME, 0, 1, 2, 3, 4, NO_TIME, NO_TIME]
    assert outputs[:, 1].tolist() == [0, 2, 4]


def test_model_and_io_must_agree():
    with pytest.raises(ThconvError, match="requires input t=4"):
        thconv.check_model_and_io(MODEL, Io(1, 0, 1, 4, 0, 2, 3))
    with pytest.raises(ThconvError, match="requires input t=1"):
        thconv.check_model_and_io(MODEL, Io(1, 0, 2, 3, 0, 1, 5))
    spare = Io(1, 0, 1, 9, 0, 2, 3)
    thconv.check_model_and_io(MODEL, spare, allow_extra_input=True)
    with pytest.raises(ThconvError, match="can use only t=-1 to 5"):
        thconv.check_model_and_io(MODEL, spare)


@pytest.mark.parametrize("times", [[NO_TIME + 1, NO_TIME + 2], [-(2**31) + 5, 2**31 - 5]])
def test_a_grid_that_kaldis_files_cannot_hold_is_refused(times):
    indexes = [(0, t, 0) for t in times]
    with pytest.raises(ThconvError, match="32-bit times"):
        thconv.compile_plan(MODEL, indexes, indexes)


@given(requests())
def test_compiling_the_modified_lists_changes_nothing(request_):
    model, inputs, outputs, _ = request_
    plan = thconv.compile_plan(model, inputs, outputs)
    again = thconv.compile_plan(model, plan.input_indexes_modified, plan.output_indexes_modified)
    assert (again.computation, again.io) == (plan.computation, plan.io)
    assert np.array_equal(again.input_indexes_modified, plan.input_indexes_modified)
    assert np.array_equal(again.output_indexes_modified, plan.output_indexes_modified)


@given(requests())
def test_derived_columns(request_):
    computation = thconv.compile_plan(*request_[:3]).computation
    filters = computation.num_filters_in
    for step in computation.steps:
        columns = [-1 if h < 0 else h * filters + f for h in step.height_map for f in range(filters)]
        assert computation.columns(step).tolist() == columns
        assert computation.first_column(step) == columns[0]
        assert step.columns_are_contiguous == (columns[0] >= 0 and (np.diff(columns) == 1).all())
        for column, places in enumerate(computation.backward_columns(step).T):
            assert places[places >= 0].tolist() == [i for i, c in enumerate(columns) if c == column]


def with_step(**changes):
    return {"steps": (COMPUTATION.steps[0], replace(COMPUTATION.steps[1], **changes))}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_images": 0}, "num_images is 0"),
        ({"num_t_in": 9}, "must span 0 to num_t_in - num_t_out = 6"),
        ({"steps": ()}, "no steps"),
        ({"temp_cols": 4}, "the steps need 16"),
        ({"temp_rows": 4}, "at most 3"),
        ({"num_t_in": 3, **with_step(input_time_shift=0)}, "same time shift"),
        (with_step(params_start_col=10), "next unused column is 8"),
        (with_step(height_map=(0, 1, 1)), "step 1: the height map has 3 entries"),
        (with_step(height_map=(0, 1, 1, 4)), "within -1 to 3"),
        (with_step(height_map=(0, 1, 1, -2)), "within -1 to 3"),
        (with_step(height_map=(-1,) * 4), "read some height"),
    ],
)
def test_computations_that_fail_the_check(changes, message):
    with pytest.raises(ThconvError, match=message):
        replace(COMPUTATION, **changes).check()
