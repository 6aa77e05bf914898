"""Whole jobs from Python give what the commands write."""

from pathlib import Path

import numpy as np
import pytest

import thconv_cli
from thconv_cli import ThconvError, open_lookup, read_network, read_table, write_table

from .helpers import assert_close, assert_same_table, save, small_output
from .test_commands import NO_IVECTOR_MODEL


def test_compute_all_with_online_ivectors_is_the_command(thconv, small, rng):
    save("online", {key: rng.standard_normal((10, 1)) for key in small})
    options = "--online-ivectors=ark:online", "--online-ivector-period=2", "--frames-per-chunk=6"
    thconv("compute", *options, "final.raw", "ark:feats", "ark:wanted")
    results = read_network("final.raw").compute_all(
        read_table("ark:feats"),
        online_ivectors=open_lookup("ark:online"),
        online_ivector_period=2,
        frames_per_chunk=6,
    )
    assert write_table("ark:got", results) == 2
    assert_same_table("got", "wanted", tolerance=0)


def test_compute_all_takes_mappings_and_speakers_and_skips(small, caplog):
    network = read_network("final.raw")
    results = dict(network.compute_all(small, ivectors={"s": [3]}, utt2spk={"a": "s", "b": "t"}))
    assert list(results) == ["a"] and "no i-vector for t" in caplog.text
    assert_close(results["a"], small_output(small["a"], 3), 1e-6)
    with pytest.raises(ThconvError, match=r"b: ivectors= has no i-vector for b, and strict=True"):
        list(network.compute_all(small, ivectors={"a": [3]}, strict=True))


def test_compute_all_reads_only_what_it_is_asked_for(small):
    feats = iter(small.items())
    results = read_network("final.raw").compute_all(feats, ivectors=read_table("ark:ivectors"))
    assert next(results)[0] == "a" and next(feats)[0] == "b"


def test_xvectors_are_the_command(thconv, small):
    Path("final.raw").write_text(NO_IVECTOR_MODEL.replace("-1 2", "0 2"))
    thconv("compute-xvector", "--chunk-size=8", "--min-chunk-size=5", "final.raw", "ark:feats", "ark:wanted")
    write_table("ark:got", read_network("final.raw").xvectors(small, chunk_size=8, min_chunk_size=5))
    assert_same_table("got", "wanted", "vector", tolerance=0)


def test_tables_go_both_ways(workdir):
    table = {"m": np.ones((2, 3)), "v": np.arange(3)}
    write_table("ark,scp:t.ark,t.scp", table)
    assert [(key, value.shape) for key, value in read_table("ark:t.ark")] == [("m", (2, 3)), ("v", (3,))]
    with open_lookup("scp:t.scp") as lookup:
        assert list(lookup) == ["m", "v"] and lookup["v"].tolist() == [0, 1, 2] and "x" not in lookup
    assert {"read_table", "write_table", "open_lookup"} <= set(thconv_cli.__all__)


@pytest.mark.parametrize(("entries", "complaint"), [([1], "pairs"), ({"a": 1}, "a: .*matrix or a vector")])
def test_what_is_no_table_is_refused(workdir, entries, complaint):
    with pytest.raises(ThconvError, match=complaint):
        write_table("ark:t.ark", entries)
