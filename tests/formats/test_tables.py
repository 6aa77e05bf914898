"""Reading and writing archives and scp files, against the conformance cases and real Kaldi."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tables import assert_same, load, random_entries, save
from thconv_cli import ThconvError

KEYS = st.binary(min_size=1, max_size=6).map(
    lambda key: os.fsdecode(b"k" + bytes(max(b | 1, 33) for b in key))
)


@pytest.mark.parametrize("number", range(47))
def test_conformance(shared, thconv, monkeypatch, number):
    monkeypatch.chdir(shared / "conformance/tables")
    case = json.loads(Path("cases.json").read_text())[number]
    stdin = Path(case["stdin"]).read_bytes() if "stdin" in case else b""
    matrices_only = ["--join"] * (case["name"] == "binary_vector_entry")  # a plain copy takes vectors too
    result = thconv(
        "copy-feats",
        *matrices_only,
        case["rspecifier"],
        "ark:-",
        stdin=stdin,
        status=int(case["expect"] == "error"),
    )
    if case["expect"] == "error":
        assert [word for word in case["must_mention"] if word not in result.error] == []
    elif result.stdout != Path(case["expected"]).read_bytes():
        assert any(word in case["name"] for word in ("compressed", "ranges", "stdin_ark")), case["name"]
        within = ("compare", "--tolerance=1e-6", "ark:-", f"ark:{case['expected']}")
        thconv(*within, stdin=result.stdout)


@pytest.mark.parametrize(
    ("wspecifier", "rspecifier", "tolerance"),
    [
        ("ark:t.ark", "ark:t.ark", 0),
        ("ark,t:t.ark", "ark:t.ark", 1e-6),
        ("ark,scp:t 1.ark,t.scp", "scp:t.scp", 0),
        ("ark,t,scp,f:t.ark,t.scp", "scp,s,cs:t.scp", 1e-6),
        ("hdf5:t.h5", "hdf5:t.h5", 0),
        ("hdf5,scp:t.h5,t.scp", "scp:t.scp", 0),
    ],
)
@given(keys=st.lists(KEYS.filter(lambda key: "\x7f" not in key), min_size=1, max_size=4, unique=True))
def test_any_keys_come_back_in_order(workdir, rng, wspecifier, rspecifier, tolerance, keys):
    entries = [*random_entries(rng, keys), ("empty", np.zeros((0, 0)))]
    save(wspecifier, entries)
    assert_same(load(rspecifier), entries, tolerance)


def awkward_matrices(rng):
    yield from (rng.standard_normal((rows, 5)) * 10.0**rows % 1e6 for rows in (1, 4, 8, 9))
    yield from (np.full((rows, 2), value) for rows in (3, 20) for value in (0, -7.5, 1e30))
    yield rng.standard_normal((700, 40)) * 20
    yield rng.integers(0, 3, (50, 6))
    yield np.hstack([rng.standard_normal((30, 2)) * 1e-9, np.ones((30, 1)), np.full((30, 1), -1e4)])


@pytest.mark.parametrize("options", ["ark", "ark,t", "compress"])
def test_our_bytes_are_kaldis(workdir, rng, kaldi, thconv, options):
    save("ark:in.ark", [(f"utt{i}", matrix) for i, matrix in enumerate(awkward_matrices(rng))])
    arguments = (
        ["ark:in.ark", f"{options}:-"] if options != "compress" else ["--compress", "ark:in.ark", "ark:-"]
    )
    theirs = kaldi("copy-feats", *arguments)
    assert thconv("copy-feats", *arguments).stdout == theirs
    (workdir / "kaldi.ark").write_bytes(theirs)
    kaldi("copy-feats", "ark:kaldi.ark", "ark:decoded.ark")
    assert_same(load("ark:kaldi.ark"), load("ark:decoded.ark"), 1e-6)


@pytest.mark.parametrize("compress", [False, True])
def test_kaldi_follows_our_scp_and_reads_our_commands(workdir, rng, kaldi, compress):
    entries = [("empty", np.zeros((0, 3))), *random_entries(rng)]
    save("ark,scp:t.ark,t.scp", entries, compress=compress)
    save("ark:| gzip -c > t.gz", entries, compress=compress)
    for rspecifier in ("scp:t.scp", "ark:gunzip -c t.gz |"):
        kaldi("copy-feats", rspecifier, "ark:back.ark")
        assert_same(load("ark:back.ark")[1:], entries[1:], 0.01 if compress else 0)


@pytest.mark.parametrize("options", ["ark", "ark,t"])
def test_vectors_and_lengths_are_kaldis(workdir, kaldi, thconv, rng, options):
    vectors = [("a", np.array([1.5, -2])), ("b", np.zeros(0))]
    save(f"{options}:v.ark", vectors)
    assert kaldi("copy-vector", "ark:v.ark", f"{options}:-") == Path("v.ark").read_bytes()
    assert_same(load("ark:v.ark", "vector"), vectors)

    save("ark:m.ark", random_entries(rng))
    thconv("copy-feats", f"--write-num-frames={options}:lengths", "ark:m.ark", "ark:/dev/null")
    assert kaldi("feat-to-len", "ark:m.ark", f"{options}:-") == Path("lengths").read_bytes()


def test_compression_keeps_close_and_refuses_what_it_cannot_hold(workdir, rng):
    entries = random_entries(rng)
    save("ark:c.ark", entries, compress=True)
    assert Path("c.ark").read_bytes().count(b"\0BCM") == 3
    assert_same(load("ark:c.ark"), entries, 0.01)
    with pytest.raises(ThconvError, match=r"key bad: cannot compress .*nan"):
        save("ark:c.ark", [("bad", np.array([[1, np.nan]]))], compress=True)


def test_token_tables(workdir):
    Path("utt2spk").write_bytes(b"\xef\xbb\xbfu1\ts1 \r\n\r\n u2 s2")
    assert load("ark:utt2spk", "token") == [("u1", "s1"), ("u2", "s2")]
    Path("spk2utt").write_text("s0 u0\ns1 u1 u2\n")
    with pytest.raises(ThconvError, match="spk2utt, key s1, line 2: expected one word"):
        load("ark:spk2utt", "token")


def test_archives_of_any_form_may_be_concatenated(workdir, rng):
    entries = random_entries(rng)
    save("ark:1.ark", entries)
    Path("2.ark").write_bytes(b"\xef\xbb\xbfx [ 1 2 ]\r\n")
    wanted = [*entries, ("x", np.array([[1, 2]]))] * 2
    assert_same(load("ark:cat 1.ark 2.ark 1.ark 2.ark |"), wanted)


@pytest.mark.parametrize("form", ["ark", "hdf5"])
def test_scp_ranges(workdir, caplog, form):
    matrix = np.arange(20).reshape(5, 4)
    save(f"{form},scp:{'t.h5' if form == 'hdf5' else 't.ark'},t.scp", [("m", matrix)])
    address = Path("t.scp").read_text().split()[1]

    def cut(spans):
        Path("cut.scp").write_text(f"\npart {address}[{spans}]\n")
        return load("scp:cut.scp")[0][1].tolist()

    assert cut("1:2") == matrix[1:3].tolist()
    assert cut(":,3:3") == matrix[:, 3:].tolist()
    assert not caplog.text
    assert cut("3:7,0:1") == matrix[3:, :2].tolist()
    assert "is cut there" in caplog.text
    for spans in ("3:8", "5:5", "2:1", ":,0:4", "-1:2", "0:1,0:1,0:1", "a:b"):
        with pytest.raises(ThconvError, match=r"cut.scp, line 2, key part: the range"):
            cut(spans)


def test_an_scp_can_say_where_to_write(workdir, rng):
    entries = random_entries(rng)
    Path("w.scp").write_text("a a.mat\nb | cat > b.mat\n")
    with pytest.raises(ThconvError, match="does not say where to write c"):
        save("scp:w.scp", entries)
    save("scp,p:w.scp", entries)
    Path("r.scp").write_text("a a.mat\nb b.mat\n")
    assert_same(load("scp:r.scp"), entries[:2])


@pytest.mark.parametrize("rspecifier", ["ark:cat t.ark; exit 3 |", "scp:cat t.scp; exit 3 |", "scp:bad.scp"])
def test_a_failed_command_is_a_fault_even_after_good_data(workdir, rng, rspecifier):
    save("ark,scp:t.ark,t.scp", random_entries(rng))
    Path("bad.scp").write_text("a echo [ 1 ]; exit 3 |")
    with pytest.raises(ThconvError, match="exit 3 \\|' exited with status 3"):
        load(rspecifier)


def test_permissive_tables_warn(workdir, rng, caplog):
    entries = random_entries(rng)
    save("ark:t.ark", entries)
    assert_same(load("ark,p:head -c -5 t.ark; exit 3 |"), entries[:2])
    assert "key c" in caplog.text and "status 3" in caplog.text
    with pytest.raises(ThconvError, match="key c"):
        load("ark,p,np:head -c -5 t.ark |")


@pytest.mark.parametrize("key", ["", "a b", "a\n", "\0", "k" * 4097])
@pytest.mark.parametrize("wspecifier", ["ark:t.ark", "hdf5:t.h5"])
def test_a_key_that_would_spoil_the_table_is_refused(workdir, key, wspecifier):
    with pytest.raises(ThconvError, match="cannot be a key"):
        save(wspecifier, [(key, np.ones((1, 1)))])


@pytest.mark.parametrize(
    ("wspecifier", "message"),
    [
        ("t.ark", "not a table"),
        ("scp,ark:t.scp,t.ark", "must name one of"),
        ("ark,scp:t.ark", "two file names"),
        ("ark,scp:-,t.scp", "must be a plain file"),
        ("ark,cs:t.ark", "unknown option 'cs'"),
        ("ark:t.ark:12", "byte offset"),
        ("ark:gzip |", "is an input command"),
        ("ark:no/t.ark", "cannot write no/t.ark: No such file"),
        ("hdf5:-", "must be a plain file"),
        ("hdf5,scp:t.dat,t.scp", "by the ending"),
    ],
)
def test_a_bad_wspecifier_is_refused(workdir, wspecifier, message):
    with pytest.raises(ThconvError, match=message):
        save(wspecifier, [])
    assert os.listdir() == []


@pytest.mark.parametrize("rows", [9, 256, 257, 700])
def test_compressed_matrices_of_any_length_decode_as_in_kaldi(workdir, rng, kaldi, rows):
    save("ark:c.ark", [("utt", rng.standard_normal((rows, 13), np.float32))], compress=True)
    kaldi("copy-feats", "ark:c.ark", "ark:plain.ark")
    assert_same(load("ark:c.ark"), load("ark:plain.ark"), 1e-6)
