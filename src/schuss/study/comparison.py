"""The protocol: on every split, tune each optimizer, then rerun its best setting on fresh seeds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from schuss.rules.catalogue import find
from schuss.study.execution import in_threads
from schuss.study.field import Entry
from schuss.study.protocol import Protocol, derive_seed
from schuss.study.runs import Outcome, Point, Run, Runner
from schuss.study.search import Search, best_point

REFERENCE = Entry("adam", find("adam"))
"""At its defaults, this is what gains are measured against."""

_ROBUST = ("adamw-ema", "adam", "adamw")
"""The first of these in the field is, at its defaults, what a split picks when it cannot tell."""


@dataclass(frozen=True)
class Finalist:
    """One setting of one optimizer, run on a split's fresh seeds."""

    entry: Entry
    point: Point
    outcomes: tuple[Outcome, ...]


@dataclass(frozen=True)
class SplitResult:
    tuned: tuple[Finalist, ...]
    """In the order of the field."""
    reference: Finalist
    robust: Finalist | None
    baselines: dict[str, float]


@dataclass(frozen=True)
class Measurements:
    splits: tuple[SplitResult, ...]
    runs: int
    steps: int


def measure(
    runner: Runner,
    field: Sequence[Entry],
    protocol: Protocol,
    threads: int,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Measurements:
    """Run a comparison. Each round follows from the finished ones, so threads cannot change the result."""
    splits = range(protocol.splits)
    robust = next((entry for name in _ROBUST for entry in field if entry.rule is find(name)), None)
    untuned = [REFERENCE, *filter(None, [robust])]
    each_split = len(field) * protocol.trials + (len(field) + len(untuned)) * protocol.seeds + 1
    ledger = _Ledger(runner, threads, lambda done: on_progress(done, each_split * protocol.splits))

    def trial(split: int, entry: Entry, point: Point) -> Run:
        return Run(entry.rule, point, split, derive_seed(protocol.seed, "trial", split), final=False)

    def finals(split: int, entry: Entry, point: Point) -> list[Run]:
        seeds = (derive_seed(protocol.seed, "final", split, i) for i in range(protocol.seeds))
        return [Run(entry.rule, point, split, seed, final=True) for seed in seeds]

    def tune(points: dict[tuple[int, Entry], list[Point]]) -> None:
        ledger.finish(trial(*cell, point) for cell in points for point in points[cell])
        for cell in points:
            tried[cell] |= {point: ledger.outcomes[trial(*cell, point)] for point in points[cell]}

    def finalist(split: int, entry: Entry, point: Point = ()) -> Finalist:
        return Finalist(entry, point, tuple(ledger.outcomes[run] for run in finals(split, entry, point)))

    searches = {
        (split, entry): Search(entry.rule, protocol.trials, derive_seed(protocol.seed, "search", split, entry.label))
        for split in splits
        for entry in field
    }
    tried: dict[tuple[int, Entry], dict[Point, Outcome]] = {cell: {} for cell in searches}
    tune({cell: search.opening() for cell, search in searches.items()})
    tune({cell: search.closing(tried[cell]) for cell, search in searches.items()})
    best = {cell: best_point(tried[cell]) for cell in searches}

    last_round: list[Run | int] = []
    for split in splits:
        settings = [*((entry, best[split, entry]) for entry in field), *((entry, ()) for entry in untuned)]
        last_round += [split, *(run for entry, point in settings for run in finals(split, entry, point))]
    ledger.finish(last_round)

    results = tuple(
        SplitResult(
            tuple(finalist(split, entry, best[split, entry]) for entry in field),
            finalist(split, REFERENCE),
            finalist(split, robust) if robust else None,
            ledger.baselines[split],
        )
        for split in splits
    )
    return Measurements(results, len(ledger.outcomes), sum(outcome.steps for outcome in ledger.outcomes.values()))


class _Ledger:
    """Carries out each job once. A job is a run, or the number of a split whose baselines are wanted."""

    def __init__(self, runner: Runner, threads: int, on_progress: Callable[[int], None]) -> None:
        self.runner, self.threads, self.on_progress, self.done = runner, threads, on_progress, 0
        self.outcomes: dict[Run, Outcome] = {}
        self.baselines: dict[int, dict[str, float]] = {}

    def finish(self, jobs: Iterable[Run | int]) -> None:
        jobs = list(jobs)
        new = [job for job in dict.fromkeys(jobs) if job not in self.outcomes]
        self.done += len(jobs) - len(new)
        for _ in in_threads(self._work, new, self.threads, self.runner.cancel):
            self.done += 1
            self.on_progress(self.done)

    def _work(self, job: Run | int) -> None:
        if isinstance(job, Run):
            self.outcomes[job] = self.runner.run(job)
        else:
            self.baselines[job] = self.runner.baselines(job)
