"""What every op offers, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from ...backends.base import Array, Backend
from .times import SAME_TIME, Window


class Tap(Protocol):
    """An input of an op, at the op's own times."""

    def read(self, times: range) -> Array:
        """The values, as (time, image, column). Where the input has none they are zeros."""

    def present(self, times: range) -> range:
        """Those of `times` at which the input has a value."""


Function: TypeAlias = Callable[[range, Sequence[Tap]], Array]
"""Gives a node's values at some times, as (time, image, column), from a tap for each of its edges."""


@dataclass(frozen=True)
class Site:
    """Where an op will run: its node's time step (0 for a single time), and the size of a typical call."""

    backend: Backend
    time_step: int
    num_times: int
    num_images: int


class Op(ABC):
    """What a node computes. Ops are immutable; their arrays are NumPy's until they are bound."""

    @property
    def window(self) -> Window:
        """What it reads of its first input. Any others are read at the output's own time."""
        return SAME_TIME

    @property
    def multiply_adds(self) -> int:
        """The multiplications by weights that one output frame takes."""
        return 0

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return input_dims[0]

    @abstractmethod
    def bind(self, site: Site) -> Function: ...
