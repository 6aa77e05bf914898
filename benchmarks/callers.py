"""Callers at their own pace, as a server sees them."""

from collections.abc import Iterator

import numpy as np

FRAMES_A_TICK = 24


def ragged_ticks(num_lines: int, seconds: float) -> Iterator[tuple[dict[int, int], list[int]]]:
    """For each 240 ms: the frames of 10 ms that have come from each caller, and the callers who have hung up.

    A caller speaks for 2 to 12 s, in pieces of 10 to 400 ms, and the next one on that line starts within 1 s.
    """
    random, end = np.random.default_rng(0), round(100 * seconds)
    ticks: list[tuple[dict[int, int], list[int]]] = [({}, []) for _ in range(end // FRAMES_A_TICK + 1)]
    keys = iter(range(1 << 30))
    for _ in range(num_lines):
        now = int(random.integers(0, 100))
        while now < end:
            key, stop = next(keys), min(end, now + int(random.integers(200, 1201)))
            while now < stop:
                size = min(stop - now, int(random.integers(1, 41)))
                now += size
                frames, endings = ticks[now // FRAMES_A_TICK]
                frames[key] = frames.get(key, 0) + size
            endings.append(key)
            now += int(random.integers(0, 100))
    return (tick for tick in ticks if tick[0])
