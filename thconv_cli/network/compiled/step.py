"""Compiles a graph and its schedule to a step program: rings, instructions, and how far each ring lags."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ...backends.array_ops import Array, ArrayOps
from ...backends.step import Given, Instruction, Loop, Product, Read, Ring, RowOp, Sum, flattened
from ...records import Record
from ..graph.nodes import INPUT, IVECTOR, OUTPUT
from ..graph.schedule import Schedule
from ..ops.base import Graph, Node
from ..ops.convolution import ConvOp
from ..ops.frame_ops import Append, DimRange, Failover, FrameOp, Identity, in_blocks
from ..ops.scan import Scan
from ..ops.time_ops import Attention, Ones, Phase, Pool
from ..ops.times import FAR, FOREVER, NEVER, Edge, Grid
from .extent import Extent
from .weights import Weights

_MOST_HISTORY = 1 << 26  # values: rather than copy more at each push, a stream waits for its end


class Limits(NamedTuple):
    """The rows that each ring has for one utterance, and the gaps in them: (ring, begin, end)."""

    starts: np.ndarray
    stops: np.ndarray
    gaps: list[tuple[int, ...]]


class Lags(NamedTuple):
    """How far a stream gets before its end, by the number of output rows that are due.

    All repeats each period.
    """

    frames: list[int]  # for 1, 2, ... rows of the first period: the end of the frames that they read
    ends: np.ndarray  # likewise, (rows, ring): the end of each ring's rows that those frames settle
    period: int  # in frames
    advances: np.ndarray  # the rows of each ring in a period
    opening: int = -FOREVER  # with fewer rows due, a frame that is read at a fixed time has not come

    def frames_at(self, num_rows: int) -> int:
        periods, row = divmod(num_rows - 1, len(self.frames))
        return self.frames[row] + periods * self.period

    def ends_at(self, *counts: int) -> np.ndarray:
        """With a row for each of these numbers of rows."""
        periods, rows = zip(*(divmod(count - 1, len(self.frames)) for count in counts), strict=True)
        return (self.ends.take(rows, 0) if self.frames[1:] else self.ends) + np.array(periods)[
            :, None
        ] * self.advances

    def rows_due(self, num_frames: int) -> int:
        periods = (num_frames - self.frames[0]) // self.period
        num_rows = periods * len(self.frames) + bisect_right(self.frames, num_frames - periods * self.period)
        return num_rows if num_rows >= max(1, self.opening) else 0


class StepProgram(Record):
    """It has no `lags` if it must see an utterance whole, as a recurrence that runs backward must."""

    schedule: Schedule
    extent: Extent
    rings: tuple[Ring, ...]
    code: tuple[Instruction, ...]
    patterns: dict[int, np.ndarray]  # of the given rings that are no input: at t, row t mod their number
    lags: Lags | None

    @classmethod
    def compile(cls, graph: Graph, schedule: Schedule, weights: Weights) -> "StepProgram":
        extent, compiler = Extent.of(graph, schedule), _Compiler(schedule, weights)
        code = tuple(map(compiler.instruction, graph.values()))
        rings, lags = compiler.rings, None
        if schedule.step and schedule.lookahead < FOREVER:
            lags = _lags(schedule, rings, code)
            depths = _depths(rings, code, lags)
            if sum(depth * ring.dim for depth, ring in zip(depths, rings, strict=True)) > _MOST_HISTORY:
                lags = None
            else:
                rings = [ring._replace(depth=depth) for depth, ring in zip(depths, rings, strict=True)]
        return cls(schedule, extent, tuple(rings), code, compiler.patterns, lags)

    def limits(self, window: range, outputs: range) -> Limits:
        """Given frames at `window`, for the output at `outputs`. A loop's rings have none of their own."""
        work, starts, stops, gaps = self.schedule.work(window, outputs), [], [], []
        for number, ring in enumerate(self.rings):
            times = work.times.get(ring.name) or NEVER
            starts.append(_row(ring, times[0]) if times and ring.step else 0)
            stops.append((_row(ring, times[-1]) + 1 if ring.step else 1) if times else -FOREVER)
            for gap in work.gaps.get(ring.name, ()) if times else ():
                if gap.start < FAR // 2 and (ring.step or times[0] in gap):
                    gaps.append(
                        (number, *((_row(ring, gap.start), _row(ring, gap.stop)) if ring.step else (0, 1)))
                    )
        return Limits(np.array(starts), np.array(stops), gaps)


