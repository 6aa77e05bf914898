"""Which frames of each node the output needs. Kaldi computes just those, so only they enter its statistics.

We compute evenly spaced frames, and so sometimes more. With an output at every third frame, a layer that
reads the offsets -1 and 0 needs its input at t = -1, 0, 2, 3, 5, 6, ..., and we compute t = 1, 4, ... too.
"""

import numpy as np

from ..graph.nodes import OUTPUT
from ..graph.schedule import Schedule
from ..ops.times import Edge
from ..ops.timing import Recurrence


def needed_frames(schedule: Schedule, window: range, outputs: range) -> dict[str, np.ndarray]:
    """For each node that computes frames which nothing needs, the places of the others among its times."""
    times = schedule.work(window, outputs).times
    needed = {name: np.full(len(times[name]), name == OUTPUT) for name in schedule.edges}
    for name, edges in reversed(schedule.edges.items()):
        if isinstance(schedule.timings.get(name), Recurrence):
            needed[name][:] = True
        for edge in edges:
            read = _times_read(edge, np.array(times[name], int)[needed[name]])
            needed[edge.source] |= edge.source in schedule.constant or np.isin(times[edge.source], read)
    return {name: np.flatnonzero(flags) for name, flags in needed.items() if flags.any() and not flags.all()}


def _times_read(edge: Edge, times: np.ndarray) -> np.ndarray:
    firsts, offsets = np.array([edge.first_read(t) for t in times.tolist()], int), edge.window.offsets
    if edge.window.lattice and len(times):  # pooling, whose windows are long and overlap
        return np.arange(firsts[0], firsts[-1] + offsets[-1] - offsets[0] + 1, edge.window.lattice)
    return firsts[:, None] + np.subtract(offsets, offsets[0])
