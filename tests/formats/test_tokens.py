"""Tokens, numbers, lists and single matrices."""

import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from thconv_cli import ThconvError
from thconv_cli.formats import limits
from thconv_cli.formats.text import numbered_lines
from thconv_cli.formats.tokens import Reader, Writer, load_array, save_array

INT32 = st.integers(-(2**31), 2**31 - 1)
ITEMS = {
    "token": st.text("<Ab/>", min_size=1),
    "int": INT32,
    "float": st.integers(-999, 999).map(lambda eighths: eighths / 8),
    "bool": st.booleans(),
    "ints": st.lists(INT32, max_size=4).map(tuple),
    "pairs": st.lists(st.tuples(INT32, INT32), max_size=4).map(tuple),
    "vector": arrays(np.float32, st.integers(0, 4), elements=st.integers(-99, 99)),
    "matrix": arrays(np.float32, array_shapes(min_dims=2, max_dims=2), elements=st.integers(-99, 99)),
}


class Trickle(io.BytesIO):
    """Like a slow pipe, it has only a few bytes ready at a time."""

    def __init__(self, data, ready):
        super().__init__(data)
        self.ready = ready

    def read1(self, size=-1):
        return super().read1(self.ready)


def written(items, binary):
    stream = io.BytesIO()
    writer = Writer(stream, binary)
    for kind, value in items:
        getattr(writer, f"write_{kind}")(value)
    return stream.getvalue()


@given(
    items=st.lists(st.one_of([st.tuples(st.just(kind), values) for kind, values in ITEMS.items()])),
    binary=st.booleans(),
    ready=st.sampled_from([1, 2, 7, 4096]),
)
def test_any_items_come_back_however_the_bytes_arrive(items, binary, ready):
    reader = Reader(Trickle(written(items, binary), ready), "items")
    assert reader.binary == binary
    for kind, value in items:
        assert np.array_equal(getattr(reader, f"read_{kind}")(), value)
    assert reader.at_end()


@pytest.mark.parametrize(
    ("kind", "value", "text", "binary"),
    [
        ("token", "<A>", b"<A> ", b"<A> "),
        ("int", -2, b"-2 ", b"\4\xfe\xff\xff\xff"),
        ("float", 1 / 3, b"0.3333333 ", b"\4\xab\xaa\xaa\x3e"),
        ("bool", True, b"T ", b"T"),
        ("ints", [1], b"[ 1 ]\n", b"\4\1\0\0\0\1\0\0\0"),
        ("pairs", [(1, 2)], b"[ 1,2 ]\n", b"\4\1\0\0\0\1\0\0\0\2\0\0\0"),
        ("vector", np.ones(1), b" [ 1 ]\n", b"FV \4\1\0\0\0\0\0\x80\x3f"),
        ("matrix", np.ones((1, 1)), b" [\n  1 ]\n", b"FM \4\1\0\0\0\4\1\0\0\0\0\0\x80\x3f"),
        ("matrix", np.ones((0, 3)), b" [ ]\n", b"FM \4\0\0\0\0\4\0\0\0\0"),
    ],
)
def test_items_have_kaldis_bytes(kind, value, text, binary):
    assert written([(kind, value)], False) == text
    assert written([(kind, value)], True) == b"\0B" + binary


def test_doubles_are_read_as_floats():
    assert Reader.from_bytes(b"\0B\x08" + struct.pack("<d", 0.1)).read_float() == 0.1
    vector = Reader.from_bytes(b"\0BDV \4\2\0\0\0" + struct.pack("<2d", 0.5, 1e300)).read_vector()
    assert vector.dtype == np.float32 and vector.tolist() == [0.5, np.inf]


@pytest.mark.parametrize("binary", [True, False])
def test_any_layout_is_written_by_rows_and_read_back_writable(workdir, binary):
    matrix = np.arange(24, dtype=">f8").reshape(4, 6).T[::2]
    save_array(matrix, "m", binary)
    found = load_array("m")
    assert np.array_equal(found, matrix)
    assert found.flags.writeable and found.flags.aligned and found.flags.c_contiguous


