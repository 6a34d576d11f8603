"""The settings that are tried for one optimizer on one split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np
from scipy.stats import qmc

from schuss.rules.rule import Rule
from schuss.rules.spaces import Range
from schuss.study.runs import Outcome, Point

_WIDENING = 0.4  # of the range of learning rates: about a factor of 10


@dataclass(frozen=True)
class Search:
    """The defaults, then scrambled Sobol points. The last quarter of the trials waits for the others' results."""

    rule: Rule
    trials: int
    seed: int

    @cached_property
    def space(self) -> dict[str, Range]:
        return {key: span for key, span in self.rule.space.items() if span.from_trials <= self.trials}

    @cached_property
    def _positions(self) -> np.ndarray:
        sobol = qmc.Sobol(max(len(self.space), 1), rng=self.seed)
        return sobol.random_base2(self.trials.bit_length())[: self.trials - 1]

    def opening(self) -> list[Point]:
        """The first trials, starting with the defaults."""
        return [(), *map(self._point, self._positions[: self.trials - 1 - self.trials // 4])]

    def closing(self, tried: Mapping[Point, Outcome]) -> list[Point]:
        """The last trials. If the highest or lowest learning rate did best, they go beyond that edge."""
        positions = self._positions[self.trials - 1 - self.trials // 4 :].copy()
        rates = [setting(self.rule, point, "lr") for point in tried]
        best = setting(self.rule, best_point(tried), "lr")
        if "lr" in self.space and best in (min(rates), max(rates)):
            beyond = _WIDENING * np.arange(1, len(positions) + 1) / max(len(positions), 1)
            positions[:, list(self.space).index("lr")] = 1 + beyond if best == max(rates) else -beyond
        return list(map(self._point, positions))

    def _point(self, position: np.ndarray) -> Point:
        spans = zip(self.space.items(), position.tolist(), strict=False)
        return tuple((key, span.rounded(span.at(at))) for (key, span), at in spans)


def best_point(tried: Mapping[Point, Outcome]) -> Point:
    """The trial with the lowest validation loss. Those that diverged come last; the earlier wins a tie."""
    return min(tried, key=lambda point: (tried[point].diverged, tried[point].validation_loss))


def setting(rule: Rule, point: Point, key: str) -> float:
    """The value of a searched setting at a point, which leaves out those at their defaults."""
    name, bracket, index = key.rstrip("]").partition("[")
    default = rule.settings[name].default
    return dict(point).get(key, default[int(index)] if bracket else default)


def typical_point(rule: Rule, points: Sequence[Point]) -> Point:
    """The median of each setting that varied, and of the learning rate."""
    keys = dict.fromkeys(["lr", *(key for point in points for key, _ in point)])
    medians = {key: median(setting(rule, point, key) for point in points) for key in keys}
    return tuple((key, rule.space[key].rounded(value) if any(points) else value) for key, value in medians.items())
