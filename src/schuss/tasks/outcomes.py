"""From a finished training to what is kept of it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from schuss.engines.training import COLUMNS, VALIDATION_LOSS, Curves, Trained
from schuss.tasks.runs import Outcome, Score

_BUCKETS = 256
_NEIGHBOURS, _FEW_ROWS = 2, 600  # validations on each side of the best, and validation rows


def failed() -> Trained:
    """What a run that raised is taken to have done."""
    return Trained(0, True, np.empty((0, COLUMNS)), None, 0.0)


def finite_or(constant: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Give the rows on which a model overflows the constant prediction."""
    return np.where(np.isfinite(outputs).all(axis=1, keepdims=True), outputs.astype(np.float64), constant)


def optimism(history: np.ndarray, rows: int) -> float:
    """By how much the lowest of a run's losses on so many validation rows flatters it.

    The noisier a run, the further its lowest loss lies below those around it, which no choice has favoured. With many
    rows such a dip is real, and holds on new rows too.
    """
    losses = history[:, VALIDATION_LOSS]
    if not len(losses) or (best := int(losses.argmin())) == len(losses) - 1:
        return 0.0
    around = losses[max(best - _NEIGHBOURS, 0) : best + _NEIGHBOURS + 1]
    return float(around.mean() - losses[best]) * min(1, _FEW_ROWS / rows)


def score_of(terms: np.ndarray, clusters: np.ndarray | None = None, weights: Any = None) -> Score:
    """The mean of the test rows' or batches' terms.

    `clusters` numbers them alike in every split, and gives those that depend on each other one number. Without it,
    all splits test the same ones.
    """
    value = float(np.average(terms, weights=weights))
    if not math.isfinite(value):
        return Score(value)
    shares = 1 / len(terms) if weights is None else weights / weights.sum()
    buckets = (np.arange(len(terms)) if clusters is None else clusters) % _BUCKETS
    return Score(value, np.bincount(buckets, (terms - value) * shares, _BUCKETS))


def trial_outcome(trained: Trained, losses: np.ndarray, error: str | None, weights: Any = None) -> Outcome:
    """`losses` has the loss of each validation row, or with `weights` of each batch."""
    loss = float(np.average(losses, weights=weights))
    return Outcome(trained.steps, trained.diverged, loss, seconds=trained.seconds, error=error)


def final_outcome(
    trained: Trained,
    losses: np.ndarray,
    error: str | None,
    score: Score,
    constant: bool,
    loss_scale: float = 1.0,
    weights: Any = None,
) -> Outcome:
    return replace(
        trial_outcome(trained, losses, error, weights),
        test_score=score.value,
        test_influence=score.influence,
        curves=Curves.of(trained.history, loss_scale),
        constant_prediction=constant and trained.weights is not None,
    )


def unscored(error: str) -> Outcome:
    """Of a run that failed so that nothing could be scored in its place."""
    return Outcome(0, True, math.inf, error=error)
