"""Tables of integer vectors, and values that no table can hold."""

from pathlib import Path

import numpy as np
import pytest

from thconv_cli import ThconvError, open_lookup, read_table, write_table

ALIGNMENTS = {"u1": [4, 4, 7], "none": [], "u2": [2**24 + 1], "u3": [-(2**31), 2**31 - 1]}


def load(rspecifier):
    entries = dict(read_table(rspecifier, kind="integers"))
    assert all(value.dtype == np.int32 for value in entries.values())
    return {key: value.tolist() for key, value in entries.items()}


@pytest.mark.parametrize("form", ["ark", "ark,t", "hdf5"])
def test_alignments_come_back(workdir, form):
    write_table(f"{form},scp:t.{form[:4].strip(',')},t.scp", ALIGNMENTS, kind="integers")
    for rspecifier in ("scp:t.scp", "hdf5:t.hdf5" if form == "hdf5" else "ark:t.ark"):
        assert load(rspecifier) == ALIGNMENTS
        assert open_lookup(rspecifier, kind="integers")["u2"].tolist() == ALIGNMENTS["u2"]


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_our_alignments_are_kaldis(workdir, kaldi, form):
    write_table(f"{form}:t.ark", ALIGNMENTS, kind="integers")
    assert kaldi("copy-int-vector", "ark:t.ark", f"{form}:-") == Path("t.ark").read_bytes()


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r", b" \n\n"])
def test_lines_may_end_in_any_way(workdir, end):
    Path("t").write_bytes(b"\xef\xbb\xbf" + end.join([b"a\t1  +2", b"b", b"c 3"]))
    assert load("ark:t") == {"a": [1, 2], "b": [], "c": [3]}
    assert dict(read_table("ark:t", kind="tokens")) == {"a": ["1", "+2"], "b": [], "c": ["3"]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a 1\nb 1.5\n", "key b, line 2: expected a 32-bit integer, found '1.5'"),
        (b"a 2147483648\n", "32-bit integer"),
        (b"a \0BFV \4\0\0\0\0", "expected an integer"),
        (b"a \0B\4\1\0\0\0\x08\0\0\0\0", "other data"),
        (b"a \0B\4\xff\xff\xff\xff", "negative"),
        (b"a \0B\4\xff\xff\xff\x7f", "input ends"),
        (b"a ", "input ends"),
    ],
)
def test_other_data_is_refused(workdir, data, message):
    Path("t").write_bytes(data)
    with pytest.raises(ThconvError, match=message):
        load("ark:t")


@pytest.mark.parametrize("rspecifier", ["ark:t.ark", "scp:t.scp"])
def test_reading_alignments_as_matrices_names_the_kind_to_give(workdir, rspecifier):
    write_table("ark,scp:t.ark,t.scp", ALIGNMENTS, kind="integers")
    with pytest.raises(ThconvError, match="kind='integers'"):
        dict(read_table(rspecifier))
    with pytest.raises(ThconvError, match=r"kind is 'int', .*'integers'"):
        read_table(rspecifier, kind="int")


@pytest.mark.parametrize("form", ["ark", "ark,t", "hdf5"])
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("matrix or vector", [np.ones((2, 3, 4), np.float32), 1.5, 3, "text", [1j], [[1], [1, 2]], None]),
        ("integers", [[[1]], [1.5], [2**31], [np.nan]]),
    ],
)
def test_a_value_that_a_table_cannot_hold_leaves_no_trace(workdir, form, kind, values):
    with write_table(f"{form}:t", kind=kind) as table:
        for value in values:
            with pytest.raises(ThconvError, match="bad: the value"):
                table.write("bad", value)
        with pytest.raises(ThconvError, match="key must be text"):
            table.write(1, np.ones(1, np.float32))
        table.write("good", [1, 2])
    assert [(key, value.tolist()) for key, value in read_table(f"{form}:t", kind)] == [("good", [1, 2])]
