"""What the trials say about tuning: which learning rates are safe, and what more trials buy."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from schuss.rules.spaces import value_at
from schuss.study.records import Study

SAFE_MARGIN = 0.03
_BINS_A_DECADE = 3


@dataclass(frozen=True, eq=False)
class Tuning:
    """One optimizer's trials. Losses are shifted so that all splits, and short and full runs, have the same best."""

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
    best_so_far: np.ndarray
    """The mean over the splits of the lowest loss in so many trials."""


def tunings(study: Study) -> list[Tuning]:
    """In the order of the field."""
    lowest: dict[tuple[int, bool], float] = defaultdict(lambda: math.inf)
    for at, split in enumerate(study.splits):
        for trial in (trial for trials in split.trials for trial in trials):
            lowest[at, trial.is_short] = min(lowest[at, trial.is_short], trial.validation_loss)
    level = float(np.mean([lowest[at, (at, False) not in lowest] for at in range(len(study.splits))]))
    shifts = {
        key: level - loss if math.isfinite(level) and math.isfinite(loss) else 0.0 for key, loss in lowest.items()
    }
    return [_tuning(study, at, shifts) for at in range(len(study.candidates))]


def _tuning(study: Study, at: int, shifts: dict[tuple[int, bool], float]) -> Tuning:
    candidate, trials = study.candidates[at], [split.trials[at] for split in study.splits]
    losses = [
        [trial.validation_loss + shifts[split, trial.is_short] for trial in each] for split, each in enumerate(trials)
    ]
    flat = [trial for each in trials for trial in each]
    has_rate = isinstance(candidate.defaults.get("lr"), int | float) and "lr" not in candidate.given
    rates = np.array([value_at(candidate.defaults, trial.point, "lr") if has_rate else 0 for trial in flat], float)
    rated = np.where([trial.diverged for trial in flat], np.inf, np.concatenate(losses))[rates > 0]
    rates = rates[rates > 0]

    bins = np.round(np.log10(rates) * _BINS_A_DECADE)
    members = [bins == each for each in np.unique(bins)]
    typical = np.array([np.median(rated[each]) for each in members])
    sound = [bool(np.isfinite(rated[each]).all()) for each in members]
    tuned = [outcome.validation_loss for split in study.splits for outcome in split.tuned[at].outcomes]
    budgets = np.unique(np.geomspace(1, max(map(len, losses)), 40).round().astype(int))
    return Tuning(
        rates,
        rated,
        np.array([np.median(rates[each]) for each in members]),
        typical,
        _safe(typical, sound) if len(members) > 1 else None,
        float(np.mean([each[0] for each in losses])),
        float(np.mean(tuned or math.nan)),
        budgets,
        np.array([np.mean([min(each[:budget]) for each in losses]) for budget in budgets]),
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
