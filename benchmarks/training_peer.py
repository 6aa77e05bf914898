"""mini_librispeech's CNN-TDNN on torch's own layers, written for speed. It computes no frame more than we do.

The convolutions are channels-last, the TDNN layers work on (batch, frames, dim) at every third frame, and
each ReLU is in place. It leaves out SpecAugment, which our side pays for.
"""

import torch
from cnn_tdnn import MINI_CONVOLUTIONS
from torch import Tensor, nn
from torch.nn.functional import pad

CONTEXT, DIM, BOTTLENECK, PREFINAL = 30, 768, 96, 192


class RowNorm(nn.BatchNorm1d):
    def __init__(self, dim: int) -> None:
        super().__init__(dim, eps=1e-3, affine=False)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, 1)).view(x.shape)


class TwoFrames(nn.Conv2d):
    """A TDNN layer with two offsets. As a channels-last convolution it copies nothing."""

    def __init__(self, dim_in: int, dim_out: int, bias: bool) -> None:
        super().__init__(dim_in, dim_out, (2, 1), bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[:, :, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, :, 0]


class Factorized(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            TwoFrames(DIM, BOTTLENECK, False), TwoFrames(BOTTLENECK, DIM, True), nn.ReLU(), RowNorm(DIM)
        )

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).add(x[:, 1:-1], alpha=0.66)


class Peer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.idct = nn.Sequential(nn.Linear(40, 40).requires_grad_(False), RowNorm(40))
        self.ivector = nn.Sequential(nn.Linear(100, 200, bias=False), RowNorm(200))
        self.cnn, filters_in, height_in = nn.Sequential(), 6, 40
        for filters, height in MINI_CONVOLUTIONS:
            stride = 3 if (filters, height) == MINI_CONVOLUTIONS[-1] else 1, height_in // height
            self.cnn.append(nn.Conv2d(filters_in, filters, 3, stride, padding=(0, 1)))
            self.cnn.extend([nn.ReLU(inplace=True), nn.BatchNorm2d(filters, eps=1e-3, affine=False)])
            filters_in, height_in = filters, height

        def widened(dim_in: int) -> list[nn.Module]:
            return [
                nn.Linear(dim_in, PREFINAL, bias=False),
                nn.Linear(PREFINAL, DIM),
                nn.ReLU(),
                RowNorm(DIM),
            ]

        self.tdnn = nn.Sequential(*widened(640), *(Factorized() for _ in range(8)), *widened(DIM))
        self.tdnn.extend([nn.Linear(DIM, PREFINAL, bias=False), RowNorm(PREFINAL), nn.Linear(PREFINAL, 2336)])
        self.to(memory_format=torch.channels_last)

    def forward(self, feats: Tensor, ivectors: Tensor) -> Tensor:
        x = self.idct(pad(feats, (0, 0, CONTEXT, CONTEXT - (feats.shape[1] - 1) % 3), "replicate"))
        maps = 0.025 * self.ivector(ivectors[:, None]).unflatten(2, (40, 5)).expand(-1, x.shape[1], -1, -1)
        x = self.cnn(torch.cat([x[..., None], maps], 3).permute(0, 3, 1, 2))
        return self.tdnn(x.permute(0, 2, 3, 1).flatten(2))
