"""Utterances side by side: one thread's bytes, a bounded read-ahead, and clean endings."""

import os
import signal
import threading
import tracemalloc
from itertools import count
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.commands.test_processes import PATIENCE, receive, started
from tests.folder.helpers import xvector_network
from thconv_cli import ThconvError, init_network, read_network, write_object
from thconv_cli.backends import workers
from thconv_cli.backends.batching import Batching
from thconv_cli.backends.isa import available_isas
from thconv_cli.network.job.job import Job
from thconv_cli.walk import Skip, Walk, Work

from .helpers import RECIPE_LIKE, assert_close, on_the_offline_executor, recipe_like, save

pytestmark = pytest.mark.skipif(not available_isas(), reason="the C kernels were not built")

LENGTHS = 300, 1, 2500, 40, 0, 700, 700, 90, 9000, 33, 410, 1200


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("thconv")]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not our_threads()


@pytest.fixture(autouse=True)
def even_small_batches_go_to_threads(monkeypatch):
    monkeypatch.setattr("thconv_cli.backends.workers._FEWEST_VALUES", 0)


@pytest.fixture
def models(workdir, rng):
    """cnn.raw and lstm.raw, and the tables feats, ivectors and online for them."""
    for kind in ("cnn", "lstm"):
        write_object(recipe_like(workdir, kind).nnet, f"{kind}.raw")
    feats = {f"utt{n:02}": rng.standard_normal((frames, 16), np.float32) for n, frames in enumerate(LENGTHS)}
    save("feats", feats)
    save("ivectors", {key: rng.standard_normal(4) for key in feats})
    save("online", {key: rng.standard_normal((len(x) // 10 + 1, 4)) for key, x in feats.items()})
    return feats


def walked(compute, values, num_threads, budget=0):
    """The results of `compute(number)` for utterances that each hold one number."""
    work = Work(
        Batching(budget, overlaps=False, num_threads=num_threads),
        lambda key, matrix: int(matrix[0, 0]),
        lambda batch: list(map(compute, batch)),
        values_a_row=1,
    )
    return Walk().results(((f"utt{value}", [[value]]) for value in values), work)


@pytest.mark.parametrize("model", ["cnn.raw", "lstm.raw"])
@pytest.mark.parametrize(
    "options",
    [
        "--ivectors=ark:ivectors",
        "--ivectors=ark:ivectors --precision=fixed16",
        "--online-ivectors=ark:online --online-ivector-period=10",
        "--online-ivectors=ark:online --online-ivector-period=10 --looped",
    ],
)
def test_the_bytes_are_those_of_one_thread(thconv, models, model, options):
    command = "compute", *options.split(), "--frame-subsampling-factor=3", model, "ark:feats", "ark:-"
    one, two, five = (thconv(*command, f"--num-threads={n}") for n in (1, 2, 5))
    assert one.stdout == two.stdout == five.stdout and len(one.stdout) > 500_000
    assert "Done 11 utterances, failed for 1" in five.stderr


@pytest.mark.parametrize(("filters", "is_one_call"), [(32, True), (8, False)])
def test_a_plain_job_is_one_call_unless_its_convolutions_are_narrow(
    workdir, rng, monkeypatch, filters, is_one_call
):
    config = RECIPE_LIKE["cnn"].replace("out=32", f"out={filters}", 1).replace("in=32", f"in={filters}", 1)
    Path("final.config").write_text(config)
    feats, ivector = rng.standard_normal((2000, 16), np.float32), np.ones(4, np.float32)
    one, five = (init_network("final.config", num_threads=n) for n in (1, 5))
    wanted = on_the_offline_executor(one, feats, ivector)
    monkeypatch.delattr(f"thconv_cli.backends._kernels.{'apply' if is_one_call else 'run_step'}")
    assert_close(alone := one.compute(feats, ivector), wanted, 1e-5)
    results = five.compute_all(dict.fromkeys("abcdefg", feats), ivectors=dict.fromkeys("abcdefg", ivector))
    assert [rows.tobytes() for _, rows in results] == [alone.tobytes()] * 7


def test_xvectors_are_those_of_one_thread(workdir, rng):
    Path("final.raw").write_text(xvector_network())
    dim = read_network("final.raw").input_dim
    feats = {f"utt{n}": rng.standard_normal((frames, dim)) for n, frames in enumerate(LENGTHS)}
    one, two, five = (
        [
            (key, x.tobytes())
            for key, x in read_network("final.raw", num_threads=n).xvectors(feats, chunk_size=500)
        ]
        for n in (1, 2, 5)
    )
    assert one == two == five and len(one) == 11


@pytest.mark.parametrize(("kind", "looped"), [("cnn", False), ("cnn", True), ("lstm", False)])
def test_batches_run_at_the_same_time(workdir, monkeypatch, kind, looped):
    together, compute = threading.Barrier(3, timeout=PATIENCE), Job.compute
    monkeypatch.setattr(Job, "compute", lambda *arguments: (together.wait(), compute(*arguments))[1])
    feats = dict.fromkeys("abc", np.ones((6400, 16)))
    network = recipe_like(workdir, kind, num_threads=3)
    results = network.compute_all(feats, ivectors=dict.fromkeys(feats, np.ones(4)), looped=looped)
    assert list(dict(results)) == list(feats)


@pytest.mark.parametrize("looped", [False, True])
def test_the_kernels_of_a_lone_utterance_get_all_threads(workdir, monkeypatch, looped):
    network, given, threads_for = recipe_like(workdir, "cnn", num_threads=3), [], workers.Workers.threads_for
    monkeypatch.setattr(
        workers.Workers, "threads_for", lambda *arguments: given.append(threads_for(*arguments)) or given[-1]
    )
    list(network.compute_all({"a": np.ones((50, 16))}, ivectors={"a": np.ones(4)}, looped=looped))
    assert set(given) == {3}


def test_the_oldest_batch_gets_the_threads_that_have_none():
    together = threading.Barrier(3, timeout=PATIENCE)

    def threads_of(number):
        together.wait()
        return workers.kernel_threads(5), together.wait()

    assert [own for _, (own, _) in walked(lambda n: (*map(np.array, threads_of(n)),), range(3), 5)] == [
        3,
        1,
        1,
    ]
    assert workers.kernel_threads(5) == 5


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(["good"] * 5 + ["skip", "fault"]), max_size=30),
    st.integers(2, 5),
    st.integers(0, 4),
)
def test_results_skips_and_faults_come_as_from_one_thread(kinds, num_threads, budget):
    def compute(number):
        if kinds[number] == "fault":
            raise ThconvError("it fails")
        return Skip("it is odd") if kinds[number] == "skip" else np.array(number)

    found, end = [], [*kinds, "fault"].index("fault")
    try:
        found += (int(result) for _, result in walked(compute, range(len(kinds)), num_threads, budget))
    except ThconvError as error:
        found.append(str(error))
    wanted = [number for number in range(end) if kinds[number] == "good"]
    assert found == wanted + [f"utt{end}: it fails"] * (end < len(kinds))


@pytest.mark.parametrize("most", [0, 2])
def test_a_system_that_has_too_few_threads_still_does_each_batch_once(monkeypatch, most):
    start, computed = threading.Thread.start, []

    def limited(thread):
        if len(our_threads()) >= most:
            raise RuntimeError("can't start new thread")
        start(thread)

    def compute(number):
        computed.append(number)
        threading.Event().wait(0.001)
        return np.array(number)

    monkeypatch.setattr(threading.Thread, "start", limited)
    assert [int(result) for _, result in walked(compute, range(30), 5)] == sorted(computed) == [*range(30)]


def test_a_small_batch_stays_on_the_callers_thread(workdir, monkeypatch):
    monkeypatch.undo()
    compute, is_main = Job.compute, {}

    def noting(job, batch):
        is_main[len(batch[0].feats)] = threading.current_thread() is threading.main_thread()
        return compute(job, batch)

    monkeypatch.setattr(Job, "compute", noting)
    feats = {"a": np.ones((500, 16)), "b": np.ones((10, 16)), "c": np.ones((400, 16))}
    results = recipe_like(workdir, "cnn", num_threads=2).compute_all(
        feats, ivectors=dict.fromkeys(feats, [1] * 4)
    )
    assert list(dict(results)) == list(feats) and is_main == {500: False, 10: True, 400: False}


def test_a_callers_own_error_comes_after_the_results_before_it():
    results = walked(np.array, (6 // n for n in (3, 2, 0)), 4)
    assert [next(results)[0], next(results)[0]] == ["utt2", "utt3"]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_caller_may_refill_its_array(workdir):
    def refilled(array):
        for number in range(8):
            array[:] = number
            yield str(number), array

    def results(num_threads):
        network, ivectors = (
            recipe_like(workdir, "cnn", num_threads=num_threads),
            dict.fromkeys("01234567", [1] * 4),
        )
        pairs = network.compute_all(refilled(np.empty((200, 16), np.float32)), ivectors=ivectors)
        return [rows.tobytes() for _, rows in pairs]

    assert results(3) == results(1)


@pytest.mark.parametrize(("values", "most"), [(1 << 23, 12), (2, 6), (0, 4)])
def test_reading_stops_while_one_utterance_holds_up_the_rest(monkeypatch, values, most):
    monkeypatch.setattr(workers, "_MOST_VALUES", values)
    numbers, last_is_computed = count(), threading.Event()

    def compute(number):
        if number == most - 1:
            last_is_computed.set()
        return np.array(number or last_is_computed.wait(PATIENCE))

    results = walked(compute, numbers, 3)
    assert next(results) == ("utt0", True) and next(numbers) == most
    results.close()


def test_memory_does_not_grow_with_the_table(workdir):
    network, feats = recipe_like(workdir, "cnn", num_threads=2), np.ones((600, 16), np.float32)

    def peak(length):
        ivectors = dict.fromkeys(map(str, range(length)), np.ones(4))
        tracemalloc.start()
        try:
            assert sum(1 for _ in network.compute_all(((key, feats) for key in ivectors), ivectors=ivectors))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(400) - peak(20) < 0.2 * 380 * feats.nbytes


@pytest.mark.parametrize("ending", ["fault", "close", "interrupt"])
def test_an_ending_stops_the_utterances_that_are_under_way(ending):
    together = threading.Barrier(3, timeout=PATIENCE)

    def compute(number):
        if number < 3:
            together.wait()
        if number == 0 and ending != "interrupt":
            return ThconvError("it fails") if ending == "fault" else np.ones(1)
        if number == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        for _ in range(1000 * PATIENCE):
            workers.kernel_threads(1)
            threading.Event().wait(0.001)
        outlasted.append(number)

    results, outlasted = walked(compute, count(), 3), []
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(
            {"fault": ThconvError, "close": StopIteration, "interrupt": KeyboardInterrupt}[ending]
        ):
            next(results)
            results.close()
            next(results)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not outlasted and not our_threads()


def test_a_fault_follows_the_results_before_it(thconv, models):
    models["utt07"][5, 5] = np.nan
    command = (
        "compute",
        "--strict",
        "--ivectors=ark:ivectors",
        "cnn.raw",
        save("feats", list(models.items())[5:]),
    )
    one, five = (thconv(*command, f"--num-threads={n}", "ark:-", status=1) for n in (1, 5))
    assert one.stdout == five.stdout != b"" and one.error == five.error and "utt07" in five.error


@pytest.mark.parametrize("model", ["cnn.raw", "lstm.raw"])
def test_a_writer_who_waits_for_each_answer_gets_it(thconv, program, models, model):
    command = "compute", "--ivectors=ark:ivectors", model, "ark:-", "ark:-"
    with started(*program, *command, "--num-threads=3", stdin=PIPE) as process:
        for keys in (["utt01"], ["utt00", "utt04"], ["utt05", "utt09"]):  # utt04 is skipped
            save("some", {key: models[key] for key in keys})
            answer = thconv(*command, stdin=(question := Path("some").read_bytes())).stdout
            process.stdin.write(question)
            assert receive(process.stdout, len(answer)) == answer
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize("status", [141, -signal.SIGINT])
def test_a_closed_pipe_or_ctrl_c_ends_the_command_quietly(program, models, status):
    save("one", {"utt02": models["utt02"]})
    endless, before = "ark:while cat one; do :; done |", os.listdir()
    command = (
        "compute",
        "--print-args=false",
        "--num-threads=3",
        "--ivectors=ark:ivectors",
        "cnn.raw",
        endless,
    )
    as_in_a_terminal = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with started(*program, *command, "ark:-", **as_in_a_terminal) as process:
        receive(process.stdout, 10)
        process.stdout.close() if status == 141 else process.send_signal(signal.SIGINT)
        (line,) = process.communicate(timeout=PATIENCE)[1].splitlines()
        assert b"Backend: native" in line and process.returncode == status
    assert os.listdir() == before
