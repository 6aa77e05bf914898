"""HDF5 tables, as h5py and ESPnet see them."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.tables import assert_same, load, random_entries, save
from thconv_cli import ThconvError
from thconv_cli.formats.tables import open_lookup


@pytest.mark.parametrize("compress", [False, True])
def test_h5py_sees_one_dataset_a_key_in_order(workdir, rng, compress):
    entries = random_entries(rng, ["z", "é", "10", "9"])
    save("hdf5,scp:t.h5,t.scp", entries, compress=compress)
    with h5py.File("t.h5") as file:
        assert_same([(key, dataset[()]) for key, dataset in file.items()], entries)
        assert file["z"].compression == ("gzip" if compress else None)
    assert Path("t.scp").read_text().startswith("z t.h5:z\n")


def test_keys_that_cannot_name_a_dataset_come_back(workdir, rng):
    entries = random_entries(
        rng, ["a/1", "b", "a/2", "a", "/", ".", "..", "c%2F", "\udcff", "x[1:2]", "y.h5:z"]
    )
    save("hdf5,scp:t.h5,t.scp", entries)
    assert_same(load("hdf5:t.h5"), entries)
    assert_same(load("scp:t.scp"), entries)
    with open_lookup("hdf5:t.h5") as lookup:
        assert_same([(key, lookup.get(key)) for key, _ in entries], entries)
        assert lookup.get("a/3") is lookup.get("c/") is None


def test_files_in_espnets_convention_open(workdir, rng):
    entries = random_entries(rng, ["a", "spk/b"])
    with h5py.File("t.h5", "w") as file:
        for key, matrix in reversed(entries):
            file.create_dataset(key, data=matrix.astype(np.float64), compression="gzip")
    Path("t.scp").write_text("a t.h5:a\nspk/b t.h5:spk/b\n")
    assert_same(load("hdf5:t.h5"), entries)
    assert_same(load("scp:t.scp"), entries)
    with pytest.raises(ThconvError, match="read it as hdf5:FILE"):
        load("ark:t.h5")


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"data": "words"}, "expected a matrix"),
        ({"shape": (2, 2, 2), "dtype": "f"}, r"shape \(2, 2, 2\)"),
        ({"shape": (2,), "dtype": "f"}, "expected a matrix"),
        ({"shape": (2**20, 2**20), "dtype": "f", "chunks": (1, 1)}, "limit"),
    ],
)
def test_a_dataset_that_is_no_matrix_is_refused(workdir, dataset, message):
    with h5py.File("t.h5", "w") as file:
        file.create_dataset("odd", **dataset)
    with pytest.raises(ThconvError, match=f"t.h5, key odd: .*{message}"):
        load("hdf5:t.h5")


def test_a_group_that_holds_itself_is_refused(workdir):
    with h5py.File("t.h5", "w") as file:
        file["loop"] = file
    with pytest.raises(ThconvError, match=r"t\.h5"):
        load("hdf5:t.h5")


def test_a_repeated_key_is_refused_and_leaves_nothing(workdir, rng):
    with pytest.raises(ThconvError, match=r"t.h5, key a: the key has come twice"):
        save("hdf5,scp:t.h5,t.scp", random_entries(rng, "aba"))
    assert os.listdir() == []
