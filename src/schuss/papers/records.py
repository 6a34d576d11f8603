"""A finished experiment as plain data. `schuss.study.formats` says how it is stored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Figure:
    """One cell of a table. NaN stands for what is unknown."""

    value: float
    spread: float = math.nan
    """The standard deviation between runs."""
    runs: int = 1
    published: float = math.nan
    published_spread: float = math.nan

    @classmethod
    def of(cls, values: np.ndarray) -> "Figure":
        """The mean of some runs."""
        count = len(values)
        mean = float(values.mean()) if count else math.nan
        return cls(mean, float(values.std(ddof=1)) if count > 1 else math.nan, count)

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return self.spread / math.sqrt(max(self.runs, 1))


@dataclass(frozen=True, eq=False)
class Line:
    """One optimizer's results."""

    label: str
    params: dict[str, Any]
    figures: dict[str, Figure]
    by_run: tuple[float, ...] = ()
    """Each run's value of the statistic that the paper ranks by. Runs at the same position share their seed."""
    diverged: int = 0
    step_seconds: float = math.nan
    """Of the fastest run, with its share of the scoring. NaN where steps are too short to time."""
    epochs: tuple[float, ...] = ()
    curves: dict[str, np.ndarray] = field(default_factory=dict)
    """Means over the runs, at those epochs."""
    path: np.ndarray | None = None
    trials: int = 0
    """The settings that were tried to find `params`; 0 if they are the paper's."""
    scored: bool = True
    """Whether it enters the points table."""

    def beside(self, printed: Mapping[str, float]) -> "Line":
        """Add the published figures."""
        figures = {
            name: replace(
                figure, published=printed.get(name, math.nan), published_spread=printed.get(f"{name}_spread", math.nan)
            )
            for name, figure in self.figures.items()
        }
        return replace(self, figures=figures)


@dataclass(frozen=True, eq=False)
class Measurement:
    key: str
    """The experiment's letter, or the table's name."""
    runs: int
    epochs: int
    full: bool
    """Whether runs, epochs and rules are the paper's."""
    command: str
    hardware: str
    lines: tuple[Line, ...]
    asides: dict[str, tuple[Line, ...]] = field(default_factory=dict)
    """Further runs, for figures and claims outside the main table."""
    starts: np.ndarray | None = None
    """On a test function, where each run began."""
    notes: tuple[str, ...] = ()
    bias_correction: str | None = None
    """If one was asked for in place of the paper's."""
