"""How much of an utterance a network takes at a time."""

from typing import NamedTuple

import numpy as np

from ...formats.limits import check_limit
from ..graph.schedule import Schedule
from ..limits import MAX_HISTORY
from ..ops.base import Graph
from ..ops.times import FOREVER

# A block of frames gives the widest node about this many values, so that narrow networks make few calls.
# Wide ones stream their weights once a block: under 768 frames that measured slower, and over it no faster.
_BLOCK_VALUES = 1 << 20
_BLOCK_FRAMES = 768, 8192
_MOST_BLOCK_VALUES = 1 << 26


class Extent(NamedTuple):
    widest: float  # the most values that a node has for one frame of input
    block_frames: int  # over all images or streams, unless the backend has a budget of its own

    @classmethod
    def of(cls, graph: Graph, schedule: Schedule) -> "Extent":
        for name, node in graph.items():
            for edge in (edge for edge in node.edges if not edge.window.lattice):
                held = edge.window.offsets[-1] - edge.window.offsets[0] + abs(edge.shift)
                check_limit(
                    f"the history that node {name} needs, in values,",
                    held * graph[edge.source].dim,
                    MAX_HISTORY,
                )
        widest = max(node.dim / (schedule.grids[name].step or FOREVER) for name, node in graph.items())
        block_frames = int(np.clip(_BLOCK_VALUES / widest, *_BLOCK_FRAMES))
        return cls(widest, max(1, min(block_frames, int(_MOST_BLOCK_VALUES / widest))))
