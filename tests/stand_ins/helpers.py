"""Small things that the tests of the stand-ins share."""

import re
from pathlib import Path

IVECTORS = ("--ivectors=ark:ivectors_utt.ark", "--frame-subsampling-factor=3")
SPY = """printf '%s\\n' "$@" "threads: $OMP_NUM_THREADS"; cat; exit 7"""
DECODE = ("nnet3-latgen-faster", *IVECTORS, "--lattice-beam=1", "final.mdl", "HCLG.fst")


def script(name, text):
    path = Path(name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def assert_did_the_work(result):
    """Kaldi's nnet3 programs cannot run without logging under their names."""
    assert ") Backend: " in result.stderr and "Handing over" not in result.stderr, result.stderr
    assert not re.search(r"\((online2|nnet3-(latgen|align|compute|xvector))", result.stderr), result.stderr


def assert_handed_over(stand_in, command, reason, **variables):
    spy = script(f"next/{command[0]}", SPY)
    result = stand_in(*command, stdin=b"unread", status=7, OMP_NUM_THREADS="5", **variables)
    assert result.stdout.decode().split("\n") == [*command[1:], "threads: 5", "unread"]
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"LOG (thconv {command[0]}) Handing over to {spy}: ") and reason in line
    assert not Path("started").exists() and not Path("out").exists()


def assert_same_text(ours, theirs):
    """Equal keys and integers, and other numbers within 0.01."""
    words, wanted = (re.split(r"[\s,]+", text.decode()) for text in (ours, theirs))
    assert theirs and len(words) == len(wanted)
    for word, other in zip(words, wanted, strict=True):
        assert word == other or ("_" not in other and abs(float(word) - float(other)) <= 0.01)


def keys_of(result):
    return [line.split()[0] for line in result.stdout.decode().splitlines()]
