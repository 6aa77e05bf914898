"""A lookup gives each key's own value to threads, to forked processes and after pickling."""

import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from thconv_cli import ThconvError, open_lookup, write_table

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

KEYS = [f"utt{i:02}" for i in range(60)]
TABLES = ["ark:t.ark", "ark:t.txt", "scp:t.scp", "scp:text.scp", "hdf5:t.h5", "scp:h5.scp", "ark:cat t.ark |"]


@pytest.fixture(autouse=True)
def tables(workdir):
    for wspecifier in ("ark,scp:t.ark,t.scp", "ark,t,scp:t.txt,text.scp", "hdf5,scp:t.h5,h5.scp"):
        write_table(wspecifier, {key: np.full((30, 10), int(key[3:])) for key in KEYS})


def is_right(lookup, seed):
    order = np.random.default_rng(seed).permutation(len(KEYS))
    return all(np.array_equal(lookup[KEYS[i]], np.full((30, 10), i)) for i in order) and "x" not in lookup


def forked(function, *args):
    """Start a child, whose exit status says whether the function has returned something true."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        status = int(not function(*args))
    finally:
        os._exit(status)


@pytest.mark.parametrize("rspecifier", TABLES)
def test_threads(rspecifier):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with open_lookup(rspecifier) as lookup, ThreadPoolExecutor(4) as threads:
            assert all(threads.map(is_right, [lookup] * 4, range(4)))
            assert list(lookup) == KEYS
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("rspecifier", TABLES)
def test_forks(rspecifier):
    with open_lookup(rspecifier) as lookup:
        assert lookup["utt01"][0, 0] == 1
        children = [forked(is_right, lookup, seed) for seed in range(2)]
        assert is_right(lookup, 2) and [os.waitpid(pid, 0)[1] for pid in children] == [0, 0]


def test_a_child_leaves_a_pipe_that_is_not_kept_to_its_parent():
    def is_refused():
        with pytest.raises(ThconvError, match="another process is reading"), lookup:
            lookup["utt59"]
        return True

    with open_lookup("ark,s,cs:cat t.ark |") as lookup:
        assert os.waitpid(forked(is_refused), 0)[1] == 0
        assert lookup["utt59"][0, 0] == 59


@pytest.mark.parametrize("rspecifier", TABLES)
def test_pickles_work_in_another_folder(rspecifier, monkeypatch):
    with open_lookup(rspecifier) as lookup:
        assert lookup["utt01"][0, 0] == 1
        Path("elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
        with pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(lookup)))) as copy:
            assert is_right(copy, 0) and len(copy) == len(KEYS)
        assert is_right(lookup, 1)


@pytest.mark.parametrize("rspecifier", TABLES)
def test_changing_a_value_does_not_change_the_table(rspecifier):
    with open_lookup(rspecifier) as lookup:
        lookup["utt01"][:] = 7
        assert lookup["utt01"][0, 0] == 1


@pytest.mark.parametrize("rspecifier", ["ark:cut.ark", "ark:cat cut.ark |", "ark:cat t.ark; exit 3 |"])
def test_a_fault_never_turns_into_an_absent_key(rspecifier):
    Path("cut.ark").write_bytes(Path("t.ark").read_bytes()[:-9])
    with open_lookup(rspecifier) as lookup:
        for _ in range(2):
            with pytest.raises(ThconvError, match=r"input ends|status 3"):
                lookup.get("x")


def test_asking_whether_a_key_is_there_does_not_use_it_up():
    with open_lookup("ark,o:cat t.ark |") as lookup:
        assert "utt02" in lookup and lookup["utt02"][0, 0] == 2


def test_an_archive_that_is_overwritten_gives_no_other_keys_value():
    with open_lookup("ark:t.ark") as lookup:
        assert len(lookup) == len(KEYS)
        data = Path("t.ark").read_bytes()
        Path("t.ark").write_bytes(data[len(data) // 2 :])
        with pytest.raises(ThconvError, match="has changed"):
            lookup["utt00"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="open files cannot be counted")
def test_an_scp_over_many_archives_keeps_few_open_and_closes_them():
    for key in KEYS:
        os.link("t.ark", key)
    Path("many.scp").write_text("".join(f"{key} {key}:6\n" for key in KEYS))
    before = len(os.listdir("/proc/self/fd"))
    with open_lookup("scp:many.scp") as lookup:
        assert len(list(lookup.values())) == len(KEYS) and len(os.listdir("/proc/self/fd")) <= before + 32
    assert len(os.listdir("/proc/self/fd")) <= before
