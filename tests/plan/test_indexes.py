"""Index lists in every form."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thconv_cli import NO_TIME, ThconvError, read_object, write_object
from thconv_cli.nnet3.objects import load_indexes
from thconv_cli.plan.indexes import as_indexes

# Values on both sides of the one-byte code's reach, of its escape byte, and of the 32-bit wrap.
TIMES = st.sampled_from([0, 1, 124, 125, -124, -125, 127, 0x7F7F7F7F, NO_TIME, 2**31 - 1])
LISTS = st.lists(st.tuples(st.sampled_from([0, 0, 127]), TIMES, st.sampled_from([0, 0, 0, -1])), max_size=40)


def encoded_one_by_one(indexes):
    data, previous = b"\0B<I1V> " + struct.pack("<bi", 4, len(indexes)), (0, 0, 0)
    for n, t, x in indexes:
        move = (t - previous[1] + 2**31) % 2**32 - 2**31
        short = (n, x) == previous[::2] and abs(move) < 125
        data += struct.pack("b", move) if short else struct.pack("<bbibibi", 127, 4, n, 4, t, 4, x)
        previous = (n, t, x)
    return data


@given(indexes=LISTS)
def test_index_vectors_round_trip_and_stop_at_their_end(indexes, tmp_path):
    path = tmp_path / "idx"
    for binary in (False, True):
        write_object(as_indexes(indexes), path, binary)
        data = path.read_bytes()
        assert list(map(tuple, read_object(path))) == indexes
        path.write_bytes(data + b"more")
        with pytest.raises(ThconvError, match="found 'more'"):
            read_object(path)
    assert data == encoded_one_by_one(indexes)


@pytest.mark.parametrize("binary", [True, False])
def test_a_list_longer_than_one_piece(binary, rng, tmp_path):
    size = 100_000
    indexes = np.stack(
        [np.cumsum(rng.random(size) < 0.3), rng.integers(200, size=size), np.zeros(size, int)], 1
    )
    write_object(indexes, tmp_path / "idx", binary)
    assert np.array_equal(read_object(tmp_path / "idx"), indexes)


@pytest.mark.parametrize(
    "text",
    [
        "0 -1\n0 2\n1 -1\n1 2\n",
        "\ufeff# n t x\r\n0\t-1 0 \r\n\r\n0 +2  # no x\r\n1 -1\r\n1 2 0",
        "[ (0,-1), (0,2), (1,-1:2:3) ]",
        "(0:1,-1:4:3)",
        "[\n(0, -1:2:3, 0)  # first\n(1, -1:2:3),\n]\n",
        "<I1V> 4\r\n<I1> 0 -1 0\r\n<I1> 0 2 0\r\n<I1> 1 -1 0\r\n<I1>\t1 2 0",
    ],
)
def test_spellings_of_one_list(text, tmp_path):
    (tmp_path / "idx").write_bytes(text.encode())
    for read in (load_indexes, read_object):
        assert read(tmp_path / "idx").tolist() == [[0, -1, 0], [0, 2, 0], [1, -1, 0], [1, 2, 0]]


def test_ranges_as_the_argument_itself():
    assert load_indexes("[ (3,0:1,7) ]").tolist() == [[3, 0, 7], [3, 1, 7]]
    assert load_indexes("(echo 5 6) |").tolist() == [[5, 6, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1\n\n0 1.5\n", "line 3: expected a 32-bit integer, found '1.5'"),
        ("0 1\n0 2147483648\n", "line 2: expected a 32-bit integer"),
        ("0,1,0\n", "line 1: expected 'n t' or 'n t x'"),
        ("0 1 2 3\n", "line 1: expected 'n t' or 'n t x'"),
        ("(0,5:1)", "rising by a positive step, found '5:1'"),
        ("(0,1:5:0)", "rising by a positive step"),
        ("[ (0,1:5),\n(0) ]", "line 2: expected (n,t) or (n,t,x)"),
        ("[ (0,1:5), (1,1:", "expected (n,t) or (n,t,x)"),
        ("[ (0,1:5),", "expected the ']'"),
        ("[ (0,1:5), ... , (9,1:5) ]", "left out its middle"),
        ("[ (0,1:5), (1,1 ... 5), (9,1:5) ]", "left out its middle"),
        ("(0:2000000000,0:2000000000)", "too large"),
        ("<I1V> 2 <I1> 0 0 0", "the input ends"),
        ("<I1V> 2 <I1> 0 0 0 <I1> 0 x 0 ", "found '<I1> 0 x 0'"),
        ("<I1V> 2000000000 <I1> 0 0 0", "the limit is"),
    ],
)
def test_faults_in_a_list(text, message, tmp_path):
    (tmp_path / "idx").write_text(text)
    with pytest.raises(ThconvError) as caught:
        load_indexes(tmp_path / "idx")
    assert message in str(caught.value)
    assert str(tmp_path / "idx") in str(caught.value)


@pytest.mark.parametrize("values", [[[0, 0.5, 0]], [0, 1, 2], [[0, 2**31, 0]], [[0, 1], [0, 1, 2]]])
def test_arrays_that_are_no_index_lists(values):
    with pytest.raises(ThconvError):
        as_indexes(values)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whole_floats_serve_as_indexes(dtype):
    assert as_indexes(np.array([[1, -3, 0], [0, NO_TIME, 2]], dtype)).tolist() == [
        [1, -3, 0],
        [0, NO_TIME, 2],
    ]


@pytest.mark.parametrize("time", [0.5, np.nan, np.inf, 2.0**31])
def test_other_floats_do_not(time):
    with pytest.raises(ThconvError, match=f"holds {time}"):
        as_indexes([[0, 0, 0], [0, time, 0]])
