"""The three criteria of section 1.2, made exact, and how near a result must be to agree with the thesis."""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from schuss.papers.elderman.experiments import Experiment
from schuss.papers.records import Figure, Line

SLOWER = 0.1
"""A step may take this much longer than the median of the others' steps."""


class Criteria(NamedTuple):
    """None where one cannot be judged."""

    fewer_epochs: bool | None
    test_cost: bool | None
    step_time: bool | None


def needed(line: Line) -> Figure:
    """The epochs that it takes to reach the experiment's target."""
    return line.figures.get("to_target") or line.figures["steps"]


def criteria(line: Line, lines: Sequence[Line]) -> Criteria:
    others = [other for other in lines if other is not line]
    if not others:
        return Criteria(None, None, None)
    own, rivals = needed(line), [needed(other) for other in others if needed(other).runs]
    ahead = all(rival.value - own.value > 2 * math.hypot(own.error, rival.error) for rival in rivals)
    costs = [cost.value for other in others if (cost := other.figures.get("test_loss")) and math.isfinite(cost.value)]
    times = [other.step_seconds for other in others if math.isfinite(other.step_seconds)]
    return Criteria(
        ahead and own.runs > 1 if len(line.by_run) > 1 else None,
        line.figures["test_loss"].value <= fmean(costs) if costs else None,
        line.step_seconds <= (1 + SLOWER) * median(times) if times else None,
    )


class Tolerance(NamedTuple):
    figure: str
    words: str
    share: float = 0.0
    errors: float = 0.0
    points: float = 0.0

    def holds(self, line: Line) -> bool | None:
        """None for an optimizer that the thesis did not run, or not with these settings."""
        figure = line.figures[self.figure]
        if line.trials or math.isnan(figure.published):
            return None
        margins = (self.share * figure.published, self.errors * figure.error, self.points)
        return any(abs(figure.value - figure.published) <= margin for margin in margins)


def tolerance(experiment: Experiment) -> Tolerance:
    if experiment.key == "A":
        return Tolerance("steps", "mean steps within 15%", share=0.15)
    if not experiment.on_images:
        return Tolerance("steps", "mean steps within 25% or two standard errors", share=0.25, errors=2)
    if str(experiment.task).startswith("mnist"):
        return Tolerance("test_accuracy", "best test accuracy within one point", points=1)
    return Tolerance("test_accuracy", "best test accuracy within two points", points=2)
