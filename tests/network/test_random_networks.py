"""Random graphs under random options, against their definition and against real Kaldi."""

import os
import re
import subprocess
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thconv_cli import ThconvError, read_network
from thconv_cli.network.ivectors import OnlineIvectors
from thconv_cli.network.job.job import Job, run_as_streams
from thconv_cli.network.live.stepper import Stepper
from thconv_cli.network.offline.chunks import ChunkOptions
from thconv_cli.network.offline.runner import run_side_by_side

from .helpers import assert_close, assert_same_table, save
from .twin import RandomNetwork

SEEDS = st.integers(0, 10**6)
PERIOD = 7


@dataclass
class Case:
    """A network, an utterance and nnet3-compute's options."""

    twin: RandomNetwork
    feats: np.ndarray
    ivectors: np.ndarray  # a row for every PERIOD frames
    online: bool
    step: int
    options: ChunkOptions

    @classmethod
    def random(cls, seed, folder):
        twin = RandomNetwork(seed, cycles=[(), (), (-1,), (-1, 1)][seed % 4])
        (folder / "final.raw").write_text(twin.text)
        pick, num_frames = twin.pick, twin.pick(1, 2, 3, 7, 20, 41, 64)
        return cls(
            twin,
            feats=twin.random.standard_normal((num_frames, twin.input_dim), np.float32),
            ivectors=twin.random.standard_normal((num_frames // PERIOD + 1, twin.ivector_dim), np.float32),
            online=twin.ivector_dim > 0 and twin.chance(0.4),
            step=pick(1, 1, 2, 3, 3, 4, 10),
            options=ChunkOptions(
                pick(1, 5, 12, 50),
                pick(0, 0, 2, 40),
                pick(0, 0, 3, 40),
                pick(-1, -1, 0, 5),
                pick(-1, -1, 0, 4),
            ),
        )

    @property
    def ivector(self):
        return self.ivectors[0] if self.twin.ivector_dim else None

    def expected(self):
        def ivector_at(t):
            return self.ivectors[t // PERIOD] if self.online else self.ivector

        chunk, *extra = vars(self.options).values()
        return self.twin.compute(self.feats, ivector_at, self.step, chunk, extra[:2], extra[2:])


@settings(max_examples=120)
@given(seed=SEEDS, backend=st.sampled_from(["native", "numpy"]), block_frames=st.sampled_from([5, 30, 1000]))
def test_chunks_match_the_definition(workdir, seed, backend, block_frames):
    case = Case.random(seed, workdir)
    network = read_network("final.raw", case.step, backend=backend)
    assert (network.left_context, network.right_context) == case.twin.context()
    ivectors = OnlineIvectors(case.ivectors, PERIOD) if case.online else case.ivector
    expected = case.expected()
    job = Job(network, case.options)
    batch = [job.checked(case.feats, ivectors)]
    for graph in (network.optimised, network.graph):
        schedule = network.schedule_of(graph, case.step)
        program, steps = (
            replace(one, extent=one.extent._replace(block_frames=block_frames))
            for one in (network.bind(graph, schedule), network.step_program(graph, schedule))
        )
        for run in (
            partial(run_side_by_side, program),
            partial(run_as_streams, Stepper(steps, job.backend)),
        ):
            job._run = run
            if expected is None:
                with pytest.raises(ThconvError, match="cannot compute its output"):
                    job.compute(batch)
            else:
                assert_close(job.compute(batch)[0], expected, 1e-4)


@settings(max_examples=120)
@given(seed=SEEDS, cuts=st.lists(st.integers(0, 64), max_size=12) | st.just(range(64)))
def test_any_cutting_streams_to_the_offline_result(workdir, seed, cuts):
    case = Case.random(seed, workdir)
    expected = case.twin.compute(case.feats, lambda t: case.ivector, case.step)
    network = read_network("final.raw", case.step)
    stream = network.stream(case.ivector)
    rows = [stream.push(piece) for piece in np.split(case.feats, sorted(cuts))]
    if expected is None:
        with pytest.raises(ThconvError, match="cannot compute its output"):
            stream.finish()
    else:
        assert_close(np.concatenate([*rows, stream.finish()]), expected, 1e-4)
        assert_close(network.compute(case.feats, case.ivector), expected, 1e-4)


@pytest.mark.parametrize("seed", range(int(os.environ.get("THCONV_SEEDS", 60))))
def test_command_matches_kaldi(kaldi, thconv, workdir, seed):
    case = Case.random(seed, workdir)
    args = [f"--{name.replace('_', '-')}={value}" for name, value in vars(case.options).items()]
    args.append(f"--frame-subsampling-factor={case.step}")
    if case.online:
        args += [f"--online-ivectors={save('iv', {'a': case.ivectors})}", f"--online-ivector-period={PERIOD}"]
    elif case.ivector is not None:
        args.append(f"--ivectors={save('iv', {'a': case.ivector})}")
    kaldi("nnet3-copy", "final.raw", "binary.raw")
    args += ["binary.raw", save("feats", {"a": case.feats})]

    info = kaldi("nnet3-info", "final.raw").decode()
    network = read_network("final.raw")
    facts = network.left_context, network.right_context, network.nnet.num_parameters, network.schedule.modulus
    is_exact = not case.twin.cycles  # nnet3-info, unlike nnet3-compute, counts dead nodes in the modulus
    assert (
        facts[: 4 if is_exact else 3]
        == tuple(map(int, re.findall(r"^[\w-]+: (\d+)$", info, re.MULTILINE)))[: 4 if is_exact else 3]
    )
    done = subprocess.run(["nnet3-compute", *args, "ark:theirs"], capture_output=True)
    if b"Not all outputs were computable" in done.stderr:
        assert "cannot compute its output" in thconv("compute", *args, "ark:ours", status=1).error
    else:
        assert done.returncode == 0, done.stderr[-600:]
        thconv("compute", *args, "ark:ours")
        assert_same_table("ours", "theirs")
