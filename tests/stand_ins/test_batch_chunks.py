"""The chunks of the batch programs, against real nnet3-compute-batch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.network.helpers import assert_close, entries, save
from thconv_cli import read_network
from thconv_cli.network.job.ivectors import IvectorTables
from thconv_cli.network.job.job import Job
from thconv_cli.network.offline.chunks import BatchOptions
from thconv_cli.walk import Walk

NETWORK = """
input-node name=input dim=2
input-node name=ivector dim=1
component name=a type=AffineComponent input-dim=7 output-dim=2 param-stddev=0.5
component-node name=a component=a input=Append(Offset(input,-2),Offset(input,1),ReplaceIndex(ivector,t,0),{})
output-node name=output input=a
"""
MORE_INPUT = ["input", "Round(input, 2)", "IfDefined(Offset(a, -3))", "IfDefined(Offset(a, 3))"]


@pytest.mark.parametrize("more", MORE_INPUT)
@settings(max_examples=12)
@given(
    step=st.sampled_from([1, 3]),
    numbers=st.tuples(st.integers(1, 20), *[st.integers(0, 7)] * 2, *[st.integers(-1, 7)] * 2),
    exact_end=st.booleans(),
    online=st.booleans(),
)
def test_rows_are_kaldis(kaldi, workdir, more, step, numbers, exact_end, online):
    rng = np.random.default_rng(0)
    kaldi("nnet3-init", "-", "raw", stdin=NETWORK.format(more).encode())
    feats = {f"u{n}": rng.standard_normal((n, 2), np.float32) for n in (1, 5, 12, 19, 36, 47)}
    ivectors = {key: rng.standard_normal((-(-len(x) // 4), 1) if online else 1) for key, x in feats.items()}
    names = ["frames-per-chunk", "extra-left-context", "extra-right-context"]
    names += ["extra-left-context-initial", "extra-right-context-final"]
    kaldi(
        "nnet3-compute-batch",
        *(f"--{name}={number}" for name, number in zip(names, numbers, strict=True)),
        f"--frame-subsampling-factor={step}",
        f"--ensure-exact-final-context={str(exact_end).lower()}",
        f"--{'online-' * online}ivectors={save('ivectors', ivectors)}",
        *("--online-ivector-period=4", "--use-gpu=no", "raw", save("feats", feats), "ark:out"),
    )
    tables = IvectorTables(None, None, ivectors, 4) if online else IvectorTables(ivectors)
    work = Job(read_network("raw", step), BatchOptions(*numbers, exact_end)).work(tables)
    for (_, ours), (_, theirs) in zip(Walk().results(feats, work), entries("out"), strict=True):
        assert_close(ours, theirs, 1e-5)