@pytest.mark.parametrize(
    "text",
    [
        b"[ 1 2\n 3 4 ]",
        b"\xef\xbb\xbf [\r\n\t1\t2  \r\n\r\n +3 4.0e0]\r\n\r\n",
        b"[1 2;3 4]",
        b"\n[\r1 2\r3 4\r]",
    ],
)
def test_hand_typed_matrices_read_alike(workdir, text):
    (workdir / "m").write_bytes(text)
    assert load_array("m").tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        (b"[\n1 2\n\n3 ]", "matrix", "m, line 4: this row has 1 values, but the first has 2"),
        (b"[\n1 2\n3 4,5\n]", "matrix", "line 3: .* found '4,5'"),
        (b"[ 1_0 ]", "matrix", "found '1_0'"),
        (b"[ 1e39 ]", "matrix", "float32 number .* found '1e39'"),
        (b"[ 1 2\n3 4", "matrix", "']' that closes a matrix, but the input ends"),
        (b"[ 1 ]\n[ 2 ]", "matrix", "line 2: expected the end of the input"),
        (b"1 2", "matrix", "starts with '\\['"),
        (b"[ 1\n2 ]", "vector", "expected a vector, on one line, found a 2 x 1 matrix"),
        (b"\0BFV \4\0\0\0\0", "matrix", "expected a matrix, found a vector"),
        (b"\0BFM \4\xff\xff\xff\xff\4\xff\xff\xff\xff", "matrix", "claims a -1 x -1 matrix"),
        (b"\0BFM \4\xff\xff\xff\x7f\4\2\0\0\0", "matrix", f"limit is {limits.MAX_ELEMENTS}"),
        (b"\0BFM \4\xff\xff\xff\x7f\4\1\0\0\0ab", "matrix", "8589934588 bytes .* ends after 2"),
    ],
)
def test_a_bad_array_is_refused_with_its_place(workdir, data, kind, message):
    (workdir / "m").write_bytes(data)
    with pytest.raises(ThconvError, match=message):
        load_array("m", kind)


@pytest.mark.parametrize("text", [b"1.0", b"2147483648", b"1_0", b"x", b"9" * 5000, b""])
def test_a_bad_integer_is_refused(text):
    with pytest.raises(ThconvError, match=r"line 2: expected .*integer"):
        Reader.from_bytes(b"\n" + text).read_int()


def test_lines_keep_their_numbers():
    reader = Reader.from_bytes(b"\xef\xbb\xbf# title\r\n\r\n\ta b  # why\r\nc\rd\n" + b"\n" * 20000 + b"e")
    assert list(numbered_lines(reader)) == [(3, "a b"), (4, "c"), (5, "d"), (20006, "e")]


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"a\n" + b"x" * (limits.MAX_LINE_BYTES + 1), "line 2: .* limit"), ("a".encode("utf-16"), "UTF-16")],
    ids=["long", "utf-16"],
)
def test_what_is_not_a_line_of_text_is_refused(data, message):
    with pytest.raises(ThconvError, match=message):
        list(numbered_lines(Reader.from_bytes(data)))


@pytest.mark.parametrize(
    ("data", "kind", "advice"),
    [(b"[ 1 2", "truncated", ""), (b"[ x ]", "", ""), (b"PK\3\4", "wrong file", "this is a zip file")],
)
def test_a_fault_has_its_place_kind_and_advice_as_fields(data, kind, advice):
    with pytest.raises(ThconvError) as caught:
        Reader.from_bytes(data, "m").read_vector()
    error = caught.value
    assert (error.places, error.kind, error.advice.partition(";")[0]) == (("m, line 1",), kind, advice)
    assert error.problem.startswith("expected") and ";" not in error.problem
