"""Plan files, files that Kaldi wrote, files that Kaldi reads, and damaged ones."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.definition import assert_close
from tests.strategies import ENGINES, normal, random_model, random_request, requests
from thconv_cli import Convolution, Plan, ThconvError, compile_plan, read_object, write_object
from thconv_cli.formats.tokens import Reader
from thconv_cli.nnet3.objects import read_any

DATA = Path(__file__).parents[1] / "data"
KALDI = DATA / "kaldi"
KALDI_OBJECTS = ["component", "model", "computation", "io", "input_modified", "output_modified"]
FORMS = {"txt": False, "bin": True}


@pytest.fixture
def plan():
    """The request that the stored files were made from."""
    model, inputs, outputs = (read_object(KALDI / name) for name in ("model.txt", "input.idx", "output.idx"))
    return compile_plan(model, inputs, outputs, max_memory_mb=0.001)


def written(value, binary, folder):
    write_object(value, folder / "written", binary)
    return (folder / "written").read_bytes()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", KALDI_OBJECTS)
def test_kaldis_files_are_written_back_byte_for_byte(name, form, tmp_path):
    found = read_object(KALDI / f"{name}.bin")
    assert written(found, FORMS[form], tmp_path) == (KALDI / f"{name}.{form}").read_bytes()
    assert (
        written(read_object(KALDI / f"{name}.txt"), False, tmp_path) == (KALDI / f"{name}.txt").read_bytes()
    )


@pytest.mark.parametrize("name", ["component", "model", "computation"])
def test_the_opening_token_may_be_missing(name, tmp_path):
    text = (KALDI / f"{name}.txt").read_bytes()
    assert written(read_any(Reader.from_bytes(text.split(None, 1)[1])), False, tmp_path) == text


@pytest.mark.parametrize("engine", ENGINES)
def test_plan_and_results_equal_kaldis_stored_ones(engine, plan):
    assert (plan.computation, plan.io) == (
        read_object(KALDI / "computation.bin"),
        read_object(KALDI / "io.bin"),
    )
    assert np.array_equal(plan.input_indexes_modified, read_object(KALDI / "input_modified.bin"))
    assert np.array_equal(plan.output_indexes_modified, read_object(KALDI / "output_modified.bin"))
    conv = Convolution(plan.computation, read_object(KALDI / "component.bin").params, **ENGINES[engine])
    check_against_kaldi(conv, KALDI)


def check_against_kaldi(conv, folder):
    x, dy = read_object(folder / "input.mat"), read_object(folder / "output_deriv.mat")
    assert_close(conv.forward(x), read_object(folder / "output.mat"))
    assert_close(conv.backward_data(dy).reshape(x.shape), read_object(folder / "input_deriv.mat"))
    assert_close(conv.backward_params(x, dy), read_object(folder / "params_deriv.mat"))


@pytest.mark.parametrize("form", FORMS)
def test_plans_of_format_version_1_open(form, plan):
    stored = read_object(DATA / "plan_v1" / f"plan.{form}")
    assert stored == plan
    assert stored.max_memory_mb == pytest.approx(0.001)


def test_a_bare_computation_keeps_the_limit_that_it_was_cut_to():
    assert read_object(KALDI / "computation.bin").max_memory_mb == pytest.approx(4 * 36 * 4e-6)


@given(requests(), st.floats(1e-60, 1e60), st.booleans())
def test_plans_round_trip(tmp_path, request_, max_memory_mb, binary):
    plan = compile_plan(*request_[:3], max_memory_mb)
    write_object(plan, tmp_path / "plan", binary)
    assert read_object(tmp_path / "plan") == plan


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<Version> 1", "<Version> 2", "format version 2"),
        ("[ -1 0 1 1 2 3", "[ -1 0 1 1 2 2", "the plan is damaged"),
        ("<I1> 1 6 0 <I1> 0 0 0", "<I1> 1 5 0 <I1> 0 0 0", "the plan is damaged"),
        ("</ThconvPlan>", "", "expected </ThconvPlan>, but the input ends"),
        ("</ThconvPlan>", "</ThconvPlan> more", "expected the end of the input"),
    ],
)
def test_an_altered_plan_is_refused(old, new, message, tmp_path):
    (tmp_path / "plan").write_text((DATA / "plan_v1/plan.txt").read_text().replace(old, new))
    with pytest.raises(ThconvError, match=message):
        read_object(tmp_path / "plan")


@pytest.mark.parametrize("form", FORMS)
def test_no_cut_passes_for_a_plan(form):
    data = (DATA / "plan_v1" / f"plan.{form}").read_bytes().rstrip()
    for size in range(len(data)):
        with suppress(ThconvError):
            assert not isinstance(read_any(Reader.from_bytes(data[:size])), Plan)


SAMPLES = [
    *(path.read_bytes() for path in sorted([*DATA.glob("plan_v1/*"), *KALDI.glob("*.idx")])),
    *((KALDI / f"{name}.{form}").read_bytes() for name in KALDI_OBJECTS for form in FORMS),
    (DATA.parents[1] / "egs/demo/conf/cnn1.config").read_bytes(),
]
SPLICES = [b"", b"0", b"-", b"9999999", b"2147483647", b"\xff\xff\xff\x7f", b"\0", b"\x7f", b" ", b"\n", b"]"]


@pytest.mark.parametrize("number", range(len(SAMPLES)))
def test_damage_gives_a_value_or_a_one_line_error(number):
    rng = np.random.default_rng(number)
    for _ in range(200):
        data = bytearray(SAMPLES[number])
        start, splice = rng.integers(len(data)), SPLICES[rng.integers(len(SPLICES))] or rng.bytes(1)
        data[start : start + rng.choice([0, len(splice), 3])] = splice
        try:
            read_any(Reader.from_bytes(bytes(data)))
        except ThconvError as error:
            assert "\n" not in str(error)


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), binary=st.booleans())
def test_kaldi_compiles_the_same_plan_and_runs_our_file(seed, binary, kaldi_driver, workdir):
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    plan = compile_plan(model, *random_request(rng, model), max_memory_mb=0.002)
    request = {"model": model, "in": plan.input_indexes_modified, "out": plan.output_indexes_modified}
    params = normal(rng, model.param_rows, model.param_cols)
    data = {
        "plan": plan,
        "params.mat": params,
        "input.mat": normal(rng, plan.io.num_rows_in, model.input_dim),
        "output_deriv.mat": normal(rng, plan.io.num_rows_out, model.output_dim),
    }
    for name, value in (request | data).items():
        write_object(value, name, binary)

    expected = {"computation": plan.computation, "io": plan.io, "in2": request["in"], "out2": request["out"]}
    kaldi_driver(f"--binary={binary}", "--max-memory-mb=0.002", "compile", *request, *expected)
    for name, value in expected.items():
        assert (workdir / name).read_bytes() == written(value, binary, workdir), name

    results = ["output.mat", "input_deriv.mat", "params_deriv.mat"]
    seconds = kaldi_driver("run", *data, *results, stdin=b"forward 2\nbackward-params 1\n")
    assert len(list(map(float, seconds.split()))) == 2
    check_against_kaldi(Convolution(plan.computation, params), workdir)
