"""Sum up the curves of an optimizer's final runs."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from schuss.engines.training import STATISTICS, Curves
from schuss.study.records import Profile
from schuss.tasks.runs import Outcome

CURVES = ("training_loss", "validation_loss", "training_accuracy", "validation_accuracy")
TARGET_MARGIN = 0.05
_POINTS = 120


def target_loss(reference: Iterable[Curves | None]) -> float:
    """A little above the lowest validation loss that the reference typically reaches on a split."""
    lowest = [curves.validation_loss.min() for curves in reference if curves and len(curves.steps)]
    return float(np.median(lowest) + TARGET_MARGIN * abs(np.median(lowest))) if lowest else math.nan


def profile(runs: Sequence[tuple[Outcome, Curves | None, float]], limit: int) -> Profile | None:
    """Each run comes with its curves and its split's target loss. `limit` is the most steps that a run may take."""
    kept = [(outcome, curves, target) for outcome, curves, target in runs if curves and len(curves.steps)]
    if not kept:
        return None
    every = [curves for _, curves, _ in kept]
    # Beyond the median length only the slow runs are left, which would bend the curves.
    steps = sorted(every, key=lambda curves: curves.steps[-1])[(len(every) - 1) // 2].steps
    steps = steps[np.unique(np.geomspace(1, len(steps), _POINTS).round().astype(int)) - 1]
    # A run that stopped earlier stays at its last value.
    values = np.array([[np.interp(steps, curves.steps, series) for series in _series(curves)] for curves in every])
    bands = np.quantile(values, [0.25, 0.5, 0.75], axis=0, method="nearest")

    arrivals = [
        (step := curves.steps[np.argmax(curves.validation_loss <= target)], step / outcome.steps * outcome.seconds)
        for outcome, curves, target in kept
        if curves.validation_loss.min() <= target
    ]
    to_target = np.median(arrivals, axis=0) if arrivals else (math.nan, math.nan)
    losses = [curves.validation_loss for curves in every]
    rises = [
        loss[-1] / loss.min() - 1
        if loss.min() > 0 and curves.training_loss[-1] < curves.training_loss[loss.argmin()]
        else 0
        for curves, loss in zip(every, losses, strict=True)
    ]
    unfinished = [
        c.steps[-1] >= 0.95 * limit and loss.argmin() >= 0.9 * (len(loss) - 1)
        for c, loss in zip(every, losses, strict=True)
    ]
    return Profile(
        steps,
        {name: bands[:, at] for at, name in enumerate((*CURVES, *STATISTICS))},
        len(arrivals) / len(runs),
        float(to_target[0]),
        float(to_target[1]),
        float(np.median(rises)),
        float(np.mean(unfinished)),
    )


def _series(curves: Curves) -> list[np.ndarray]:
    return [*(getattr(curves, name) for name in CURVES), *curves.statistics.T]
