"""Training on one thread: a step of thconv's torch modules beside torch's own layers, and `thconv backward`.

    python benchmarks/training.py

A step is the forward pass, the backward pass and an update. The network is mini_librispeech's CNN-TDNN in
train mode, beside training_peer.py; its recipe takes 64 or 128 chunks of about 150 frames. The layer is 3x3
with 64 filters at height 40, beside nn.Conv2d in its faster layout. Each time is the best of some turns.
Peak memory is that of a whole process which takes two steps.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from cnn_tdnn import mini_cnn_tdnn
from harness import best_in_turns, hardware, print_table
from torch import nn
from training_peer import Peer

import thconv_cli as thconv

BATCHES, CHUNK_FRAMES = (64, 16), 150
HEIGHT, FILTERS = 40, 64
LAYER = f"""num-filters-in={FILTERS} num-filters-out={FILTERS} height-in={HEIGHT} height-out={HEIGHT}
    time-offsets=-1,0,1 height-offsets=-1,0,1"""
UTTERANCES, UTTERANCE_FRAMES = 30, 1000
SIDES = "thconv", "torch"


def step_of(module: nn.Module, *inputs: torch.Tensor) -> Callable[[], None]:
    optimizer = torch.optim.SGD(module.parameters(), lr=1e-9)

    def step() -> None:
        optimizer.zero_grad()
        inputs[0].grad = None
        module(*inputs).square().mean().backward()
        optimizer.step()

    return step


def network_step(side: str, batch: int) -> Callable[[], None]:
    module = thconv.read_network(mini_cnn_tdnn(), 3).to_torch() if side == "thconv" else Peer()
    return step_of(module.train(), torch.randn(batch, CHUNK_FRAMES, 40), torch.randn(batch, 100))


def layer_seconds() -> list[float]:
    def conv2d_step(layout: torch.memory_format) -> Callable[[], None]:
        x = torch.randn(8, FILTERS, 64, HEIGHT).contiguous(memory_format=layout)
        return step_of(nn.Conv2d(FILTERS, FILTERS, 3, padding=1).to(memory_format=layout), x.requires_grad_())

    layer = thconv.TimeHeightConv(thconv.ConvolutionModel.from_config(LAYER))
    step = step_of(layer, torch.randn(8, 64, HEIGHT * FILTERS, requires_grad=True))
    ours, *theirs = best_in_turns(
        [step, *map(conv2d_step, (torch.channels_last, torch.contiguous_format))], 5, 3
    )
    return [ours, min(theirs)]


def peak_megabytes(side: str, batch: int) -> str:
    return subprocess.check_output([sys.executable, __file__, "--peak", side, str(batch)], text=True).strip()


def print_peak(side: str, batch: int) -> None:
    step = network_step(side, batch)
    step()
    step()
    with open("/proc/self/status", encoding="ascii") as status:  # getrusage would count the parent's peak
        print(next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 // 10**6)


def command_seconds() -> dict[str, float]:
    """Of whole processes, which for `backward` includes importing torch."""
    rng, keys = np.random.default_rng(0), [f"utt{number:02}" for number in range(UTTERANCES)]
    shapes = {"feats": (UTTERANCE_FRAMES, 40), "ivectors": 100, "derivs": (-(-UTTERANCE_FRAMES // 3), 2336)}
    commands = {
        "compute": "model ark:feats ark:/dev/null",
        "backward --input-deriv=ark:/dev/null": "model ark:feats ark:derivs",
        "backward --input-deriv=ark:/dev/null --params-deriv=/dev/null": "model ark:feats ark:derivs",
    }
    with tempfile.TemporaryDirectory() as folder:
        thconv.write_object(mini_cnn_tdnn(), os.path.join(folder, "model"))
        for name, shape in shapes.items():
            thconv.write_table(
                f"ark:{folder}/{name}", ((key, rng.standard_normal(shape, np.float32)) for key in keys)
            )

        def run(command: str) -> None:
            words = (
                f"{command} --frame-subsampling-factor=3 --ivectors=ark:ivectors {commands[command]}".split()
            )
            subprocess.run(
                [sys.executable, "-m", "thconv_cli", *words], cwd=folder, check=True, capture_output=True
            )

        return dict(
            zip(commands, best_in_turns([partial(run, command) for command in commands], 2), strict=True)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peak", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    torch.set_num_threads(1)
    thconv.keep_freed_arrays()  # so that neither side is timed on page faults that it could avoid
    if args.peak:
        print_peak(args.peak[0], int(args.peak[1]))
        return
    print(hardware(), "\n")
    results = {"TimeHeightConv, 8 x 64 frames": (layer_seconds(), ["", ""])}
    for batch in BATCHES:
        seconds = best_in_turns([network_step(side, batch) for side in SIDES], 3)
        results[f"The network, {batch} x {CHUNK_FRAMES} frames"] = (
            seconds,
            [peak_megabytes(side, batch) for side in SIDES],
        )
    print_table(
        ("Step", "thconv, ms", "torch, ms", "Ratio", "thconv, MB", "torch, MB"),
        (
            (name, f"{1e3 * a:.1f}", f"{1e3 * b:.1f}", f"{b / a:.2f}", *peaks)
            for name, ((a, b), peaks) in results.items()
        ),
    )
    times = command_seconds()
    print_table(
        (f"Command, on {UTTERANCES * UTTERANCE_FRAMES // 100} s of speech", "Seconds", "Times compute"),
        ((f"`{name}`", f"{value:.2f}", f"{value / times['compute']:.1f}") for name, value in times.items()),
    )


if __name__ == "__main__":
    main()
