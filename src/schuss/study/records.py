"""A finished study as plain data: all that its verdict and its report need.

`formats` says how they are stored.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from schuss.engines.training import Pace
from schuss.rules.spaces import Point, Range
from schuss.study.budget import Plan
from schuss.tasks.info import TaskInfo
from schuss.tasks.runs import Outcome


@dataclass(frozen=True)
class Candidate:
    """An entry of the field."""

    label: str
    name: str
    defaults: dict[str, Any]
    """Of the learning rate and the searched settings."""
    space: dict[str, Range]
    class_name: str
    """Empty for a user's own rule."""
    module: str = ""
    """Where a third party's class comes from."""
    fixed: dict[str, str] = field(default_factory=dict)
    """The arguments given to a third party's class, as Python would print them."""
    averaged: bool = False
    """Whether it is evaluated at other weights than it trains."""
    matrices: bool = False
    given: dict[str, Any] = field(default_factory=dict)
    """What `search` fixed, under the keys of a space."""
    steps: int | None = None
    """At equal time, the length of its runs."""


@dataclass(frozen=True)
class Trial:
    point: Point
    validation_loss: float
    diverged: bool
    is_short: bool = False


@dataclass(frozen=True)
class Finalist:
    """One setting of one optimizer, run on a split's fresh seeds. Its outcomes come without their curves."""

    label: str
    point: Point
    outcomes: tuple[Outcome, ...]
    """Empty if it did not reach the final runs."""
    dropped: bool = False
    """Whether the search gave it up."""


@dataclass(frozen=True)
class SplitResult:
    tuned: tuple[Finalist, ...]
    """In the order of the field, like `trials`."""
    reference: Finalist
    baselines: dict[str, float]
    trials: tuple[tuple[Trial, ...], ...] = ()
    """In the order in which they ran."""
    adamw: Finalist | None = None
    """Tuned, whether or not it is in the field."""
    plain: Finalist | None = None
    """The reference on a plain network, where a table has a better one."""
    baseline_influence: dict[str, np.ndarray | None] = field(default_factory=dict, compare=False)
    """As in `Score`."""
    robust: Finalist | None = None
    """Up to format 4: an untuned optimizer that the split fell back on."""


@dataclass(frozen=True)
class SideRun:
    """A run that is neither a candidate's trial nor a final run."""

    label: str
    stage: str
    point: Point
    split: int
    seed: int
    size: float | None
    outcome: Outcome


@dataclass(frozen=True, eq=False)
class Profile:
    """The course of an optimizer's final runs."""

    steps: np.ndarray
    bands: dict[str, np.ndarray]
    """For each curve and statistic, its lower quartile, median and upper quartile at those steps."""
    reached: float
    """The share of runs that reached the target loss."""
    steps_to_target: float
    """The median of those runs, like the next; NaN if there are none."""
    seconds_to_target: float
    overfit: float
    """By what share the validation loss had risen from its lowest when the median run ended."""
    unfinished: float
    """The share of runs that were still improving when they reached the limit of epochs or steps."""


@dataclass(frozen=True)
class Failure:
    """The runs of one optimizer in which the user's code raised."""

    label: str
    runs: int
    traceback: str
    """Of the first."""


@dataclass(frozen=True)
class Footprint:
    step_seconds: float
    """With the model's passes and a share of validating."""
    state_bytes: int | None


@dataclass(frozen=True)
class Extrapolation:
    """From the size and the length that were tuned to the real ones."""

    wider: float
    longer: float
    factor: float
    """What the measured trend made of the rates that the scaling rules gave the recommended optimizer."""
    points: tuple[Point, ...]
    """For the real size and length, in the order of the field."""
    check: tuple[float, ...] = ()
    """The validation losses there, at `transfer.CHECKED` times the carried rates."""


@dataclass(frozen=True)
class Study:
    info: TaskInfo
    plan: Plan
    pace: Pace
    """How the plan's training works out on the task's rows."""
    candidates: tuple[Candidate, ...]
    splits: tuple[SplitResult, ...]
    runs: int
    steps: int
    profiles: tuple[Profile | None, ...] = ()
    """In the order of the field, and last the reference's. None where no run lasted until its first validation."""
    failures: tuple[Failure, ...] = ()
    source: dict[str, Any] | None = None
    """Of a table: the arguments of `prepare` that read it again. `source` is among them if it was a path or a name."""
    footprints: tuple[Footprint | None, ...] = ()
    """In the order of the field; None for a candidate without final runs."""
    effects: dict[str, float] = field(default_factory=dict)
    """For each of the recommended optimizer's settings, by what share the loss varied with it."""
    extrapolation: Extrapolation | None = None
    side_runs: tuple[SideRun, ...] = ()

    def footprint(self, at: int) -> Footprint | None:
        """Of the candidate at a place in the field. Studies before format 3 have none."""
        return self.footprints[at] if self.footprints else None

    def steps_of(self, candidate: Candidate, carried: bool = False) -> int | None:
        """The length of a candidate's runs, if that is fixed: as they were tuned, or for the real run."""
        steps = candidate.steps or self.plan.training.steps
        return steps and round(steps * self.extrapolation.longer) if carried and self.extrapolation else steps
