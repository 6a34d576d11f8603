"""Carry a recipe to a wider model or a longer run: by the known scaling rules, corrected by the measured trend."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from schuss.errors import TaskError
from schuss.rules.spaces import Point, three_digits
from schuss.study.budget import SHORT, SWEPT, Plan, stretched
from schuss.study.field import TIMESCALE
from schuss.study.priors import RATES, prior_for, width_exponent
from schuss.study.recipes import typical_point
from schuss.study.records import Candidate, Extrapolation, Study
from schuss.study.verdict import judge
from schuss.tasks.runs import Outcome, Run

if TYPE_CHECKING:
    from schuss.study.cache import RunCache
    from schuss.study.comparison import Comparison

CHECKED = (0.5, 1.0, 2.0)
"""The factors on the rates of the three runs at the real size and length."""

# Standard deviations, in factors of 10: of a sweep's best rate, of the search's, and of a rule's exponent.
_SWEEP_ERROR, _SEARCH_ERROR, _RULE_ERROR = 0.12, 0.12, 0.3
_FURTHEST = 0.6  # from the middle of a sweep


class Version(NamedTuple):
    """A model's size and a run's length, beside those of the search."""

    size: float | None
    wider: float = 1.0
    longer: float = 1.0

    @property
    def logarithms(self) -> list[float]:
        return [1.0, math.log10(self.wider), math.log10(self.longer)]


def extrapolated(comparison: "Comparison", study: Study, widths: Mapping[float, float]) -> Study:
    """Carry every candidate to the real size and length. The trend is measured for the recommended one."""
    if not (choice := judge(study).recommendation):
        return study
    (cheap, real), chosen = versions_of(study.plan, widths), choice.position
    points = [
        typical_point(candidate, [split.tuned[at].point for split in study.splits])
        for at, candidate in enumerate(study.candidates)
    ]
    factor = 1.0
    if "lr" in choice.candidate.space:
        runs = [
            _run(comparison, chosen, carried(choice.candidate, points[chosen], version, each), version)
            for version in cheap
            for each in SWEPT
        ]
        outcomes = comparison.aside(comparison.field[chosen], "trend", runs)
        factor = measured_factor(cheap, real, np.reshape(_losses(outcomes), (len(cheap), -1)))
    moved = tuple(
        carried(candidate, point, real, factor if at == chosen else 1.0)
        for at, (candidate, point) in enumerate(zip(study.candidates, points, strict=True))
    )
    return comparison.counted(replace(study, extrapolation=Extrapolation(real.wider, real.longer, factor, moved)))


def checked(comparison: "Comparison", study: Study, cache: "RunCache") -> Study:
    """Run the carried recipe on the real task, whose cache that is, and with half and twice its rates."""
    if not ((choice := judge(study).recommendation) and (found := study.extrapolation)):
        return study
    at, size = choice.position, study.plan.for_size or study.plan.size
    tried = {each: carried(choice.candidate, found.points[at], Version(size), each) for each in CHECKED}
    runs = [_run(comparison, at, point, Version(size, 1, found.longer)) for point in tried.values()]
    outcomes = cache.finish(runs)
    comparison.note(comparison.field[at], "check", runs, outcomes)
    if all(outcome.error for outcome in outcomes):
        raise TaskError(f"every run of the check fails.\n\n{outcomes[0].error}")
    losses = _losses(outcomes)
    points = (*found.points[:at], tried[checked_factor(losses)], *found.points[at + 1 :])
    return comparison.counted(replace(study, extrapolation=replace(found, points=points, check=losses)))


def _run(comparison: "Comparison", at: int, point: Point, version: Version) -> Run:
    entry = comparison.field[at]
    training = stretched(comparison.trainings[entry], version.longer)
    return replace(comparison.trial(0, entry, point, training), size=version.size)


def _losses(outcomes: Sequence[Outcome]) -> tuple[float, ...]:
    return tuple(math.inf if outcome.diverged else outcome.validation_loss for outcome in outcomes)


def versions_of(plan: Plan, widths: Mapping[float, float]) -> tuple[list[Version], Version]:
    """The cheap versions that show the trend, and the real one. `widths` has those of the first and the last size."""
    cheap, real = [Version(plan.size)], Version(plan.size)
    if plan.size and plan.for_size:
        first, last = plan.sizes[0], plan.size
        # A size may be a depth, or a width, or anything between.
        power = math.log(widths[last] / widths[first]) / math.log(last / first) if first < last else 1.0
        cheap += [Version(size, (size / last) ** power) for size in plan.sizes[:-1]]
        real = Version(plan.for_size, (plan.for_size / last) ** power)
    if plan.for_steps and plan.training.steps:
        cheap += [Version(plan.size, longer=SHORT)] * bool(plan.race_steps)
        real = real._replace(longer=plan.for_steps / plan.training.steps)
    return cheap, real


def carried(candidate: Candidate, point: Point, version: Version, factor: float = 1.0) -> Point:
    """The point for another version by the known rules, with its rates times `factor`. What the user fixed stays."""
    prior, (_, wider, longer) = prior_for("fixed length"), version.logarithms
    values, found = dict(point), dict(point)
    for key, span in candidate.space.items():
        if key in values:
            at = span.coordinate(values[key]) + prior.setting(key).drift * longer
            if key in RATES:
                found[key] = three_digits(span.value(at) * factor * 10 ** (wider * width_exponent(candidate.name, key)))
            elif longer:
                found[key] = span.rounded(min(max(span.value(at), span.low), span.high))
    if TIMESCALE in {*candidate.space, *candidate.given} and "weight_decay" in values:
        timescale = version.longer ** (1 + prior.setting(TIMESCALE).drift * (TIMESCALE in candidate.space))
        faster = found["lr"] / values["lr"] if "lr" in candidate.space else 1.0
        found["weight_decay"] = three_digits(values["weight_decay"] / faster / timescale)
    return tuple(found.items())


def measured_factor(cheap: Sequence[Version], real: Version, losses: np.ndarray) -> float:
    """By what the rules' rates are to be multiplied at the real version, as sweeps of the cheap ones suggest.

    Sizes that lie close together say little about a slope, so this is a regression that leans on the rules.
    """
    errors = np.array([_SEARCH_ERROR, _RULE_ERROR, _RULE_ERROR])
    inputs = np.array([version.logarithms for version in cheap]) * errors
    weights = np.linalg.solve(inputs @ inputs.T + _SWEEP_ERROR**2 * np.eye(len(cheap)), list(map(_best_shift, losses)))
    return float(10 ** (real.logarithms * errors @ inputs.T @ weights))


def checked_factor(losses: Sequence[float]) -> float:
    """The factor of the check's best run, unless the middle one comes within 1% of that."""
    best, middle = min(losses), losses[CHECKED.index(1.0)]
    return CHECKED[losses.index(best)] if middle - best > 0.01 * abs(best) else 1.0


def _best_shift(losses: np.ndarray) -> float:
    """The lowest point of a parabola through a sweep, in factors of 10 from its middle."""
    shifts, best = np.log10(SWEPT), int(losses.argmin())
    if not np.isfinite(losses).all():
        return float(shifts[best] if np.isfinite(losses[best]) else -_FURTHEST)
    bend, slope, _ = np.polyfit(shifts, np.log(losses) if (losses > 0).all() else losses, 2)
    is_flat = np.ptp(losses) == 0
    return 0.0 if is_flat else float(np.clip(-slope / 2 / bend, -_FURTHEST, _FURTHEST) if bend > 0 else shifts[best])
