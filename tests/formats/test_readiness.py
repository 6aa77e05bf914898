"""`Table.is_ready` tells whether the next whole entry can be read without waiting."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.tables import assert_same, load, random_entries, save
from thconv_cli import ThconvError
from thconv_cli.formats.tables import read_table


@pytest.fixture
def pipe():
    """The name of a pipe to read, and its other end."""
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb", buffering=0) as writer:
        yield f"/dev/fd/{reading}", writer


@pytest.mark.parametrize("step", [1, 7, 150, 10000])
@pytest.mark.parametrize(("options", "compress"), [("ark", False), ("ark", True), ("ark,t", False)])
def test_an_entry_is_ready_when_its_last_byte_has_come(workdir, rng, pipe, options, compress, step):
    data, ends = b"", []
    for entry in random_entries(rng):
        save(f"{options}:one.ark", [entry], compress=compress)
        data += Path("one.ark").read_bytes()
        ends.append(len(data) - (options == "ark,t"))  # the newline after the bracket is not waited for
    Path("all.ark").write_bytes(data)
    name, writer = pipe
    with read_table(f"ark:{name}") as table:
        found = []
        for start in range(0, len(data), step):
            writer.write(data[start : start + step])
            while table.is_ready() and table.is_ready():
                found.append(next(table))
            assert len(found) == sum(end <= start + step for end in ends)
        assert not table.is_ready(0.001)
        writer.close()
        assert table.is_ready() and list(table) == [] and table.is_ready()
    assert_same(found, load("ark:all.ark"))


def test_an_scp_is_ready_when_a_whole_line_has_come(workdir, pipe):
    save("ark:t.ark", [("a", np.ones((1, 1)))])
    name, writer = pipe
    with read_table(f"scp:{name}") as table:
        writer.write(b"a t.ark:2\n\n b t.ark:")
        assert table.is_ready() and next(table)[0] == "a" and not table.is_ready()
        writer.write(b"2\n")
        assert table.is_ready() and next(table)[0] == "b"


def test_a_fault_is_ready_and_is_raised_in_its_turn(pipe):
    name, writer = pipe
    writer.write(b"a [ 1 ]\nb [ x ]\n")
    with read_table(f"ark:{name}") as table:
        assert next(table)[0] == "a" and table.is_ready()
        with pytest.raises(ThconvError, match=r"key b, line 2: .*'x'"):
            next(table)


@pytest.mark.parametrize("rspecifier", ["ark:t.ark", "scp:t.scp", "hdf5:t.h5"])
def test_files_are_ready_and_name_a_wrong_shape(workdir, rspecifier):
    for wspecifier in ("ark,scp:t.ark,t.scp", "hdf5:t.h5"):
        save(wspecifier, [("a", np.ones((2, 2)))])
    with read_table(rspecifier, "vector") as table, pytest.raises(ThconvError) as caught:
        assert table.is_ready()
        next(table)
    assert caught.value.kind == "wrong shape"
