"""What Kaldi does to weights beside following their gradient."""

from collections.abc import Iterator
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

_with_factors: WeakSet[nn.Module] = WeakSet()
_before_step: WeakKeyDictionary[Optimizer, list[tuple[Tensor, Tensor, float]]] = WeakKeyDictionary()


def respect_learning_rate_factor(module: nn.Module) -> None:
    """Make any optimizer's steps on the module's own parameters `module.learning_rate_factor` times as long.

    Scaling the gradient would not do: it would be wrong for other uses, and Adam would undo it.
    """
    _watch_optimizers()
    _with_factors.add(module)


@cache
def _watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_remember)
    register_optimizer_step_post_hook(_rescale)


def _remember(optimizer: Optimizer, *_: Any) -> None:
    if factors := dict(_factors()):
        stepped = (p for group in optimizer.param_groups for p in group["params"] if p.requires_grad)
        _before_step[optimizer] = [(p, p.detach().clone(), factors[p]) for p in stepped if p in factors]


def _factors() -> Iterator[tuple[Tensor, Any]]:
    """A factor of 0 acts by freezing, which the user may undo."""
    for module in list(_with_factors):
        if module.learning_rate_factor not in (0, 1):
            yield from ((parameter, module.learning_rate_factor) for parameter in module.parameters(False))


@torch.no_grad()
def _rescale(optimizer: Optimizer, *_: Any) -> None:
    for parameter, before, factor in _before_step.pop(optimizer, ()):
        parameter.copy_(before.lerp_(parameter, factor))


@torch.no_grad()
def step_towards_orthonormal(weight: Tensor, scale: float) -> None:
    """One step of Povey et al. (2018) towards W W' = scale^2 I, with W transposed if it is tall.

    A negative scale floats: it is the one for which the step leaves the size of W as it is.
    """
    w = weight.T if len(weight) > weight.shape[1] else weight
    p = w @ w.T
    trace, squared_scale, speed = p.trace(), weight.new_tensor(scale**2), weight.new_tensor(1 / 8)
    if scale < 0:
        squared_scale = p.square().sum() / trace
        spread = len(p) * squared_scale / trace  # 1 if it is orthonormal; far from that, go more slowly
        speed = speed / (1 + (spread > 1.02)) / (1 + (spread > 1.1))
    p.diagonal().sub_(squared_scale)
    w -= torch.where(trace > 0, 4 * speed / squared_scale * (p @ w), 0)
