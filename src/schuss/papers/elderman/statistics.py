"""From an experiment's runs to the columns of its table."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from schuss.papers.courses import Courses
from schuss.papers.records import Figure, Line
from schuss.tasks.runs import Outcome

_BEST = {
    "training_loss": ("training_loss", np.argmin),
    "training_accuracy": ("training_accuracy", np.argmax),
    "test_loss": ("validation_loss", np.argmin),
    "test_accuracy": ("validation_accuracy", np.argmax),
}


def with_steps(line: Line, outcomes: Sequence[Outcome], failure: float = math.nan) -> Line:
    """A run that does not converge counts as `failure` steps, or is left out of the mean if that is NaN."""
    steps = np.array([outcome.steps if outcome.converged else failure for outcome in outcomes], float)
    share = Figure(100 * sum(outcome.converged for outcome in outcomes) / len(outcomes))
    return replace(line, figures={"steps": Figure.of(steps[~np.isnan(steps)]), "converged": share}, by_run=tuple(steps))


def with_curves(line: Line, courses: Courses) -> Line:
    return replace(line, epochs=tuple(courses.epochs), curves=courses.means())


def with_time(line: Line, outcomes: Sequence[Outcome]) -> Line:
    """The fastest run is the one that other work on the machine disturbed least."""
    times = (outcome.seconds / outcome.steps for outcome in outcomes if outcome.steps)
    return replace(line, step_seconds=min(times, default=math.nan))


def winners(lines: Sequence[Line], limit: int) -> np.ndarray:
    """For each start, the position of the fastest optimizer: the first of equals, and −1 if none converged."""
    steps = np.array([line.by_run for line in lines])
    return np.where(steps.min(axis=0) < limit, steps.argmin(axis=0), -1)


def with_wins(lines: Sequence[Line], limit: int) -> list[Line]:
    fastest = winners(lines, limit)
    return [_with(line, wins=Figure(float(np.sum(fastest == at)))) for at, line in enumerate(lines)]


def with_costs(lines: Sequence[Line], courses: Sequence[Courses], epochs: int) -> list[Line]:
    """Each column is the best point of the mean curve, with the spread between the runs at that epoch."""
    found = []
    for line, course in zip(lines, courses, strict=True):
        best = {
            column: course.values[name][:, choose(course.values[name].mean(axis=0))]
            for column, (name, choose) in _BEST.items()
        }
        perfect = course.first(course.values["training_accuracy"] == 100, math.nan)
        figures = {column: Figure.of(values) for column, values in best.items()} | {"perfect_epoch": Figure.of(perfect)}
        found.append(replace(line, figures=figures, by_run=tuple(best["training_loss"])))
    target = target_cost(found)
    return [
        _with(line, to_target=Figure.of(course.first(course.values["training_loss"] <= target, epochs + 1)))
        for line, course in zip(found, courses, strict=True)
    ]


def target_cost(lines: Sequence[Line]) -> float:
    """The first criterion names no cost to reach. This one is reached by half of the optimizers."""
    return float(np.median([np.nan_to_num(line.figures["training_loss"].value, nan=math.inf) for line in lines]))


def _with(line: Line, **figures: Figure) -> Line:
    return replace(line, figures=line.figures | figures)
