"""A submodule for each component. It holds the component's tensors, and does what Kaldi does in training.

In here, tensors are (time, sequence, column). Random numbers come from torch's generator.
"""

from collections.abc import Callable
from math import floor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...backends.pytorch.array_ops import on_device
from ...backends.pytorch.batch_norm import batch_norm
from ...nnet3.components import Component
from .stored import batch_norm_fields, fields_for
from .updates import respect_learning_rate_factor

_DECAY = 0.8  # of a batch-norm's statistics after each minibatch: nnet3-train's --batchnorm-stats-scale


class Visit(NamedTuple):
    """What a submodule is told when a node calls it."""

    compute: Callable[..., Tensor]  # of the submodule and the inputs: the node's op, which is test mode
    times: range
    needed: Callable[[], np.ndarray | None]  # the places of the frames that Kaldi computes; None for all
    rectify: bool = False  # whether a batch-norm must first do the work of the ReLU before it


class ComponentModule(nn.Module):
    """The network calls it, so hooks see (batch, frames, dim), context included.

    With no component, it only groups those whose names start with its own.
    """

    def __init__(
        self, component: Component | None = None, arrays: dict[str, np.ndarray] | None = None
    ) -> None:
        super().__init__()
        self._component, self._arrays = component, arrays or {}
        self.learning_rate_factor = 1.0
        for name, array in self._arrays.items():
            tensor = torch.tensor(array, dtype=torch.float32)
            if component and component.parameters:
                self.register_parameter(name, nn.Parameter(tensor))
            else:
                self.register_buffer(name, tensor)

    def forward(self, *inputs: Tensor, visit: Visit) -> Tensor:
        return self._compute(visit, *(x.transpose(0, 1) for x in inputs)).transpose(0, 1)

    @property
    def has_hooks(self) -> bool:
        """Whether anything watches its calls: a hook of its own, or one on all modules."""
        kinds = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
        return any(
            getattr(self, f"_{kind}") or getattr(nn.modules.module, f"_global_{kind}") for kind in kinds
        )

    def set_learning_rate_factor(self, factor: float) -> None:
        """Any optimizer's steps on this component are multiplied by it. A factor of 0 freezes it."""
        self.learning_rate_factor = factor
        for parameter in self.parameters(recurse=False):
            parameter.requires_grad_(factor != 0)
        if factor not in (0, 1):
            respect_learning_rate_factor(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.learning_rate_factor not in (0, 1):
            respect_learning_rate_factor(self)

    def changed_fields(self) -> dict[str, Any]:
        """What `Component.with_fields` must change, so that Kaldi computes what this does in eval mode."""
        assert self._component
        return fields_for(self._component, self._arrays, self._current_arrays())

    def _compute(self, visit: Visit, *inputs: Tensor) -> Tensor:
        return visit.compute(self, *inputs)

    def _current_arrays(self) -> dict[str, np.ndarray]:
        tensors = {name: getattr(self, name, None) for name in {*self._arrays, "bias"}}
        return {
            name: t.detach().cpu().float().numpy() for name, t in tensors.items() if isinstance(t, Tensor)
        }


class BatchNorm(ComponentModule):
    """Its statistics are held as what eval mode applies: x * scale + offset.

    `count` is their weight, in rows. As in nnet3-train it starts at 0, so the first minibatch replaces them.
    """

    scale: Tensor
    offset: Tensor

    def __init__(self, component: Component, arrays: dict[str, np.ndarray]) -> None:
        super().__init__(component, arrays)
        self.count = 0.0
        self.is_refreshing = False  # if set, eval mode too gathers statistics, before it applies them
        self._rms, self._epsilon = component["TargetRms"], component["Epsilon"]

    def end_minibatch(self) -> None:
        self.count *= _DECAY if self.training else 1

    def changed_fields(self) -> dict[str, Any]:
        assert self._component
        return batch_norm_fields(self._component, self._arrays, self._current_arrays(), self.count)

    def _compute(self, visit: Visit, *inputs: Tensor) -> Tensor:
        if not (self.training or self.is_refreshing):
            return visit.compute(self, *inputs)
        (x,), places = inputs, visit.needed()
        rows = x.reshape(-1, len(self.scale))
        if places is None and self.training:
            y, mean, variance = batch_norm(rows, self._rms, self._epsilon, visit.rectify)
            self._gather(len(rows), mean, variance)
            return y.view(x.shape)
        counted = rows if places is None else x[on_device(places, x.device)].reshape(-1, len(self.scale))
        variance, mean = torch.var_mean(counted.to(self.scale.dtype), 0, correction=0)
        self._gather(len(counted), mean, variance)
        if not self.training:
            return visit.compute(self, x)
        return ((rows - mean) * (self._rms * (variance + self._epsilon).rsqrt())).view(x.shape)

    @torch.no_grad()
    def _gather(self, count: int, mean: Tensor, variance: Tensor) -> None:
        mean, variance, share = mean.double(), variance.double(), count / (self.count + count)
        if self.count:
            old_mean = -self.offset.double() / self.scale
            old_variance = (self._rms / self.scale.double()).square() - self._epsilon
            variance = old_variance.lerp(variance, share) + share * (1 - share) * (mean - old_mean).square()
            mean = old_mean.lerp(mean, share)
        self.count += count
        self.scale.copy_(self._rms * (variance + self._epsilon).rsqrt())
        self.offset.copy_(-mean * self.scale)


class Dropout(ComponentModule):
    """Zeroes each value, or each frame, with the chance `proportion`. Eval mode multiplies by the mean."""

    def __init__(self, component: Component, _: dict[str, np.ndarray]) -> None:
        super().__init__(component)
        self.proportion = component["DropoutProportion"]
        self._is_continuous = component.get("Continuous", False)
        self._is_per_frame = component.get("DropoutPerFrame", False)

    def changed_fields(self) -> dict[str, Any]:
        return {"DropoutProportion": self.proportion}

    def _compute(self, visit: Visit, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        factor = self._mask(x, visit.times) if self.training else self._mean()
        return x if isinstance(factor, float) and factor == 1 else x * factor

    def _mean(self) -> float:
        return 1.0 if self._is_continuous else 1.0 - self.proportion

    def _mask(self, x: Tensor, times: range) -> Tensor | float:
        return (
            self._drawn(x, *x.shape[:2], 1 if self._is_per_frame else x.shape[2]) if self.proportion else 1.0
        )

    def _drawn(self, like: Tensor, *shape: int) -> Tensor:
        """Zeros and ones or, if continuous, values that are uniform within twice the proportion of 1."""
        uniform = torch.rand(shape, device=like.device)
        mask = 1 + self.proportion * (4 * uniform - 2) if self._is_continuous else uniform >= self.proportion
        return mask.to(like.dtype)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        state.pop(f"{prefix}scale", None)  # Older checkpoints hold the mean, which follows from the model.
        super()._load_from_state_dict(state, prefix, *others)


class DropoutMask(Dropout):
    """Its input is all ones. An LSTM's first two gates are dropped together as seldom as can be."""

    def _mask(self, x: Tensor, times: range) -> Tensor | float:
        mask = super()._mask(x, times)
        if isinstance(mask, Tensor) and x.shape[2] in (2, 3) and not self._is_continuous:
            uniform = torch.rand(x.shape[:2], device=x.device)
            mask[..., 0], mask[..., 1] = uniform >= self.proportion, uniform < 1 - self.proportion
        return mask


class GeneralDropout(Dropout):
    """One mask of mean 1 serves all blocks of a whole sequence, or of a period of its frames.

    For SpecAugment the mask instead zeroes one run of columns, and does not rescale the others.
    """

    def __init__(self, component: Component, arrays: dict[str, np.ndarray]) -> None:
        super().__init__(component, arrays)
        self._block_dim, self._period = component["BlockDim"], component["TimePeriod"]
        self._most_zeroed = component.get("SpecAugmentMaxProportion", 0)
        self._num_regions = component.get("SpecAugmentMaxRegions", 1)

    def _mean(self) -> float:
        return 1.0

    def _mask(self, x: Tensor, times: range) -> Tensor | float:
        if not (self.proportion or self._most_zeroed):
            return 1.0
        periods = (
            np.array(times) // self._period - times[0] // self._period if self._period else np.zeros(1, int)
        )
        shape = int(periods[-1]) + 1, x.shape[1]
        if self._most_zeroed:
            mask = self._bands(shape, x.device).to(x.dtype)
        else:
            mask = self._drawn(x, *shape, self._block_dim) / (self._is_continuous or 1 - self.proportion or 1)
        return mask[on_device(periods, x.device)].tile(x.shape[2] // self._block_dim)

    def _bands(self, shape: tuple[int, int], device: torch.device) -> Tensor:
        """The columns form a ring. Each further region comes from mirroring a random half of that."""
        size = self._block_dim
        columns = torch.arange(size, device=device)

        def below(limit: int) -> Tensor:
            return torch.randint(limit, (*shape, 1), device=device)

        mask = (columns - below(size)) % size >= below(floor(size * self._most_zeroed + 0.5) + 1)
        for _ in range(1, self._num_regions):
            start = below(size)
            along = (columns - start) % size
            mask = mask.gather(
                2, torch.where(along <= size // 2, (start + size // 2 - along) % size, columns)
            )
        return mask


class TimeMask(ComponentModule):
    """SpecAugment's mask over time: runs of kept and of zeroed frames take turns, with random lengths."""

    def __init__(self, component: Component, _: dict[str, np.ndarray]) -> None:
        super().__init__(component)
        self._zeroed, self._longest = component["ZeroedProportion"], component["TimeMaskMaxFrames"]

    def _compute(self, visit: Visit, *inputs: Tensor) -> Tensor:
        (x,), zeroed = inputs, np.float32(self._zeroed)
        if not (self.training and zeroed):
            return x
        frames = torch.arange(len(x), device=x.device).expand(x.shape[1], -1).contiguous()
        starts_kept = torch.rand(x.shape[1], 1, device=x.device) < self._zeroed  # sic
        is_kept = (frames % 2 == 0) == starts_kept  # by run, of which there are no more than frames
        longest = torch.where(is_kept, max(1, int(self._longest * (1 - zeroed) / zeroed)), self._longest)
        ends = (1 + (torch.rand(frames.shape, device=x.device) * longest).long()).cumsum(1)
        return x * is_kept.gather(1, torch.searchsorted(ends, frames, right=True)).T[..., None]


MODULE_TYPES: dict[str, Callable[[Component, dict[str, np.ndarray]], ComponentModule]] = {
    "BatchNormComponent": BatchNorm,
    "DropoutComponent": Dropout,
    "DropoutMaskComponent": DropoutMask,
    "GeneralDropoutComponent": GeneralDropout,
    "SpecAugmentTimeMaskComponent": TimeMask,
}
RANDOM_TYPES = MODULE_TYPES.keys() - {"BatchNormComponent"}
