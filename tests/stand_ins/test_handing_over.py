"""What a stand-in cannot do goes to the next program of its name, with everything still unused."""

import shutil
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.network.helpers import SMALL_MODEL, save
from thconv_cli.commands.stand_ins.command_line import is_among
from thconv_cli.commands.stand_ins.programs import PROGRAMS

from .helpers import DECODE, IVECTORS, SPY, assert_did_the_work, assert_handed_over, assert_same_text, script

FILES = ("ark:touch started; cat feats.ark |", "ark:out")
LATGEN, ALIGN = "nnet3-latgen-faster", "nnet3-align-compiled"
REST = ("HCLG.fst", *FILES)
HANDED_OVER = {"--write-per-frame-acoustic-loglikes", "--cached-compiler-out"}
REASONS = {
    "does not take --fancy": (LATGEN, "--fancy=a 'b'", *DECODE[1:], *FILES),
    "does not take --help": (LATGEN, "--help"),
    "does not take --utt2spk": (f"{LATGEN}-looped", "--utt2spk=ark:utt2spk", *DECODE[1:], *FILES),
    "does not take --write-per-frame": (
        ALIGN,
        "--write-per-frame-acoustic-loglikes=ark:out",
        *IVECTORS,
        "final.mdl",
        "ark:-",
        *FILES,
    ),
    "does not take --cached-compiler-out": (
        "nnet3-xvector-compute",
        "--cached-compiler-out=c",
        "raw",
        *FILES,
    ),
    "does not take --bogus": ("nnet3-compute", "--bogus", "final.mdl", *FILES),
    "there are 3 arguments": (*DECODE, FILES[0]),
    "--config=/dev/stdin is not a plain file": (LATGEN, "--config=/dev/stdin", *DECODE[1:], *FILES),
    "--extra-left-context": (LATGEN, "--extra-left-context=99999999", *DECODE[1:], *FILES),
    "model comes from stdin": ("nnet3-compute", *IVECTORS, "-", *FILES),
    "model comes from /dev/stdin": (LATGEN, *IVECTORS, "/dev/stdin", *REST),
    "'cat |'": (LATGEN, *IVECTORS, "cat |", *REST),
    "FancyComponent": ("nnet3-compute-batch", "--ivectors=ark:-", "fancy", *FILES),
    "cannot run looped": (f"{LATGEN}-looped", *IVECTORS, "ahead.mdl", *REST),
    "raw network": (LATGEN, *IVECTORS, "raw", *REST),
    "but its network has 1 outputs": (LATGEN, *IVECTORS, "narrow.mdl", *REST),
    "needs i-vectors": (LATGEN, "final.mdl", *REST),
    "both --ivectors and": (LATGEN, "--online-ivectors=ark:-", *DECODE[1:], *FILES),
    "is a table, not one graph": (f"{LATGEN}-batch", *IVECTORS, "final.mdl", "ark:-", *FILES),
    "two inputs are stdin": (ALIGN, *IVECTORS, "final.mdl", "ark:-", "ark:-", "ark:out"),
    "would not pass on": (*DECODE, "ark:cat /dev/fd/63 |", "ark:out"),
    "--use-gpu=wait": ("nnet3-compute-batch", "--use-gpu=wait", *IVECTORS, "final.mdl", *FILES),
    "is not a table": ("nnet3-compute", *IVECTORS, "final.mdl", FILES[0], "out"),
}


@pytest.mark.parametrize("reason", REASONS)
def test_each_reason(decode_folder, stand_in, reason):
    raw = SMALL_MODEL.replace("<Nnet3>", "<Nnet3> ")  # Kaldi needs the space
    Path("raw").write_text(raw)
    Path("fancy").write_text(SMALL_MODEL.replace("RectifiedLinear", "Fancy"))
    if {"narrow.mdl", "ahead.mdl"} & set(REASONS[reason]):
        Path("ahead").write_text(raw.replace("Sum(relu,", "Sum(Sum(relu, IfDefined(Offset(relu, 3))),"))
        stand_in(
            "sh", "-c", "nnet3-am-init final.mdl raw narrow.mdl && nnet3-am-init final.mdl ahead ahead.mdl"
        )
    assert_handed_over(stand_in, REASONS[reason], reason)


