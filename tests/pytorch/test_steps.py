"""A step program on torch's devices: fit to be captured, filled up to shapes that recur, and replayed."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.network.helpers import RECIPE_LIKE, assert_close, recipe_like
from tests.network.test_step_program import CALLERS, inputs, served
from tests.network.twin import RandomNetwork
from thconv_cli import ThconvError, read_network
from thconv_cli.backends.array_step import ArrayStep

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("one_torch_thread")

from .test_placement import AsOnAGpu, meta_gpu  # noqa: E402, F401


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), step=st.integers(1, 3), callers=CALLERS)
def test_ragged_pools_match_the_native_ones(torch_engine, workdir, seed, step, callers):
    (workdir / "raw").write_text(RandomNetwork(seed, cycles=[(), (-1,), (-1, 1)][seed % 3]).text)
    network, native = read_network("raw", step, **torch_engine), read_network("raw", step)
    network.backend.rounded = lambda size: size + -size % 4
    arguments = callers, *inputs(network, callers, np.random.default_rng(seed))
    try:
        wanted = served(native, *arguments)
    except ThconvError:
        assume(False)
    for _ in range(3 if "use_gpu" in torch_engine else 1):  # plain, captured, replayed
        for got, rows in zip(served(network, *arguments), wanted, strict=True):
            assert_close(got, rows, 1e-4)


class Listing(AsOnAGpu):
    calls = None

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if self.calls is not None:
            self.calls.append((str(operation), [x.shape for x in args if isinstance(x, torch.Tensor)]))
        return super().__torch_dispatch__(operation, types, args, kwargs)


@pytest.mark.parametrize("options", [{"backend": "torch"}, {"use_gpu": "yes"}], ids=["cpu", "meta"])
@pytest.mark.parametrize("kind", RECIPE_LIKE)
def test_a_steady_step_makes_the_same_calls_and_no_transfer(meta_gpu, monkeypatch, tmp_path, kind, options):  # noqa: F811
    steps, execute = [], ArrayStep.execute

    def listed(*arguments):
        steps.append([])
        mode.calls = steps[-1]
        results, mode.calls = execute(*arguments), None
        return results

    monkeypatch.setattr(ArrayStep, "execute", listed)
    pool = recipe_like(tmp_path, kind, **options).stream_pool()
    with Listing() as mode:
        for sizes in [(24, 24, 24), (24, 24, 24), (6, 24, 12), (24, 12, 6), (12, 6, 24)]:
            pool.push(
                {key: np.ones((n, 16)) for key, n in enumerate(sizes)}, dict.fromkeys(range(3), np.ones(4))
            )
    names = {name.split(".")[1] for name, _ in steps[-1]}
    assert len(steps) == 5 and steps[2] == steps[3] == steps[4] and "index_select" in names
    assert not names & {"_to_copy", "_local_scalar_dense", "lift_fresh", "nonzero"}


@pytest.mark.gpu
@pytest.mark.parametrize("kind", RECIPE_LIKE)
@pytest.mark.parametrize("is_faithful", [True, False])
def test_a_steady_pool_is_replayed_unless_its_graph_is_wrong(
    monkeypatch, tmp_path, caplog, rng, kind, is_faithful
):
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(is_faithful and replay(graph))
    )
    pools = [recipe_like(tmp_path, kind, use_gpu=choice).stream_pool() for choice in ("yes", "no")]
    for _ in range(8):
        pieces, ivectors = (
            dict(enumerate(rng.standard_normal((5, 24, 16)))),
            dict(enumerate(rng.standard_normal((5, 4)))),
        )
        got, wanted = (pool.push(pieces, ivectors) for pool in pools)
        for key in pieces:
            assert_close(got[key], wanted[key], 1e-4)
    assert len(replays) == (6 if is_faithful else 1) and ("graphs are now off" in caplog.text) != is_faithful
