"""Ops, other than convolution, that read their input at other times than their output's."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from math import gcd
from operator import add

import numpy as np

from ...backends.array_ops import Array, ArrayOps
from .base import Function, Op, Site, Tap
from .frame_ops import from_blocks, in_blocks
from .times import Window
from .timing import PLAIN, Timing


class TimeOp(Op):
    def bind(self, site: Site) -> Function:
        backend = site.backend
        return lambda times, inputs: self.apply(backend, times, inputs[0])

    @abstractmethod
    def apply(self, backend: ArrayOps, times: range, tap: Tap) -> Array: ...


class AtTimeZero(TimeOp):
    """ReplaceIndex of t. Its node is constant, so one frame is all that it is ever asked for."""

    @property
    def window(self) -> Window:
        return Window(period=0)

    def apply(self, backend: ArrayOps, times: range, tap: Tap) -> Array:
        return tap.read(range(1))


class Ones(Op):
    """Columns of 1, where its inputs are computable; it reads none of their values."""

    dim: int = 1
    rule: Timing = PLAIN

    @property
    def timing(self) -> Timing:
        return self.rule

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.dim

    def bind(self, site: Site) -> Function:
        backend = site.backend
        return lambda times, inputs: backend.zeros((len(times), 1, self.dim)) + 1


class Phase(Op):
    """A 1 in column t mod `period`, and zeros."""

    period: int

    @property
    def timing(self) -> Timing:
        return Timing(self.period)

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.period

    def bind(self, site: Site) -> Function:
        backend, columns = site.backend, np.arange(self.period)
        return lambda times, inputs: backend.mask(np.array(times)[:, None, None] % self.period == columns)


class Round(TimeOp):
    """The input at t rounded down to a multiple of `period`."""

    period: int

    @property
    def window(self) -> Window:
        return Window(period=self.period)

    def apply(self, backend: ArrayOps, times: range, tap: Tap) -> Array:
        first = times[0] - times[0] % self.period
        if times.step % self.period == 0:
            return tap.read(range(first, times[-1] + 1, times.step))
        frames = tap.read(range(first, times[-1] + 1, self.period))
        return backend.take(frames, (np.array(times) - first) // self.period, 0)


class Pool(TimeOp):
    """The sum of those input frames at `offsets` that are computable."""

    offsets: range

    @property
    def window(self) -> Window:
        return Window(self.offsets, required=(), lattice=self.offsets.step)

    def apply(self, backend: ArrayOps, times: range, tap: Tap) -> Array:
        first, last, step = self.offsets[0], self.offsets[-1], self.offsets.step
        present = tap.present(range(times[0] + first, times[-1] + last + 1, step))
        x = tap.read(present)
        sums = []
        for t in times:
            begin, end = (t + first - present.start) // step, (t + last - present.start) // step + 1
            sums.append(x[max(begin, 0) : end].sum(0)[None])
        return backend.concat(sums, 0)


class Attention(TimeOp):
    """Kaldi's restricted self-attention. The columns of each head are [key, value, query, position].

    `position` has a column for each offset, which is added to that frame's score.
    """

    num_heads: int
    key_dim: int
    value_dim: int
    offsets: range
    required: range
    key_scale: float
    output_context: bool

    @property
    def head_dim(self) -> int:
        return 2 * self.key_dim + self.value_dim + len(self.offsets)

    @property
    def window(self) -> Window:
        return Window(self.offsets, self.required)

    @property
    def multiply_adds(self) -> int:
        return self.num_heads * len(self.offsets) * (self.key_dim + self.value_dim)

    def output_dim(self, input_dims: Sequence[int]) -> int:
        return self.num_heads * (self.value_dim + self.output_context * len(self.offsets))

    def apply(self, backend: ArrayOps, times: range, tap: Tap) -> Array:
        step = gcd(times.step, self.offsets.step) if len(times) > 1 else self.offsets.step
        span = range(times[0] + self.offsets[0], times[-1] + self.offsets[-1] + 1, step)
        x = in_blocks(tap.read(span), self.head_dim)

        def at(offset: int) -> Array:
            return x[span.index(times[0] + offset) :: max(1, times.step // step)][: len(times)]

        return self.attend(backend, at)

    def attend(self, backend: ArrayOps, at: Callable[[int], Array]) -> Array:
        """`at(offset)` gives the input that far from each output, as (time, image, head, column)."""
        value_start, query_start = self.key_dim, self.key_dim + self.value_dim
        position_start = query_start + self.key_dim
        queries, positions = at(0)[..., query_start:position_start], at(0)[..., position_start:]
        scores = [backend.dot(queries, at(offset)[..., :value_start])[..., None] for offset in self.offsets]
        weights = backend.softmax(backend.concat(scores, -1) * self.key_scale + positions)
        terms = (
            weights[..., place : place + 1] * at(offset)[..., value_start:query_start]
            for place, offset in enumerate(self.offsets)
        )
        values = reduce(add, terms)
        return from_blocks(backend.concat([values, weights] if self.output_context else [values], -1))
