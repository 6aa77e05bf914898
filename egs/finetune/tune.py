#!/usr/bin/env python3
"""tune.py RSPECIFIER DIR: from DIR/start.raw to tuned.raw, feats.ark and the module's output, module.ark."""

import sys

import torch

import thconv_cli as thconv

SUBSAMPLING, BANDS, EPOCHS = 3, 8, 20


def loss_of(module: torch.nn.Module, feats: torch.Tensor) -> torch.Tensor:
    bands = feats[::SUBSAMPLING].unflatten(1, (BANDS, -1)).mean(2)
    return torch.nn.functional.nll_loss(module(feats), bands.argmax(1))


def main(rspecifier: str, folder: str) -> None:
    module = thconv.read_network(f"{folder}/start.raw", SUBSAMPLING).to_torch()
    normalized = {key: (x - x.mean(0)) / x.std(0) for key, x in thconv.read_table(rspecifier)}
    thconv.write_table(f"ark:{folder}/feats.ark", normalized)
    table = {key: torch.tensor(feats) for key, feats in normalized.items()}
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

    module.write_model(f"{folder}/tuned.raw")
    outputs = {key: module(feats).detach().numpy() for key, feats in table.items()}
    thconv.write_table(f"ark:{folder}/module.ark", outputs)


if __name__ == "__main__":
    main(*sys.argv[1:])
