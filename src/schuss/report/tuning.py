"""What the trials say about tuning: which learning rates are safe, and what more trials buy."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from schuss.rules.spaces import value_at
from schuss.study.records import Study
from schuss.study.verdict import Standing, Verdict

SAFE_MARGIN = 0.03
_BINS_A_DECADE = 3


class SafeRates(NamedTuple):
    """The rates around a recipe's own that are nearly as good, and at which nothing diverged."""

    bins: tuple[int, int]
    """The first and the last."""
    ends: tuple[float, float]
    are_edges: tuple[bool, bool]
    """Whether nothing beyond an end was tried."""

    def __str__(self) -> str:
        return " to ".join(f"{end:.3g}{'*' * is_edge}" for end, is_edge in zip(self.ends, self.are_edges, strict=True))


@dataclass(frozen=True, eq=False)
class Tuning:
    """One optimizer's trials. Losses are shifted so that all splits, and short and full runs, have the same best."""

    rates: np.ndarray
    losses: np.ndarray
    """With `rates`, of each trial; infinite where it diverged."""
    typical_rates: np.ndarray
    typical_losses: np.ndarray
    """The medians in bins of the learning rate."""
    safe: SafeRates | None
    default: float
    tuned: float
    """The mean loss of the first trial, and of the best setting on fresh seeds."""
    budgets: np.ndarray
    best_so_far: np.ndarray
    """The mean over the splits of the lowest loss in so many trials."""


def tunings(study: Study, verdict: Verdict) -> list[Tuning]:
    """In the order of the field."""
    lowest: dict[tuple[int, bool], float] = defaultdict(lambda: math.inf)
    for at, split in enumerate(study.splits):
        for trial in (trial for trials in split.trials for trial in trials):
            lowest[at, trial.is_short] = min(lowest[at, trial.is_short], trial.validation_loss)
    level = float(np.mean([lowest[at, (at, False) not in lowest] for at in range(len(study.splits))]))
    shifts = {
        key: level - loss if math.isfinite(level) and math.isfinite(loss) else 0.0 for key, loss in lowest.items()
    }
    return [_tuning(study, each, shifts) for each in sorted(verdict.ranking, key=lambda each: each.position)]


def _tuning(study: Study, standing: Standing, shifts: dict[tuple[int, bool], float]) -> Tuning:
    candidate, at = standing.candidate, standing.position
    trials = [split.trials[at] for split in study.splits]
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
    sound = np.array([np.isfinite(rated[each]).all() for each in members])
    tuned = [outcome.validation_loss for split in study.splits for outcome in split.tuned[at].outcomes]
    budgets = np.unique(np.geomspace(1, max(map(len, losses)), 40).round().astype(int))
    return Tuning(
        rates,
        rated,
        np.array([np.median(rates[each]) for each in members]),
        typical,
        _safe([rates[each] for each in members], typical, sound, standing.tuned_params["lr"])
        if len(members) > 1
        else None,
        float(np.mean([each[0] for each in losses])),
        float(np.mean(tuned or math.nan)),
        budgets,
        np.array([np.mean([min(each[:budget]) for each in losses]) for budget in budgets]),
    )


def _safe(rates: list[np.ndarray], typical: np.ndarray, sound: np.ndarray, best: float) -> SafeRates | None:
    """It starts from the recipe's rate, since the bin of the lowest loss may hold a single lucky trial."""
    first = last = int(np.argmin([abs(np.log(each / best)).min() for each in rates]))
    if not sound[first]:
        return None
    good = sound & (typical <= typical[first] + SAFE_MARGIN * abs(typical[first]))
    while first > 0 and good[first - 1]:
        first -= 1
    while last + 1 < len(good) and good[last + 1]:
        last += 1
    ends = min(best, rates[first].min()), max(best, rates[last].max())
    return SafeRates((first, last), ends, (first == 0, last == len(good) - 1))
