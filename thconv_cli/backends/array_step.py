"""A step program on array operations, for NumPy and torch. It is also the twin of kernels/step.c.

A pass has two halves. The host works out which rows each instruction reads, as indexes. The device then
gathers and computes, in calls that depend on the indexes' shapes alone, so a GPU can replay them.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from math import ceil, prod
from time import perf_counter
from typing import TypeAlias

import numpy as np

from .array_ops import Array, ArrayOps
from .step import Given, Instruction, Loop, Product, Read, Ring, RowOp, StepPass, Sum, flattened

Layout: TypeAlias = tuple[
    tuple[Hashable, tuple[int, ...]], ...
]  # the name and shape of each array of indexes

_MOST_SUMMED = 1 << 24  # values that are gathered at once


class ArrayStep:
    def __init__(self, ops: ArrayOps, rings: Sequence[Ring], code: Sequence[Instruction]) -> None:
        self._ops, self._rings, self._code = ops, rings, code
        self._history_size = sum(ring.depth * ring.dim for ring in rings)
        self._no_history = ops.zeros((self._history_size,))
        self._zeros = ops.zeros((1, max(ring.dim for ring in rings)))
        self._arrays = {
            op.ring: {
                name: (ops.upload_indexes if x.dtype.kind == "i" else ops.upload)(x)
                for name, x in op.arrays.items()
            }
            for op in flattened(code)
            if isinstance(op, RowOp)
        }

    def __call__(self, step: StepPass) -> tuple[Array, list[Array | None]]:
        ops, plan = self._ops, _Plan(self._rings, self._code, step, self._ops.rounded)
        layout = tuple((name, places.shape) for name, places in plan.indexes.items())
        with np.errstate(all="ignore"), ops.running():  # as in Kaldi, a NaN or an overflow just shows
            indexes = ops.upload_indexes(np.concatenate([places.ravel() for places in plan.indexes.values()]))
            given = (
                _padded(rows, plan.sizes[i.ring]) for i, rows in zip(plan.given, step.given, strict=True)
            )
            inputs = ops.upload(np.concatenate([rows.ravel() for rows in given]))
            old = [*step.histories, *[None] * plan.num_histories][: plan.num_histories]
            history = ops.concat(
                [self._no_history[:0], *(self._no_history if h is None else h for h in old)], 0
            )
            history = history.reshape(len(old), self._history_size)
            rows, history = self.execute(layout, step.seconds, indexes, history, inputs)
            kept = (
                ops.split_rows(history[: len(step.goes_on)])
                if len(history)
                else [self._no_history] * len(step.goes_on)
            )
            histories = [new if goes_on else None for new, goes_on in zip(kept, step.goes_on, strict=True)]
            return rows[: step.num_rows], histories

    def execute(self, layout: Layout, seconds: np.ndarray | None, *arrays: Array) -> tuple[Array, Array]:
        """The output's rows and the next histories, from the indexes, the histories and the given rows."""
        flat, history, inputs = arrays
        ops, indexes, start = self._ops, {}, 0
        for name, shape in layout:
            indexes[name] = flat[start : (start := start + prod(shape))].reshape(shape)
        readers = Counter(read.ring for instruction in self._code for read in instruction.reads)
        pools, saved, start = dict[int, Array](), [], 0
        for instruction in self._code:
            began, ring = perf_counter(), self._rings[instruction.ring]
            past = history[:, start : (start := start + ring.depth * ring.dim)]
            pool = [self._zeros[:, : ring.dim], past.reshape(len(past) * ring.depth, ring.dim)]
            if isinstance(instruction, Given):
                size = len(indexes[instruction.ring]) * ring.dim
                rows, inputs = inputs[:size].reshape(size // ring.dim, ring.dim), inputs[size:]
            elif isinstance(instruction, Loop):
                rows = self._loop(instruction, pools | {instruction.ring: ops.concat(pool, 0)}, indexes)
            else:
                rows = self._rows(instruction, pools, indexes)
            last = indexes.get(("history", instruction.ring))
            if readers[instruction.ring] or last is not None:
                pools[instruction.ring] = ops.concat([*pool, rows], 0)
            if last is not None:
                saved.append(self._gathered(pools[instruction.ring], last).reshape(len(last), -1))
            readers.subtract(read.ring for read in instruction.reads)
            pools = {number: pool for number, pool in pools.items() if readers[number]}
            if seconds is not None:
                ops.synchronize()
                seconds[instruction.ring] += perf_counter() - began
        return rows, ops.concat(saved, 1) if saved else history[:0]

    def _gathered(self, pool: Array, places: Array) -> Array:
        return self._ops.take(pool, places.reshape(-1), 0).reshape(*places.shape, pool.shape[1])

    def _rows(self, instruction: Product | RowOp | Sum, pools: dict[int, Array], indexes: dict) -> Array:
        reads = [(pools[read.ring], indexes[instruction.ring, read]) for read in instruction.reads]
        (pool, places), dim = reads[0], self._rings[instruction.ring].dim
        if not prod(places.shape):
            return self._ops.zeros((len(places), dim))
        if isinstance(instruction, Sum):
            size = max(1, _MOST_SUMMED // (len(places) * dim))
            return sum(
                self._gathered(pool, places[:, at : at + size]).sum(1)
                for at in range(0, places.shape[1], size)
            )
        return self._apply(
            instruction, [self._gathered(*read).reshape(len(places), 1, -1) for read in reads]
        )[:, 0]

    def _apply(self, instruction: Product | RowOp, inputs: list[Array]) -> Array:
        """On arrays of (any, any, column). Those of a read with several offsets lie side by side."""
        if isinstance(instruction, RowOp):
            return instruction.function(self._ops, *inputs, **self._arrays[instruction.ring])
        x, *residual = (rows.reshape(-1, rows.shape[-1]) for rows in inputs)
        return instruction.kernel.forward(x, 1, residual=next(iter(residual), None)).reshape(
            *inputs[0].shape[:2], -1
        )

    def _loop(self, loop: Loop, pools: dict[int, Array], indexes: dict) -> Array:
        """Arrays are (time, stream, column), in the order in which the loop meets the times."""
        ops, ring, width, (*body, last) = self._ops, self._rings[loop.ring], loop.width, loop.body
        outer = {read: self._gathered(pools[read.ring], indexes[loop.ring, read]) for read in set(loop.reads)}
        selectors = {i.reads[0] for i in body if isinstance(i, RowOp) and i.selects} & outer.keys()
        choices = {read: outer[read] != 0 for read in selectors}
        before = self._gathered(pools[loop.ring], indexes["recent", loop.ring])
        kept = {read.ring: self._rings[read.ring] for read in last.reads}
        recent = {number: before[..., own.column :][..., : own.dim] for number, own in kept.items()}
        results: dict[int, list[Array]] = {number: [] for number in kept}

        def rows(read: Read, selects: bool) -> Array:
            if read in outer:
                return (choices if selects else outer)[read][first : first + width].reshape(
                    width, before.shape[1], -1
                )
            delays = (abs(offset) // ring.step for offset in read.offsets)
            parts = [
                recent[read.ring][len(before) - delay :][:width] if delay else values[read.ring]
                for delay in delays
            ]
            return ops.concat(parts, -1) if parts[1:] else parts[0]

        for first in range(0, len(next(iter(outer.values()))), width):  # noqa: B007 (`rows` reads it)
            values: dict[int, Array] = {}
            for i in body:
                selects = isinstance(i, RowOp) and i.selects
                values[i.ring] = self._apply(
                    i, [rows(read, selects and not n) for n, read in enumerate(i.reads)]
                )
            for number, past in recent.items():
                results[number].append(new := values[number])
                recent[number] = ops.concat([past[width:], new], 0) if len(past) > width else new
        joined = self._apply(last, [ops.concat(results[number] or [recent[number]], 0) for number in kept])
        return self._gathered(joined.reshape(-1, ring.dim), indexes["results", loop.ring])


class _Plan:
    """Where the rows that are read lie in each ring's pool: a row of zeros, the histories, the new rows."""

    def __init__(
        self,
        rings: Sequence[Ring],
        code: Sequence[Instruction],
        step: StepPass,
        rounded: Callable[[int], int],
    ) -> None:
        self._rings, self._gaps, self._rounded = rings, step.gaps, rounded
        self._num_streams = rounded(len(step.histories))
        self._begins, _, ends = (_padded(bounds, self._num_streams) for bounds in step.bounds)
        self.counts = ends - self._begins
        self._firsts = self.counts.cumsum(0) - self.counts
        self.num_histories = self._num_streams * any(history is not None for history in step.histories)
        self.given = [instruction for instruction in code if isinstance(instruction, Given)]
        self.sizes = self.counts.sum(0).tolist()
        if rounded(frames := max(n * ring.step for n, ring in zip(self.sizes, rings, strict=True))) > frames:
            self.sizes = [ceil(rounded(frames) / r.step) if r.step else self._num_streams for r in rings]
        self.indexes: dict[Hashable, np.ndarray] = {}
        everyone = np.arange(self._num_streams)
        for instruction in code:
            number, depth = instruction.ring, rings[instruction.ring].depth
            streams = everyone.repeat(self.counts[:, number])
            ordinals = np.arange(len(streams)) - self._firsts[streams, number]
            if isinstance(instruction, Given):
                self.indexes[number] = np.zeros((self.sizes[number], 0), np.int64)  # only for its length
            elif isinstance(instruction, Loop):
                self._add_loop(instruction, streams, ordinals)
            else:
                for read in instruction.reads:
                    places = self._read(read, number, streams, self._begins[streams, number] + ordinals)
                    self.indexes[number, read] = _padded(places, self.sizes[number])
            if depth and any(step.goes_on):
                rows = ends[:, number, None] + np.arange(-depth, 0)
                self.indexes["history", number] = self._places(number, everyone[:, None], rows)

    def _add_loop(self, loop: Loop, streams: np.ndarray, ordinals: np.ndarray) -> None:
        number, everyone, counts = loop.ring, np.arange(self._num_streams), self.counts[:, loop.ring]
        own = (read for i in loop.body for read in i.reads if self._rings[read.ring].column is not None)
        delay = max(
            (abs(offset) // self._rings[number].step for read in own for offset in read.offsets), default=0
        )
        turns = np.arange(
            -max(delay, loop.width), self._rounded(ceil(counts.max() / loop.width)) * loop.width
        )
        rows = self._begins[:, number] + (counts - 1 - turns[:, None] if loop.backward else turns[:, None])
        self.indexes["recent", number] = self._places(number, everyone, rows[turns < 0])
        self.indexes |= {
            (number, read): self._read(read, number, everyone, rows[turns >= 0]) for read in loop.reads
        }
        turn = counts[streams] - 1 - ordinals if loop.backward else ordinals
        self.indexes["results", number] = _padded(turn * self._num_streams + streams, self.sizes[number])

    def _read(self, read: Read, reader: int, streams: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """With a last axis for the offsets."""
        ring, source, offsets = self._rings[reader], self._rings[read.ring], read.offsets
        times = read.anchor(ring.phase + rows * ring.step) - source.phase
        if isinstance(offsets, range) and source.step and rows.size:  # it may be far wider than what there is
            first = (self._begins[streams, read.ring] - source.depth) * source.step - times - offsets.start
            last = first + (source.depth + self.counts[streams, read.ring]) * source.step
            offsets = offsets[max(0, first.min() // offsets.step) : max(0, last.max() // offsets.step + 1)]
        times = times[..., None] + np.array(offsets if rows.size else offsets[:1], np.int64)
        return self._places(read.ring, streams[..., None], times // source.step if source.step else 0 * times)

    def _places(self, number: int, streams: np.ndarray, rows: np.ndarray) -> np.ndarray:
        depth = self._rings[number].depth * bool(self.num_histories)
        new = rows - self._begins[streams, number]
        places = new + np.where(
            new < 0, 1 + (streams + 1) * depth, 1 + self.num_histories * depth + self._firsts[streams, number]
        )
        exists = (new >= -depth) & (new < self.counts[streams, number])
        for stream, ring, begin, end in self._gaps:
            if ring == number:
                exists &= (streams != stream) | (rows < begin) | (rows >= end) | (new < 0)
        return places * exists


def _padded(rows: np.ndarray, size: int) -> np.ndarray:
    """With rows of zeros at the end."""
    return (
        np.concatenate([rows, np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)])
        if size > len(rows)
        else rows
    )
