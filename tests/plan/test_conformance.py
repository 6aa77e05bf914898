"""Requests with real Kaldi's answers, and awkward ones that Kaldi fails on, through the command line."""

import pytest

from tests.definition import assert_close
from tests.strategies import ENGINES
from thconv_cli import read_object
from thconv_cli.formats.tables import read_table

PARTS = {
    "computation": "computation",
    "model": "model",
    "io": "io",
    "input-indexes": "input.idx",
    "output-indexes": "output.idx",
    "input-indexes-modified": "input_modified.idx",
    "output-indexes-modified": "output_modified.idx",
}

ANSWERED = [
    "blank_rows",
    "extra_frame_off_grid",
    "extra_frames_after",
    "extra_frames_before",
    "extra_frames_single_output",
    "extra_frames_subsampled",
    "huge_stride",
    "huge_time_offsets",
    "image_without_outputs",
    "one_offset_stride_mismatch",
    "sparse_times",
    "time_at_int32_limit",
    "tiny_max_memory",
    "unsorted_offsets_key",
]
REFUSED = {
    "duplicate_input": "input index n=1 t=4 x=0 is repeated",
    "duplicate_output": "output index n=0 t=1 x=0 is repeated",
    "empty_input": "the input list is empty",
    "empty_output": "the output list is empty",
    "huge_sparse_times": "time grid (1600000001 times from t=0 in steps of 1), in rows, is too large",
    "input_off_grid": "required input n=0 t=-3 x=0 is missing",
    "missing_required_at_end": "required input n=0 t=36 x=0 is missing",
    "missing_required_inside": "required input n=2 t=2 x=0 is missing",
    "model_file_without_offsets": "offsets is empty",
    "negative_max_memory": "max-memory-mb is -4, but must be positive",
    "offset_never_used": "offset -1,-1 is never used",
    "one_offset_coarse_input": "required input n=0 t=1 x=0 is missing",
    "only_blank_outputs": "the output list has no real index",
    "output_height_unreachable": "output height 4",
    "output_image_absent": "image n=6 x=0 has an output but no input",
    "repeated_offset": "offset 0,-1 is repeated",
    "required_offset_unknown": "required time offset 2 is not among",
    "unknown_config_key": "unknown key 'height-subsampling'; did you mean height-subsample-out?",
    "unsorted_model_file": "offsets must be sorted",
    "unsorted_time_offsets": "time-offsets: the values must be sorted",
    "zero_max_memory": "max-memory-mb is 0, but must be positive",
}


def only_matrix(path):
    with read_table(f"ark:{path}") as table:
        [(key, matrix)] = table
    assert key == "utt"
    return matrix


def compile_case(thconv, case, model="model.config", form="bin", status=0):
    return thconv(
        "compile",
        f"--max-memory-mb={(case / 'max_memory_mb').read_text().strip()}",
        f"--binary={form == 'bin'}",
        case / model,
        case / f"input.idx.{form}",
        case / f"output.idx.{form}",
        "plan",
        status=status,
    )


def check_passes(thconv, case, engine, layer, order="listed"):
    prefix = "grid_" if order == "grid" else ""
    options = [f"--{name}={value}" for name, value in {**engine, "row-order": order}.items()]
    common = [*options, layer, case / "params.mat", f"ark:{case}/{prefix}input.ark"]
    thconv("forward", *common, "ark:y")
    thconv(
        "backward",
        "--input-deriv=ark:dx",
        "--params-deriv=dw",
        *common,
        f"ark:{case}/{prefix}output_deriv.ark",
    )
    assert_close(only_matrix("y"), only_matrix(case / f"{prefix}output.ark"))
    assert_close(only_matrix("dx"), only_matrix(case / f"{prefix}input_deriv.ark"))
    assert_close(read_object("dw"), read_object(case / "params_deriv.mat"))


def test_every_case_is_covered(cases):
    assert len(cases["plans"]) == 150
    assert [case.name for case in cases["beyond_kaldi"]] == sorted([*ANSWERED, *REFUSED])


@pytest.mark.parametrize("number", range(150))
def test_plan_has_kaldis_bytes_and_answers(number, cases, thconv, workdir):
    case = cases["plans"][number]
    assert read_object(case / "model.config").info() + "\n" == (case / "info.txt").read_text()
    for model, form in (("model.txt", "txt"), ("model.config", "bin")):
        compile_case(thconv, case, model, form)
        assert (workdir / "plan").read_bytes().startswith((case / f"computation.{form}").read_bytes())
        for part, stem in PARTS.items():
            copied = thconv("copy", f"--part={part}", f"--binary={form == 'bin'}", "plan", "-")
            assert copied.stdout == (case / f"{stem}.{form}").read_bytes(), part
    for engine in ENGINES.values():
        check_passes(thconv, case, engine, "plan")
        check_passes(thconv, case, engine, case / "computation.txt", "grid")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ANSWERED)
def test_awkward_request_is_answered(name, engine, cases, thconv, workdir):
    case = cases["beyond_kaldi"][0].with_name(name)
    compile_case(thconv, case)
    check_passes(thconv, case, ENGINES[engine], "plan")


@pytest.mark.parametrize("number", range(150))
def test_torch_has_kaldis_answers(number, torch_engine, cases, thconv, workdir):
    case = cases["plans"][number]
    compile_case(thconv, case)
    check_passes(thconv, case, torch_engine, "plan")
    check_passes(thconv, case, torch_engine, case / "computation.txt", "grid")


@pytest.mark.parametrize("name", ANSWERED)
def test_torch_answers_an_awkward_request(name, torch_engine, cases, thconv, workdir):
    case = cases["beyond_kaldi"][0].with_name(name)
    compile_case(thconv, case)
    check_passes(thconv, case, torch_engine, "plan")


@pytest.mark.parametrize("name", REFUSED)
def test_bad_request_is_refused(name, cases, thconv, workdir):
    case = cases["beyond_kaldi"][0].with_name(name)
    model = "model.txt" if (case / "model.txt").exists() else "model.config"
    assert REFUSED[name] in compile_case(thconv, case, model, status=1).error
    assert not list(workdir.iterdir())
