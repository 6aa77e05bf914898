"""torch's two sets of TF32 switches, during a call and after it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")
from thconv_cli.backends.pytorch.settings import borrowed_settings  # noqa: E402

ROOT, CUDNN = torch.backends, torch.backends.cudnn
LEAVES = CUDNN.conv, CUDNN.rnn, ROOT.cuda.matmul, ROOT.mkldnn.conv, ROOT.mkldnn.matmul
NEW = ROOT, CUDNN, *LEAVES
OLD = lambda: CUDNN.allow_tf32, lambda: ROOT.cuda.matmul.allow_tf32, torch.get_float32_matmul_precision

CHOICES = st.one_of(
    st.tuples(st.sampled_from(NEW), st.just("fp32_precision"), st.sampled_from(["none", "ieee", "tf32"])),
    st.tuples(st.sampled_from([CUDNN, ROOT.cuda.matmul]), st.just("allow_tf32"), st.booleans()),
    st.sampled_from(["highest", "high", "medium"]),
)


def choose(choices):
    for choice in choices:
        torch.set_float32_matmul_precision(choice) if isinstance(choice, str) else setattr(*choice)


def reset():
    torch.set_float32_matmul_precision("highest")
    choose([*((switch, "fp32_precision", "none") for switch in NEW), (CUDNN, "allow_tf32", True)])


def state():
    def read(switch):
        try:
            return switch()
        except RuntimeError:
            return "raises"

    return [switch.fp32_precision for switch in NEW], [read(switch) for switch in OLD]


@pytest.fixture(autouse=True)
def _reset_afterwards():
    yield
    reset()


@settings(max_examples=300)
@given(before=st.lists(CHOICES, max_size=4), allow_tf32=st.booleans(), after=st.lists(CHOICES, max_size=2))
def test_both_sets_agree_during_a_call_which_then_leaves_no_trace(before, allow_tf32, after):
    reset()
    choose(before)
    wanted = state()
    choose(after)
    wanted_later = state()

    reset()
    choose(before)
    with pytest.raises(KeyError), borrowed_settings(allow_tf32):
        new, old = state()
        assert set(new[2:]) == {"tf32" if allow_tf32 else "ieee"}
        assert old == [allow_tf32, allow_tf32, "high" if allow_tf32 else "highest"]
        raise KeyError
    assert state() == wanted
    choose(after)
    assert state() == wanted_later
