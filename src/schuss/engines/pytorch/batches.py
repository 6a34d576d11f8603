"""The batches of one set: Schuss's own, of some rows, or those that the user's loader or function makes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from schuss.engines.compiled.batches import epoch_orders
from schuss.engines.pytorch.examples import Examples, placed, rows_in
from schuss.engines.training import CALIBRATION_BATCHES, Pace
from schuss.errors import InputError

DRAWN_BATCHES = 32
"""A function is evaluated on so many of its batches."""
MOST_BATCHES = 1000
"""An iterable without a length may have no end, and is evaluated on so many at most."""


class Feed(NamedTuple):
    """One run's training batches."""

    batches: Iterator[Any]
    calibration: Callable[[], Iterable[Any]]
    """Some of them, for batch norm's statistics."""


@dataclass(frozen=True, eq=False)
class Rows:
    examples: Examples
    rows: Any
    """An array, or a range if there are too many to shuffle. Training then draws with replacement."""
    targets: np.ndarray | None = None
    """Of all the examples, if they were read and each is one number."""

    def __len__(self) -> int:
        return len(self.rows)

    def spread(self, most: int) -> "Rows":
        """Evenly spaced rows."""
        count = min(most, len(self))
        if count == len(self) and not isinstance(self.rows, range):
            return self
        return replace(self, rows=self._at(np.arange(count) * len(self) // count))

    def feed(self, pace: Pace, seed: int, device: torch.device, calibrated: bool) -> Feed:
        size, order = pace.batch_size, np.empty(0, int)

        def batches() -> Iterator[Any]:
            nonlocal order
            for order in self._orders(pace, seed):
                for start in range(0, len(order), size):
                    yield self.examples.take(order[start : start + size], device)

        def calibration() -> Iterator[Any]:
            for at in range(min(CALIBRATION_BATCHES, len(order) // size)):
                yield self.examples.take(order[at * size : (at + 1) * size], device)

        return Feed(batches(), calibration)

    def in_order(self, size: int, device: torch.device) -> Iterator[Any]:
        """A last row joins the batch before it, since many models cannot take one alone."""
        starts = range(0, max(len(self) - (size > 1), 1), size)
        for start, end in zip(starts, [*starts[1:], len(self)], strict=True):
            yield self.examples.take(self._at(np.arange(start, end)), device)

    def _orders(self, pace: Pace, seed: int) -> Iterator[np.ndarray]:
        if not isinstance(self.rows, range):
            yield from (order[: pace.rows] for order in epoch_orders(self.rows, seed))
        random = np.random.default_rng(seed)
        while True:
            yield self._at(random.integers(len(self), size=CALIBRATION_BATCHES * pace.batch_size))

    def _at(self, places: np.ndarray) -> np.ndarray:
        return self.rows.start + places if isinstance(self.rows, range) else self.rows[places]


@dataclass(frozen=True, eq=False)
class Stream:
    """A DataLoader, an IterableDataset, any iterable of batches, or a function that draws a batch of some size."""

    data: Any
    single: bool

    @property
    def is_drawn(self) -> bool:
        return not isinstance(self.data, Iterable)

    @property
    def is_resizable(self) -> bool:
        is_plain_loader = type(self.data) is DataLoader and self.data.batch_size is not None
        return self.is_drawn or is_plain_loader or isinstance(self.data, IterableDataset)

    def count(self, size: int) -> int | None:
        """The batches in a pass, if that is known."""
        try:
            return None if self.is_drawn else len(self._of_size(size))
        except TypeError:
            return None

    def evaluated(self, size: int) -> int:
        """The most batches that `in_order` gives."""
        return self.count(size) or (DRAWN_BATCHES if self.is_drawn else MOST_BATCHES)

    def feed(self, pace: Pace, seed: int, device: torch.device, calibrated: bool) -> Feed:
        recent: deque[Any] = deque(maxlen=CALIBRATION_BATCHES * calibrated)

        def batches() -> Iterator[Any]:
            while True:
                for batch in self._pass(pace.batch_size, device):
                    recent.append(batch)
                    yield batch

        return Feed(batches(), lambda: recent)

    def in_order(self, size: int, device: torch.device) -> Iterator[Any]:
        return islice(self._pass(size, device), self.evaluated(size))

    def _pass(self, size: int, device: torch.device) -> Iterator[Any]:
        source, count = self._of_size(size), 0
        is_ours = isinstance(source, DataLoader) and source is not self.data
        for count, batch in enumerate(source, 1):
            if not (is_ours and size > 1 and count > 1 and rows_in(batch) == 1):
                yield placed(batch, device, self.single)
        if not count:
            raise InputError("the data gave no batch; it must give them anew each time that it is iterated over")

    def _of_size(self, size: int) -> Any:
        data = self.data
        if self.is_drawn:
            return (data(size) for _ in range(DRAWN_BATCHES))
        if isinstance(data, IterableDataset):
            return DataLoader(data, size, collate_fn=getattr(data, "collate_fn", None))
        return copied(data, size) if self.is_resizable and data.batch_size != size else data


def copied(loader: DataLoader, size: int) -> DataLoader:
    """With that batch size, and with workers that end with each pass."""
    kept = ("collate_fn", "num_workers", "pin_memory", "drop_last", "worker_init_fn", "generator")
    sampler = None if isinstance(loader.dataset, IterableDataset) else loader.sampler
    return DataLoader(loader.dataset, size, sampler=sampler, **{name: getattr(loader, name) for name in kept})


Batches = Rows | Stream
