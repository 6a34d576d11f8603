"""The protocol: on every split, tune each optimizer, then rerun its best setting on fresh seeds.

Each round follows from the finished ones alone, so neither threads, a cluster nor a restart can change the result.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

from schuss.engines.training import Training
from schuss.errors import TaskError
from schuss.rules.catalogue import find
from schuss.rules.spaces import Point
from schuss.study.budget import Plan
from schuss.study.cache import RunCache
from schuss.study.field import Entry
from schuss.study.jobs import Job
from schuss.study.profiles import profile, target_loss
from schuss.study.records import Failure, Finalist, Profile, SplitResult, Study, Trial
from schuss.study.search import Search, ranked, suited
from schuss.study.selection import robust_choice
from schuss.tasks.protocol import Comparable
from schuss.tasks.runs import Outcome, Run
from schuss.tasks.seeds import derive_seed

REFERENCE = Entry("adam", find("adam"))
"""At its defaults, this is what gains are measured against."""

Cell = tuple[int, Entry]
"""A split and an optimizer."""

Key = TypeVar("Key", bound=tuple[Any, ...])


def measure(cache: RunCache, workload: Comparable, field: Sequence[Entry], plan: Plan) -> Study:
    return _Comparison(cache, workload, field, plan).study()


def pilot_job(field: Sequence[Entry], plan: Plan) -> Job:
    """It times a run of each of the plan's stages for each optimizer, and last for the reference."""
    entries = (*field, REFERENCE)
    return Job("pilot", 0, tuple(Run(e.rule, (), 0, 0, final, how) for e in entries for how, final, _ in plan.stages))


class _Comparison:
    def __init__(self, cache: RunCache, workload: Comparable, field: Sequence[Entry], plan: Plan) -> None:
        self.cache, self.field, self.plan, self.splits = cache, field, plan, range(plan.splits)
        self.info, self.first_training, self.pace = workload.info, plan.first_training, workload.pace(plan.training)
        self.candidates = {entry: suited(entry, self.info, plan.training) for entry in field}
        self.robust = robust_choice(field, self.info, plan, self.pace)
        self.is_function = not workload.cost.is_known
        self.errors: dict[str, dict[Run, str]] = {}

    def study(self) -> Study:
        self.probe()
        tried, best = self.tune()
        untuned = [(split, *each) for split in self.splits for each in ((REFERENCE, ()), self.robust) if each]
        settings = dict.fromkeys([*((*cell, point) for cell, point in best.items()), *untuned])
        finals = self.finish({setting: self.finals(*setting) for setting in settings}, self.splits)

        def finalist(split: int, entry: Entry, point: Point = ()) -> Finalist:
            return Finalist(entry.label, point, tuple(finals[split, entry, point]))

        results = tuple(
            SplitResult(
                tuple(finalist(split, entry, best[split, entry]) for entry in self.field),
                finalist(split, REFERENCE),
                finalist(split, *self.robust) if self.robust else None,
                self.cache.baselines(split),
                tuple(tuple(tried[split, entry]) for entry in self.field),
            )
            for split in self.splits
        )
        return Study(
            replace(self.info, tested=not _scores_validation(results)) if self.is_function else self.info,
            self.plan,
            self.pace,
            tuple(self.candidates.values()),
            results,
            len(self.cache.steps),
            sum(self.cache.steps.values()),
            self.profiles(results),
            tuple(Failure(label, len(runs), next(iter(runs.values()))) for label, runs in self.errors.items()),
        )

    def probe(self) -> None:
        """Stop at once if the task itself is broken: if every optimizer fails, or scoring does."""
        trials = [self.trial(split, entry, (), self.first_training) for split in (0, 1) for entry in self.field]
        finals = [self.finals(split, REFERENCE, ())[0] for split in (0, 1)]
        outcomes = self.cache.finish(trials + finals)
        for kind in (outcomes[: len(trials)], outcomes[len(trials) :]):
            if all(outcome.error for outcome in kind):
                raise TaskError(f"every run fails, so the study has stopped.\n\n{kind[0].error}")

    def tune(self) -> tuple[dict[Cell, list[Trial]], dict[Cell, Point]]:
        """Return all trials, and the best point of each split and optimizer."""
        searches = {
            (split, entry): Search(
                candidate, self.plan.trials, derive_seed(self.plan.seed, "search", split, entry.label)
            )
            for split in self.splits
            for entry, candidate in self.candidates.items()
        }
        tried = self.try_out(lambda cell: searches[cell].opening(), self.first_training)
        last = self.try_out(lambda cell: searches[cell].closing(tried[cell]), self.first_training)
        tried = deciding = {cell: tried[cell] + last[cell] for cell in tried}
        if survivors := self.plan.survivors:
            deciding = self.try_out(lambda cell: [t.point for t in ranked(tried[cell])[:survivors]], self.plan.training)
        return tried, {cell: ranked(trials)[0].point for cell, trials in deciding.items()}

    def try_out(self, points_of: Callable[[Cell], list[Point]], training: Training) -> dict[Cell, list[Trial]]:
        cells = [(split, entry) for split in self.splits for entry in self.field]
        runs = {cell: [self.trial(*cell, point, training) for point in points_of(cell)] for cell in cells}
        return {
            cell: [Trial(run.point, o.validation_loss, o.diverged) for run, o in zip(runs[cell], outcomes, strict=True)]
            for cell, outcomes in self.finish(runs).items()
        }

    def finish(self, runs: Mapping[Key, list[Run]], baselines: Sequence[int] = ()) -> dict[Key, list[Outcome]]:
        """Carry out one round. Each key is a tuple with the entry second."""
        outcomes = iter(self.cache.finish([run for each in runs.values() for run in each], baselines))
        found = {key: list(islice(outcomes, len(each))) for key, each in runs.items()}
        for key, each in runs.items():
            for run, outcome in zip(each, found[key], strict=True):
                if outcome.error:
                    self.errors.setdefault(key[1].label, {})[run] = outcome.error
        return found

    def trial(self, split: int, entry: Entry, point: Point, training: Training) -> Run:
        return Run(entry.rule, point, split, derive_seed(self.plan.seed, "trial", split), False, training)

    def finals(self, split: int, entry: Entry, point: Point) -> list[Run]:
        seeds = (derive_seed(self.plan.seed, "final", split, i) for i in range(self.plan.seeds))
        return [Run(entry.rule, point, split, seed, True, self.plan.training) for seed in seeds]

    def profiles(self, results: Sequence[SplitResult]) -> tuple[Profile | None, ...]:
        """One optimizer's curves are in memory at a time."""
        targets = [target_loss(map(self.cache.curves, self.finals(split, REFERENCE, ()))) for split in self.splits]
        columns = zip(*((*result.tuned, result.reference) for result in results), strict=True)
        return tuple(
            profile(
                [
                    (outcome, self.cache.curves(run), targets[split])
                    for split, finalist in enumerate(finalists)
                    for run, outcome in zip(self.finals(split, entry, finalist.point), finalist.outcomes, strict=True)
                ],
                self.pace.steps,
            )
            for entry, finalists in zip((*self.field, REFERENCE), columns, strict=True)
        )


def _scores_validation(results: Sequence[SplitResult]) -> bool:
    """A function that returns one number has no test set."""
    outcomes = [outcome for result in results for outcome in result.reference.outcomes if not outcome.diverged]
    return bool(outcomes) and all(outcome.test_score == outcome.validation_loss for outcome in outcomes)
