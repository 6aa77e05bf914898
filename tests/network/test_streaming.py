"""What a stream promises beyond its values: latency, work, memory and independence."""

import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from thconv_cli import ThconvError, read_network
from thconv_cli.formats.tables.reading import archive_entries
from thconv_cli.formats.tokens import Reader

from .helpers import assert_close, entries, save, small_output
from .twin import RandomNetwork


def random_network(folder, seed, step, local=None, **options):
    twin = RandomNetwork(seed, local, cycles=(-1,) * (seed % 2))
    (folder / "random.raw").write_text(twin.text)
    return read_network(folder / "random.raw", step, **options), np.ones(
        twin.ivector_dim
    ) if twin.ivector_dim else None


@pytest.mark.parametrize("seed", range(20))
def test_a_row_comes_as_soon_as_its_context(tmp_path, seed):
    step = 1 + seed % 3
    network, ivector = random_network(tmp_path, seed, step, local=True)
    stream, count = network.stream(ivector), 0
    for last in range(60):
        count += len(stream.push(np.ones((1, network.input_dim))))
        on_time = len(range(0, last - network.right_context + 1, step))
        assert count == on_time if network.schedule.modulus == 1 else count >= on_time


@pytest.mark.parametrize("seed", range(20))
def test_nothing_is_computed_twice(tmp_path, seed):
    network, ivector = random_network(tmp_path, seed, 1 + seed % 3)

    def frames_computed(*sizes):
        with mock.patch.object(network._stepper, "_step", wraps=network._stepper._step) as passes:
            stream = network.stream(ivector)
            for size in sizes:
                stream.push(np.ones((size, network.input_dim)))
            stream.finish()
        return sum(
            call.args[0].bounds[2, 0] - call.args[0].bounds[0, 0] for call in passes.call_args_list
        ).tolist()

    assert frames_computed(1, 1, 5, 2, 30, 1, 41) == frames_computed(81) and frames_computed(81)[-1] == -(
        -81 // (1 + seed % 3)
    )


@pytest.mark.parametrize("seed", range(8))
def test_memory_is_constant(tmp_path, seed):
    network, ivector = random_network(tmp_path, seed, 3)
    stream, frames = network.stream(ivector), np.ones((400, network.input_dim), np.float32)

    def held_after(pushes):
        for _ in range(pushes):
            stream.push(frames)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early = held_after(3)
        growth = held_after(15) - early
    finally:
        tracemalloc.stop()
    assert growth < 4 * frames.nbytes


def test_one_network_serves_many_streams(small, rng):
    network = read_network("final.raw")

    def run(ivector):
        stream = network.stream([ivector])
        rows = [stream.push(piece) for piece in np.array_split(small["a"], 9)]
        return np.concatenate([*rows, stream.finish()])

    with ThreadPoolExecutor(4) as pool:
        for ivector, rows in enumerate(pool.map(run, range(12))):
            assert_close(rows, small_output(small["a"], ivector), 1e-6)


def test_the_caller_may_reuse_its_buffers(small):
    ivector, buffer = np.array([10], np.float32), np.empty((1, 2), np.float32)
    stream, rows = read_network("final.raw").stream(ivector), []
    for frame in small["a"]:
        buffer[:] = frame
        rows.append(stream.push(buffer))
        buffer[:] = ivector[:] = np.nan
    assert_close(np.concatenate([*rows, stream.finish()]), small_output(small["a"], 10), 1e-6)


def test_empty_and_finished_streams(small):
    network = read_network("final.raw")
    stream = network.stream([0])
    assert stream.push([]).shape == stream.finish().shape == network.compute([], [0]).shape == (0, 1)
    with pytest.raises(ThconvError, match="has finished"):
        stream.push(small["a"])


def test_a_bad_piece_leaves_the_stream_usable(small):
    stream = read_network("final.raw").stream([0])
    with pytest.raises(ThconvError, match="3 columns, but the model takes 2"):
        stream.push(np.ones((4, 3)))
    assert_close(
        np.concatenate([stream.push(small["b"]), stream.finish()]), small_output(small["b"], 0), 1e-6
    )


def test_command_joins_to_the_whole(thconv, small):
    a, b = small.values()
    save("pieces", [("a", a[:1]), ("a", a[:0]), ("a", a[1:8]), ("a", a[8:]), ("b", b)])
    thconv("compute", "--streaming", "--ivectors=ark:ivectors", "final.raw", "ark:pieces", "ark:out")
    assert [(key, len(rows)) for key, rows in entries("out")] == [
        ("a", 6),
        ("a", 12),
        ("a", 2),
        ("b", 5),
        ("b", 2),
    ]
    rows = np.concatenate([rows for _, rows in entries("out")])
    assert_close(rows, np.concatenate([small_output(a, 10), small_output(b, -10)]), 1e-6)


def test_command_answers_before_its_input_ends(program, small):
    command = [*program, "compute", "--streaming", "--ivectors=ark:ivectors", "final.raw", "ark:-", "ark:-"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
        ThreadPoolExecutor() as pool,
    ):
        answers = archive_entries(Reader(process.stdout, "stdout", detect=False), "matrix")
        try:
            for text, num_rows in ((b"a [\n 1 2\n 3 4\n 5 6 ]\n", 1), (b"b [ ]\n", 2)):
                process.stdin.write(text)
                process.stdin.flush()
                key, rows = pool.submit(next, answers).result(timeout=60)
                assert (key, len(rows)) == ("a", num_rows)
        finally:
            process.stdin.close()
    assert process.returncode == 0


@pytest.mark.parametrize(
    "option", ["--frames-per-chunk=50", "--extra-left-context=2", "--online-ivectors=ark:feats"]
)
def test_command_refuses_chunk_options(thconv, small, option):
    result = thconv("compute", "--streaming", option, "final.raw", "ark:feats", "ark:out", status=1)
    assert f"cannot use {option.partition('=')[0]}" in result.error
