"""Tables of graphs are cut where Kaldi cuts them."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thconv_cli import ThconvError
from thconv_cli.formats.tables.graphs import read_graphs

ARCS = st.lists(st.tuples(*[st.integers(0, 40)] * 4), max_size=6)


def archive(rspecifier):
    return b"".join(key.encode() + b" " + graph for key, graph in read_graphs(rspecifier))


@settings(max_examples=10)
@given(st.lists(ARCS, min_size=1, max_size=4), st.sampled_from(["ark", "ark,t"]))
def test_entries_are_passed_on_unchanged(kaldi, workdir, graphs, form):
    lines = [["", *(" ".join(map(str, arc)) for arc in arcs), "0\n\n"] for arcs in graphs]
    text = "".join(f"g{number} " + "\n".join(graph) for number, graph in enumerate(lines))
    kaldi("fstcopy", "ark:-", f"{form},scp:graphs,graphs.scp", stdin=text.encode())
    assert [key for key, _ in read_graphs("ark:graphs")] == [f"g{n}" for n in range(len(graphs))]
    assert archive("ark:graphs") == archive("scp:graphs.scp") == Path("graphs").read_bytes()


def test_symbol_tables_and_damage(kaldi, workdir):
    Path("words").write_text("<eps> 0\nyes 1\n")
    symbols = ("--isymbols=words", "--osymbols=words", "--keep_isymbols", "--keep_osymbols")
    entry = b"a " + kaldi("fstcompile", *symbols, stdin=b"0 1 yes yes\n1\n")
    Path("graphs").write_bytes(entry * 2)
    assert archive("ark:graphs") == entry * 2
    for damaged in (entry[:1], entry[:9], entry[:70], entry[:-1], b"a " + bytes(99)):
        Path("graphs").write_bytes(entry + damaged)
        with pytest.raises(ThconvError, match="a in ark:graphs"):
            archive("ark:graphs")
        assert archive("ark,p:graphs") == entry