class _Compiler:
    def __init__(self, schedule: Schedule, weights: Weights) -> None:
        self._schedule, self._weights = schedule, weights
        self.rings: list[Ring] = []
        self.patterns: dict[int, np.ndarray] = {}
        self._numbers: dict[str, int] = {}

    def instruction(self, node: Node) -> Instruction:
        grid, op = self._schedule.grids[node.name], node.op
        if node.name == INPUT or (node.name == IVECTOR and self._schedule.live):
            grid = Grid(0, 1)
        number = self._numbers[node.name] = self._ring(node.name, node.dim, grid)
        if isinstance(op, Ones | Phase):
            pattern = np.ones((1, op.dim)) if isinstance(op, Ones) else np.eye(op.period)
            self.patterns[number] = pattern.astype(np.float32)
        if op is None or number in self.patterns:
            return Given(number)
        sources = [(self._numbers[edge.source], edge) for edge in node.edges]
        return (
            self._loop(number, op, sources[1:])
            if isinstance(op, Scan)
            else self._computed(number, node, sources)
        )

    def _ring(self, name: str, dim: int, grid: Grid, column: int | None = None) -> int:
        self.rings.append(Ring(name, dim, grid.phase, grid.step, column=column))
        return len(self.rings) - 1

    def _computed(
        self, number: int, node: Node, sources: list[tuple[int, Edge]], loop_width: int = 0
    ) -> Product | RowOp | Sum:
        op, (source, edge) = node.op, sources[0]
        reads = [Read(ring, (edge.shift,), edge.window.period) for ring, edge in sources]
        match op:
            case ConvOp():
                step, frames, block = op.layout(self.rings[number].step, edge.shift)
                reads[0] = Read(source, tuple(edge.shift + offset for offset in op.window.offsets))
                kernel = self._weights.kernel(op, step, loop_width, self._weights.backend.splices_frames)
                return Product(number, tuple(reads), kernel, frames, block)
            case Pool(offsets):
                return Sum(
                    number,
                    (
                        Read(
                            source, range(offsets.start + edge.shift, offsets.stop + edge.shift, offsets.step)
                        ),
                    ),
                )
            case Attention():
                taps = tuple(Read(source, (edge.shift + offset,)) for offset in op.offsets)
                return RowOp(number, taps, partial(_attend, op), {})
            case FrameOp():
                return RowOp(
                    number,
                    tuple(reads[:1] if isinstance(op, DimRange) else reads),
                    op.apply,
                    op.constants,
                    isinstance(op, Failover),
                )
        return RowOp(number, tuple(reads), Identity().apply, {})  # its read does the rounding of time

    def _loop(self, number: int, scan: Scan, inputs: list[tuple[int, Edge]]) -> Loop:
        name, _, phase, step, *_ = self.rings[number]
        width, given, own = scan.width(step), dict(zip(scan.body, inputs, strict=False)), {}
        for node in (node for node in scan.body.values() if node.op):
            column = scan.columns[node.name].start if node.name in scan.columns else None
            own[node.name] = self._ring(f"{name}: {node.name}", node.dim, Grid(phase, step), column)

        def source(edge: Edge) -> tuple[int, Edge]:
            return (own[edge.source], edge) if edge.source in own else given[edge.source]

        body = [
            self._computed(own[n], scan.body[n], list(map(source, scan.body[n].edges)), width) for n in own
        ]
        body.append(RowOp(number, tuple(Read(own[name], (0,)) for name in scan.kept), Append().apply, {}))
        return Loop(number, tuple(body), width, scan.rule.backward)  # type: ignore[arg-type]


def _attend(op: Attention, ops: ArrayOps, *taps: Array) -> Array:
    return op.attend(ops, lambda offset: in_blocks(taps[op.offsets.index(offset)], op.head_dim))


def _row(ring: Ring, time: Array) -> Array:
    """The first at or after this time."""
    return -((ring.phase - time) // ring.step)


def _lags(schedule: Schedule, rings: list[Ring], code: tuple[Instruction, ...]) -> Lags:
    """A ring goes as far as all that it reads is settled.

    Neither the output nor a pattern runs ahead of the input.
    """
    count = len(schedule.reads)
    read = [row * schedule.step + schedule.reads[row % count].right + 1 for row in range(2 * count)]
    frames = np.maximum.accumulate(read)[count:] - schedule.period
    horizons: dict[str, Array] = {INPUT: frames, IVECTOR: frames + schedule.ivector_lead}
    ends = np.ones((count, len(rings)), np.int64)
    for number in (instruction.ring for instruction in code if rings[instruction.ring].step):
        name, _, phase, step, *_ = ring = rings[number]
        stepped = (e for e in schedule.edges[name] if e.source != name and e.source in horizons)
        bounds: list[Array] = [edge.ready_before(horizons[edge.source]) for edge in stepped]
        if name in schedule.timings:
            horizons[name] = np.minimum.reduce([*bounds, frames] if name == OUTPUT or not bounds else bounds)
        ends[:, number] = _row(ring, horizons[name])
        horizons[name] = phase + ends[:, number] * step
    advances = np.array([ring.step and schedule.period // ring.step for ring in rings])
    lags = Lags(frames.tolist(), ends, schedule.period, advances)

    def opening(reader: Ring, read: Read) -> int:
        last = _row(rings[read.ring], read.anchor(reader.phase) + read.offsets[-1])
        return bisect_left(
            range(-(1 << 32), 1 << 32), True, key=lambda n: lags.ends_at(n)[0, read.ring] > last
        ) - (1 << 32)

    fixed = [
        opening(ring, read) for ring, read in _reads(rings, code) if not ring.step and rings[read.ring].step
    ]
    return lags._replace(opening=max(fixed, default=-FOREVER))


def _reads(rings: list[Ring], code: tuple[Instruction, ...]) -> Iterator[tuple[Ring, Read]]:
    return ((rings[instruction.ring], read) for instruction in code for read in instruction.reads)


def _depths(rings: list[Ring], code: tuple[Instruction, ...], lags: Lags) -> list[int]:
    """The most rows of each ring that lie behind its end and that a reader has still to read."""
    depths = [0] * len(rings)
    for instruction in code:
        reader = rings[instruction.ring]
        for read in instruction.reads if reader.step else ():
            source, depth = rings[read.ring], 1
            if source.step:
                first = (
                    read.anchor(reader.phase + lags.ends[:, instruction.ring] * reader.step) + read.offsets[0]
                )
                depth = int((lags.ends[:, read.ring] - _row(source, first)).max())
            depths[read.ring] = max(depths[read.ring], depth)
        for read in (read for inner in flattened([instruction]) for read in inner.reads):
            if rings[read.ring].column is not None:
                depths[instruction.ring] = max(depths[instruction.ring], -read.offsets[0] // reader.step)
    return depths
