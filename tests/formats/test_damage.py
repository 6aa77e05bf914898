"""Cut and corrupt every format that is parsed: the outcome is a value or a ThconvError, and nothing else."""

import os
import re
import struct
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import thconv_cli
from tests.tables import assert_same, load, random_entries, save
from thconv_cli import ThconvError
from thconv_cli.formats.tokens import save_array

CONFIG = """component name=cnn type=TimeHeightConvolutionComponent  # a layer
num-filters-in=2 num-filters-out=3 height-in=4 height-out=2 height-subsample-out=2
time-offsets=-1,0,1 height-offsets=-1,0 required-time-offsets=0 max-memory-mb=10 param-stddev=0.5
"""
PARTS = ["computation", "model", "io", "input-indexes-modified"]
ARCHIVES = ["binary.ark", "text.ark", "compressed.ark"]


def run_plan(name):
    computation = getattr(found := thconv_cli.read_object(name), "computation", found)
    if isinstance(computation, thconv_cli.ConvolutionComputation):
        rows = computation.num_t_in * computation.num_images
        shapes = computation.params_shape, (rows, computation.height_in * computation.num_filters_in)
        if max(rows * columns for rows, columns in (*shapes, (rows, computation.height_out))) < 10**4:
            params, x = (np.ones(shape, np.float32) for shape in shapes)
            convolution = thconv_cli.Convolution(computation, params)
            convolution.backward_data(convolution.forward(x))


READERS = {
    **dict.fromkeys(ARCHIVES, lambda name: load(f"ark:{name}")),
    "vectors.ark": lambda name: load(f"ark:{name}", "vector"),
    "utt2spk": lambda name: load(f"ark:{name}", "token"),
    "ranges.scp": lambda name: load(f"scp:{name}"),
    "table.h5": lambda name: load(f"hdf5:{name}"),
    **{f"{part}.{form}": run_plan for part in ("plan", *PARTS, "matrix") for form in ("txt", "bin")},
    **dict.fromkeys(["conv.config", "rows.idx", "ranges.idx"], thconv_cli.read_object),
}


@pytest.fixture(scope="module")
def samples(tmp_path_factory, thconv):
    with chdir(tmp_path_factory.mktemp("samples")):
        entries = random_entries(np.random.default_rng(0), columns=2)
        save("ark:binary.ark", entries)
        save("ark,t:text.ark", entries)
        save("ark:compressed.ark", entries, compress=True)
        save("ark:vectors.ark", [(key, matrix[0]) for key, matrix in entries])
        save("hdf5:table.h5", entries)
        Path("utt2spk").write_text("u1 s1\nu2 s2\n")
        Path("ranges.scp").write_text(
            "a binary.ark:2[0:1,1:1]\nb text.ark:2\nc table.h5:c[:,0:0]\nd matrix.bin\n"
        )
        Path("conv.config").write_text(CONFIG)
        Path("rows.idx").write_text("0 0\n0 2 0\n1 0\n1 2\n")
        Path("ranges.idx").write_text("[ (0:1,-1:2), (0:1,3:3:1,0) ]\n")
        for form, binary in (("txt", False), ("bin", True)):
            save_array(entries[0][1], f"matrix.{form}", binary)
            thconv("compile", f"--binary={binary}", "conv.config", "ranges.idx", "rows.idx", f"plan.{form}")
            for part in PARTS:
                thconv("copy", f"--binary={binary}", f"--part={part}", f"plan.{form}", f"{part}.{form}")
        for name, read in READERS.items():
            read(name)
        return Path.cwd()


EXTREMES = [0, -1, 1, 3, 2**15, 2**31 - 1, -(2**31)]
# No bar among them, so that a damaged scp line cannot become a command.
PATCHES = st.one_of(
    st.binary(max_size=4).map(lambda patch: patch.replace(b"|", b"?")),
    st.sampled_from([struct.pack("<i", value) for value in EXTREMES]),
    st.sampled_from(
        [b" ", b"\n", b"\r", b"[", b"]", b"(", b")", b",", b":", b"=", b"-", b"#", b"\0B", b"\xff"]
    ),
)
NUMBERS = st.sampled_from([*map(str, EXTREMES), "9" * 30, "nan", "1e99", "", "\u0663"]).map(str.encode)


@st.composite
def damaged(draw, data):
    places = draw(st.randoms(use_true_random=True))  # spread evenly, unlike Hypothesis's integers
    for _ in range(draw(st.integers(1, 3))):
        numbers = list(re.finditer(rb"-?\d+", data))
        if numbers and draw(st.booleans()):
            (start, end), patch = places.choice(numbers).span(), draw(NUMBERS)
        else:
            start, patch = places.randint(0, len(data)), draw(PATCHES)
            end = start + draw(st.sampled_from([len(patch), len(patch), 0, 1, 9]))
        data = data[:start] + patch + data[end:]
    return data


@pytest.mark.parametrize("name", READERS)
@settings(max_examples=int(os.environ.get("THCONV_DAMAGE_EXAMPLES", "100")))
@given(source=st.data())
def test_a_corrupt_file_gives_a_value_or_a_clear_error(samples, name, source):
    with chdir(samples):
        Path("damaged").write_bytes(source.draw(damaged(Path(name).read_bytes())))
        try:
            READERS[name]("damaged")
        except ThconvError as error:
            assert "damaged" in str(error) and len(str(error)) < 10000


@pytest.mark.parametrize("name", READERS)
def test_a_file_cut_anywhere_gives_a_value_or_an_error(samples, name):
    with chdir(samples):
        data, accepted = Path(name).read_bytes(), []
        for length in range(0, len(data), 1 + len(data) // 500):
            Path("cut").write_bytes(data[:length])
            with suppress(ThconvError):
                READERS[name]("cut")
                accepted.append(length)
    if name.endswith((".bin", ".h5")):  # A binary object can pass for whole only at a closing token.
        assert all(data[:length].rstrip().endswith(b">") for length in accepted)


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_cut_archive_never_gives_a_wrong_entry(samples, name):
    with chdir(samples):
        data, whole, counts = Path(name).read_bytes(), load(f"ark:{name}"), set()
        for length in range(len(data)):
            Path("cut").write_bytes(data[:length])
            with suppress(ThconvError):
                found = load("ark:cut")
                assert_same(found, whole[: len(found)])
                assert data[:length].endswith((b"]", b"]\n")) or data[length:].startswith(
                    (b"a ", b"b ", b"c ")
                )
                counts.add(len(found))
    assert counts >= {0, 1, 2}
