"""The scoring system of section 3.3.2: in each experiment the worst gets 1 point, the next 2, and so on."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import rankdata

from schuss.papers.elderman.entrants import SELECTED
from schuss.papers.elderman.experiments import EXPERIMENTS
from schuss.papers.printed import printed
from schuss.papers.records import Measurement

_DRAWS = 2000


def points(costs: Mapping[str, float], ties: str = "average") -> dict[str, float]:
    """Lower costs are better, and NaN is worst. Equals share their points."""
    gains = -np.nan_to_num(list(costs.values()), nan=math.inf)
    return dict(zip(costs, rankdata(gains, ties).tolist(), strict=True))


def measured_points(measurements: Sequence[Measurement]) -> dict[str, dict[str, float]]:
    """By experiment, for the optimizers that are scored in all of them."""
    costs = {
        each.key: {
            line.label: line.figures[EXPERIMENTS[each.key].ranked_by].value for line in each.lines if line.scored
        }
        for each in measurements
    }
    common = [label for label in costs[measurements[0].key] if all(label in each for each in costs.values())]
    return {key: points({label: each[label] for label in common}) for key, each in costs.items()}


def resampled_points(measurements: Sequence[Measurement], labels: Sequence[str]) -> np.ndarray:
    """[draws, experiments, labels]: the points when each experiment's runs are drawn anew, with replacement.

    All optimizers get the same draw, since runs at one position share their seed.
    """
    random, found = np.random.default_rng(0), []
    for each in measurements:
        by_label = {line.label: line.by_run for line in each.lines}
        values = np.array([by_label[label] for label in labels]).T
        counts = random.multinomial(len(values), np.full(len(values), 1 / len(values)), _DRAWS)
        with np.errstate(invalid="ignore"):  # as in the table, a mean leaves out the runs that have no value
            means = counts @ np.nan_to_num(values) / (counts @ ~np.isnan(values))
        found.append(rankdata(-np.nan_to_num(means, nan=math.inf), axis=1))
    return np.stack(found, axis=1)


def table_9_1(key: str) -> dict[str, float]:
    """One column, as it is printed."""
    return {name: row["points"] for name, row in printed("elderman", "points", key).items()}


def published_points(key: str) -> dict[str, float]:
    """One column, worked out from the thesis's table of that experiment.

    Where rounded figures are equal, the thesis knew more digits, so the points that it prints decide if they can.
    """
    experiment, shown = EXPERIMENTS[key], table_9_1(key)
    costs = {name: experiment.published[name][experiment.ranked_by] for name in SELECTED}
    lowest, highest = points(costs, "min"), points(costs, "max")
    found = {name: shown[name] for name in SELECTED if lowest[name] <= shown[name] <= highest[name]}
    for name in (name for name in SELECTED if name not in found):
        found[name] = min(set(range(int(lowest[name]), int(highest[name]) + 1)) - set(found.values()))
    return {name: found[name] for name in SELECTED}
