"""How much work a device is given at a time. A CPU takes a batch of one, as it comes and uncopied."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from ..errors import ThconvError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_log = logging.getLogger(__name__)

_LEAST_BUDGET = 1 << 16  # a quarter of a megabyte: if that does not fit, the batch is not the trouble


class OutOfDeviceMemory(ThconvError):
    """The work might fit if it came in smaller batches."""


@dataclass
class Batching:
    budget: int = 0  # the values of the largest matrix to gather work into; 0 gathers nothing
    overlaps: bool = True  # whether a batch is computed while the next is read, as suits a device

    def how_many(self, values_each: float, otherwise: int = 1) -> int:
        """The number of things that fill the budget, and at least one. `otherwise` if there is no budget."""
        return max(1, int(self.budget / values_each)) if self.budget else otherwise

    def map(
        self, compute: Callable[[list[_Item]], _Result], items: Iterable[tuple[_Item, int]]
    ) -> Iterator[_Result]:
        """`compute` on each batch of these items, which come with their sizes in values."""
        return (_one_ahead if self.budget and self.overlaps else map)(compute, self._batches(items))

    def until_it_fits(self, work: Callable[["Batching"], _Result], advice: str = "") -> _Result:
        """Call `work` with half the budget each time the device is full. One that has worked is kept."""
        trial = self
        while True:
            try:
                result = work(trial)
            except OutOfDeviceMemory as error:
                if trial.budget <= _LEAST_BUDGET:
                    raise error.advised(advice) from None
            else:
                self.budget = trial.budget
                return result
            trial = Batching(trial.budget // 2)
            _log.info(f"The device ran out of memory; trying batches of {4e-6 * trial.budget:.3g} MB")

    def _batches(self, items: Iterable[tuple[_Item, int]]) -> Iterator[list[_Item]]:
        batch, total = [], 0
        for item, size in items:
            batch.append(item)
            if (total := total + size) >= self.budget:
                yield batch
                batch, total = [], 0
        if batch:
            yield batch


def _one_ahead(compute: Callable[[_Item], _Result], batches: Iterable[_Item]) -> Iterator[_Result]:
    """`map`, on a thread that computes one batch while the caller's reads the next."""
    from concurrent.futures import Future, ThreadPoolExecutor

    started: deque[Future[_Result]] = deque()
    worker = ThreadPoolExecutor(max_workers=1)
    try:
        for batch in batches:
            started.append(worker.submit(compute, batch))
            if len(started) > 1:
                yield started.popleft().result()
        yield from (future.result() for future in started)
    finally:
        worker.shutdown(cancel_futures=True)
