"""The torch calls that a job makes, each of which is a launch on a GPU until a graph replays them.

It needs no GPU.

    python benchmarks/launches.py MODEL...

MODEL is a raw chain network. It runs on torch's meta device, which has shapes but no values, with a GPU's
batch sizes. Views and bare allocations are not counted, and copies are. Only a job's last run is counted.
"""

import sys
from collections import Counter
from collections.abc import Callable
from unittest import mock

import numpy as np
import torch
from harness import print_table
from torch.utils._python_dispatch import TorchDispatchMode

import thconv_cli as thconv
from thconv_cli.backends.batching import Batching
from thconv_cli.backends.pytorch import backend

NO_LAUNCH = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        self.counts[name] += not operator.is_view and name not in NO_LAUNCH
        if name == "copy_" and args[1].is_meta:
            return args[0]
        return operator(*args, **kwargs or {})


def counted(job: Callable[[], object], warm_ups: int = 1) -> str:
    for _ in range(warm_ups + 1):
        with Counting() as mode:
            job()
    return f"{mode.counts.total()} ({', '.join(f'{name} {n}' for name, n in mode.counts.most_common(3))})"


def row(model: str) -> list[str]:
    with mock.patch("thconv_cli.backends.pytorch.device.find_gpu", lambda wait: torch.device("meta")):
        network = thconv.read_network(model, 3, use_gpu="yes")
    network.backend.batching = Batching(backend._GPU_BATCH_VALUES, overlaps=False)
    feats = {str(n): np.ones((n, network.input_dim), np.float32) for n in range(254, 350, 3)}
    pieces = dict.fromkeys(range(512), np.ones((24, network.input_dim), np.float32))

    def ivectors(keys: dict) -> dict | None:
        return dict.fromkeys(keys, np.ones(network.ivector_dim)) if network.ivector_dim else None

    with Counting():
        (pool := network.stream_pool()).push(pieces, ivectors(pieces))
    return [
        model,
        *(
            counted(
                lambda looped=looped: list(
                    network.compute_all(feats, ivectors=ivectors(feats), looped=looped)
                )
            )
            for looped in (False, True)
        ),
        counted(lambda: pool.push(pieces), 1 + network.right_context // 24),
    ]


if __name__ == "__main__":
    print_table(
        ("Model", "32 utterances of 3 s", "The same, looped", "512 streams, 240 ms"), map(row, sys.argv[1:])
    )
