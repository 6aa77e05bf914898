"""Which times each node computes. A schedule holds no weights, and serves inputs of any length."""

from functools import cached_property
from itertools import chain
from math import lcm
from typing import NamedTuple

from ...errors import ThconvError
from ...formats.limits import check_limit
from ..limits import MAX_CONTEXT, MAX_MODULUS
from ..ops.base import Graph
from ..ops.times import ALL_TIMES, ALWAYS, FOREVER, NEVER, Grid, TimeSet, clip, hull
from ..ops.timing import PLAIN, Either, Recurrence
from .nodes import INPUT, IVECTOR, OUTPUT, constant_nodes

_TIME_ZERO = range(1)  # where the i-vector is given, and where constant nodes are computed
_MOST_WORKS_KEPT = 64
# Reading a node past its ends copies it. That must save this many frames, and this share of all.
_FRAMES_WORTH_A_COPY, _SHARE_WORTH_A_COPY = 24, 1 / 8


class Work(NamedTuple):
    times: dict[str, range]  # what each node computes
    repeating: set[str]  # the nodes whose first and last frames stand for all before and after
    gaps: dict[str, list[range]]  # where, between those, a node is not computable and so counts as zero


class Reads(NamedTuple):
    """The frames that the output at some t reads, counted from t. FOREVER stands for a fixed time too."""

    left: int
    right: int
    ivector: int  # the last frame whose i-vector it reads


