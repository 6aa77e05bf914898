"""The commands on torch: their answers, batches, overlap with reading, and faults of memory."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from tests.definition import assert_close
from tests.network.helpers import assert_same_table, entries, save
from thconv_cli import read_object
from thconv_cli.backends import get_backend
from thconv_cli.commands.common.loop import Utterances
from thconv_cli.formats.tables import read_table
from thconv_cli.walk import Work

torch = pytest.importorskip("torch")

BATCHED = ["forward", "backward", "compute", "online", "compute-xvector", "condition"]


@pytest.fixture
def set_batch_values(monkeypatch):
    def set_to(first, least=1):
        for device in ("CPU", "GPU"):
            monkeypatch.setattr(f"thconv_cli.backends.pytorch.backend._{device}_BATCH_VALUES", first)
        monkeypatch.setattr("thconv_cli.backends.batching._LEAST_BUDGET", least)

    return set_to


@pytest.fixture
def products(monkeypatch):
    """Watches the passes that run. One on more than `most_rows` rows runs out of memory."""
    from thconv_cli.backends.pytorch import passes as forms

    def counted(method):
        def run(form, rows, *arguments):
            seen.count += 1
            seen.in_tf32.add(torch.backends.cudnn.conv.fp32_precision == "tf32")
            if len(rows) > seen.most_rows:
                raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2.00 GiB")
            return method(form, rows, *arguments)

        return run

    seen = SimpleNamespace(count=0, in_tf32=set(), most_rows=np.inf)
    for form in forms.Passes.__subclasses__():
        for name in ("forward", "backward_data", "backward_params"):
            monkeypatch.setattr(form, name, counted(getattr(form, name)))
    return seen


def check_against_numpy(thconv, workdir, args, *options):
    wanted = thconv(*args, "--backend=numpy")
    (workdir / "out").rename("wanted")
    totals = {name: read_object(name) for name in ("dw", "db") if args[0] == "backward"}
    got = thconv(*args, *options)
    assert_same_table("out", "wanted", "vector" if args[0] == "compute-xvector" else "matrix", 1e-5)
    for name, total in totals.items():
        assert_close(read_object(name), total)
    assert got.stderr.splitlines()[-1] == wanted.stderr.splitlines()[-1]  # the Done line
    return got.stderr


@pytest.mark.parametrize("batch_values", [100, 1 << 20])
@pytest.mark.parametrize("name", [*BATCHED, "streaming"])
def test_answers(thconv, workdir, commands, name, batch_values, set_batch_values, torch_device, torch_option):
    set_batch_values(batch_values)
    assert f"torch ({torch_device}" in check_against_numpy(thconv, workdir, commands[name], torch_option)


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("forward", 1),
        ("backward", 2),
        ("compute", 1),
        ("online", 1),
        ("compute-xvector", 3),
        ("condition", 9),
    ],
)
def test_a_table_takes_one_call_a_layer_and_shape(thconv, commands, products, name, calls):
    thconv(*commands[name], "--backend=torch")
    assert products.count == calls


@pytest.mark.parametrize("name", BATCHED)
def test_out_of_memory_shrinks_the_batch(thconv, workdir, commands, products, set_batch_values, name):
    set_batch_values(1 << 16)
    products.most_rows = 40
    assert "trying batches of" in check_against_numpy(thconv, workdir, commands[name], "--backend=torch")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("forward", "max-memory-mb"),
        ("backward", "max-memory-mb"),
        ("compute", "--frames-per-chunk"),
        ("compute-xvector", "--chunk-size"),
        ("condition", "--use-gpu=no"),
        ("streaming", "--use-gpu=no"),
    ],
)
def test_no_memory_at_all_names_an_option(thconv, commands, products, name, advice):
    products.most_rows = 0
    error = thconv(*commands[name], "--backend=torch", status=1).error
    assert "utt0 in ark:feats: cpu is out of memory" in error and advice in error


@pytest.mark.gpu
def test_a_really_full_gpu_shrinks_the_batch(thconv, workdir, commands, rng):
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    save("feats", {"long": rng.standard_normal((5_000_000, 2), np.float32)})
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 120e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert "trying batches of" in check_against_numpy(
            thconv, workdir, commands["forward"], "--use-gpu=yes"
        )
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("name", ["forward", "compute", "condition"])
@pytest.mark.parametrize("fault", ["columns", "nan", "truncated"])
def test_a_fault_names_its_utterance_and_follows_the_earlier_results(thconv, workdir, commands, name, fault):
    feats = dict(entries("feats"))
    feats["utt3"] = {"columns": np.ones((7, 3)), "nan": np.full((7, 2), np.nan)}.get(fault, feats["utt3"])
    save("feats", list(feats.items())[:4])
    if fault == "truncated":
        (workdir / "feats").write_bytes((workdir / "feats").read_bytes()[:-5])
    done = thconv(*commands[name][:-1], "ark,t:-", "--strict", "--backend=torch", status=1)
    assert "utt3" in done.error
    assert [line.split()[0] for line in done.stdout.splitlines() if b"[" in line] == [
        b"utt0",
        b"utt1",
        b"utt2",
    ]


def test_the_next_batch_is_read_during_this_one_and_no_more(workdir):
    backend = get_backend("torch")
    backend.batching.budget = 2
    read, finished, next_is_read = [], [], threading.Event()

    def prepare(key, matrix):
        read.append(key)
        assert len(read) - len(finished) <= 4
        if len(read) == 4:
            next_is_read.set()
        return key

    def compute(keys):
        assert next_is_read.wait(30)
        return keys

    with read_table(save("feats", {f"utt{number}": np.ones((1, 1)) for number in range(9)})) as table:
        work = Work(backend.batching, prepare, compute, values_a_row=1)
        Utterances().store(table, work, lambda key, result: finished.append((key, result)))
    assert finished == [(key, key) for key in read] and len(read) == 9


@pytest.mark.parametrize("name", BATCHED)
@pytest.mark.parametrize("allowed", [False, True])
def test_allow_tf32_reaches_torch(thconv, commands, products, name, allowed):
    thconv(*commands[name], "--backend=torch", *["--allow-tf32"] * allowed)
    assert products.in_tf32 == {allowed}


@pytest.mark.parametrize("name", ["compute", "compute-xvector"])
@pytest.mark.parametrize(
    ("options", "allowed"), [("true", True), ("false", False), ("true --allow-tf32=false", False)]
)
def test_kaldis_name_for_allow_tf32(thconv, commands, products, name, options, allowed):
    thconv(*commands[name], "--backend=torch", *f"--cuda-use-tf32-compute={options}".split())
    assert products.in_tf32 == {allowed}
