"""What every command shares: Kaldi's option style, --config, help, logs and exit statuses."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from thconv_cli import __version__
from thconv_cli.commands.main import COMMAND_GROUPS, COMMANDS, _thconv


@pytest.fixture
def matrix(workdir):
    Path("m").write_text("[\n 2 ]")
    return "m"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(thconv, workdir, name):
    text = thconv(name, "--help").stdout.decode()
    examples = [shlex.split(line) for line in text.partition("Example:\n")[2].splitlines()]
    own = [words[2:] for words in examples if words[:2] == ["thconv", name] and not {"|", "\\"} & set(words)]
    assert own and name in thconv("--help").stdout.decode()
    for arguments in own:
        _thconv.get_command(click.Context(_thconv), name).make_context(name, arguments)


def shown_options(name):
    command = _thconv.get_command(click.Context(_thconv), name)
    return [param for param in command.params if isinstance(param, click.Option) and not param.hidden]


# Words that send the reader to the text above or below.
LEANS_ON_ANOTHER = re.compile(
    r"^(or|and|but|also,|same|another)\b|\b(likewise|ditto|such a|as above|as before|and the next)\b", re.I
)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_text_stands_alone(name):
    [summary] = (commands[name] for commands in COMMAND_GROUPS.values() if name in commands)
    texts = {name: summary} | {option.opts[0]: option.help or "" for option in shown_options(name)}
    for label, text in texts.items():
        text = text.partition("  [default")[0]
        assert re.fullmatch(r"[A-Z]\S* \S+ .*\.", text) and not LEANS_ON_ANOTHER.search(text), label


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_options_in_short_groups(thconv, name):
    sections = re.split(r"^(?=\w.*:$)", thconv(name, "--help").stdout.decode(), flags=re.M)
    counts = [len(re.findall(r"^  --?\w", section, re.M)) for section in sections]
    assert max(counts) <= 10 and sum(counts) == len(shown_options(name)) + 1
    assert "--help" in next(section for section in sections if section.startswith("Options of every command"))


def test_version(thconv):
    assert thconv("--version").stdout.startswith(f"thconv {__version__}, ".encode())


@pytest.mark.parametrize(
    ("options", "binary"),
    [
        ([], True),
        (["--binary=false"], False),
        (["--BINARY=F"], False),
        (["--binary=0", "--binary"], True),
        (["--Print_Args=false", "--binary=t", "--"], True),
    ],
)
def test_kaldis_spellings(thconv, matrix, options, binary):
    assert thconv("sum", *options, matrix, "-").stdout.startswith(b"\0B") == binary


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Missing command"),
        (["cpy-feats"], "did you mean copy-feats?"),
        (["sum", "--binary=", "m", "-"], "expected true or false"),
        (["sum", "--binary=no", "m", "-"], "expected true or false"),
        (["sum", "--scale=2", "m", "-"], "--scales"),
        (["copy-feats", "ark:m"], "WSPECIFIER"),
        (["forward", "--num-threads=0", "a", "b", "ark:c", "ark:d"], "--num-threads"),
    ],
)
def test_usage_faults_exit_with_2(thconv, arguments, message):
    assert message in thconv(*arguments, status=2).error


def test_config_files_come_before_the_command_line(thconv, matrix):
    Path("1.conf").write_bytes(b"\xef\xbb\xbf# scales\r\n\r\n\t--scales = 3  # why\r\n--binary")
    Path("2.conf").write_text("--Binary='false'\n")
    configs = ["--config=1.conf", "--config=2.conf"]
    assert thconv("sum", *configs, matrix, "-").stdout == b" [\n  6 ]\n"
    assert thconv("sum", "--scales=5", *configs, matrix, "-").stdout == b" [\n  10 ]\n"
    assert thconv("sum", "--config=-", matrix, "-", stdin=b"--binary=false").stdout == b" [\n  2 ]\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--binry=false", "did you mean --binary?"),
        ("binary=false", "did you mean --binary?"),
        ("--verbose=much", "'much'"),
        ("--scales", "expected --scales=VALUE"),
        ("--config=again.conf", "not an option"),
    ],
)
def test_a_bad_config_line_is_named(thconv, matrix, line, message):
    Path("bad.conf").write_text(f"--binary\n\n{line}\n")
    error = thconv("sum", "--config=bad.conf", matrix, "-", status=2).error
    assert "bad.conf, line 3" in error and message in error


def test_the_log_is_kaldis(thconv):
    lines = thconv("copy-feats", "ark:echo a [ 1 ] |", "ark:-").stderr.splitlines()
    assert lines == [
        "thconv copy-feats 'ark:echo a [ 1 ] |' ark:-",
        "LOG (thconv copy-feats) Done 1 utterances, failed for 0",
    ]


def test_a_fault_is_one_line_whatever_the_name(thconv, workdir):
    result = thconv("sum", "--print-args=false", "no\nfile\x1b", "-", status=1)
    assert result.stderr == "ERROR (thconv sum) cannot read no\\nfile\\x1b: No such file or directory\n"


def test_only_what_a_command_needs_is_loaded(program, matrix):
    probe = (
        "import atexit, sys; from thconv_cli.commands.main import main; atexit.register(lambda: "
        "print(sorted({'numpy', 'h5py', 'tqdm', 'torch', 'matplotlib'} & set(sys.modules)))); main()"
    )
    for arguments, loaded in [(["--help"], b"[]"), (["sum", matrix, "out"], b"['numpy']")]:
        assert subprocess.check_output([sys.executable, "-c", probe, *arguments]).splitlines()[-1] == loaded


@pytest.mark.parametrize(
    ("options", "threads"),
    [
        ([], b"1"),
        (["--num_threads=3"], b"1"),
        (["--num_threads=3", "--backend=numpy"], b"3"),
        (["--config=c"], b"2"),
    ],
)
def test_blas_learns_its_thread_count_before_numpy_starts(program, workdir, options, threads):
    Path("c").write_text("--num-threads=2\n--backend=numpy")
    probe = (
        "import os, sys; from thconv_cli.commands.main import main;"
        "sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'numpy'"
        " and print(os.environ['OPENBLAS_NUM_THREADS'])); main()"
    )
    command = [sys.executable, "-c", probe, "forward", *options, "--help"]
    output = subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "8"})
    assert output.splitlines()[0] == threads


def test_shell_completion(thconv_process):
    words = {"_THCONV_COMPLETE": "bash_complete", "COMP_WORDS": "thconv copy-feats --sp", "COMP_CWORD": "2"}
    assert thconv_process(env=os.environ | words).stdout == b"plain,--split\n"
