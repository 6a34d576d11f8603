"""The thesis's way to choose settings, with the same number of trials for every optimizer."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from schuss.papers.courses import courses_of
from schuss.papers.elderman.entrants import Entrant
from schuss.papers.elderman.experiments import Experiment, Length
from schuss.papers.laboratory import Bench, to_the_end
from schuss.study.field import Entry
from schuss.study.priors import prior_for
from schuss.study.recipes import plain_recipes
from schuss.study.response import Proposal
from schuss.study.search import Search, carry_out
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

    def try_out(proposals: list[tuple[Entrant, Proposal]]) -> list[tuple[float, bool]]:
        points = [(entrant.rule, entrant.reading + searches[entrant].point(each)) for entrant, each in proposals]
        sets = [bench.runs(*each, training, length.runs, "trial", experiment.on_images) for each in points]
        return [
            (
                _lowest_cost(bench, runs) if experiment.on_images else _steps_needed(outcomes, length.epochs),
                any(outcome.diverged for outcome in outcomes),
            )
            for runs, outcomes in zip(sets, bench.finish(sets), strict=True)
        ]

    carry_out(searches, try_out)
    best = {
        entrant: min(search.results, key=lambda each: (each.diverged, each.validation_loss))
        for entrant, search in searches.items()
    }
    return [replace(each, point=best[each].point, trials=trials) if each in best else each for each in entrants]


def _search(entrant: Entrant, experiment: Experiment, trials: int, seed: int) -> Search:
    candidate = Entry(entrant.label, entrant.rule).described()
    rates = candidate.space["lr"]
    if not experiment.on_images:  # with so few weights and no noise, the thesis's best rates reach 1
        rates = replace(rates, high=max(rates.high, 1.0))
    recipes = plain_recipes(replace(candidate, space=candidate.space | {"lr": rates}), trials)
    return Search([recipes], prior_for("fixed length"), trials, seed)


def _lowest_cost(bench: Bench, runs: Sequence[Run]) -> float:
    cost = float(courses_of(bench, runs).values["training_loss"].min(axis=1).mean())
    return cost if math.isfinite(cost) else math.inf


def _steps_needed(outcomes: Sequence[Outcome], limit: int) -> float:
    return float(np.mean([outcome.steps if outcome.converged else limit for outcome in outcomes]))
