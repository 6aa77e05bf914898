"""Small things that the tests of the stand-ins share."""

import re
from pathlib import Path

IVECTORS = ("--ivectors=ark:ivectors_utt.ark", "--frame-subsampling-factor=3")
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
    assert not re.search(r"\(nnet3-(latgen|align|compute|xvector)", result.stderr), result.stderr


def assert_same_text(ours, theirs):
    """Equal keys and integers, and other numbers within 0.01."""
    words, wanted = (re.split(r"[\s,]+", text.decode()) for text in (ours, theirs))
    assert theirs and len(words) == len(wanted)
    for word, other in zip(words, wanted, strict=True):
        assert word == other or ("_" not in other and abs(float(word) - float(other)) <= 0.01)


def keys_of(result):
    return [line.split()[0] for line in result.stdout.decode().splitlines()]
