"""A run, and what is kept of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from schuss.engines.third_party import ThirdParty
from schuss.engines.training import Curves, Training, same_values
from schuss.rules.rule import Rule
from schuss.rules.schedule import Schedule
from schuss.rules.spaces import Point, Range, settings_at

SCHEDULE_SPACE = {"schedule.warmup": Range(0.01, 0.4), "schedule.decay": Range(0.1, 1.0, "linear")}
"""What is searched in runs of a fixed length, besides an optimizer's own settings."""


@dataclass(frozen=True)
class Run:
    """One training. Its outcome depends on these fields and the task, and on nothing else."""

    rule: Rule | ThirdParty
    point: Point
    split: int
    seed: int
    final: bool
    """Only final runs see the test rows."""
    training: Training = field(default_factory=Training)
    size: float | None = None
    """Of the model, in a study with `sizes`."""

    @property
    def settings(self) -> dict[str, Any]:
        return with_schedule(settings_at(self.rule.defaults, self.point), self.training.steps)


def with_schedule(settings: Mapping[str, Any], steps: int | None) -> dict[str, Any]:
    """Turn the searched shares into a `Schedule` of so many steps."""
    shares = [settings.get(key, 0.0) for key in SCHEDULE_SPACE]
    own = {name: value for name, value in settings.items() if name not in SCHEDULE_SPACE}
    return own | {"schedule": Schedule(steps, *shares)} if steps and any(shares) else own


@dataclass(frozen=True, eq=False)
class Score:
    """A model's score on a split's test rows."""

    value: float
    influence: np.ndarray | None = None
    """How far each bucket of rows moves the score from what the others give; None if the rows are not known.

    A row is in the same bucket in every split, which shows how much of a difference is the luck of the rows.
    """

    __eq__ = same_values


@dataclass(frozen=True)
class Outcome:
    """Plain data. Equal outcomes may differ in `seconds`, and NaN equals NaN."""

    steps: int
    diverged: bool
    validation_loss: float
    """What settings are chosen by: the mean of `metrics.selection_losses` at the checkpoint.

    On a table it includes the `optimism` of having chosen that checkpoint.
    """
    test_score: float = math.nan
    """Of a final run."""
    seconds: float = field(default=0.0, compare=False)
    """Spent on training and validating, without compiling. Stacked runs share their time."""
    error: str | None = None
    """The traceback, if the user's code raised. The run then counts as diverged, and has no checkpoint."""
    curves: Curves | None = None
    """Of a final run, with losses in the target's units."""
    constant_prediction: bool = False
    """Of a final run: whether its best checkpoint predicts nearly the same for all validation rows."""
    converged: bool = False
    """Whether it ended by reaching its task's target loss, if the task has one."""
    test_influence: np.ndarray | None = None
    """Of a final run: its `Score.influence`."""
    validation_blocks: tuple[float, ...] = ()
    """Up to format 4: a final run's validation loss in each of some blocks of rows."""

    __eq__ = same_values

    @property
    def score(self) -> Score:
        return Score(self.test_score, self.test_influence)