class Schedule:
    """The timing of an acyclic graph whose output is wanted at t = 0, step, 2 * step, ...; with step 0, at 0.

    Kaldi's chunks start at multiples of `modulus`. A shift by `period` changes no rounding and no grid.
    The i-vector is given at time 0 or, if `live`, for every frame.
    """

    def __init__(self, graph: Graph, step: int, modulus: int, live: bool = False) -> None:
        self.step = step
        self.modulus = modulus
        self.live = live
        self.edges = {name: node.edges for name, node in graph.items()}
        self.timings = {name: node.op.timing for name, node in graph.items() if node.op}
        periods = [edge.window.period or 1 for edges in self.edges.values() for edge in edges]
        rounding = lcm(*periods, *(timing.period for timing in self.timings.values()))
        check_limit("the least common multiple of its rounding periods", lcm(rounding, modulus), MAX_MODULUS)
        self.period = lcm(step or 1, rounding)
        self.constant = constant_nodes(graph)
        self.is_recurrent = any(isinstance(timing, Recurrence) for timing in self.timings.values())
        pools = any(edge.window.lattice for edges in self.edges.values() for edge in edges)
        self.has_plain_ends = not pools and not any(
            isinstance(timing, Either) for timing in self.timings.values()
        )
        self.grids = self._grids()
        self._works: dict[tuple[range | None, ...], Work] = {}

    def _grids(self) -> dict[str, Grid]:
        """From the output back, the coarsest grid of each node that holds all that its readers ask for."""
        grids = {OUTPUT: Grid(0, self.step)}
        for name, edges in reversed(self.edges.items()):
            if name in self.constant or name not in grids:
                grids[name] = Grid(0, 0)
            for edge in edges:  # a scan's first is to itself
                lattice = edge.window.lattice
                if lattice and (grids[name].phase % lattice or grids[name].step % lattice):
                    raise ThconvError(
                        f"node {name} pools statistics, which exist only at multiples of t={lattice}, "
                        "but it is read at other times"
                    )
                read = edge.grid_read(grids[name])
                grids[edge.source] = read.union(grids.get(edge.source, read))
        return grids

    def computable(self, window: range, ivector: range = _TIME_ZERO) -> dict[str, TimeSet]:
        """From the input forward, where each node has a value, given frames at `window`."""
        found = {INPUT: TimeSet.of([window]), IVECTOR: TimeSet([ALWAYS if self.live else ivector])}
        for name, timing in self.timings.items():
            found[name] = timing.computable(self._allowed(name, found))
        return found

    def _allowed(self, name: str, computable: dict[str, TimeSet]) -> list[TimeSet]:
        return [edge.allows(computable.get(edge.source, ALL_TIMES)) for edge in self.edges[name]]

    def work(self, window: range, outputs: range, varying: range | None = None) -> Work:
        """What each node must compute for the output at `outputs`, given frames at `window`.

        If the window holds all that is read, and outside `varying` only repeats the edge frames, then
        the layers near the input need not compute those repeats.
        """
        if work := self._works.get((window, outputs, varying)):
            return work
        computable = self.computable(window)
        in_gaps = (t for gap in computable[OUTPUT].gaps for t in clip(outputs, gap.start, gap.stop))
        for t in chain((outputs[0], outputs[-1]), in_gaps):
            if not computable[OUTPUT].holds(t):
                raise ThconvError(
                    f"the network cannot compute its output at t={t} "
                    f"from the {len(window)} frames at t={window[0]} to {window[-1]}"
                    if window.stop < FOREVER
                    else "the network cannot compute its output on an endless input"
                )
        is_plain = set(self.timings.values()) == {PLAIN}
        work = self._work(outputs, computable, self._varying(varying) if varying and is_plain else {})
        if len(self._works) > _MOST_WORKS_KEPT:
            self._works = {}
        self._works[window, outputs, varying] = work
        return work

    def _varying(self, frames: range) -> dict[str, range]:
        """From the input forward, the span outside which each node's value stays the same."""
        spans = {INPUT: frames}
        for name, edges in self.edges.items():
            for edge in edges:
                if edge.source in spans and name not in self.constant:
                    spans[name] = hull(spans.get(name, NEVER), edge.varying(spans[edge.source]))
        return spans

    def _work(self, outputs: range, computable: dict[str, TimeSet], varying: dict[str, range]) -> Work:
        work = Work(
            {}, set(self.constant), {name: spans.gaps for name, spans in computable.items() if spans[1:]}
        )
        asked = {OUTPUT: range(outputs[0], outputs[-1] + 1)}
        for name, edges in reversed(self.edges.items()):
            possible = computable[name].hull
            span = clip(asked.get(name, NEVER), possible.start, possible.stop)
            if span and isinstance(timing := self.timings.get(name), Recurrence):
                span = timing.with_run_up(span, self._allowed(name, computable))
            times = _TIME_ZERO if span and name in self.constant else self.grids[name].within(span)
            if name in varying and name not in (INPUT, OUTPUT):
                slack = times.step - 1  # so that a time on the grid lies at or beyond each end
                distinct = clip(times, varying[name].start - slack, varying[name].stop + slack)
                worth = max(_FRAMES_WORTH_A_COPY / times.step, _SHARE_WORTH_A_COPY * len(times))
                if distinct and len(times) - len(distinct) >= worth:
                    times = distinct
                    work.repeating.add(name)
            work.times[name] = times
            for edge in edges:
                asked[edge.source] = hull(asked.get(edge.source, NEVER), edge.reads(times))
        return work

    @cached_property
    def context(self) -> tuple[int, int]:
        """The frames that the output requires to its left and right, found as nnet3-info finds them."""
        size = 40
        while size <= 2 * MAX_CONTEXT:
            windows = [range(start, start + size) for start in range(self.modulus)]
            sets = [self.computable(window, ALWAYS)[OUTPUT] & TimeSet([window]) for window in windows]
            if all(sets):
                left = max(spans[0].start - window.start for spans, window in zip(sets, windows, strict=True))
                right = max(window.stop - spans[0].stop for spans, window in zip(sets, windows, strict=True))
                return left, right
            size *= 2
        raise ThconvError(
            f"the network's output needs a fixed frame, or over {MAX_CONTEXT} frames of context"
        )

    @cached_property
    def reads(self) -> list[Reads]:
        """For each output of a period, with the frames that are read only if they are there."""
        far, everywhere, found = self.period << 32, dict.fromkeys(self.edges, ALL_TIMES), []
        for t in range(far, far + self.period, self.step or self.period):
            times = self._work(range(t, t + 1), everywhere, {}).times
            frames, ivectors = times[INPUT] or range(t, t + 1), times.get(IVECTOR, NEVER)
            left, right = (n if n < far // 2 else FOREVER for n in (t - frames[0], frames[-1] - t))
            is_fixed = self.live or ivectors in (NEVER, _TIME_ZERO)
            found.append(
                Reads(max(left, 0) if is_fixed else FOREVER, max(right, 0), (ivectors or frames)[-1] - t)
            )
        return found

    @cached_property
    def reach(self) -> tuple[int, int] | None:
        """As `context`, but of `reads`. None if no window holds them, as for a recurrence or a fixed time."""
        left = max(reads.left for reads in self.reads)
        return None if FOREVER in (left, self.lookahead) else (left, self.lookahead)

    @cached_property
    def lookahead(self) -> int:
        """The right of `reach`, which a forward recurrence has too. FOREVER for a backward one."""
        return max(reads.right for reads in self.reads)

    @cached_property
    def ivector_lead(self) -> int:
        """If `live`: frame t brings the i-vector of time t plus this, so that no row waits for one."""
        return max(0, *(reads.ivector - reads.right for reads in self.reads))
