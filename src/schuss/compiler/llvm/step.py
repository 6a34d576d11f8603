"""Plan how threads share a step.

Most tensors are updated whole by one thread, which keeps them in its cache from stage to stage. The few that are too
large for that to be fair are divided: all threads take one stage, wait for each other, and take the next.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import types

from schuss.compiler.backend import ABSENT, Backend, Target
from schuss.compiler.llvm.entries import entries
from schuss.compiler.llvm.jobs import Job, KernelCall, Launch, launch_in_new_threads
from schuss.compiler.llvm.listing import CALL, Listing
from schuss.compiler.lowering import Call, Lowered, Pass, lower
from schuss.compiler.program import DECOMPOSITIONS
from schuss.compiler.table import Column, Table
from schuss.kernels.blas import one_blas_thread
from schuss.kernels.compiling import c_function, once
from schuss.kernels.machine import doubles, integers
from schuss.kernels.memory import address, aligned, whole_lines
from schuss.rules.values import SYMMETRIC

MOST_SCRATCH = 2**29
"""Bytes, unless a single tensor needs more."""
_LIBRARY_BATCH = 2**24  # bytes; a larger batch would only leave the cache

# Costs, as a listing counts them.
_THREAD = 20_000  # less is not worth waking one for
_PART = 500_000  # a larger share is divided, so that a thread that is done early can take over some

_SHARES, _TOTALS = int(Column.SHARES), int(Column.TOTALS)

Library = Callable[[Table, list[int], int, Call, np.ndarray], Callable[[], None]]
"""library(table, batch, branch, call, scratch) returns a function that makes the call for a batch of rows."""


class _Work(NamedTuple):
    """Calls that one thread makes in order."""

    cost: float
    calls: list[KernelCall]


_Phase = list[_Work] | Callable[[], None]
"""Work that may be done at the same time, or a call of the library."""


class _Span(NamedTuple):
    """Entries that follow each other."""

    branch: int
    first: int
    last: int
    cost: float


class LLVMStep(Backend):
    """Targets lie in the CPU's memory, as their programs see them.

    Args:
        library: Makes the calls of the targets that `lowering` lowers for a library.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        threads: int = 1,
        launch: Launch = launch_in_new_threads,
        lowering: Callable[[Target], Lowered] = lambda target: lower(target.program),
        library: Library | None = None,
    ) -> None:
        super().__init__(targets)
        self.table = table = Table(targets, list(map(lowering, targets)))
        self.threads, self._launch, self._library = threads, launch, library
        self.listings = table.for_each_size(Listing)
        self._first, self._stride = address(table.words), table.words.strides[0]
        self._decomposes = any(
            each.program.ops & DECOMPOSITIONS and not each.library for each in {row.lowered for row in table.rows}
        )
        table.words[:, Column.BLOCKS] = [listing.blocks for listing in self.listings]

        self._shares, self.totals = np.zeros((len(table.rows), self.sums)), np.zeros(self.sums)
        table.words[:, Column.SHARES] = address(self._shares) + 8 * self.sums * np.arange(len(table.rows))
        table.words[:, Column.TOTALS] = address(self.totals)
        if self.sums:  # a row that is never left out, a listing of one entry, and its words
            self._adding = np.array(
                [*[0] * len(Column), _adder().address, 0, self._first, self._stride, len(table.rows)]
            )
            self._adding[-4] = address(self._adding[-3:])

        whole, batches = self._divide()
        self._phases = [self._round(round, whole, batches) for round in range(len(self.completed))]
        self._rounds: dict[int, list[Callable[[], None]]] = {}
        self.jobs = self._jobs(chain(*self._phases))
        """The whole step. On one thread and without a library it is one `Job`."""

    def send(self, addresses: np.ndarray, gradients: Sequence[Any] = ()) -> None:
        self.table.send(addresses)

    def run(self, round: int) -> None:
        if round not in self._rounds:
            self._rounds[round] = self._jobs(self._phases[round])
        self._do(self._rounds[round])

    def launch(self) -> None:
        self._do(self.jobs)

    def _do(self, jobs: list[Callable[[], None]]) -> None:
        if self._decomposes:
            with self.alone():
                for job in jobs:
                    job()
        else:  # even an empty context takes a tenth of a small model's step
            for job in jobs:
                job()

    def alone(self) -> AbstractContextManager[None]:
        """The context in which its jobs must run."""
        return one_blas_thread if self._decomposes else nullcontext()

    def _divide(self) -> tuple[list[int], list[list[int]]]:
        """Return the rows that go whole, and batches of those that are divided. Give all their scratch memory."""
        table, listings = self.table, self.listings
        batches = list(table.batches((at for at, row in enumerate(table.rows) if row.lowered.library), _LIBRARY_BATCH))
        own = sorted(
            (at for at, row in enumerate(table.rows) if not row.lowered.library), key=lambda at: -listings[at].cost
        )
        sizes = {at: self._lay_out([at]) if table.rows[at].lowered.buffers else listings[at].work for at in own}
        left, whole, divided = sum(listings[at].cost for at in own), list[int](), list[int]()
        for at in own:
            lowered = table.rows[at].lowered
            # Between stages, threads wait for each other, and buffers move from one's cache to another's.
            worth = (
                len(listings[at].entries)
                / len(lowered.branches)
                * (_PART / 2 if "matmul" in lowered.program.ops else _THREAD)
            )
            is_unfair = not whole and listings[at].cost > max(left / self.threads / 2, worth)
            if self.threads > 1 and (is_unfair or sizes[at] > MOST_SCRATCH / self.threads):
                divided.append(at)
                left -= listings[at].cost
            else:
                whole.append(at)

        turns = [[(batch, self._lay_out(batch))] for batch in batches]
        most = min(self.threads, max(1, MOST_SCRATCH // max([1, *(sizes[at] for at in divided)])))
        for start in range(0, len(divided), most):
            batches.append(divided[start : start + most])
            turns.append([([at], sizes[at]) for at in batches[-1]])
        turns += [[([at], sizes[at])] for at in whole if table.rows[at].lowered.keeps_buffers]
        self._thread_bytes = whole_lines(max((sizes[at] for at in whole), default=0))
        self.scratch = table.allot(
            turns, self._thread_bytes * min(self.threads, len(table.rows)), partial(aligned, dtype=np.uint8)
        )
        return whole, batches

    def _lay_out(self, batch: list[int]) -> int:
        end, work = self.table.lay_out(batch), whole_lines(self.listings[batch[0]].work)
        self.table.words[batch, Column.WORK] = end + work * np.arange(len(batch))
        return end + work * len(batch)

    def _round(self, round: int, whole: list[int], batches: list[list[int]]) -> list[_Phase]:
        rows = self.table.rows
        first = [self._whole(at, _runs(rows[at].lowered, round)) for at in whole]
        heads = [self._whole(at, [(-1, 0, 1)])._replace(cost=CALL) for at in chain(*batches) if not round]
        phases: list[_Phase] = [first + heads]
        for batch in batches:
            phases += (
                self._with_library(batch, round) if rows[batch[0]].lowered.library else self._in_step(batch, round)
            )
        added = [
            KernelCall(address(self._adding[-5:]), address(self._adding), -1, 0, 1, number, self.sums)
            for number in self.completed[round]
        ]
        return [*phases, [_Work(0, added)]]

    def _whole(self, at: int, runs: Iterable[tuple[int, int, int]]) -> _Work:
        listing, row = self.listings[at], self._first + at * self._stride
        return _Work(
            listing.cost / len(self.completed),
            [KernelCall(listing.address, row, *run, 0, listing.blocks) for run in runs],
        )

    def _in_step(self, batch: list[int], round: int) -> Iterator[_Phase]:
        """Phase k has the k-th span of each row, in each branch."""
        phases = defaultdict(list)
        for at in batch:
            for branch in range(len(self.table.rows[at].lowered.branches)):
                for k, span in enumerate(self._spans(at, branch, round)):
                    phases[k].append((at, span))
        return map(self._divided, phases.values())

    def _with_library(self, batch: list[int], round: int) -> Iterator[_Phase]:
        lowered = self.table.rows[batch[0]].lowered
        for branch in range(len(lowered.branches)):
            for span in self._spans(batch[0], branch, round):
                if isinstance(stage := entries(lowered)[span.first].stage, Call):
                    assert self._library
                    yield self._library(self.table, batch, branch, stage, self.scratch)
                else:
                    yield self._divided([(at, span) for at in batch])

    def _spans(self, at: int, branch: int, round: int) -> Iterator[_Span]:
        """An entry stands alone if it is divisible or a library's. The others are joined."""
        lowered, costs = self.table.rows[at].lowered, self.listings[at].costs

        def kind(number: int) -> int:
            entry = entries(lowered)[number]
            return number if entry.is_divisible or (lowered.library and isinstance(entry.stage, Call)) else 0

        numbers = [number for number, entry in enumerate(entries(lowered)) if entry[:2] == (branch, round)]
        for _, run in groupby(numbers, kind):
            first, *rest = run
            yield _Span(branch, first, first + len(rest) + 1, sum(costs[first : first + len(rest) + 1]))

    def _divided(self, spans: list[tuple[int, _Span]]) -> list[_Work]:
        totals: dict[int, float] = defaultdict(float)
        for _, span in spans:
            totals[span.branch] += span.cost
        works = []
        for at, (branch, first, last, cost) in spans:
            listing, entry = self.listings[at], entries(self.table.rows[at].lowered)[first]
            share = max(totals[branch] / self.threads, _THREAD)
            if isinstance(entry.stage, Pass):
                share = min(share, _PART)
            elif entry.stage.node.label == SYMMETRIC:  # its upper rows are longer
                share /= 2
            count = (
                1 if cost <= share or not entry.is_divisible else math.ceil(cost / share / self.threads) * self.threads
            )
            edges = sorted({listing.blocks * part // count for part in range(count + 1)})
            call = listing.address, self._first + at * self._stride, branch, first, last
            works += [_Work(cost / (len(edges) - 1), [KernelCall(*call, *blocks)]) for blocks in pairwise(edges)]
        return works

    def _jobs(self, phases: Iterable[_Phase]) -> list[Callable[[], None]]:
        """Neighbouring phases that are too small for threads become one job."""
        plans = [phase if callable(phase) else self._parts(phase) for phase in phases]
        jobs: list[Callable[[], None]] = []
        for alone, run in groupby(plans, lambda plan: not callable(plan) and plan[0] == 1):
            together: list[Any] = list(run)
            if alone:
                together = (
                    [(1, [calls])] if (calls := [call for _, parts in together for call in chain(*parts)]) else []
                )
            jobs += [
                plan
                if callable(plan)
                else Job(plan[1], plan[0], address(self.scratch), self._thread_bytes, self._launch)
                for plan in together
            ]
        return jobs

    def _parts(self, works: list[_Work]) -> tuple[int, list[list[KernelCall]]]:
        """Return how many threads pay, and their work with the largest first and the smallest joined."""
        total = sum(work.cost for work in works)
        threads = max(1, min(self.threads, len(works), int(total / _THREAD)))
        parts, load = list[list[KernelCall]](), math.inf
        for cost, calls in sorted(works, key=lambda work: -work.cost):
            if load + cost > min(total / threads / 8, _PART):
                parts.append([])
                load = 0
            parts[-1] += calls
            load += cost
        return threads, parts


@cache
def _runs(lowered: Lowered, round: int) -> list[tuple[int, int, int]]:
    """The branch, first entry and end of each call that a whole tensor takes in a round."""
    runs = []
    for (branch, its), run in groupby(enumerate(entries(lowered)), lambda pair: pair[1][:2]):
        numbers = [number for number, _ in run]
        runs += [(branch, numbers[0], numbers[-1] + 1)] * (its == round)
    return [(-1, runs[0][1], runs[-1][2])] if runs and len(lowered.branches) == 1 else runs


def _add_shares(row: int, _: int, words: int, number: int, sums: int) -> None:
    """Add, in the table's order, the shares in one sum of the rows that have a gradient."""
    table, stride, rows, total = integers(words)[0], integers(words)[1], integers(words)[2], 0.0
    for at in range(rows):
        if integers(table + at * stride)[0] != ABSENT:
            total += doubles(integers(table)[_SHARES])[at * sums + number]
    doubles(integers(table)[_TOTALS])[number] = total


@once
def _adder() -> Any:
    return c_function(_add_shares, types.void(*[types.int64] * 5))
