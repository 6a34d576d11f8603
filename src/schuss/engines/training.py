"""How long a run trains, and what comes of it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Training:
    """The stopping rule and the batches."""

    epochs: int = 200
    batch_size: int = 32
    patience: int = 16
    """Training ends after this many epochs without a lower validation loss."""


@dataclass(frozen=True)
class Trained:
    """A finished run."""

    steps: int
    diverged: bool
    """Whether it ended on a loss that was not finite."""
    training_losses: np.ndarray
    """The mean loss over the batches of each whole epoch."""
    validation_losses: np.ndarray
    weights: list[tuple[np.ndarray, np.ndarray]] | None
    """The layers at the lowest validation loss; None if the run diverged in its first epoch."""
