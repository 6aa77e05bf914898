"""The figures for models and plans, against counts made one product at a time."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

from tests.definition import NO_TIME
from tests.strategies import random_model, requests, rngs
from thconv_cli import compile_plan, write_object
from thconv_cli.backends import get_backend
from thconv_cli.report.plan import plan_facts

KALDI = Path(__file__).parents[1] / "data/kaldi"


def count_products(model, inputs, grid_outputs):
    """Every multiply-add of the grid's outputs, by what it is spent on."""
    present, counts = set(map(tuple, inputs.tolist())), Counter()
    for n, t, x in grid_outputs.tolist():
        for height in range(model.height_out):
            for time_offset, height_offset in model.offsets:
                if t == NO_TIME:
                    use = "blank_outputs"
                elif not 0 <= height * model.height_subsample_out + height_offset < model.height_in:
                    use = "height_padding"
                else:
                    use = "useful" if (n, t + time_offset, x) in present else "blank_inputs"
                counts[use] += model.num_filters_in * model.num_filters_out
    return counts


@given(requests())
def test_a_plans_figures_are_those_counted(facts, report, workdir, case):
    model, inputs, outputs, _ = case
    plan = compile_plan(model, inputs, outputs)
    write_object(plan, "plan")
    found = facts("plan")

    counts = count_products(model, inputs, plan.output_indexes_modified)
    assert found["multiply_adds"] == counts.total() == sum(step["multiply_adds"] for step in found["steps"])
    assert found["wasted"] == {
        use: counts[use] for use in ("blank_outputs", "height_padding", "blank_inputs")
    }
    assert found["wasted_share"] == pytest.approx(1 - counts["useful"] / counts.total())
    for side, listed, grid in (
        ("input", inputs, plan.input_indexes_modified),
        ("output", outputs, plan.output_indexes_modified),
    ):
        off_grid = {index for index in map(tuple, listed.tolist()) if index[1] != NO_TIME}
        off_grid -= set(map(tuple, grid.tolist()))
        assert found[side]["num_rows"] == len(grid)
        assert found[side]["num_blank_rows"] == (grid[:, 1] == NO_TIME).sum()
        assert found[side]["num_off_grid"] == len(off_grid)
    assert [tuple(offset) for step in found["steps"] for offset in step["offsets"]] == list(model.offsets)
    assert len(report("plan").splitlines()) <= 24


@given(requests())
def test_the_stages_lead_from_the_caseto_the_plan(facts, workdir, case):
    model, inputs, outputs, _ = case
    plan = compile_plan(model, inputs, outputs)
    write_object(plan, "plan")
    state = {
        "height_in": model.height_in,
        "rows_in": len(inputs),
        "rows_out": len(outputs),
        "reorder_t_in": 1,
    }
    for stage in facts("--stages", "plan")["stages"]:
        for name, change in stage["changes"].items():
            assert change["before"] == state.get(name, change["before"]) != change["after"]
            state[name] = change["after"]
    assert vars(plan.io).items() <= state.items()
    assert (state["height_in"], state["num_steps"]) == (
        plan.computation.height_in,
        len(plan.computation.steps),
    )
    assert state["rows_in"] == len(plan.input_indexes_modified)
    assert state["blank_rows_in"] == (plan.input_indexes_modified[:, 1] == NO_TIME).sum()


@given(rngs)
def test_a_models_figures_are_those_counted(facts, report, workdir, rng):
    model = random_model(rng)
    write_object(model, "model")
    found = facts("model")
    read = [k * model.height_subsample_out + h for k in range(model.height_out) for _, h in model.offsets]
    assert found["multiply_adds"] == len(read) * model.num_filters_in * model.num_filters_out
    assert found["unused_heights"] == [height for height in range(model.height_in) if height not in read]
    assert bool(found["warnings"]) == bool(found["unused_heights"])
    assert found["padding_share"] == pytest.approx(np.mean([h not in range(model.height_in) for h in read]))
    below, above = found["height_padding"]
    assert (-below, model.height_in - 1 + above) == (min(0, *read), max(model.height_in - 1, *read))

    drawn = report("model").split("\n\n")[1].splitlines()
    times = drawn[1].split()[3:]
    marks = {
        (int(time), int(height)): mark
        for height, *row in map(str.split, drawn[2:])
        for time, mark in zip(times, row, strict=True)
        if mark != "."
    }
    assert marks == {(t, h): "#" if t in model.required_time_offsets else "o" for t, h in model.offsets}


def test_context_and_time_padding(facts):
    config = b"""num-filters-in=1 num-filters-out=1 height-in=1 height-out=1
        time-offsets=-5,-2,0,1 required-time-offsets=-2,0 height-offsets=0"""
    found = facts("-", stdin=config)
    assert (found["left_context"], found["right_context"], found["time_padding"]) == (2, 0, [3, 1])


