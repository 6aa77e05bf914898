#!/usr/bin/env python3
"""serve.py MODEL-DIR AUDIO CALLERS: a live server's loop, and callers who speak AUDIO to it at their real
pace.

To make a server of it, keep `Server`. Call `receive` and `hang_up` from your connections' threads, and pass
the rows that `answer` gets to a decoder.
"""

import queue
import random
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import soundfile

import thconv_cli as thconv

TICK = 0.06  # seconds from one push to the next. A longer tick lowers the load, and adds to the delay.
LONGEST_CALL = 4  # seconds


class Server:
    """One thread owns the pool. Each call needs a key of its own."""

    def __init__(
        self,
        pool: thconv.StreamPool,
        answer: Callable[[int, np.ndarray], None],
        refuse: Callable[[int, str], None],
    ) -> None:
        self.pool, self.answer, self.refuse = pool, answer, refuse
        self.inbox = queue.SimpleQueue()
        self.refused = set()  # the calls whose bytes are dropped until they hang up

    def receive(self, key: int, pcm: bytes) -> None:
        """Take 16-bit PCM, cut anywhere."""
        self.inbox.put((key, pcm, False, time.monotonic()))

    def hang_up(self, key: int) -> None:
        self.inbox.put((key, b"", True, time.monotonic()))

    def step(self) -> list[float]:
        """Compute all that is waiting in one push. It gives the seconds that each piece has spent here."""
        waiting = [self.inbox.get() for _ in range(self.inbox.qsize())]
        pieces = defaultdict(bytearray)
        for key, pcm, _, _ in waiting:
            if key not in self.refused:
                pieces[key] += pcm
        ended = {key for key, _, has_ended, _ in waiting if has_ended}
        for key, rows in self.pool.push(pieces, finish=ended - self.refused, on_fault=self.drop).items():
            self.answer(key, rows)
        self.refused -= ended
        return [time.monotonic() - arrival for *_, arrival in waiting]

    def drop(self, key: int, fault: thconv.ThconvError) -> None:
        self.pool.discard(key)
        self.refused.add(key)
        self.refuse(key, fault.problem)


def call(server: Server, key: int, pcm: bytes, rate: int) -> None:
    """Start within a second, and send each piece of 10 to 400 ms once it has been spoken."""
    dice, sent = random.Random(key), 0
    began = time.monotonic() + dice.random()
    while piece := pcm[sent : sent + int(2 * rate * dice.uniform(0.01, 0.4))]:
        sent += len(piece)
        time.sleep(max(0, began + sent / 2 / rate - time.monotonic()))
        server.receive(key, piece)
    server.hang_up(key)


def main(folder: str, audio: str, num_callers: int) -> None:
    thconv.keep_freed_arrays()
    model = thconv.read_model_folder(folder)
    samples, rate = soundfile.read(audio, dtype="int16", always_2d=True)
    samples = samples[: LONGEST_CALL * rate, 0]
    model.stream_pool(rate).push({0: samples}, finish=[0])  # the first push packs the weights

    answers, delays = defaultdict(list), []
    server = Server(
        model.stream_pool(rate),
        answer=lambda key, rows: answers[key].append(rows),
        refuse=lambda key, why: print(f"   caller {key} was turned away: {why}"),
    )
    speech = [np.roll(samples, 997 * key).tobytes() for key in range(num_callers)]
    mistaken = b"RIFF\0\0\0\0WAVE" + speech[0]  # one more caller sends a file, not its samples
    callers = [
        threading.Thread(target=call, args=(server, key, pcm, rate), daemon=True)
        for key, pcm in enumerate([*speech, mistaken])
    ]
    for caller in callers:
        caller.start()
    began, cpu = time.monotonic(), time.thread_time()
    while any(caller.is_alive() for caller in callers) or not server.inbox.empty():
        start = time.monotonic()
        delays += server.step()
        time.sleep(max(0, start + TICK - time.monotonic()))
    load = (time.thread_time() - cpu) / (time.monotonic() - began)

    median, worst = 1e3 * np.percentile(delays, [50, 99])
    print(f"   {num_callers} callers kept one core {load:.0%} busy")
    print(f"   a piece was answered after {median:.0f} ms (median) and {worst:.0f} ms (99th percentile)")
    print(f"   the model itself waits for {model.network.right_context} frames of later speech")
    for key, pcm in enumerate(speech):
        alone = model.compute(pcm, rate, looped=True)
        np.testing.assert_allclose(np.concatenate(answers[key]), alone, atol=1e-3 * abs(alone).max())
    print("   each caller's rows equal those of its whole recording")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
