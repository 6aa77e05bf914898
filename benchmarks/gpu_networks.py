"""Whole networks and pools on a GPU, beside the same sizes on torch's own layers. benchmarks/gpu.py runs it.

All times run from features in ordinary memory to rows in the host's memory. torch's side has other weights,
and cuDNN's LSTM, which lacks Kaldi's peepholes. It takes utterances sorted by length, 64 at a time, and
copies its results to pinned memory. For a pool it pads the pieces to one length and gives each its context
again; it carries no state over, so it does less than a server would.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from callers import ragged_ticks
from cnn_tdnn import mini_cnn_tdnn, random_tdnn_lstm
from harness import best_in_turns
from suite import relative_error
from torch import Tensor, nn
from torch.nn.functional import pad
from training_peer import Peer

import thconv_cli as thconv
from thconv_cli.backends.pytorch.backend import TorchBackend

FRAMES_A_SECOND, SUBSAMPLING, PIECE, BATCH = 100, 3, 24, 64


class LstmPeer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tdnns = nn.ModuleList([nn.Conv1d(140, 1024, 3), nn.Conv1d(256, 1024, 3)])
        self.lstms = nn.ModuleList(nn.LSTM(1024, 1024, proj_size=256, batch_first=True) for _ in range(2))
        self.norm, self.last = nn.BatchNorm1d(1024, affine=False), nn.Linear(256, 3000)

    def forward(self, feats: Tensor, ivectors: Tensor) -> Tensor:
        x = pad(feats, (0, 0, 6, 6), "replicate")[:, ::SUBSAMPLING]
        x = torch.cat([x, ivectors[:, None].expand(-1, x.shape[1], -1)], 2)
        for tdnn, lstm in zip(self.tdnns, self.lstms, strict=True):
            x = lstm(self.norm(tdnn(x.transpose(1, 2)).relu_()).transpose(1, 2))[0]
        return self.last(x).log_softmax(-1)


def on_torch(peer: nn.Module, backend: TorchBackend, batches: list[list[np.ndarray]]) -> None:
    with backend.running(), torch.inference_mode():
        for batch in batches:
            feats = nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, batch)), batch_first=True)
            rows = peer(feats.to(backend.device), torch.ones(len(batch), 100, device=backend.device))
            torch.empty(rows.shape, pin_memory=rows.is_cuda).copy_(rows)


def jobs(
    network: thconv.Network, peer: nn.Module, minutes: float, lines: list[int]
) -> Iterator[tuple[str, int, Callable[[], object], Callable[[], object]]]:
    """Each with its name and its number of frames: thconv's call, and torch's."""
    rng, ivector = np.random.default_rng(0), np.ones(100, np.float32)
    lengths = rng.integers(2 * FRAMES_A_SECOND, 12 * FRAMES_A_SECOND, max(1, round(minutes * 60 / 7)))
    feats = {str(n): rng.standard_normal((length, 40), np.float32) for n, length in enumerate(lengths)}
    ivectors, by_length = dict.fromkeys(feats, ivector), sorted(feats.values(), key=len)

    def theirs(batches: list[list[np.ndarray]]) -> Callable[[], None]:
        return lambda: on_torch(peer, network.backend, batches)

    def table(looped: bool) -> Callable[[], object]:
        size = None if looped else 1 << 20  # the utterance whole, as torch takes it
        return lambda: all(
            network.compute_all(feats, ivectors=ivectors, looped=looped, frames_per_chunk=size)
        )

    batched = theirs([by_length[first : first + BATCH] for first in range(0, len(feats), BATCH)])
    yield "A table", lengths.sum(), table(False), batched
    yield "A table, looped", lengths.sum(), table(True), batched
    few = list(feats.values())[:20]
    yield (
        "An utterance a call",
        sum(map(len, few)),
        lambda: all(network.compute(x, ivector).size for x in few),
        theirs([[x] for x in few]),
    )
    for count in lines:
        ticks = list(ragged_ticks(count, 6 if minutes > 1 else 1))

        def serve(ticks: list = ticks) -> None:
            pool = network.stream_pool()
            for sizes, endings in ticks:
                new = dict.fromkeys((key for key in sizes if key not in pool), ivector)
                pool.push({key: few[0][:size] for key, size in sizes.items()}, new, endings)

        frames = sum(sum(sizes.values()) for sizes, _ in ticks)
        yield (
            f"{count} ragged lines",
            frames,
            serve,
            theirs([[few[0][:n] for n in sizes.values()] for sizes, _ in ticks]),
        )


def network_rows(backend: TorchBackend, minutes: float, tolerance: float) -> Iterator[list[str]]:
    for nnet, peer in ((mini_cnn_tdnn(), Peer()), (random_tdnn_lstm(), LstmPeer())):
        network, on_cpu = thconv.Network(nnet, backend, SUBSAMPLING), thconv.read_network(nnet, SUBSAMPLING)
        inputs = np.random.default_rng(0).standard_normal((300, 40), np.float32), np.ones(100)
        if not (error := relative_error(network.compute(*inputs), on_cpu.compute(*inputs))) <= tolerance:
            raise SystemExit(f"{nnet.name} differs from the CPU's result by {error:.0e}")
        lines = [24, 512] if backend.device.type == "cuda" else [2]
        for name, frames, *calls in jobs(network, peer.eval().to(backend.device), minutes, lines):
            seconds = best_in_turns(calls, 4 if backend.device.type == "cuda" else 1)
            speeds = (f"{frames / FRAMES_A_SECOND / taken:.0f}" for taken in seconds)
            yield [f"{nnet.name} ({error:.0e})", name, *speeds, f"{seconds[1] / seconds[0]:.2f}"]
