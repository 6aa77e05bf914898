#!/usr/bin/env python3
"""serve.py MODEL RSPECIFIER STREAMS: calls start in turn within a second, and each plays one utterance."""

import sys
import time
from itertools import count, cycle

import numpy as np

import thconv_cli as thconv

PIECE, TICK = 3, 0.03  # frames, and their seconds


def main(model: str, rspecifier: str, num_streams: int) -> None:
    network = thconv.read_network(model, frame_subsampling_factor=3)
    utterances = cycle(feats for _, feats in thconv.read_table(rspecifier))
    calls = {key: next(utterances) for key in range(num_streams)}
    starts = {key: int(key / num_streams / TICK) for key in calls}
    rng = np.random.default_rng(0)
    ivectors = {key: rng.normal(size=network.ivector_dim) for key in calls if network.ivector_dim}

    pool, rows, busy, delays, began = (
        network.stream_pool(),
        {key: [] for key in calls},
        0.0,
        [],
        time.monotonic(),
    )
    for tick in count():
        places = {key: (tick - start) * PIECE for key, start in starts.items() if start <= tick}
        pieces = {key: calls[key][at : at + PIECE] for key, at in places.items() if at < len(calls[key])}
        if not pieces and len(places) == len(calls):
            break
        arrival = began + tick * TICK
        time.sleep(max(0, arrival - time.monotonic()))
        start = time.monotonic()
        new = {key: ivectors[key] for key in pieces if key in ivectors and key not in pool}
        for key, answer in pool.push(pieces, new).items():
            rows[key].append(answer)
            if places[key] + PIECE >= len(calls[key]):
                rows[key].append(pool.finish(key))
        busy += time.monotonic() - start
        delays.append(1e3 * (time.monotonic() - arrival))

    print(f"   {num_streams} streams kept one core {busy / (time.monotonic() - began):.0%} busy")
    print(
        "   a piece was answered after {:.1f} ms (median), {:.1f} ms (99%)".format(
            *np.percentile(delays, [50, 99])
        )
    )
    print(f"   the model itself waits for {10 * network.right_context} ms of later speech")
    for key, feats in calls.items():
        alone = network.compute(feats, ivectors.get(key))
        np.testing.assert_allclose(np.concatenate(rows[key]), alone, atol=1e-3 * abs(alone).max())
    print("   each stream's rows equal those of its whole utterance")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
