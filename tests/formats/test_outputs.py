"""A full disk leaves whole entries, and an output that fails replaces no other."""

import os
import resource
import signal
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.tables import assert_same, load, random_entries, save
from thconv_cli import ThconvError, write_object, write_table
from thconv_cli.formats.output import Output
from thconv_cli.formats.replacing import all_or_nothing

CONFIG = "num-filters-in=1 num-filters-out=1 height-in=4 height-out=4 time-offsets=0 height-offsets=0"
FAILING = "| cat >/dev/null; exit 3"


@contextmanager
def files_end_at(size):
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def folder():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("options", ["ark", "ark,t", "ark,f"])
@pytest.mark.parametrize("room", [10, 5000, 290000, 400000, 600000])
@pytest.mark.parametrize("is_inherited", [False, True])
def test_a_full_disk_keeps_all_the_entries_that_fit(workdir, options, room, is_inherited):
    rows = [20] * 100 + [300, 1, 300, 2000, 1000]
    entries = [(f"u{i}", np.full((count, 40), 100 + i, np.float32)) for i, count in enumerate(rows)]
    save(f"{options},scp:all.ark,all.scp", entries)
    starts = [
        int(line.split(":")[1]) - line.index(" ") - 1 for line in Path("all.scp").read_text().splitlines()
    ]
    with open("t.ark", "ab") as file, pytest.raises(ThconvError, match="too large"), files_end_at(room):
        save(
            f"{options}:{f'/dev/fd/{file.fileno()}' if is_inherited else 't.ark'}",
            entries,
            borrow=is_inherited,
        )
    assert_same(load("ark:t.ark"), entries[: sum(start <= room for start in starts[1:])])


def test_a_table_that_has_lost_entries_cannot_be_finished(workdir):
    with pytest.raises(ThconvError, match="too large"), write_table("ark,scp:t.ark,t.scp") as table:
        table.write("a", np.ones((9, 9)))
        with suppress(ThconvError), files_end_at(10):
            table.write("b", np.ones((100, 100)))
    assert folder() == {Path("t.ark"): b""}


@pytest.mark.parametrize("most", [2, 4000, 50000])
def test_a_write_that_is_taken_in_parts_goes_on(workdir, rng, most):
    blocks = [(b"one", rng.random((2, 3))), (b"two", rng.random((70, 70))), (b"", memoryview(b"end"))]

    def take_some(descriptor, pieces):
        return os.write(descriptor, b"".join(pieces)[:most])

    with open("t", "wb", buffering=0) as file, mock.patch("os.writev", take_some):
        output = Output(file, "t")
        for block in blocks:
            output.write_block(*block)
        output.flush()
    assert Path("t").read_bytes() == b"".join(piece for block in blocks for piece in block)
    assert output.position == os.path.getsize("t")


@pytest.mark.parametrize("side", ["/dev/full", FAILING, "no/folder"])
@pytest.mark.parametrize(
    "arguments",
    [
        "copy-feats --write-num-frames=ark,t:SIDE ark:t.ark ark,scp:old,new.scp",
        "copy-feats --write-num-frames=ark,t:old ark:t.ark ark:SIDE",
        "copy-feats ark:t.ark ark,scp:old,SIDE",
        "copy-feats ark:t.ark hdf5,scp:old.h5,SIDE",
        "sum --totals=SIDE ark:t.ark ark,scp:old,new.scp",
        "sum --totals=SIDE ark:t.ark scp:places.scp",
        "sum --totals=SIDE w.mat old",
        "init --bias=SIDE conv.config old",
        "backward --params-deriv=SIDE --input-deriv=ark:old conv.config w.mat ark:t.ark ark:t.ark",
    ],
)
def test_a_side_output_that_fails_replaces_nothing(workdir, rng, thconv, arguments, side):
    if side == "/dev/full" and not os.path.exists(side):
        pytest.skip("there is no /dev/full")
    save("ark:t.ark", random_entries(rng))
    write_object(np.ones((1, 1)), "w.mat")
    texts = {"conv.config": CONFIG, "old": "good", "old.h5": "good", "places.scp": "a old\nb b.mat\nc old.h5"}
    for name, text in texts.items():
        Path(name).write_text(text)
    before = folder()
    error = thconv(*(word.replace("SIDE", side) for word in arguments.split()), status=1).error
    assert side in error and folder() == before


def test_python_keeps_an_archive_whose_scp_fails(workdir):
    Path("old").write_text("good")
    with pytest.raises(ThconvError, match="status 3"):
        write_table(f"ark,scp:old,{FAILING}", {"a": [1]})
    assert folder() == {Path("old"): b"good"}


@pytest.mark.parametrize("link", [os.link, mock.Mock(side_effect=PermissionError)], ids=["links", "no links"])
def test_replacing_is_undone_or_leaves_nothing_behind(workdir, link):
    Path("old").write_text("good")
    with mock.patch("os.link", link):
        with pytest.raises(KeyboardInterrupt), all_or_nothing():
            for name in ("old", "new", "old"):
                write_object(np.ones(1), name)
            raise KeyboardInterrupt
        assert folder() == {Path("old"): b"good"}
        with all_or_nothing():
            write_object(np.ones(1), "old", binary=False)
    assert folder() == {Path("old"): b" [ 1 ]\n"}


@pytest.mark.parametrize("rows", [1, 20, 300])
def test_an_array_may_be_used_again_after_it_is_written(workdir, rows):
    buffer = np.empty((rows, 40), np.float32)
    with write_table("ark:t.ark") as table:
        for number in range(700):
            buffer[:] = number
            table.write(str(number), buffer)
    assert [matrix.mean() for _, matrix in load("ark:t.ark")] == list(range(700))


def test_a_split_that_fails_leaves_the_last_one_whole(workdir, rng, thconv):
    save("ark,scp:t.ark,t.scp", random_entries(rng))
    thconv("split-scp", "--nj=1", "t.scp", "split")
    Path("split/3").write_text("in the way")
    before = folder()
    thconv("split-scp", "--nj=3", "t.scp", "split", status=1)
    assert folder() == before
