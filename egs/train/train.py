#!/usr/bin/env python3
"""train.py MODEL-IN DATA-DIR MODEL-OUT: trains on DATA-DIR's feats.scp and labels.ark.

It also writes the module's own output for those features to MODEL-OUT.ark.
"""

import sys

import torch
from torch.utils.data import DataLoader, Dataset

import thconv_cli as thconv

SUBSAMPLING, BATCH, STEPS = 3, 16, 120


class Utterances(Dataset):
    """Features and labels, read from their tables when they are asked for. All are of one length."""

    def __init__(self, folder: str) -> None:
        self.feats = thconv.open_lookup(f"scp:{folder}/feats.scp")
        self.labels = thconv.open_lookup(f"ark:{folder}/labels.ark", kind="integers")
        self.keys = list(self.feats)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        key = self.keys[index]
        return torch.tensor(self.feats[key]), torch.tensor(self.labels[key][::SUBSAMPLING]).long()


def main(model_in: str, folder: str, model_out: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # a network this small gains nothing from more
    data = Utterances(folder)
    loader = DataLoader(data, BATCH, shuffle=True, num_workers=1, persistent_workers=True)
    module = thconv.read_network(model_in, SUBSAMPLING).to_torch()
    from_scratch = all(parameter.requires_grad for parameter in module.parameters())
    module.train(from_scratch)  # in eval mode, a frozen network keeps its batch-norm statistics too
    optimizer = torch.optim.Adam(module.parameters(), lr=5e-3)

    losses = []
    for _ in range(STEPS // len(loader)):
        for feats, labels in loader:
            loss = torch.nn.functional.nll_loss(module(feats).transpose(1, 2), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            module.constrain_orthonormal()
            losses.append(loss.item())
    trained = sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)
    print(f"   training {trained:,} parameters took the loss from {losses[0]:.2f} to {losses[-1]:.2f}")

    if from_scratch:
        module.refresh_batch_norm(feats for feats, _ in loader)
    module.eval().write_model(model_out)
    outputs = ((key, module(torch.tensor(data.feats[key])).detach().numpy()) for key in data.keys)
    thconv.write_table(f"ark:{model_out}.ark", outputs)


if __name__ == "__main__":
    main(*sys.argv[1:])
