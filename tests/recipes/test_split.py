"""thconv split-scp"""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.recipes.helpers import write_data
from thconv_cli.commands.split_scp import even_cuts


def keys(path):
    return [line.split()[0] for line in Path(path).read_text().splitlines()]


def digests():
    return [path.read_text() for path in sorted(Path("split").glob("*/digest"))]


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=60), st.integers(1, 60))
def test_parts_cover_all_and_none_is_over_its_share_by_more_than_an_utterance(lengths, num_parts):
    num_parts = min(num_parts, len(lengths))
    sizes = [sum(lengths[begin:end]) for begin, end in pairwise(even_cuts(lengths, num_parts))]
    assert len(sizes) == num_parts and min(sizes) > 0 and sum(sizes) == sum(lengths)
    assert max(sizes) <= sum(lengths) / num_parts + max(lengths)


def test_it_counts_frames_and_not_lines(thconv, workdir):
    write_data("data", {f"u{n}": np.ones((rows, 1)) for n, rows in enumerate([9, 1, 1, 3, 4])})
    thconv("split-scp", "--nj=3", "data/feats.scp", "split")
    assert [keys(f"split/{job}/feats.scp") for job in (1, 2, 3)] == [["u0"], ["u1", "u2", "u3"], ["u4"]]
    assert "only 5 utterances" in thconv("split-scp", "--nj=8", "data/feats.scp", "split").stderr
    assert Path("split/num_jobs").read_text() == "5\n"


def test_a_digest_follows_the_values_of_its_own_part_only(thconv, feats):
    thconv("split-scp", "--nj=3", "my data/feats.scp", "split")
    before = digests()
    feats["utt3"][7, 1] += 1
    write_data("moved", feats)
    thconv("split-scp", "--nj=3", "moved/feats.scp", "split")
    assert [old == new for old, new in zip(before, digests(), strict=True)] == [True, False, True]


def test_hand_typed_files_and_speakers(thconv, feats):
    write_data("iv", {"anna": np.ones(1), "utt1": np.zeros(1)})
    lines = Path("my data/feats.scp").read_text().replace(" ", "\t", 1).splitlines()
    Path("typed.scp").write_text("\ufeff" + " \r\n\r\n".join(lines))
    Path("utt2spk").write_text("\ufeffutt0\tanna \r\nutt1 anna\r\n\r\nutt2 bob\r\nutt5 anna")
    arguments = ["--nj=1", "--paired=iv/feats.scp", "--utt2spk=utt2spk", "typed.scp", "split"]
    assert "Done 3 utterances, failed for 3" in thconv("split-scp", *arguments).stderr
    anna, own = (line.split()[1] for line in Path("iv/feats.scp").read_text().splitlines())
    assert Path("split/1/paired.scp").read_text() == f"utt0 {anna}\nutt1 {own}\nutt5 {anna}\n"
    assert "utt2" in thconv("split-scp", "--strict", *arguments, status=1).error


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no entries"),
        ("a x.ark:1\na x.ark:2\n", "also on line 1"),
        ("a\n", "line 1"),
        ("a x:1", "read x"),
    ],
)
def test_a_bad_scp(thconv, workdir, text, cause):
    Path("feats.scp").write_text(text)
    assert cause in thconv("split-scp", "feats.scp", "split", status=1).error
