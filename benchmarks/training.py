"""A training step of thconv's torch modules: forward, backward and an update, on one thread.

    python benchmarks/training.py [MODEL]

The layer is 3x3 with 64 filters at height 40, beside nn.Conv2d in its faster layout. MODEL, as a module, runs
on the native kernels and on torch's own. A batch is 8 x 64 frames. Each figure is the best of some turns.
"""

import argparse
from collections.abc import Callable
from functools import partial
from unittest import mock

import torch
from harness import best_in_turns, hardware, print_table
from torch import nn

import thconv_cli as thconv

BATCH, FRAMES, HEIGHT, FILTERS = 8, 64, 40, 64
LAYER = f"""num-filters-in={FILTERS} num-filters-out={FILTERS} height-in={HEIGHT} height-out={HEIGHT}
    time-offsets=-1,0,1 height-offsets=-1,0,1"""


def step_of(module: nn.Module, *inputs: torch.Tensor) -> Callable[[], None]:
    optimizer = torch.optim.SGD(module.parameters(), lr=1e-9)

    def step() -> None:
        optimizer.zero_grad()
        inputs[0].grad = None
        module(*inputs).square().mean().backward()
        optimizer.step()

    return step


def conv2d_step(layout: torch.memory_format) -> Callable[[], None]:
    x = torch.randn(BATCH, FILTERS, FRAMES, HEIGHT).contiguous(memory_format=layout)
    return step_of(nn.Conv2d(FILTERS, FILTERS, 3, padding=1).to(memory_format=layout), x.requires_grad_())


def without_kernels(step: Callable[[], None]) -> None:
    with mock.patch("thconv_cli.backends.pytorch.autograd._HAS_KERNELS", False):
        step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", metavar="MODEL")
    args = parser.parse_args()
    torch.set_num_threads(1)
    thconv.keep_freed_arrays()  # so that neither is timed on page faults
    layer = thconv.TimeHeightConv(thconv.ConvolutionModel.from_config(LAYER))
    steps = [step_of(layer, torch.randn(BATCH, FRAMES, HEIGHT * FILTERS, requires_grad=True))]
    ours, *theirs = best_in_turns(
        [*steps, *map(conv2d_step, (torch.channels_last, torch.contiguous_format))], 10, 3
    )
    results = {"TimeHeightConv, against nn.Conv2d": (ours, min(theirs))}
    if args.model:
        network = thconv.read_network(args.model, 3)
        inputs = [torch.randn(BATCH, FRAMES, network.input_dim), torch.randn(BATCH, network.ivector_dim)]
        step = step_of(network.to_torch(), *inputs[: 1 + bool(network.ivector_dim)])
        ours, slow = best_in_turns([step, partial(without_kernels, step)], 5)
        results["The network, against the same on torch's kernels"] = ours, slow
    print(hardware(), "\n")
    rows = [(name, f"{1e3 * a:.1f}", f"{1e3 * b:.1f}", f"{b / a:.2f}") for name, (a, b) in results.items()]
    print_table(("Step", "thconv, ms", "torch, ms", "Ratio"), rows)


if __name__ == "__main__":
    main()
