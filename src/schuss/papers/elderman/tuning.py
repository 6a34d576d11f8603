"""The thesis's way to choose settings, with the same number of trials for every optimizer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from schuss.papers.courses import courses_of
from schuss.papers.elderman.entrants import Entrant
from schuss.papers.elderman.experiments import Experiment, Length
from schuss.papers.laboratory import Bench, to_the_end
from schuss.rules.spaces import Point
from schuss.study.field import Entry
from schuss.study.records import Trial
from schuss.study.search import Search, ranked
from schuss.tasks.image_catalogue import BATCH_SIZE
from schuss.tasks.runs import Outcome, Run
from schuss.tasks.seeds import derive_seed


def usual_trials(experiment: Experiment) -> int:
    return 12 if experiment.on_images else 24


def tuned(
    bench: Bench, experiment: Experiment, entrants: Sequence[Entrant], length: Length, trials: int
) -> list[Entrant]:
    """Give a point to each entrant that has none. The trials have seeds of their own, and never see Appendix A."""
    seed, training = derive_seed(bench.seed, "search"), to_the_end(length.epochs, BATCH_SIZE)
    searches = {each: _search(each, experiment, trials, seed) for each in entrants if each.point is None}
    tried: dict[Entrant, list[Trial]] = {entrant: [] for entrant in searches}

    def try_out(points_of: Callable[[Entrant], list[Point]]) -> None:
        cells = [(entrant, point) for entrant in searches for point in points_of(entrant)]
        sets = [
            bench.runs(entrant.rule, entrant.reading + point, training, length.runs, "trial", experiment.on_images)
            for entrant, point in cells
        ]
        for (entrant, point), runs, outcomes in zip(cells, sets, bench.finish(sets), strict=True):
            cost = _lowest_cost(bench, runs) if experiment.on_images else _steps_needed(outcomes, length.epochs)
            tried[entrant].append(Trial(point, cost, any(outcome.diverged for outcome in outcomes)))

    try_out(lambda entrant: searches[entrant].opening())
    try_out(lambda entrant: searches[entrant].closing(tried[entrant]))
    return [
        replace(each, point=ranked(tried[each])[0].point, trials=trials) if each in tried else each for each in entrants
    ]


def _search(entrant: Entrant, experiment: Experiment, trials: int, seed: int) -> Search:
    candidate = Entry(entrant.label, entrant.rule).described()
    rates = candidate.space["lr"]
    if not experiment.on_images:  # with so few weights and no noise, the thesis's best rates reach 1
        rates = replace(rates, high=max(rates.high, 1.0))
    return Search(replace(candidate, space=candidate.space | {"lr": rates}), trials, seed)


def _lowest_cost(bench: Bench, runs: Sequence[Run]) -> float:
    cost = float(courses_of(bench, runs).values["training_loss"].min(axis=1).mean())
    return cost if math.isfinite(cost) else math.inf


def _steps_needed(outcomes: Sequence[Outcome], limit: int) -> float:
    return float(np.mean([outcome.steps if outcome.converged else limit for outcome in outcomes]))
