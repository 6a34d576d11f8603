"""Confidence intervals for differences that are paired by split."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

ERROR_RATE = 0.05
_TEST_TO_TRAINING = 20 / 60
_SHARED_PERIODS = 1.0


class Interval(NamedTuple):
    low: float
    estimate: float
    high: float


def paired_interval(differences: np.ndarray, comparisons: int = 1, chronological: bool = False) -> Interval:
    """The mean difference, in an interval that holds for all `comparisons` at once (Bonferroni).

    Splits share rows, so their differences are not independent. Nadeau and Bengio (2003) correct for that by
    adding the ratio of test rows to training rows to the 1/n in the variance of the mean.

    Splits by time share more, since all test periods lie in the later half of the rows. With that ratio, 10 of them
    would call two equal optimizers different 11% of the time, and one of 14 up to 24%. They get a larger term.
    """
    splits, mean = len(differences), float(differences.mean())
    error = differences.std(ddof=1) * np.sqrt(1 / splits + (_SHARED_PERIODS if chronological else _TEST_TO_TRAINING))
    margin = float(stdtrit(splits - 1, 1 - ERROR_RATE / 2 / max(comparisons, 1)) * error)
    return Interval(mean - margin, mean, mean + margin)
