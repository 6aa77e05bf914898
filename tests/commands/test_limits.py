"""A tiny file costs little, whatever it claims."""

import resource
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.network.test_commands import NO_IVECTOR_MODEL
from thconv_cli import write_object, write_table


@pytest.fixture
def frugally(thconv_process, workdir):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 31, 1 << 31))

    return lambda *args, status=1: thconv_process(*args, status=status, preexec_fn=limit)


def test_a_computation_that_claims_a_huge_height(frugally):
    Path("c").write_text(
        "<ConvComputation> <NumFiltersInOut> 1 1 <HeightInOut> 999999999 1 <NumTInOut> 1 1 <NumImages> 1 "
        "<TempRowsCols> 1 1 <NumSteps> 1 <TimeShift> 0 <ParamsStartCol> 0 <HeightMap> [ 5 ] "
        "</ConvComputation>"
    )
    assert b"999999999" in frugally("inspect", "c", status=0).stdout


def test_results_past_the_limit(frugally):
    Path("c").write_text("num-filters-in=2 num-filters-out=16384 height-in=1 height-out=1 offsets=0,0")
    write_object(np.ones((16384, 2)), "params")
    write_table("ark:feats", {"a": np.ones((140_000, 2))})
    Path("m").write_text(NO_IVECTOR_MODEL.replace("input=relu", "input=Append(relu, Const(1, 16384))"))
    for command in (["forward", "c", "params"], ["compute", "m"]):
        assert "the limit is" in frugally(*command, "ark:feats", "ark:/dev/null").error


def test_a_history_past_the_limit(frugally):
    wide = "Append(input, Const(1, 100000))"
    Path("m").write_text(
        f"<Nnet3>\ninput-node name=input dim=2\n"
        f"output-node name=output input=Sum({wide}, Offset({wide}, 99999))\n\n"
        "<NumComponents> 0 </Nnet3>"
    )
    write_table("ark:feats", {"a": np.ones((1, 2))})
    assert "the limit is" in frugally("compute", "m", "ark:feats", "ark:/dev/null").error


def test_a_dataset_that_holds_nothing(frugally):
    with h5py.File("t.h5", "w") as file:
        file.create_dataset("a", (40_000, 50_000), "f4")
    assert "next to none" in frugally("copy-feats", "hdf5:t.h5", "ark:/dev/null").error
