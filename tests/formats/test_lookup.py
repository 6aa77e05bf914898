"""Looking entries up by key, and pairing tables."""

from pathlib import Path

import numpy as np
import pytest

from tests.tables import save
from thconv_cli import ThconvError
from thconv_cli.formats.tables import Unpaired, open_lookup, open_partner, read_table


def save_keys(name, keys):
    """Each entry's value is its key's character code."""
    entries = [(key, np.full((1, 1), ord(key))) for key in keys]
    save(f"ark,scp:{name}.ark,{name}.scp", entries)
    save(f"ark,t:{name}.txt", entries)
    save(f"hdf5:{name}.h5", dict(entries).items())


def look_up(rspecifier, keys):
    with open_lookup(rspecifier) as lookup:
        values = [lookup.get(key) for key in keys]
    return "".join("-" if value is None else chr(int(value.item())) for value in values)


def pair(first, rspecifier, skipping="", **options):
    with read_table(first) as table, open_partner(rspecifier, table, **options) as partner:
        return "".join(chr(int(partner.take(key).item())) for key, _ in table if key not in skipping)


@pytest.mark.parametrize(
    "rspecifier", ["ark:t.ark", "ark:t.txt", "ark:cat t.ark |", "scp:t.scp", "hdf5:t.h5"]
)
def test_keys_are_found_in_any_order_and_again(workdir, rspecifier):
    save_keys("t", "cadb")
    assert look_up(rspecifier, "acdxbba") == "acd-bba"


@pytest.mark.parametrize(("options", "held"), [("", "abdef"), (",o", "ade"), (",s,cs", "f")])
def test_options_bound_what_is_kept_of_a_pipe(workdir, options, held):
    save_keys("t", "abdefg")
    with open_lookup(f"ark{options}:cat t.ark |") as lookup:
        assert [lookup.get(key).item() for key in "bf"] == [ord("b"), ord("f")]
        assert "".join(lookup._held) == held


def test_a_sorted_archive_passes_over_missing_keys(workdir):
    save_keys("t", "abde")
    assert look_up("ark,s,cs:cat t.ark |", "bbcdf") == "bb-d-"


@pytest.mark.parametrize(
    ("rspecifier", "stored", "asked", "message"),
    [
        ("ark:t.ark", "aab", "b", "key a.*come twice"),
        ("scp:t.scp", "aba", "b", "line 3: the key a is also on line 1"),
        ("ark,s:t.ark", "bac", "c", "not sorted"),
        ("ark,s:t.ark", "ba", "a", "not sorted"),
        ("ark,s,cs:cat t.ark |", "abc", "ba", "out of order"),
        ("ark:cat t.ark; exit 3 |", "abc", "a", "status 3"),
    ],
)
def test_broken_promises_are_faults(workdir, rspecifier, stored, asked, message):
    save_keys("t", stored)
    with pytest.raises(ThconvError, match=message):
        look_up(rspecifier, asked)


@pytest.mark.parametrize("rspecifier", ["scp:t.scp", "hdf5:t.h5", "ark,s,cs:t.ark"])
def test_a_partner_that_is_looked_up_may_hold_more(workdir, rspecifier):
    save_keys("first", "bd")
    save_keys("t", "abcde")
    assert pair("ark:first.ark", rspecifier) == "bd"
    with pytest.raises(Unpaired, match=r"\ba\b"):
        pair("ark:first.ark", rspecifier, same_keys=True)


@pytest.mark.parametrize(
    ("rspecifier", "keys", "message"),
    [
        ("ark:t.ark", "ab", "ark:t.ark ends with no entry for c"),
        ("ark:t.ark", "acb", "has c where ark:first.ark has b"),
        ("ark:t.ark", "abcd", "ark:first.ark ends with no entry for d"),
        ("scp:t.scp", "ca", "scp:t.scp has no entry for b"),
        ("hdf5:t.h5", "ca", "hdf5:t.h5 has no entry for b"),
    ],
)
def test_a_missing_partner_is_a_fault(workdir, rspecifier, keys, message):
    save_keys("first", "abc")
    save_keys("t", keys)
    with pytest.raises(Unpaired, match=message):
        pair("ark:first.ark", rspecifier)


@pytest.mark.parametrize("keys", ["abcd", "ac", "acd"])
def test_a_skipped_entry_may_have_a_partner_or_not(workdir, keys):
    save_keys("first", "abcd")
    save_keys("t", keys)
    assert pair("ark:first.ark", "ark:t.ark", skipping="bd") == "ac"


def test_speakers_are_looked_up(workdir):
    Path("utt2spk").write_text("u2 s2\nu1 s1\n")
    with open_lookup("ark:utt2spk", "token") as lookup:
        assert [lookup.get(key) for key in ("u1", "u2", "u3")] == ["s1", "s2", None]
