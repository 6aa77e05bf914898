"""How much work a device is given at a time. A CPU takes a batch of one, as it comes and uncopied."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from ..errors import ThconvError
from .workers import IsReady, Workers

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_log = logging.getLogger(__name__)

_LEAST_BUDGET = 1 << 16  # a quarter of a megabyte: if that does not fit, the batch is not the trouble
_SECONDS_TO_WAIT = 0.02  # for more input, before a batch that is not full is computed


class OutOfDeviceMemory(ThconvError):
    """The work might fit if it came in smaller batches."""


@dataclass
class Batching:
    budget: int = 0  # the values of the largest matrix to gather work into; 0 gathers nothing
    overlaps: bool = True  # whether a batch is computed while the next is read, as suits a device
    num_threads: int = 1  # that compute batches side by side

    @property
    def reads_ahead(self) -> bool:
        return bool(self.budget) or self.num_threads > 1

    def how_many(self, values_each: float, otherwise: int = 1) -> int:
        """The number of things that fill the budget, and at least one. `otherwise` if there is no budget."""
        return max(1, int(self.budget / values_each)) if self.budget else otherwise

    def map(
        self,
        compute: Callable[[list[_Item]], _Result],
        items: Iterable[tuple[_Item, int] | None],
        is_ready: IsReady | None = None,
    ) -> Iterator[_Result]:
        """`compute` on each batch of these items, which come with their sizes in values. None is passed over.

        The writer of a pipe may be waiting for its results. So on a CPU they are all given before an item
        that is not ready is waited for.
        """
        is_device = self.budget and self.overlaps
        if is_device or not is_ready:
            is_ready = _always
        batches = self._batches(items, is_ready)
        if is_device or self.num_threads > 1:
            return Workers(self.num_threads).map(compute, batches, is_ready)
        return (compute(batch) for batch, _ in batches if batch)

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

    def _batches(
        self, items: Iterable[tuple[_Item, int] | None], is_ready: IsReady
    ) -> Iterator[tuple[list[_Item], int]]:
        """Each with its size. An empty one only gives the caller its turn before the next item is read."""
        batch, total = [], 0
        for item in items:
            if item:
                batch.append(item[0])
                total += item[1]
            if not batch or total >= self.budget or not is_ready(_SECONDS_TO_WAIT):
                yield batch, total
                batch, total = [], 0
        yield batch, total


def _always(seconds: float) -> bool:
    return True
