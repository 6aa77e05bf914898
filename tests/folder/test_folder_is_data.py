"""No folder, and no config of one, runs a command, replaces a file or shows a file that lies outside it."""

import os
import shutil
from pathlib import Path

import pytest

from tests.features.helpers import MFCC, extraction_config, write, write_online
from tests.network.helpers import assert_same_table

SECRETS = "hush", "--hush=1", "--num-ceps=hush\n--left-context=hush\n--cmn-window=hush", "--window-type=hush"
FEATS = "compute-mfcc-feats", "--config=online/conf/mfcc.conf", "a.wav", "ark:out"
COMMAND = "touch ran|"


@pytest.fixture(autouse=True)
def online(recordings):
    write_online("online")
    write("private", "hush hush\n")
    yield
    assert not Path("ran").exists()


def append(path, line):
    write(path, f"{Path(path).read_text()}\n{line}\n")


def assert_silent(result):
    assert "hush" not in result.stderr + result.stdout.decode(errors="replace")


@pytest.mark.parametrize(
    "line",
    [
        f"--segments={COMMAND}",
        "--segments=-",
        "--segments=private",
        "--segments=online/../private",
        "--segments=online/link",
        "--segments=online/pipe",
        "--write-utt2dur=ark,t:private",
        "--write-utt2dur=ark:| touch ran",
        "--config=private",
    ],
)
def test_a_config_names_no_command_output_or_outside_file(thconv, line):
    os.symlink("../private", "online/link")
    os.mkfifo("online/pipe")
    append("online/conf/mfcc.conf", line)
    result = thconv(*FEATS, status=None)
    assert "online/" in result.error and Path("private").read_text() == "hush hush\n"
    assert_silent(result)


@pytest.mark.parametrize("target", [COMMAND, "private", "private:0", "online/link[0:1]"])
@pytest.mark.parametrize("program", ["compute", "nnet3-latgen-faster"])
def test_nor_does_an_scp_that_it_names(thconv, program, target, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")  # so that no real Kaldi takes over
    os.symlink("../private", "online/link")
    write("online/list", f"a {target}\n")
    write("online/conf/my.conf", "--ivectors=scp:online/list\n")
    graph = ["graph"] * (program != "compute")
    args = "--config=online/conf/my.conf", "online/final.mdl", *graph, "ark:-", "ark:out"
    result = thconv(program, *args, stdin=b"a [ 1 2 3 4 5 ]\n", status=None)
    assert "my.conf, line 1" in result.error
    assert_silent(result)


def test_a_stand_in_does_not_hand_a_command_to_kaldi(thconv):
    write("online/my.conf", f"--word-symbol-table=/elsewhere\n--unknown\n--utt2spk=ark:{COMMAND}\n")
    args = "--config=online/my.conf", "online/final.mdl", "graph", "ark:-", "ark:out"
    assert "line 3: --utt2spk leads to a command" in thconv("nnet3-latgen-faster", *args, status=1).error


def test_the_command_line_keeps_pipes_and_a_config_its_own_files(thconv):
    write("online/segments", "u a 0 1\n")
    thconv(*FEATS[:-1], "ark:expected", "--segments=cat online/segments |")
    append("online/conf/mfcc.conf", "--segments=online/segments")
    thconv(*FEATS)
    assert_same_table("out", "expected", tolerance=0)


def test_a_path_to_a_part_is_a_file_however_its_config_is_given(thconv):
    config = "online/conf/ivector_extractor.conf"
    thconv(*FEATS[:2], "scp:wav.scp", "ark:feats")
    jobs = [
        ("compute-audio", "online", "a.wav"),
        ("compute-audio", f"--ivector-extraction-config={config}", "online", "a.wav"),
        ("extract-ivectors", f"--config={config}", "ark:spk2utt", "ark:feats"),
    ]
    for number, job in enumerate(jobs):
        thconv(*job, f"ark:expected{number}")
    append(config, f"--lda-matrix=online/lda;{COMMAND}")
    for job in jobs:
        assert "there is no file online/lda;" in thconv(*job, "ark:out", status=1).error
    shutil.copy("online/ivector_extractor/final.mat", f"online/lda;{COMMAND}")
    for number, job in enumerate(jobs):
        thconv(*job, "ark:out")
        assert_same_table("out", f"expected{number}", tolerance=0)


def test_a_typed_part_replaces_a_stale_one(thconv):
    thconv(*FEATS[:2], "scp:wav.scp", "ark:feats")
    write("conf/my.conf", extraction_config("online/ivector_extractor") + "--lda-matrix=/gone/final.mat\n")
    lda = "--lda-matrix=cat online/ivector_extractor/final.mat |"
    thconv("extract-ivectors", "--config=conf/my.conf", lda, "ark:spk2utt", "ark:feats", "ark:out")


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize("folder", ["online", "vosk"])
def test_no_part_that_links_outside_is_quoted(thconv, workdir, folder, secret):
    write("private", secret)
    for path in [path for path in Path(folder).rglob("*") if path.is_file()]:
        kept = path.rename("kept")
        path.symlink_to(workdir / "private")
        assert_silent(thconv("inspect", folder, status=None))
        if path.name == "mfcc.conf":
            assert_silent(
                thconv("compute-audio", f"--mfcc-config={path}", folder, "a.wav", "ark:out", status=1)
            )
        if path.name == "mfcc.conf" and "window-type" not in secret:  # then it is an MFCC config
            assert_silent(thconv(FEATS[0], f"--config={path}", *FEATS[2:], status=1))
        kept.replace(path)


@pytest.mark.parametrize("path", ["../private", "private", "{}/private"])
@pytest.mark.parametrize(
    "config, option",
    [
        ("online", "mfcc-config"),
        ("online", "ivector-extraction-config"),
        ("ivector_extractor", "splice-config"),
        ("ivector_extractor", "diag-ubm"),
    ],
)
def test_no_outside_file_that_a_config_names_is_quoted(thconv, workdir, config, option, path):
    append(f"online/conf/{config}.conf", f"--{option}={path.format(workdir)}")
    result = thconv("compute-audio", "online", "a.wav", "ark:out", status=1)
    assert "private" in result.error
    assert_silent(result)


def test_a_folder_of_links_runs(thconv, workdir):
    """As a download cache lays it out."""
    thconv("compute-audio", "online", "a.wav", "ark:expected")
    shutil.copytree(workdir / "online", "links", copy_function=os.symlink)
    thconv("compute-audio", "links", "a.wav", "ark:out")
    assert_same_table("out", "expected", tolerance=0)
    assert Path("links/conf/mfcc.conf").read_text() == MFCC
    thconv(FEATS[0], "--config=links/conf/mfcc.conf", *FEATS[2:])


@pytest.mark.parametrize("name", ["conf/mfcc.conf", "ivector/final.ie", "am/global_cmvn.stats"])
def test_a_pipe_or_a_link_to_nothing_is_named(thconv, name):
    (path := Path("vosk", name)).unlink(missing_ok=True)
    os.mkfifo(path)
    assert f"{path} is a pipe" in thconv("compute-audio", "vosk", "a.wav", "ark:out", status=1).error
    path.unlink()
    path.symlink_to("gone")
    assert (
        f"{path} is a symbolic link to gone"
        in thconv("compute-audio", "vosk", "a.wav", "ark:out", status=1).error
    )


def test_a_config_behind_a_linked_conf_folder_is_not_quoted(thconv):
    write("elsewhere/mfcc.conf", "hush\n")
    shutil.rmtree("online/conf")
    os.symlink("../elsewhere", "online/conf")
    assert_silent(thconv(*FEATS, status=1))
