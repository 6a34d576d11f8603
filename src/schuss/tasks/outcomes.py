"""From a finished training to what is kept of it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from schuss.engines.training import COLUMNS, Curves, Trained
from schuss.tasks.runs import Outcome

BLOCKS = 32


def failed() -> Trained:
    """What a run that raised is taken to have done."""
    return Trained(0, True, np.empty((0, COLUMNS)), None, 0.0)


def finite_or(constant: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Give the rows on which a model overflows the constant prediction."""
    return np.where(np.isfinite(outputs).all(axis=1, keepdims=True), outputs.astype(np.float64), constant)


def trial_outcome(trained: Trained, losses: np.ndarray, error: str | None, weights: Any = None) -> Outcome:
    """`losses` has the loss of each validation row, or with `weights` of each batch."""
    loss = float(np.average(losses, weights=weights))
    return Outcome(trained.steps, trained.diverged, loss, seconds=trained.seconds, error=error)


def final_outcome(
    trained: Trained,
    losses: np.ndarray,
    error: str | None,
    score: float,
    constant: bool,
    loss_scale: float = 1.0,
    weights: Any = None,
) -> Outcome:
    shares = np.ones(len(losses)) if weights is None else weights
    blocks = np.array_split(np.flatnonzero(shares), min(BLOCKS, int(np.count_nonzero(shares))))
    return replace(
        trial_outcome(trained, losses, error, weights),
        validation_blocks=tuple(float(np.average(losses[block], weights=shares[block])) for block in blocks),
        test_score=score,
        curves=Curves.of(trained.history, loss_scale),
        constant_prediction=constant and trained.weights is not None,
    )


def unscored(error: str) -> Outcome:
    """Of a run that failed so that nothing could be scored in its place."""
    return Outcome(0, True, math.inf, error=error)
