"""How long a run trains, and what comes of it."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

STATISTICS = tuple(
    f"{moment} of {quantity}" for quantity in ("g", "|g|", "Δw", "|Δw|") for moment in ("mean", "standard deviation")
)
"""The thesis's learning features (3.3.3), taken over all trained weights. g is the gradient and Δw the update."""

STEP, TRAINING_LOSS, VALIDATION_LOSS, TRAINING_ACCURACY, VALIDATION_ACCURACY, FIRST_STATISTIC = range(6)
COLUMNS = FIRST_STATISTIC + len(STATISTICS)
"""An engine's history has these columns, and a row for each validation."""

CALIBRATION_BATCHES = 16
"""Averaged weights get batch-norm statistics of their own from this many training batches."""

_LONGEST_INTERVAL = 1000  # steps between validations
_FEWEST_VALIDATIONS = 8  # of a capped or fixed run
_USUAL_VALIDATIONS = 70  # until a run stops early
_FEWEST_CHECKED = 256  # validation rows
_SAMPLES = 4  # steps between two validations whose statistics are taken
_MOST_POINTS = 256


@dataclass(frozen=True)
class Pace:
    """A `Training` worked out for some number of training rows."""

    rows: int
    """In an epoch."""
    batch_size: int
    steps: int
    interval: int
    """Steps from one validation to the next. The last step is always validated."""

    @property
    def validations(self) -> int:
        return -(-self.steps // self.interval)

    @property
    def expected_steps(self) -> int:
        """Of a run that may stop early."""
        return min(self.steps, _USUAL_VALIDATIONS * self.interval)

    @property
    def sampling(self) -> int:
        """The statistics are taken at the first step after a validation, and then at this distance."""
        return -(-self.interval // _SAMPLES)

    def checked(self, validation_rows: int) -> np.ndarray:
        """The rows that choose the checkpoint: all, or evenly spaced ones if all would outweigh the training."""
        seen = self.interval * self.batch_size
        count = validation_rows if seen >= self.rows else min(validation_rows, max(_FEWEST_CHECKED, seen // 3))
        return np.arange(count) * validation_rows // count


@dataclass(frozen=True)
class Training:
    """The stopping rule and the batches."""

    epochs: int = 200
    batch_size: int = 32
    patience: int = 16
    """Training ends after this many validations without a lower loss. Unless epochs are long, each has one."""
    max_steps: int | None = None
    steps: int | None = None
    """If given, a run takes exactly so many."""

    def pace(self, rows: int, batch_norm: bool = False) -> Pace:
        """Batch norm cannot learn from one row, so with it an epoch leaves out a row that would be alone."""
        batch_size = min(max(self.batch_size, 1 + batch_norm), rows)
        if batch_norm and rows % batch_size == 1:
            rows -= 1
        epoch = -(-rows // batch_size)
        if self.steps:
            return Pace(rows, batch_size, self.steps, -(-self.steps // _FEWEST_VALIDATIONS))
        steps, interval = self.epochs * epoch, min(epoch, _LONGEST_INTERVAL)
        if self.max_steps is not None and self.max_steps < steps:
            steps, interval = self.max_steps, min(interval, -(-self.max_steps // _FEWEST_VALIDATIONS))
        return Pace(rows, batch_size, steps, interval)


def same_values(one: Any, other: Any) -> bool:
    """Compare two dataclasses whose fields may hold arrays and NaN."""

    def same(a: Any, b: Any) -> bool:
        return np.array_equal(a, b, equal_nan=True) if isinstance(a, float | np.ndarray) and b is not None else a == b

    return type(one) is type(other) and all(
        same(getattr(one, each.name), getattr(other, each.name)) for each in fields(one) if each.compare
    )


@dataclass(frozen=True, eq=False)
class Curves:
    """One value for each validation. Training figures are means over the batches since the one before."""

    steps: np.ndarray
    training_loss: np.ndarray
    validation_loss: np.ndarray
    training_accuracy: np.ndarray
    """NaN where there are no classes, like the next."""
    validation_accuracy: np.ndarray
    statistics: np.ndarray
    """[validations, 8] in the order of `STATISTICS`: means over up to four evenly spaced steps."""
    path: np.ndarray | None = field(default_factory=lambda: np.empty(0))
    """On a test function: [steps, coordinates]. Elsewhere it holds nothing."""

    __eq__ = same_values

    @classmethod
    def sparse(cls, steps: np.ndarray, losses: np.ndarray, path: np.ndarray | None = None) -> "Curves":
        """The training loss alone, for runs that come by the thousand."""
        nothing = np.empty(0)
        return cls(steps, losses, nothing, nothing, nothing, nothing, path)

    @classmethod
    def of(cls, history: np.ndarray, loss_scale: float = 1.0) -> "Curves":
        """Keep the whole of a short history, and evenly spaced rows of a long one."""
        kept = history[np.linspace(0, len(history) - 1, min(len(history), _MOST_POINTS)).round().astype(int)]
        columns = (*kept.T[:FIRST_STATISTIC].copy(), kept[:, FIRST_STATISTIC:].copy())
        curves = cls(*columns)
        return replace(
            curves,
            steps=curves.steps.astype(np.int64),
            training_loss=curves.training_loss * loss_scale,
            validation_loss=curves.validation_loss * loss_scale,
        )


@dataclass(frozen=True)
class Trained:
    """A finished run."""

    steps: int
    diverged: bool
    """Whether it ended on a loss that was not finite."""
    history: np.ndarray
    """[validations, COLUMNS]. Accuracies and statistics are there only if they were asked for."""
    weights: Any
    """The checkpoint of the lowest validation loss, in the engine's own form; None if no loss was finite."""
    seconds: float
    evaluation: Any = None
    """Of the checkpoint on all validation rows, if the engine has that at hand."""

    @property
    def training_losses(self) -> np.ndarray:
        return self.history[:, TRAINING_LOSS]
