"""A model of the validation loss over the recipes of several candidates: a Gaussian process with a learnt prior.

It models the logarithm of a loss's excess over a floor. That takes the task's units out, and keeps wild runs from
hiding the differences between good ones. The floor, the noise and the shift of all best rates from their centres are
the likeliest ones for the trials at hand.

The algebra is SciPy's. scikit-learn's regressor takes ten times as long for these few rows, which a table's study would
feel, and BoTorch needs PyTorch.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from schuss.study.priors import RATES, Prior, column_of, excess_at
from schuss.study.recipes import Recipes

_GAPS = np.linspace(-2.5, 4, 14)  # in the prior's standard deviations
_SHIFTS = np.linspace(-3, 1.5, 37)  # in factors of 10
_NOISES = (0.1, 1.0, 10.0)  # times the prior's
LEVEL = 25.0
"""The variance of the losses' level, which the task's units decide."""
WORST = 20.0
"""No loss counts as further above the best than so many times the median one."""


class Proposal(NamedTuple):
    """A recipe of the candidate at a place in the field."""

    place: int
    offsets: np.ndarray
    is_short: bool = False


class Layout:
    """Turns recipes into the model's inputs. The columns are the settings, the length, the candidate and its place."""

    def __init__(self, field: Sequence[Recipes], prior: Prior) -> None:
        self.prior, names = prior, list(dict.fromkeys(column_of(key) for each in field for key in each.keys))
        self.columns = [[names.index(column_of(key)) for key in each.keys] for each in field]
        self.width, settings = len(names), list(map(prior.setting, names))
        self._curvatures = np.array([(each.below, each.above) for each in settings]).reshape(-1, 2).T
        known = [prior.optimizers[each.candidate.name if each.is_learnt else "adamw"] for each in field]
        self._least = np.array([each.excess for each in known])
        self._trust = np.array([1.0 if each.is_learnt else 0.1 for each in field])
        self.rates = np.array([[name in RATES and name in each.keys for name in names] for each in field], float)
        self._places = np.array([each.place for each in known])
        places = self._places.shape[1]
        self._scales = [
            [*(each.scales[at] for each in settings), term.short_scale, math.inf, *[term.place_scale] * places]
            for at, term in enumerate(prior.terms)
        ]

    def covariance(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        is_as_long, is_own = (rows[:, at, None] == others[:, at] for at in (self.width, self.width + 1))
        total = LEVEL * is_as_long
        for term, scales in zip(self.prior.terms, self._scales, strict=True):
            near = term.variance * np.exp(cdist(rows / scales, others / scales, "sqeuclidean") / -2)
            total += near * is_own if term.is_own else near
        return total

    def inputs(self, place: int, offsets: np.ndarray, is_short: bool = False) -> np.ndarray:
        """For some recipes of one candidate."""
        rows = np.zeros((len(offsets), self.width + 2 + self._places.shape[1]))
        rows[:, self.columns[place]], rows[:, self.width :] = offsets, (is_short, place, *self._places[place])
        return rows

    def rows(self, proposals: Sequence[Proposal]) -> np.ndarray:
        return np.concatenate([self.inputs(place, offsets[None], is_short) for place, offsets, is_short in proposals])

    def proposal(self, row: np.ndarray, is_short: bool = False) -> Proposal:
        place = int(row[self.width + 1])
        return Proposal(place, row[self.columns[place]], is_short)

    def places(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self.width + 1].astype(int)

    def expected(self, rows: np.ndarray, shift: float | np.ndarray) -> np.ndarray:
        """With several shifts, there is a first axis for them."""
        places = self.places(rows)
        offsets = rows[:, : self.width] - np.multiply.outer(shift, self.rates[places])
        offsets = offsets * np.sqrt(self._trust[places, None])
        return np.log(excess_at(offsets, self._least[places], *self._curvatures))


class Response:
    """What the trials so far say. Predictions are for runs of the longest length that has been tried."""

    def __init__(self, layout: Layout, tried: Sequence[Proposal], losses: np.ndarray) -> None:
        self.layout, rows, prior = layout, layout.rows(tried), layout.prior
        is_short = np.array([each.is_short for each in tried])
        self._is_short, self.is_relative = bool(is_short.all()), bool((losses > 0).all())
        regrets, is_finite = _regrets(losses, is_short), np.isfinite(losses)
        if len(behind := regrets[is_finite & (regrets > 0)]):
            regrets = np.minimum(regrets, WORST * np.median(behind))
        gaps = np.exp(prior.gap[0] + prior.gap[1] * _GAPS)
        ratios = 1 + regrets[:, None] / gaps
        # A smooth model would carry a steep cliff far into the good settings beside it.
        ratios[~is_finite] = 2 * ratios[is_finite].max(0, initial=1)
        residuals = np.log(ratios) - layout.expected(rows, _SHIFTS)[..., None]  # [shifts, trials, gaps]
        # The density of the losses themselves, so that gaps can be compared, times the priors.
        besides = -np.log(regrets[is_finite, None] + gaps).sum(0) + _student(_GAPS)
        besides = besides + _student(_SHIFTS[:, None, None] / prior.shift)
        values, vectors = eigh(layout.covariance(rows, rows))
        variances, parts = values.clip(0) + prior.noise * np.array(_NOISES)[:, None], vectors.T @ residuals
        evidence = besides - (1 / variances @ parts**2 + np.log(variances).sum(1, keepdims=True)) / 2
        shift, noise, gap = np.unravel_index(evidence.argmax(), evidence.shape)
        self.noise, self.gap, self.shift = _NOISES[noise] * prior.noise, float(gaps[gap]), float(_SHIFTS[shift])
        self._rows, self._whitening = rows, vectors / np.sqrt(variances[noise])
        self._whitened = residuals[shift, :, gap] @ self._whitening

    def mean(self, rows: np.ndarray) -> np.ndarray:
        return self._predicted(rows)[0]

    def spread(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and standard deviations."""
        mean, explained = self._predicted(rows)
        whole = self.layout.covariance(rows[:1], rows[:1])[0]
        return mean, np.sqrt((whole - (explained**2).sum(1)).clip(0))

    def joint(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and their covariance."""
        mean, explained = self._predicted(rows := self._at_length(rows))
        return mean, self.layout.covariance(rows, rows) - explained @ explained.T

    def centre(self, rows: np.ndarray) -> np.ndarray:
        """The same candidates where the prior, with its shift, expects them to do best."""
        rows = rows.copy()
        rows[:, : self.layout.width] = self.shift * self.layout.rates[self.layout.places(rows)]
        return rows

    def _predicted(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        explained = self.layout.covariance(self._at_length(rows), self._rows) @ self._whitening
        return self.layout.expected(rows, self.shift) + explained @ self._whitened, explained

    def rise(self, better: float, worse: float) -> float:
        """By what share the loss differs between two predictions."""
        return math.expm1(min(self.gap * (math.exp(worse) - math.exp(better)), 10))

    def _at_length(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.copy()
        rows[:, self.layout.width] = self._is_short
        return rows


def _student(z: np.ndarray) -> np.ndarray:
    """The log density of Student's t with three degrees of freedom, whose tails allow for unusual tasks."""
    return -2 * np.log1p(z**2 / 3)


def _regrets(losses: np.ndarray, is_short: np.ndarray) -> np.ndarray:
    """How far each loss lies above the best of its length: by its logarithm, if all are positive."""
    finite = losses[np.isfinite(losses)]
    values = np.log(losses) if (finite > 0).all() else losses / (np.median(abs(finite)) or 1.0)
    best = {kind: values[is_short == kind].min() for kind in set(is_short)}
    return np.array(
        [value - best[kind] if math.isfinite(value) else math.inf for value, kind in zip(values, is_short, strict=True)]
    )
