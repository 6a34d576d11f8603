"""Confidence intervals for the gain of one model over another, whose scores are paired by split or by seed."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from schuss.tasks.runs import Score

ERROR_RATE = 0.05

Repeats = Literal["seeds", "splits", "periods"]

# What repeats have in common, as a share of their variance.
_SHARED_TRAINING = {"seeds": 0.0, "splits": 0.04, "periods": 0.1}  # chosen with benchmarks/intervals.py
_SHARED_ROWS = {"seeds": 0.0, "splits": 20 / 60, "periods": 1.0}  # for splits, after Nadeau and Bengio (2003)


class Interval(NamedTuple):
    low: float
    estimate: float
    high: float


class Scores(NamedTuple):
    """One model's test score in each repeat."""

    values: np.ndarray
    influence: np.ndarray | None = None
    """[repeats, buckets], as in `Score`."""

    @classmethod
    def of(cls, repeats: Sequence[Sequence[Score]]) -> Self:
        """Each repeat counts with the mean of its scores."""
        values = np.array([[score.value for score in each] for each in repeats]).mean(axis=1)
        if any(score.influence is None for each in repeats for score in each):
            return cls(values)
        return cls(values, np.array([[score.influence for score in each] for each in repeats]).mean(axis=1))


class Scale(NamedTuple):
    """How a study's scores are summed up and compared."""

    repeats: Repeats
    higher_is_better: bool = False
    highest: float = np.inf
    """The best score that there is, if higher is better."""
    grain: float = 0.0
    """Of accuracy: what one tested row counts for. Models that agree on all of them may still differ by that."""
    unlike: bool = False
    """Whether the models are of different kinds. The luck of the rows then tells in training as much as in testing."""

    def is_ratio(self, scores: Scores) -> bool:
        return not self.higher_is_better and scores.values.min() > 0

    def mean(self, scores: Scores) -> float:
        """Of a positive loss over seeds, it is the geometric one.

        A rare seed may multiply a loss by thousands. It would decide the plain mean, which a few seeds cannot bound.
        """
        is_geometric = self.repeats == "seeds" and self.is_ratio(scores) and np.ptp(scores.values)
        return float(np.exp(np.log(scores.values).mean()) if is_geometric else scores.values.mean())

    def gain(self, scores: Scores, rival: Scores, comparisons: int = 1) -> Interval:
        """As a share of the rival's score, in an interval that holds for all `comparisons` at once (Bonferroni)."""
        level = self.mean(rival)
        if self.is_ratio(scores) and self.is_ratio(rival):
            margin = self._margin(self._logarithms(scores), self._logarithms(rival), comparisons)
            ratio, factor = self.mean(scores) / level, np.exp(min(margin, 700) if np.isfinite(margin) else margin)
            return Interval(*(float(1 - ratio * each) for each in (factor, 1, 1 / factor)))
        ahead = (self.mean(scores) - level if self.higher_is_better else level - self.mean(scores)) + 0.0
        margin = self._margin(scores, rival, comparisons)
        ends = ahead - margin, ahead, min(ahead + margin, self.highest - level)
        return Interval(*(float(each / (abs(level) or 1)) for each in ends))

    def _logarithms(self, scores: Scores) -> Scores:
        """How the logarithm of their mean follows each repeat and each bucket of rows."""
        values, influence = scores
        units = values if self.repeats == "seeds" else np.full(len(values), values.mean())
        moves = np.log(values) if self.repeats == "seeds" else values / units
        return Scores(moves, None if influence is None else influence / units[:, None])

    def _margin(self, scores: Scores, rival: Scores, comparisons: int) -> float:
        """The variance of a mean of n differences is s²/n, plus the covariance of two of them.

        That covariance has two causes. Repeats test some of the same rows, whose part the influences measure. Splits
        also train on the same rows, which gets an allowance. Without influences, a larger one stands for both.
        """
        differences = scores.values - rival.values
        if (count := len(differences)) == 1:
            return np.inf
        spread = differences.var(ddof=1)
        if scores.influence is None or rival.influence is None:
            shared = spread * _SHARED_ROWS[self.repeats]
        else:
            parts = scores.influence - rival.influence
            between = (np.square(parts.sum(axis=0)).sum() - np.square(parts).sum()) / (count * (count - 1))
            shared = spread * _SHARED_TRAINING[self.repeats] + max(between, 0) * (2 if self.unlike else 1)
        error = np.sqrt(spread / count + shared + self.grain**2)  # half a row each way, after Agresti and Min (2005)
        return float(stdtrit(count - 1, 1 - ERROR_RATE / 2 / max(comparisons, 1)) * error)
