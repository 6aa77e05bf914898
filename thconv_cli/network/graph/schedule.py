"""Which times each node computes. A schedule holds no weights, and serves inputs of any length."""

from functools import cached_property
from math import lcm
from typing import NamedTuple

from ...errors import ThconvError
from ...formats.limits import check_limit
from ..limits import MAX_CONTEXT, MAX_MODULUS
from ..ops.times import ALWAYS, FOREVER, NEVER, Grid, clip, hull
from .nodes import INPUT, IVECTOR, OUTPUT, Graph, constant_nodes

_TIME_ZERO = range(1)  # where the i-vector is given, and where constant nodes are computed
_FRAMES_WORTH_A_COPY = 24  # reading a node past its ends copies it, which must save this many frames


class Work(NamedTuple):
    times: dict[str, range]  # what each node computes
    repeating: set[str]  # the nodes whose first and last frames stand for all before and after


class Schedule:
    """The timing of a graph whose output is wanted at t = 0, step, 2 * step, ...; with step 0, at t = 0.

    Kaldi's chunks start at multiples of `modulus`. A shift by `period` changes no rounding and no grid.
    """

    def __init__(self, graph: Graph, step: int, modulus: int) -> None:
        self.step = step
        self.modulus = modulus
        self.edges = {name: node.edges for name, node in graph.items()}
        rounding = lcm(*(edge.window.period or 1 for edges in self.edges.values() for edge in edges))
        check_limit("the least common multiple of its rounding periods", lcm(rounding, modulus), MAX_MODULUS)
        self.period = lcm(step or 1, rounding)
        self.constant = constant_nodes(graph)
        self.grids = self._grids()

    def _grids(self) -> dict[str, Grid]:
        """From the output back, the coarsest grid of each node that holds all that its readers ask for."""
        grids = {OUTPUT: Grid(0, self.step)}
        for name, edges in reversed(self.edges.items()):
            if name in self.constant or name not in grids:
                grids[name] = Grid(0, 0)
            for edge in edges:
                lattice = edge.window.lattice
                if lattice and (grids[name].phase % lattice or grids[name].step % lattice):
                    raise ThconvError(
                        f"node {name} pools statistics, which exist only at multiples of t={lattice}, "
                        "but it is read at other times"
                    )
                read = edge.grid_read(grids[name])
                grids[edge.source] = read.union(grids.get(edge.source, read))
        return grids

    def computable(self, window: range, ivector: range = _TIME_ZERO) -> dict[str, range]:
        """From the input forward, the span on which each node has a value, given frames at `window`."""
        spans: dict[str, range] = {}
        for name, edges in self.edges.items():
            span = ALWAYS if edges else window if name == INPUT else ivector
            for edge in edges:
                allowed = edge.computable(spans[edge.source])
                span = clip(span, allowed.start, allowed.stop)
            spans[name] = span
        return spans

    def work(self, window: range, outputs: range, varying: range | None = None) -> Work:
        """What each node must compute for the output at `outputs`, given frames at `window`.

        If the window holds all that is read, and outside `varying` only repeats the edge frames, then
        the layers near the input need not compute those repeats.
        """
        computable = self.computable(window)
        for t in (outputs[0], outputs[-1]):
            if t not in computable[OUTPUT]:
                raise ThconvError(
                    f"the network cannot compute its output at t={t} "
                    f"from the {len(window)} frames at t={window[0]} to {window[-1]}"
                    if window.stop < FOREVER
                    else "the network cannot compute its output on an endless input"
                )
        return self._work(outputs, computable, self._varying(varying) if varying else {})

    def _varying(self, frames: range) -> dict[str, range]:
        """From the input forward, the span outside which each node's value stays the same."""
        spans = {INPUT: frames}
        for name, edges in self.edges.items():
            for edge in edges:
                if edge.source in spans and name not in self.constant:
                    spans[name] = hull(spans.get(name, NEVER), edge.varying(spans[edge.source]))
        return spans

    def _work(self, outputs: range, computable: dict[str, range], varying: dict[str, range]) -> Work:
        work = Work({}, set(self.constant))
        asked = {OUTPUT: range(outputs[0], outputs[-1] + 1)}
        for name, edges in reversed(self.edges.items()):
            span = clip(asked.get(name, NEVER), computable[name].start, computable[name].stop)
            times = _TIME_ZERO if span and name in self.constant else self.grids[name].within(span)
            if name in varying and name not in (INPUT, OUTPUT):
                slack = times.step - 1  # so that a time on the grid lies at or beyond each end
                distinct = clip(times, varying[name].start - slack, varying[name].stop + slack)
                if distinct and (len(times) - len(distinct)) * times.step >= _FRAMES_WORTH_A_COPY:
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
            spans = [clip(self.computable(w, ALWAYS)[OUTPUT], w.start, w.stop) for w in windows]
            if all(spans):
                left = max(span.start - window.start for span, window in zip(spans, windows, strict=True))
                right = max(window.stop - span.stop for span, window in zip(spans, windows, strict=True))
                return left, right
            size *= 2
        raise ThconvError(
            f"the network's output needs a fixed frame, or over {MAX_CONTEXT} frames of context"
        )

    @cached_property
    def reach(self) -> tuple[int, int] | None:
        """As `context`, but with the frames that are read only if they are there. The right is the latency.

        None if no window around t holds what the output at t reads, as when some fixed time is read.
        """
        far = self.period << 32
        everywhere = dict.fromkeys(self.edges, ALWAYS)
        left = right = 0
        for t in range(far, far + self.period, self.step or self.period):
            times = self._work(range(t, t + 1), everywhere, {}).times
            if frames := times[INPUT]:
                left, right = max(left, t - frames[0]), max(right, frames[-1] - t)
            if left > far // 2 or times.get(IVECTOR, NEVER) not in (NEVER, _TIME_ZERO):
                return None
        return left, right
