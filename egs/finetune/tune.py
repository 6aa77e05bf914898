#!/usr/bin/env python3
"""tune.py MODEL RSPECIFIER MODEL-OUT WSPECIFIER: the last utterance is held out."""

import sys

import torch

import thconv_cli as thconv

SUBSAMPLING, BANDS, EPOCHS = 3, 8, 60


def loss_of(module: torch.nn.Module, feats: torch.Tensor) -> torch.Tensor:
    bands = feats[::SUBSAMPLING].unflatten(1, (BANDS, -1)).mean(2)
    return torch.nn.functional.nll_loss(module(feats), bands.argmax(1))


def main(model: str, rspecifier: str, model_out: str, wspecifier: str) -> None:
    module = thconv.read_network(model, SUBSAMPLING).to_torch()
    table = {key: torch.tensor(feats) for key, feats in thconv.read_table(rspecifier)}
    *training, held_out = table.values()
    optimizer = torch.optim.Adam(module.parameters(), lr=1e-3)

    before = loss_of(module, held_out).item()
    for feats in training * EPOCHS:
        optimizer.zero_grad()
        loss_of(module, feats).backward()
        optimizer.step()
    after = loss_of(module, held_out).item()
    print(f"   the held-out loss went from {before:.2f} to {after:.2f}")
    if not after < before:
        sys.exit("The loss did not fall")

    module.write_model(model_out)
    thconv.write_table(wspecifier, {key: module(feats).detach().numpy() for key, feats in table.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
