"""copy-feats, sum and compare, and the utterance loops beneath the commands."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.tables import assert_same, load, random_entries, save
from thconv_cli import ThconvError
from thconv_cli.commands.common.streaming import stream_table
from thconv_cli.formats.tokens import load_array, save_array
from thconv_cli.walk import Skip

EMPTY = np.zeros((0, 0), np.float32)


@pytest.fixture
def entries(workdir, rng):
    made = random_entries(rng)
    save("ark,scp:t.ark,t.scp", made)
    return made


def test_split_then_join_is_a_copy(thconv, entries):
    entries.insert(1, ("empty", EMPTY))
    save("ark:t.ark", entries)
    thconv("copy-feats", "--split=5", "ark:t.ark", "ark:pieces.ark")
    lengths = [(key, len(piece)) for key, piece in load("ark:pieces.ark")]
    assert lengths == [("a", 3), ("empty", 0), ("b", 5), ("b", 3), ("c", 5), ("c", 5), ("c", 3)]
    joined = thconv("copy-feats", "--join", "ark:pieces.ark", "ark:-")
    assert joined.stdout == Path("t.ark").read_bytes() and "Done 4 utterances" in joined.stderr


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        (["--join"], b"a [ 1 ] a [ 1 2 ]", "a in ark:-: cannot join pieces of 1 and 2 columns"),
        (["--strict"], b"a [ 1 ] b [ 1 nan ]", "b in ark:-: the result is nan at [0, 1]"),
        ([], b"", "no utterance was done"),
    ],
)
def test_copy_feats_faults(thconv, options, table, message):
    assert message in thconv("copy-feats", *options, "ark:-", "ark:-", stdin=table, status=1).error


def test_copy_feats_works_without_assertions(thconv_process, entries):
    save("ark:c.ark", entries, compress=True)
    optimized = os.environ | {"PYTHONOPTIMIZE": "1"}
    thconv_process("copy-feats", "ark:cat t.ark c.ark |", "ark:out.ark", env=optimized)
    assert_same(load("ark:out.ark"), entries * 2, 0.01)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("shape", [(2,), (1, 2), (2, 1)])
def test_sum_of_single_objects(thconv, workdir, binary, shape):
    save_array(np.reshape([1, 2], shape), "a", binary)
    save_array(np.reshape([2, 0], shape), "b", binary)
    result = thconv("sum", "--scales=-2,2.5", "a", "b", "out")
    assert np.array_equal(load_array("out", "matrix or vector"), np.reshape([3, -4], shape))
    assert "Sum of squares is 25 over 2 elements" in result.stderr


def test_sum_is_taken_in_double_precision(thconv):
    terms = [f"echo [ {value} ] |" for value in (1e9, 1, -1e9)]
    assert thconv("sum", "--binary=false", *terms, "-").stdout == b" [ 1 ]\n"


def test_sum_of_tables(thconv, entries):
    save("hdf5:t.h5", entries[::-1])
    result = thconv("sum", "--scales=1,2,1", "ark:t.ark", "hdf5:t.h5", "scp:t.scp", "ark:out.ark")
    assert_same(load("ark:out.ark"), [(key, 4 * matrix) for key, matrix in entries])
    *_, totals, done = result.stderr.splitlines()
    squares = sum(16 * np.square(matrix, dtype=float).sum() for _, matrix in entries)
    assert float(totals.split()[-4]) == pytest.approx(squares) and totals.endswith("over 96 elements")
    assert done.endswith("Done 3 utterances, failed for 0")


def test_an_empty_utterance_is_skipped_unless_strict(thconv):
    table = b"a [ ] b [ 1 ]"
    result = thconv("sum", "ark:-", "ark,t:-", stdin=table)
    assert result.stdout == b"b  [ 1 ]\n"
    assert (
        "WARNING (thconv sum) Skipping a" in result.stderr
        and "Done 1 utterances, failed for 1" in result.stderr
    )
    assert (
        "a in ark:-: it is empty" in thconv("sum", "--strict", "ark:-", "ark:-", stdin=table, status=1).error
    )
    assert "no usable entries" in thconv("sum", "ark:-", "ark:-", stdin=b"a [ ]", status=1).error


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--scales=1", "ark:t.ark", "ark:t.ark", "ark:-"], 2, "1 values, but there are 2 inputs"),
        (["--scales=nan", "ark:t.ark", "ark:-"], 2, "finite"),
        (["ark:t.ark", "out"], 2, "ark:t.ark is a table, but out is a single file"),
        (
            ["ark:t.ark", "ark:echo a [ 1 ] |", "ark:-"],
            1,
            "a in ark:t.ark: ark:echo a [ 1 ] | has a vector of 1",
        ),
        (["scp:t.scp", "scp:head -n2 t.scp |", "ark:-"], 1, "has no entry for c"),
        (["--strict", "--scales=1e39", "echo [ 1 ] |", "out"], 1, "the result is inf"),
    ],
)
def test_sum_faults(thconv, entries, arguments, status, message):
    assert message in thconv("sum", *arguments, status=status).error


@pytest.mark.parametrize(
    ("found", "reference", "status", "message"),
    [
        ("a [ 1 100 ] e [ ]", "a [ 1.009 100 ] e [ ]", 0, "Done 2 utterances, failed for 0"),
        ("a [ 1 100 ]", "a [ 1.011 100 ]", 1, "a, row 0, column 0 is 1, not 1.011"),
        ("a [ 99 ] b [ 1; 2 ] c [ 9 ]", "a [ 100 ] b [ 1; 1 ] c [ 10 ]", 1, "b, row 1, column 0 is 2, not 1"),
        ("a [ 1e6 ] b [ 1 ]", "a [ 1e6 ] b [ 2 ]", 1, "Done 1 utterances, failed for 1"),
        ("a [ 0 ]", "a [ 0 ]", 0, "All values are equal"),
        ("a [ 1e-30 ]", "a [ 0 ]", 1, "is 1e-30, not 0"),
        ("a [ nan 1 ]", "a [ 1 1 ]", 1, "is nan, not 1"),
        ("a [ 1 1 ]", "a [ nan 1 ]", 1, "is 1, not nan"),
        ("a [ inf 1 ]", "a [ inf 2 ]", 1, "is 1, not 2"),
        ("a [ -inf nan 1 ]", "a [ -inf nan 1 ]", 0, "All values are equal"),
        ("a [ 1; 1 ]", "a [ 1 1 ]", 1, "a is a 2 x 1 matrix, not a vector of 2"),
        ("a [ 1 ]", "b [ 1 ]", 1, "the keys differ"),
        ("a [ 1 ]", "a [ 1 ] b [ 1 ]", 1, "no entry for b"),
        ("a [ 1 ] b [ 1 ]", "a [ 1 ]", 1, "no entry for b"),
        ("a [ 1 ]", "a [ 1", 2, "reference.ark, key a"),
        ("", "", 2, "nothing was compared"),
    ],
)
def test_compare(thconv, workdir, found, reference, status, message):
    Path("reference.ark").write_text(reference)
    result = thconv("compare", "ark:-", "ark:reference.ark", stdin=found.encode(), status=status)
    assert message in result.stderr and result.stderr.count("ERROR") == bool(status)


def test_compare_options_and_single_files(thconv, workdir):
    thconv("compare", "--tolerance=0.5", "echo [ 1 ] |", "echo [ 2 ] |")
    thconv("compare", "--tolerance=0.49", "echo [ 1 ] |", "echo [ 2 ] |", status=1)
    thconv("compare", "--strict", "echo [ nan ] |", "echo [ nan ] |", status=1)
    assert "gone" in thconv("compare", "ark:gone", "ark:gone", status=2).error


class OneRowLate:
    def __init__(self, key):
        if key == "skipped":
            raise Skip("it has no i-vector")
        self.held = np.zeros((0, 1))

    def push(self, frames):
        rows = np.concatenate([self.held, frames])
        self.held = rows[-1:]
        return rows[:-1]

    def finish(self):
        return self.held


def test_streaming_follows_the_keys(workdir, caplog):
    Path("in.ark").write_text("a [ 1 ] a [ ] a [ 2; 3 ] end [ ] skipped [ 4 ] skipped [ 5 ] a [ 6 ]")
    with caplog.at_level("INFO"):
        stream_table("ark:in.ark", "ark:out.ark", OneRowLate, strict=False)
    assert_same(load("ark:out.ark"), [("a", np.array(rows)) for rows in ([[1], [2]], [[3]], [[6]])])
    assert caplog.messages[-1] == "Done 2 utterances, failed for 1"
    with pytest.raises(ThconvError, match=r"skipped in ark:in\.ark: it has no i-vector"):
        stream_table("ark:in.ark", "ark:out.ark", OneRowLate, strict=True)


def test_a_key_may_come_back_only_after_an_explicit_end(workdir):
    Path("in.ark").write_text("a [ 1 ] end [ ] a [ 2 ] end [ ] a [ 3 ] b [ 4 ] a [ 5 ]")
    with pytest.raises(ThconvError, match=r"a in ark:in\.ark: it has come back"):
        stream_table("ark:in.ark", "ark:out.ark", OneRowLate, strict=False)
    assert [rows.item() for _, rows in load("ark:out.ark")] == [1, 2, 3, 4]


@pytest.mark.parametrize("wspecifier", ["ark,scp:out.ark,out.scp", "hdf5:out.h5", "scp:t.scp"])
def test_streaming_refuses_tables_that_hold_a_key_once(entries, wspecifier):
    with pytest.raises(ThconvError, match="streaming repeats keys"):
        stream_table("ark:t.ark", wspecifier, OneRowLate, strict=False)