def test_a_component_has_kaldis_info_line(kaldi, thconv, report, workdir):
    Path("config").write_text(
        "input-node name=input dim=8\n"
        "component name=c type=TimeHeightConvolutionComponent num-filters-in=2 num-filters-out=3 height-in=4 "
        "height-out=2 height-subsample-out=2 offsets=-1,0;0,0;0,1 required-time-offsets=0\n"
        "component-node name=c component=c input=input\n"
        "output-node name=output input=c\n"
    )
    kaldi("nnet3-init", "config", "raw")
    thconv("copy", "--component=c", "raw", "component")
    info = report("component").splitlines()[-1]
    assert info.startswith("num-filters-in=2") and info in kaldi("nnet3-info", "raw").decode()


def test_a_bare_computation_tells_only_what_it_knows(facts, objects):
    plan, bare = facts("plan"), facts("computation")
    for key in ("multiply_adds", "temp_mb", "num_chunks", "kernels", "height_in"):
        assert bare[key] == plan[key]
    assert bare["steps"] == [step | {"offsets": None} for step in plan["steps"]]
    assert bare["wasted_share"] == pytest.approx(1 / 9)
    assert bare["model"] is bare["input"]["num_blank_rows"] is bare["wasted"]["blank_inputs"] is None


@pytest.mark.parametrize("name", ["computation", "model", "component"])
def test_kaldis_text_and_binary_files_give_one_report(facts, name):
    text, binary = (facts("-", stdin=(KALDI / f"{name}.{form}").read_bytes()) for form in ("txt", "bin"))
    assert text == binary and text["kind"] == name.replace("component", "model")


def test_copies_memory_and_chunks(thconv, facts, workdir):
    Path("model").write_text(
        "num-filters-in=10 num-filters-out=1 height-in=5 height-out=5 offsets=0,0;1,0;1,1"
    )
    thconv("compile", "--max-memory-mb=0.03", "model", "(0:1,0:100)", "(0:1,0:99)", "plan")
    found = facts("plan")
    assert [step["needs_copy"] for step in found["steps"]] == [False, True]
    # The whole would be 200 rows of 100 floats, 0.08 MB. A third of the 100 times is 34.
    assert (found["temp_rows"], found["temp_mb"], found["num_chunks"]) == (68, 0.0272, 3)
    assert (found["max_memory_mb"], found["warnings"]) == (0.03, [])
    thconv("compile", "--max-memory-mb=0.0001", "model", "(0:1,0:100)", "(0:1,0:99)", "plan")
    assert "over its limit" in facts("plan")["warnings"][0]


def test_the_kernels_follow_the_options(facts, thconv, objects):
    thconv("compile", "model", "(0,0:99)", "(0,0:99)", "plan")
    for option, method in (("--algorithm=direct", "direct"), ("--algorithm=winograd", "winograd")):
        assert all(found.startswith(method) for found in facts(option, "plan")["kernels"].values())
    assert facts("--backend=numpy", "plan")["kernels"]["backward_data"] == "gather and multiply"


def test_a_million_indexes_fit_one_screen(thconv, report, objects):
    thconv("compile", "model", "(0:999,0:999)", "(0:999,0:999)", "plan")
    lines = report("plan").splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 110
    assert "1,002 times x 1,000 images = 1,002,000 rows, 2,000 blank" in "".join(lines)


def test_many_offsets_and_far_ones_stay_short(thconv, report, workdir):
    times = ",".join(map(str, [*range(300), 100_000]))
    Path("model").write_text(
        "num-filters-in=1 num-filters-out=1 height-in=99 height-out=9 required-time-offsets=0 "
        f"time-offsets={times} height-offsets={','.join(map(str, range(50)))}"
    )
    thconv("compile", "model", "(0,0)", "(0,0)", "plan")
    for name in ("model", "plan"):
        lines = [line for line in report(name).splitlines() if not line.startswith("num-filters-in")]
        assert len(lines) <= 30 and max(map(len, lines)) <= 140


def test_a_sparse_plan_says_why_it_is_large(thconv, facts, objects):
    thconv("compile", "model", "[ (0,-9), (0,0:1), (0,25000) ]", "[ (0,0:1), (0,25000) ]", "plan")
    found = facts("--stages", "plan")
    assert found["stages"][0]["changes"]["rows_out"] == {"before": 3, "after": 25001}
    assert "most output rows are blank" in found["warnings"][0] and "1 input" in found["warnings"][1]


@given(requests())
def test_the_drawn_cells_are_the_listed_outputs(case):
    model, inputs, outputs, _ = case
    plan = compile_plan(model, inputs, outputs)
    found = plan_facts(plan, get_backend("numpy"))
    images = sorted({(n, x) for n, _, x in inputs.tolist()})
    grid = found.output
    drawn = {
        (images[image][0], grid.start_t + time * grid.t_step, images[image][1])
        for time, image in np.argwhere(grid.coverage).tolist()
    }
    assert drawn == {index for index in map(tuple, outputs.tolist()) if index[1] != NO_TIME}
