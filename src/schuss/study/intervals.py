"""Confidence intervals for differences that are paired by split or by seed."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

ERROR_RATE = 0.05
_OVERLAP = {"seeds": 0.0, "splits": 20 / 60, "periods": 1.0}


class Interval(NamedTuple):
    low: float
    estimate: float
    high: float


Repeats = Literal["seeds", "splits", "periods"]


def paired_interval(differences: np.ndarray, comparisons: int = 1, repeats: Repeats = "splits") -> Interval:
    """The mean difference, in an interval that holds for all `comparisons` at once (Bonferroni).

    Seeds are independent. Splits share rows, so their differences are not. Nadeau and Bengio (2003) correct for that by
    adding the ratio of test rows to training rows to the 1/n in the variance of the mean.

    Splits by time share more, since all test periods lie in the later half of the rows. With that ratio, 10 of them
    would call two equal optimizers different 11% of the time, and one of 14 up to 24%. They get a larger term.
    """
    count, mean = len(differences), float(differences.mean())
    if count == 1:
        return Interval(-np.inf, mean, np.inf)
    error = differences.std(ddof=1) * np.sqrt(1 / count + _OVERLAP[repeats])
    margin = float(stdtrit(count - 1, 1 - ERROR_RATE / 2 / max(comparisons, 1)) * error)
    return Interval(mean - margin, mean, mean + margin)


def ratio_interval(losses: np.ndarray, rival: np.ndarray, comparisons: int = 1) -> Interval:
    """The gain of positive losses on paired seeds: 1 − the ratio of their geometric means.

    A rare seed may multiply a loss by thousands. It would decide the plain mean, which a few seeds then cannot bound.
    """
    logarithms = paired_interval(np.log(losses / rival), comparisons, "seeds")
    return Interval(*(-np.expm1(np.minimum(logarithms[::-1], 700 if len(losses) > 1 else np.inf)) + 0.0).tolist())
