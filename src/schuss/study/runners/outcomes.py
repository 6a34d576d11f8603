"""From a finished training to what is kept of it."""

from dataclasses import replace

import numpy as np

from schuss.engines.training import COLUMNS, Curves, Trained
from schuss.study.runs import Outcome

BLOCKS = 32


def blocks_of(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, min(BLOCKS, len(rows)))


def failed() -> Trained:
    """What a run that raised is taken to have done."""
    return Trained(0, True, np.empty((0, COLUMNS)), None, 0.0)


def finite_or(constant: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Give the rows on which a model overflows the constant prediction."""
    return np.where(np.isfinite(outputs).all(axis=1, keepdims=True), outputs.astype(np.float64), constant)


def trial_outcome(trained: Trained, losses: np.ndarray, error: str | None) -> Outcome:
    """`losses` has the loss of each validation row."""
    return Outcome(trained.steps, trained.diverged, float(losses.mean()), seconds=trained.seconds, error=error)


def final_outcome(
    trained: Trained, losses: np.ndarray, error: str | None, score: float, constant: bool, loss_scale: float = 1.0
) -> Outcome:
    return replace(
        trial_outcome(trained, losses, error),
        validation_blocks=tuple(float(block.mean()) for block in blocks_of(losses)),
        test_score=score,
        curves=Curves.of(trained.history, loss_scale),
        constant_prediction=constant and trained.weights is not None,
    )
