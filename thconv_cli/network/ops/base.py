"""What every op offers, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from ...backends.array_ops import Array
from ...backends.base import Backend
from ...backends.kernel import Kernel
from ...records import Record, Value
from .times import SAME_TIME, Edge, Window
from .timing import PLAIN, Timing


class Tap(Protocol):
    """An input of an op, at the op's own times."""

    def read(self, times: range) -> Array:
        """The values, as (time, image, column). Where the input has none they are zeros."""

    def present(self, times: range) -> range:
        """Those of `times` at which the input has a value."""


Function: TypeAlias = Callable[[range, Sequence[Tap]], Array]
"""Gives a node's values at some times, as (time, image, column), from a tap for each of its edges.

Values that are the same for all images may be given for one.
"""


class Site(Value):
    """Where an op will run.

    A bound op keeps the backend at most, so that it does not keep the raw weights.
    """

    backend: Backend
    time_step: int  # of its node; 0 for a single time
    kernel: Callable[..., Kernel]  # of a convolution, its time step and `loop_width`
    loop_width: int = 0  # in a recurrence, the frames that one turn takes


class Op(Value, ABC):
    """What a node computes. Ops are immutable; their arrays are NumPy's until they are bound."""

    @property
    def window(self) -> Window:
        """What it reads of its first input. Any others are read at the output's own time."""
        return SAME_TIME

    @property
    def timing(self) -> Timing:
        return PLAIN

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """What it has from its component, by torch's names."""
        return {}

    @property
    def multiply_adds(self) -> int:
        """The multiplications by weights that one output frame takes."""
        return 0

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return input_dims[0]

    @abstractmethod
    def bind(self, site: Site) -> Function: ...


class Node(Record):
    name: str  # Kaldi's name for the node; a part of a descriptor or of a component adds a /number
    op: Op | None  # None for an input
    edges: tuple[Edge, ...]
    dim: int
    component: str = ""  # the Kaldi component that it came from, if any
    fused: tuple[str, ...] = ()  # the nodes that the optimiser has merged into it, in order


Graph: TypeAlias = dict[str, Node]
"""Nodes by name. Each comes after its sources, except where a cycle closes."""
