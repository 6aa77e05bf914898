"""The C for the usual entries gives what the general Python gives, and for compressed matrices kaldiio."""

import struct
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tables import load, save
from thconv_cli import ThconvError
from thconv_cli.formats import native
from thconv_cli.formats.tables import read_table

pytestmark = pytest.mark.skipif(not native.binary, reason="the C extension was not built")

KEYS = st.sampled_from(
    ["a", "utt-1", "[x", "é", "\udcff", *("k" * length for length in (223, 224, 225, 300))]
)
SHAPES = st.sampled_from(
    [(0, 0), (1, 1), (3, 5), (9, 2), (20, 40), (210, 40), (1700, 40), (0,), (7,), (9000,)]
)


@contextmanager
def without_c():
    with mock.patch.object(native, "binary", None):
        yield


def outcome(rspecifier, kind="matrix or vector"):
    """Every bit of the entries, and then the fault, if there is one."""
    found = []
    try:
        for key, value in read_table(rspecifier, kind):
            assert value.flags.writeable and value.flags.aligned and value.flags.c_contiguous
            found.append((key, value.dtype, value.shape, np.where(np.isnan(value), np.nan, value).tobytes()))
    except ThconvError as error:
        found.append(str(error))
    return found


@pytest.mark.parametrize("rows", [1, 9, 256, 257])
@pytest.mark.parametrize("columns", [1, 7, 8, 9, 40])
def test_compressed_matrices_have_kaldiios_bits(workdir, rng, rows, columns):
    matio = pytest.importorskip("kaldiio.matio")
    data, wanted = b"", []
    for scale in (1e-40, 1e-3, 1, 70, 1e30):
        header = struct.pack("<ffii", rng.standard_normal() * scale, rng.random() * scale, rows, columns)
        stored = b"\0BCM " + header + rng.bytes((8 + rows) * columns)
        data += b"k " + stored
        wanted.append(matio.read_matrix_or_vector(BytesIO(stored)).tobytes())
    Path("t.ark").write_bytes(data)
    assert [value.tobytes() for _, value in load("ark:t.ark")] == wanted
    with without_c():
        assert [value.tobytes() for _, value in load("ark:t.ark")] == wanted


@settings(max_examples=25)
@given(st.lists(st.tuples(KEYS, SHAPES), max_size=6), st.booleans(), st.sampled_from([1, 25]))
def test_tables_are_written_and_read_alike(workdir, rng, forms, compress, repeats):
    entries = [(key, rng.standard_normal(shape, np.float32)) for key, shape in forms]
    entries += [("small", np.ones((20, 40), np.float32))] * 6 * repeats
    entries += [("turned", entries[-1][1].T), ("swapped", np.arange(3, dtype=">f4")), ("doubles", np.ones(2))]

    def run():
        save("ark,scp:t.ark,t.scp", entries, compress=compress)
        files = [Path(name).read_bytes() for name in ("t.ark", "t.scp")]
        return files, outcome("ark:t.ark"), outcome("scp:t.scp"), outcome("ark:t.ark", "matrix")

    found = run()
    with without_c():
        assert run() == found
    assert found[1] == found[2] == outcome("ark:cat t.ark |") and len(found[1]) == len(entries)


@pytest.mark.parametrize("compress", [False, True])
def test_damage_is_met_alike(workdir, rng, compress):
    shapes = {"a": (1, 1), "b": (9, 1), "c": (2,), "d": (1, 1)}
    entries = [(key, rng.standard_normal(shape)) for key, shape in shapes.items()]
    save("ark,scp:t.ark,t.scp", entries, compress=compress)
    data = Path("t.ark").read_bytes()
    for place in range(len(data)):
        for rest in (b"", *(patch + data[place + 1 :] for patch in (b"\0", b"\xff", b"["))):
            Path("t.ark").write_bytes(data[:place] + rest)
            found = outcome("ark:t.ark"), outcome("scp:t.scp")
            with without_c():
                assert (outcome("ark:t.ark"), outcome("scp:t.scp")) == found


@pytest.mark.parametrize("compress", [False, True])
def test_the_usual_entries_take_the_short_cuts(workdir, compress):
    entries = [(f"utt{i}", np.ones((20 * i, 40), np.float32)) for i in range(1, 30)]
    general = "thconv_cli.formats.tables.{}".format
    with mock.patch(general("writing.encode_array"), side_effect=AssertionError):
        save("ark,scp:t.ark,t.scp", entries, compress=compress)
    with mock.patch(general("script.read_value"), side_effect=AssertionError):
        assert len(load("scp:t.scp")) == len(entries)
    with mock.patch.object(native, "binary", mock.Mock(wraps=native.binary)) as spy:
        assert len(load("ark:t.ark")) == len(entries)
        assert 2 < spy.read_entries.call_count < 10 and spy.decompress.call_count == compress
        assert len(load("scp:t.scp")) == len(entries) and spy.read_value.call_count == 1


def test_small_entries_from_a_pipe_come_in_batches(workdir):
    save("ark:t.ark", [(f"utt{i}", np.full((2, 3), i)) for i in range(1000)])
    wanted = outcome("ark:t.ark")
    with mock.patch.object(native, "binary", mock.Mock(wraps=native.binary)) as spy:
        assert outcome("ark:cat t.ark |") == wanted and 0 < spy.split_entries.call_count < 50


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["t", "tt"]), st.integers(0, 5), st.sampled_from(["", "", "[0:0]", "0", "x"])
        )
    )
)
def test_an_scp_may_go_to_and_fro(workdir, picks):
    targets = {}
    for name in ("t", "tt"):
        entries = [
            (f"k{i}", np.full((rows, 40), i + len(name))) for i, rows in enumerate([1, 2, 60, 1, 300, 2])
        ]
        save(f"ark,scp:{name},{name}.scp", entries)
        targets[name] = Path(f"{name}.scp").read_text().split()[1::2]
    Path("mixed.scp").write_text("".join(f"u{i} {targets[name][i]}{end}\n" for name, i, end in picks))
    found = outcome("scp:mixed.scp"), outcome("scp,p:mixed.scp")
    with without_c():
        assert (outcome("scp:mixed.scp"), outcome("scp,p:mixed.scp")) == found


def test_the_decoder_checks_its_sizes():
    header = b"CM " + struct.pack("<ffii", 0, 1, 2, 3)
    for wrong_header, size in ((header, 29), (header, 31), (header[:-1], 30)):
        with pytest.raises(ValueError, match="does not fit"):
            native.binary.decompress(wrong_header, memoryview(bytes(size)))
