"""The protocol: on every split, search for the best recipes, then rerun the finalists' on fresh seeds.

Each round follows from the finished ones alone, so neither threads, a cluster nor a restart can change the result.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from math import ceil, inf
from statistics import median
from typing import Any

import numpy as np

from schuss.engines.training import Training
from schuss.errors import InputError, TaskError
from schuss.rules.catalogue import find
from schuss.rules.spaces import Point
from schuss.study import costs, forms
from schuss.study.budget import SHORT, Plan, expected_steps, lasting, stretched
from schuss.study.cache import RunCache
from schuss.study.field import Entry
from schuss.study.priors import Prior, caution_for, prior_for, rows_to_overfit
from schuss.study.profiles import profile, target_loss
from schuss.study.recipes import Recipes, recipes_for
from schuss.study.records import Failure, Finalist, Footprint, Profile, SideRun, SplitResult, Study
from schuss.study.response import Proposal
from schuss.study.search import Search, carry_out
from schuss.study.verdict import is_scored, judge
from schuss.tasks.info import TaskInfo
from schuss.tasks.protocol import Comparable
from schuss.tasks.runs import Outcome, Run
from schuss.tasks.seeds import derive_seed

REFERENCE = Entry("adam", find("adam"))
"""At its defaults, this is what gains are measured against."""
_PLAIN = replace(REFERENCE, label="adam on a plain network")
_FORM_FINDER = Entry(forms.OPTIMIZER.name, forms.OPTIMIZER)
_BASELINE = Entry("tuned AdamW", find("adamw"))
OWN_ENTRIES = {entry.label: entry for entry in (REFERENCE, _PLAIN, _FORM_FINDER, _BASELINE)}
"""What a study runs besides the field."""


def trial_seed(plan: Plan, split: int) -> int:
    return derive_seed(plan.seed, "trial", split)


def final_seed(plan: Plan, split: int, number: int) -> int:
    return derive_seed(plan.seed, "final", split, number)


def searched(field: Sequence[Entry], plan: Plan) -> tuple[Entry, ...]:
    """A budget also tunes AdamW, to compare with, where it is not in the field."""
    return (*field, _BASELINE) if plan.budget and not any(map(_is_adamw, field)) else tuple(field)


def least_budget(field: Sequence[Entry], plan: Plan) -> int:
    """That which gives each candidate one run on each split."""
    each = len(searched(field, plan)) * (SHORT if plan.race_steps else 1)
    return ceil(plan.splits * each + plan.trend_runs)


def affordable(field: Sequence[Entry], plan: Plan, info: TaskInfo) -> tuple[Entry, ...]:
    """A default field, without those that did worst on other tasks if the budget cannot try them all."""
    learnt, kept = _prior(plan, info).optimizers, list(field)
    for entry in sorted(field, key=lambda entry: -learnt[entry.rule.name].excess):
        if plan.budget and plan.budget < least_budget(kept, plan) and not _is_adamw(entry):
            kept.remove(entry)
    return tuple(kept)


def _prior(plan: Plan, info: TaskInfo) -> Prior:
    return prior_for("fixed length" if plan.training.steps else "coded table" if info.is_coded else "early stopping")


def _is_adamw(entry: Entry) -> bool:
    return entry.rule is _BASELINE.rule


class Comparison:
    """A study of a field on a workload. Making one refuses what cannot be searched, before anything runs."""

    def __init__(self, workload: Comparable, field: Sequence[Entry], plan: Plan) -> None:
        if plan.budget and plan.budget < (least := least_budget(field, plan)):
            raise InputError(
                f"--budget {plan.budget} cannot give every optimizer a first run on every split; give at least "
                f"{least}, or fewer --optimizers"
            )
        self.workload, self.field, self.plan, self.splits = workload, field, plan, range(plan.splits)
        self.pace, self.entries = workload.pace(plan.training), searched(field, plan)
        self.baseline = next(filter(_is_adamw, self.entries), None)
        self.trainings = dict.fromkeys((*self.entries, REFERENCE), plan.training)
        self.errors: dict[str, dict[Run, str]] = {}
        self.side_runs: list[SideRun] = []
        self._fit_to(plan.size, workload.info)

    def _fit_to(self, size: float | None, info: TaskInfo) -> None:
        self.size, self.info, self.prior = size, info, _prior(self.plan, info)
        self.recipes = {entry: self._recipes(entry) for entry in self.entries}

    def study(self, cache: RunCache, timed: Sequence[float] = ()) -> Study:
        """`timed` has the pilot's seconds, if there was one."""
        searches = self.search(cache)
        found = {
            (split, entry): (search, at)
            for (split, entries), search in searches.items()
            for at, entry in enumerate(entries)
        }
        best = {cell: search.point(search.best(at)) for cell, (search, at) in found.items()}
        finalists = self.finalists(list(searches.values()))
        hopeless = {
            key: search.hopeless() for key, search in searches.items() if len(key[1]) > 1 and not self.plan.finalists
        }
        settings = [(split, entry, best[split, entry]) for split in self.splits for entry in finalists]
        settings += [(split, REFERENCE, ()) for split in self.splits]
        runs = {setting: self.finals(*setting) for setting in settings}
        has_plain = bool(self.workload.forms and self.size)
        for split in self.splits if has_plain else ():
            runs[split, _PLAIN, ()] = [replace(run, size=None) for run in self.finals(split, REFERENCE, ())]
        finals = self.finish(runs, self.splits)

        def untuned(split: int, entry: Entry, point: Point = ()) -> Finalist:
            return Finalist(entry.label, point, tuple(finals[split, entry, point]))

        def tuned(split: int, entry: Entry) -> Finalist:
            if entry not in finalists:
                return Finalist(entry.label, best[split, entry], (), True)
            is_behind = found[split, entry][1] in hopeless.get((split, self.entries), ())
            return replace(untuned(split, entry, best[split, entry]), dropped=is_behind)

        results = tuple(
            SplitResult(
                tuple(tuned(split, entry) for entry in self.field),
                untuned(split, REFERENCE),
                {name: score.value for name, score in cache.baselines(split).items()},
                tuple(search.trials(at) for search, at in (found[split, entry] for entry in self.field)),
                tuned(split, self.baseline) if self.baseline else None,
                untuned(split, _PLAIN) if has_plain else None,
                {name: score.influence for name, score in cache.baselines(split).items()},
            )
            for split in self.splits
        )
        if self.info.metric == "auc" and not any(map(is_scored, results)):
            raise InputError("every split's test rows are of one class, so there is no AUC; choose another --metric")
        study = Study(
            replace(self.info, tested=not _scores_validation(results)) if self.info.is_function else self.info,
            self.plan,
            self.pace,
            tuple(self.recipes[entry].candidate for entry in self.field),
            results,
            0,
            0,
            self.profiles(results),
            footprints=tuple(self.footprint(at, results, timed) for at in range(len(self.field))),
        )
        if choice := judge(study).recommendation:
            entry = self.field[choice.position]
            study = replace(study, effects=_median_effects([found[split, entry] for split in self.splits]))
        return self.counted(study)

    def search(self, cache: RunCache, probe: bool = True) -> dict[tuple[int, tuple[Entry, ...]], Search]:
        """Carry out the searches."""
        self.cache = cache
        if self.workload.forms:
            size = forms.chosen_form(self.workload, self.plan, partial(self.aside, _FORM_FINDER, "network"))
            self._fit_to(size, self.workload.forms[size])
        if self.plan.equal_time:
            self.equalise_times()
        searches = self.searches()
        if probe:
            self.probe(searches)
        carry_out(searches, lambda proposals: self.try_out(searches, proposals))
        return searches

    def counted(self, study: Study) -> Study:
        failures = (Failure(label, len(runs), next(iter(runs.values()))) for label, runs in self.errors.items())
        runs, steps = len(self.cache.steps), sum(self.cache.steps.values())
        return replace(study, runs=runs, steps=steps, failures=(*failures,), side_runs=(*self.side_runs,))

    def aside(self, entry: Entry, stage: str, runs: list[Run]) -> list[Outcome]:
        [outcomes] = self.finish({(0, entry): runs}).values()
        self.note(entry, stage, runs, outcomes)
        return outcomes

    def note(self, entry: Entry, stage: str, runs: Sequence[Run], outcomes: Sequence[Outcome]) -> None:
        self.side_runs += [
            SideRun(entry.label, stage, run.point, run.split, run.seed, run.size, outcome)
            for run, outcome in zip(runs, outcomes, strict=True)
        ]

    def _recipes(self, entry: Entry) -> Recipes:
        training = self.trainings[entry]
        steps = expected_steps(training, self.workload.cost)
        trials, rows = self.plan.trials or inf, rows_to_overfit(self.info, training)
        recipes = recipes_for(entry, self.info, steps, bool(training.steps), self.prior, trials, rows)
        own = training.steps if training != self.plan.training else None
        return replace(recipes, candidate=replace(recipes.candidate, steps=own))

    def equalise_times(self) -> None:
        starts = {entry: each.point(np.zeros(len(each.keys))) for entry, each in self.recipes.items()}
        unit = self.baseline or REFERENCE
        runs = {entry: self.trial(0, entry, starts.get(entry, ()), self.plan.training) for entry in (*starts, unit)}
        seconds = costs.step_seconds(self.cache, runs)
        for entry in self.entries:
            self.trainings[entry] = stretched(self.plan.training, seconds[unit] / seconds[entry])
            self.recipes[entry] = self._recipes(entry)

    def searches(self) -> dict[tuple[int, tuple[Entry, ...]], Search]:
        """On each split, one for all candidates; or with `trials`, one for each."""
        plan, found = self.plan, {}
        budget = plan.trials or ((plan.budget or 0) - plan.trend_runs) / plan.splits
        for split in self.splits:
            for entries in [(entry,) for entry in self.entries] if plan.trials else [self.entries]:
                seed = derive_seed(plan.seed, "search", split, *(entry.label for entry in entries))
                baseline = entries.index(self.baseline) if self.baseline in entries and len(entries) > 1 else None
                field = [self.recipes[entry] for entry in entries]
                rivals = sum(entry in self.field for entry in entries)
                screens, caution = bool(plan.race_steps), caution_for(rows_to_overfit(self.info, plan.training))
                found[split, entries] = Search(field, self.prior, budget, seed, screens, baseline, rivals, caution)
        return found

    def probe(self, searches: Mapping[Any, Search]) -> None:
        """Stop at once if the task itself is broken: if every optimizer fails, or scoring does."""
        trials = [
            self.proposed(searches, key, each)
            for key, search in searches.items()
            for each in (search.propose()[: len(key[1])] if key[0] < 2 else ())
        ]
        finals = [
            run for split in self.splits[:2] for run in self.finals(split, REFERENCE, ())[: 2 // len(self.splits[:2])]
        ]
        outcomes = self.cache.finish(finals + trials)
        for kind in (outcomes[len(finals) :], outcomes[: len(finals)]):
            if all(outcome.error for outcome in kind):
                raise TaskError(f"every run fails, so the study has stopped.\n\n{kind[0].error}")

    def proposed(self, searches: Mapping[Any, Search], key: Any, proposal: Proposal) -> Run:
        entry = key[1][proposal.place]
        training = self.trainings[entry]
        if proposal.is_short:
            cut = replace(training, max_steps=self.plan.race_steps)
            training = lasting(training, max(1, int(SHORT * training.steps))) if training.steps else cut
        return self.trial(key[0], entry, searches[key].point(proposal), training)

    def try_out(
        self, searches: Mapping[Any, Search], proposals: list[tuple[Any, Proposal]]
    ) -> list[tuple[float, bool]]:
        runs = {
            (at, key[1][each.place]): [self.proposed(searches, key, each)] for at, (key, each) in enumerate(proposals)
        }
        outcomes = self.finish(runs)
        for key in (key for key in runs if key[1] is _BASELINE):
            self.note(_BASELINE, "screening" if proposals[key[0]][1].is_short else "search", runs[key], outcomes[key])
        return [(outcome.validation_loss, outcome.diverged) for [outcome] in outcomes.values()]

    def finalists(self, searches: Sequence[Search]) -> list[Entry]:
        """AdamW, and those of which the searches expect most."""
        if self.plan.finalists is None or len(self.entries) <= self.plan.finalists:
            return list(self.entries)
        order = np.argsort(np.sum([search.standings() for search in searches], axis=0), kind="stable")
        ranked = sorted((self.entries[at] for at in order), key=lambda entry: entry != self.baseline)
        return ranked[: self.plan.finalists]

    def finish[Key: tuple[Any, ...]](
        self, runs: Mapping[Key, list[Run]], baselines: Sequence[int] = ()
    ) -> dict[Key, list[Outcome]]:
        """Carry out one round. Each key is a tuple with the entry second."""
        outcomes = iter(self.cache.finish([run for each in runs.values() for run in each], baselines))
        found = {key: list(islice(outcomes, len(each))) for key, each in runs.items()}
        for key, each in runs.items():
            for run, outcome in zip(each, found[key], strict=True):
                if outcome.error:
                    self.errors.setdefault(key[1].label, {})[run] = outcome.error
        return found

    def trial(self, split: int, entry: Entry, point: Point, training: Training) -> Run:
        return Run(entry.rule, entry.fixed + point, split, trial_seed(self.plan, split), False, training, self.size)

    def finals(self, split: int, entry: Entry, point: Point) -> list[Run]:
        run = replace(self.trial(split, entry, point, self.trainings[entry]), final=True)
        return [replace(run, seed=final_seed(self.plan, split, i)) for i in range(self.plan.seeds)]

    def footprint(self, at: int, results: Sequence[SplitResult], timed: Sequence[float]) -> Footprint | None:
        """Runs that went as a stack shared their time, so the pilot's stands in for theirs."""
        entry, finalists = self.field[at], [result.tuned[at] for result in results]
        times = [each.seconds / each.steps for finalist in finalists for each in finalist.outcomes if each.steps]
        if not times:
            return None
        alike = [
            self.finals(0, self.field[i], each.point)[0] for i, each in enumerate(results[0].tuned) if each.outcomes
        ]
        is_stacked = timed and len(self.workload.groups(alike, self.cache.executor.device)) < len(alike)
        seconds = (
            timed[2 * at] / expected_steps(self.plan.training, self.workload.cost) if is_stacked else median(times)
        )
        settings = self.finals(0, entry, finalists[0].point)[0].settings
        return Footprint(seconds, costs.state_bytes(entry.rule, settings, self.info.weights))

    def profiles(self, results: Sequence[SplitResult]) -> tuple[Profile | None, ...]:
        """One optimizer's curves are in memory at a time."""
        targets = [target_loss(map(self.cache.curves, self.finals(split, REFERENCE, ()))) for split in self.splits]
        columns = zip(*((*result.tuned, result.reference) for result in results), strict=True)
        return tuple(
            profile(
                [
                    (outcome, self.cache.curves(run), targets[split])
                    for split, finalist in enumerate(finalists)
                    for run, outcome in zip(self.finals(split, entry, finalist.point), finalist.outcomes, strict=False)
                ],
                self.pace.steps,
            )
            for entry, finalists in zip((*self.field, REFERENCE), columns, strict=True)
        )


def _median_effects(searches: Sequence[tuple[Search, int]]) -> dict[str, float]:
    every = [search.effects(at) for search, at in searches]
    keys = dict.fromkeys(key for effects in every for key in effects)
    return {key: median(effects[key] for effects in every if key in effects) for key in keys}


def _scores_validation(results: Sequence[SplitResult]) -> bool:
    """A function that returns one number has no test set."""
    outcomes = [outcome for result in results for outcome in result.reference.outcomes if not outcome.diverged]
    return bool(outcomes) and all(outcome.test_score == outcome.validation_loss for outcome in outcomes)
