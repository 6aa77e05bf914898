"""Small helpers for tests that write and read tables."""

import numpy as np

from thconv_cli.formats.tables import read_table, write_table


def load(rspecifier, kind="matrix"):
    with read_table(rspecifier, kind) as table:
        return list(table)


def save(wspecifier, entries, **options):
    with write_table(wspecifier, **options) as table:
        for key, value in entries:
            table.write(key, value)


def random_entries(rng, keys=("a", "b", "c"), columns=4):
    return [(key, rng.standard_normal((3 + 5 * i, columns), np.float32)) for i, key in enumerate(keys)]


def assert_same(found, wanted, tolerance=0.0):
    """Keys, order and shapes agree, and values too, within `tolerance` of each entry's largest."""
    assert [(key, value.shape) for key, value in found] == [(key, np.shape(value)) for key, value in wanted]
    for (key, value), (_, reference) in zip(found, wanted, strict=True):
        assert value.dtype == np.float32
        largest = np.abs(reference).max(where=np.isfinite(reference), initial=0)
        np.testing.assert_allclose(value, reference, rtol=0, atol=tolerance * largest, err_msg=repr(key))
