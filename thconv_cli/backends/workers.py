"""Threads that each compute whole batches, and that lend their cores to a kernel when batches are too few."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
IsReady: TypeAlias = Callable[[float], bool]  # whether more input is here, or comes within so many seconds

# While a long batch holds up the output, the other threads go on with short ones, up to this much for each.
_MOST_BATCHES, _MOST_VALUES = 4, 1 << 23
# A smaller batch is mostly Python, and threads that took turns at the GIL measured 1.8 times slower than one.
_FEWEST_VALUES = 1 << 14
_FIRST_WAIT, _LONGEST_WAIT = 0.001, 0.1  # seconds


class _Unwanted(BaseException):
    """Unwinds a batch whose result nobody will take."""


class _Own(threading.local):
    workers: "Workers | None" = None
    number = 0  # of the batch that this thread computes


_own = _Own()


def stop_if_unwanted() -> None:
    """Long work calls this between its steps, since a fault or Ctrl-C reaches only the caller's thread."""
    if _own.workers and _own.workers.is_over:
        raise _Unwanted


def kernel_threads(wanted: int) -> int:
    """How many threads a kernel may use now. It is asked anew for each call."""
    stop_if_unwanted()
    return min(wanted, _own.workers.threads_for(_own.number)) if _own.workers else wanted


class Workers:
    """For one `map`. The caller's thread reads the batches and takes the results, while these compute."""

    def __init__(self, num_threads: int) -> None:
        self.is_over = False
        self._num_threads = num_threads
        self._unfinished: set[int] = set()

    def threads_for(self, number: int) -> int:
        """The oldest batch, for which the output waits, also gets the threads that have none."""
        idle = self._num_threads - len(self._unfinished)
        return 1 + idle if idle > 0 and number == min(self._unfinished) else 1

    def map(
        self,
        compute: Callable[[list[_Item]], _Result],
        batches: Iterable[tuple[list[_Item], int]],
        is_ready: IsReady,
    ) -> Generator[_Result, None, None]:
        """The result of each batch that is not empty, in order. Batches come with their sizes in values.

        It never waits for input while it owes a result. However it ends, its threads have ended by then.
        """
        from concurrent.futures import ThreadPoolExecutor

        started: deque[Future[_Result]] = deque()
        sizes: deque[int] = deque()
        pool = ThreadPoolExecutor(self._num_threads, "thconv")
        try:
            for number, (batch, size) in enumerate(batches):
                if batch:
                    is_small = self._num_threads > 1 and size < _FEWEST_VALUES
                    started.append(self._start(None if is_small else pool, partial(compute, batch), number))
                    sizes.append(size)
                while started and (self._is_full(sizes) or _comes_first(started[0], is_ready)):
                    sizes.popleft()
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
        finally:
            self.is_over = True
            pool.shutdown(cancel_futures=True)

    def _is_full(self, sizes: deque[int]) -> bool:
        """There is always room for one batch more than there are threads, so that none waits for reading."""
        count = self._num_threads
        if count == 1 or len(sizes) <= count:
            return len(sizes) > count
        return len(sizes) >= _MOST_BATCHES * count or sum(sizes) >= _MOST_VALUES * count

    def _start(
        self, pool: "Executor | None", compute: Callable[[], _Result], number: int
    ) -> "Future[_Result]":
        """The caller's own thread computes it if there is no pool, or the system has no more threads."""
        from concurrent.futures import Future

        result, unclaimed = Future[_Result](), {number: compute}

        def run(kept: type[BaseException]) -> None:
            if own := unclaimed.pop(number, None):  # the pool queues it even if it cannot start a thread
                _own.workers, _own.number = self, number
                try:
                    settle = partial(result.set_result, own())
                except kept as error:
                    settle = partial(result.set_exception, error)
                finally:
                    _own.workers = None
                    self._unfinished.remove(number)
                settle()

        self._unfinished.add(number)
        with suppress(RuntimeError):
            if pool and pool.submit(run, BaseException):
                return result
        run(Exception)  # Ctrl-C must not wait for its turn
        return result


def _comes_first(result: "Future[_Result]", is_ready: IsReady) -> bool:
    """Wait for the result or for input. The waits grow, since each one parses a partial entry anew."""
    seconds = _FIRST_WAIT
    while not result.done():
        if is_ready(seconds):
            return False
        seconds = min(1.2 * seconds, _LONGEST_WAIT)
    return True