@pytest.mark.parametrize(
    "options, reason", [("--precision=half", "half"), ("'", "THCONV_OPTIONS"), ("--streaming", "streaming")]
)
def test_thconv_options_that_cannot_be_used_are_not_passed_on(decode_folder, stand_in, options, reason):
    assert_handed_over(stand_in, (*DECODE, *FILES), reason, THCONV_OPTIONS=options)


def test_a_missing_decoder(decode_folder, stand_in):
    path = f"{ROOT / 'bin/kaldi'}:{Path('next').absolute()}:/usr/bin:/bin"
    assert_handed_over(stand_in, (*DECODE, *FILES), "latgen-faster-mapped, which does the search", PATH=path)


def test_real_kaldi_then_does_the_job(decode_folder, stand_in, real):
    command, model = (
        (LATGEN, *IVECTORS, "--lattice-beam=1", "-", "HCLG.fst", "ark:feats.ark", "ark,t:-"),
        Path("final.mdl").read_bytes(),
    )
    result = stand_in(*command, stdin=model)
    assert "Handing over" in result.stderr
    assert_same_text(result.stdout, real(*command, stdin=model).stdout)


def test_the_real_program_dies_of_a_closed_pipe_as_it_would_have(stand_in):
    script(f"next/{LATGEN}", "kill -PIPE $$")
    stand_in(LATGEN, status=-13)


def test_it_finds_no_stand_in_nor_goes_round_through_a_wrapper(stand_in, thconv):
    thconv("install-stand-ins", "installed")
    script(f"next/{LATGEN}", f'exec "{ROOT}/bin/kaldi/{LATGEN}" --beam=1 "$@"')
    own = f"{ROOT}/bin/kaldi:installed:{ROOT}/bin/kaldi/:next:/usr/bin:/bin"
    error = stand_in(LATGEN, "--fancy", "a", "b", "c", PATH=own, status=1).error
    assert f"does not take --fancy, and PATH has no other {LATGEN}" in error
    script(f"last/{LATGEN}", SPY)
    stand_in(LATGEN, "--fancy", "a", "b", "c", PATH=f"{own}:last", status=7)


def test_a_job_in_the_real_programs_pipe_is_handed_to_it_too(stand_in):
    script(f"next/{LATGEN}", f'[ "$1" = inner ] && exit 7; {LATGEN} inner')
    stand_in(LATGEN, "outer", status=7)


@pytest.mark.parametrize(
    "options", [["--output-node=tdnn"], ["--config=own.conf"], ["--frames-per-chunk", "5"], ["--streaming"]]
)
def test_the_first_two_stand_ins_take_thconvs_own_options(stand_in, rng, options):
    script("next/nnet3-compute", SPY)
    Path("own.conf").write_text("--output_node=tdnn\n")
    tables = (
        f"--ivectors={save('ivectors', {'a': rng.random(1)})}",
        "-",
        save("feats", {"a": rng.random((9, 2))}),
    )
    result = stand_in(
        "nnet3-compute", "--use-gpu=yes", *options, *tables, "ark:-", stdin=SMALL_MODEL.encode()
    )
    assert_did_the_work(result)
    assert result.stdout.startswith(b"a ")


def test_without_kaldi_the_first_two_read_a_model_on_stdin(stand_in, rng):
    tables = (
        f"--ivectors={save('ivectors', {'a': rng.random(1)})}",
        "-",
        save("feats", {"a": rng.random((9, 2))}),
    )
    path = f"{ROOT}/bin/kaldi:/usr/bin:/bin"
    assert_did_the_work(stand_in("nnet3-compute", *tables, "ark:-", stdin=SMALL_MODEL.encode(), PATH=path))


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_table_has_the_options_of_the_real_program(real, name):
    def options_of(program):
        lines = real(program, "--help").stderr.splitlines()
        return {line.split()[0] for line in lines if line.startswith("  --")} - {"--config", "--help"}

    program, theirs = PROGRAMS[name], options_of(name)
    ours = program.options
    assert {option for option in theirs if not is_among(option, ours)} <= HANDED_OVER
    assert {f"--{option}" for option in ours.split() if "*" not in option} <= theirs
    if program.decoder:
        assert {f"--{option}" for option in program.search_options.split()} <= options_of(program.decoder)
    assert Path(shutil.which(name)).parent == ROOT / "bin/kaldi"
