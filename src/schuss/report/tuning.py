"""What the trials say about tuning: which learning rates are safe, and what more trials buy."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from schuss.rules.spaces import value_at
from schuss.study.records import Study

SAFE_MARGIN = 0.03
_BINS_A_DECADE = 3


@dataclass(frozen=True, eq=False)
class Tuning:
    """One optimizer's trials. Losses are shifted so that all splits have the same best."""

    rates: np.ndarray
    losses: np.ndarray
    """With `rates`, of each trial; infinite where it diverged."""
    typical_rates: np.ndarray
    typical_losses: np.ndarray
    """The medians in bins of the learning rate."""
    safe: tuple[int, int] | None
    """The first and last of the bins around the best that are nearly as good, and in which nothing diverged."""
    default: float
    tuned: float
    """The mean loss of the first trial, and of the best setting on fresh seeds."""
    budgets: np.ndarray
    expected_best: np.ndarray


def tunings(study: Study) -> list[Tuning]:
    """In the order of the field."""
    lowest = np.array(
        [min(trial.validation_loss for trials in split.trials for trial in trials) for split in study.splits]
    )
    shifts = np.nan_to_num(lowest.mean() - lowest, posinf=0, neginf=0)
    return [_tuning(study, at, shifts) for at in range(len(study.candidates))]


def _tuning(study: Study, at: int, shifts: np.ndarray) -> Tuning:
    candidate, trials = study.candidates[at], [split.trials[at] for split in study.splits]
    losses = np.array([[trial.validation_loss for trial in each] for each in trials]) + shifts[:, None]
    flat = [trial for each in trials for trial in each]
    has_rate = isinstance(candidate.defaults.get("lr"), int | float)
    rates = np.array([value_at(candidate.defaults, trial.point, "lr") if has_rate else 0 for trial in flat], float)
    rated = np.where([trial.diverged for trial in flat], np.inf, losses.ravel())[rates > 0]
    rates = rates[rates > 0]

    bins = np.round(np.log10(rates) * _BINS_A_DECADE)
    members = [bins == each for each in np.unique(bins)]
    typical = np.array([np.median(rated[each]) for each in members])
    sound = [bool(np.isfinite(rated[each]).all()) for each in members]
    tuned = [outcome.validation_loss for split in study.splits for outcome in split.tuned[at].outcomes]
    budgets = np.unique(np.geomspace(1, losses.shape[1], 40).round().astype(int))
    return Tuning(
        rates,
        rated,
        np.array([np.median(rates[each]) for each in members]),
        typical,
        _safe(typical, sound) if len(members) > 1 else None,
        float(losses[:, 0].mean()),
        float(np.mean(tuned)),
        budgets,
        np.array([expected_best(losses, budget).mean() for budget in budgets]),
    )


def _safe(typical: np.ndarray, sound: list[bool]) -> tuple[int, int] | None:
    if not any(sound):
        return None
    first = last = int(np.argmin(np.where(sound, typical, np.inf)))
    good = np.logical_and(sound, typical <= typical[first] + SAFE_MARGIN * abs(typical[first]))
    while first > 0 and good[first - 1]:
        first -= 1
    while last + 1 < len(good) and good[last + 1]:
        last += 1
    return first, last


def expected_best(losses: np.ndarray, budget: int) -> np.ndarray:
    """For each row, the mean lowest loss over all choices of `budget` of its trials (Dodge et al. 2019)."""
    worse = np.arange(losses.shape[1] - 1, budget - 2, -1)  # the trials that are worse than each possible best
    ways = gammaln(worse + 1) - gammaln(worse - budget + 2)
    chances = np.exp(ways - ways.max())
    return np.sort(losses, axis=1)[:, : len(worse)] @ (chances / chances.sum())
