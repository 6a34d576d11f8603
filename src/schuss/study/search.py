"""The settings that are tried for one optimizer on one split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import numpy as np

from schuss.engines.training import Training
from schuss.errors import InputError
from schuss.rules.spaces import Point, Range, value_at
from schuss.study.field import Entry
from schuss.study.records import Candidate, Trial
from schuss.tasks.info import TaskInfo
from schuss.tasks.runs import SCHEDULE_SPACE

_WIDENING = 0.4  # of the range of learning rates: about a factor of 10
_FINE_TUNING = 0.1


def suited(entry: Entry, info: TaskInfo, training: Training) -> Candidate:
    """Fit an optimizer's space to the task.

    A pretrained model gets lower rates, since the upper half of the usual range would wipe it out. A third party's
    range stays, since it may be the user's own choice for this very model. Runs of a fixed length get a schedule.
    """
    candidate = entry.described()
    if info.clip and "clip" not in entry.modifiers:
        raise InputError(f"{entry.label} has a setting clip of its own, so it cannot take the task's; leave one out")
    space, defaults = dict(candidate.space), candidate.defaults
    if info.pretrained and not candidate.module and "lr" in space:
        space["lr"] = space["lr"].times(_FINE_TUNING)
    if training.steps and not info.scheduled and "schedule" in entry.modifiers:
        space, defaults = space | SCHEDULE_SPACE, defaults | dict.fromkeys(SCHEDULE_SPACE, 0.0)
    return replace(candidate, space=space, defaults=defaults)


@dataclass(frozen=True)
class Search:
    """The defaults, then scrambled Sobol points. The last quarter of the trials waits for the others' results."""

    candidate: Candidate
    trials: int
    seed: int

    @cached_property
    def space(self) -> dict[str, Range]:
        return {key: span for key, span in self.candidate.space.items() if span.from_trials <= self.trials}

    @cached_property
    def _positions(self) -> np.ndarray:
        from scipy.stats import qmc  # half a second, which reading a stored study need not wait for

        if not self.space:
            return np.empty((0, 0))
        return qmc.Sobol(len(self.space), rng=self.seed).random_base2(self.trials.bit_length())[: self.trials - 1]

    def opening(self) -> list[Point]:
        """The first trials, starting with the defaults."""
        return [(), *map(self._point, self._positions[: self.trials - 1 - self.trials // 4])]

    def closing(self, tried: Sequence[Trial]) -> list[Point]:
        """The last trials. If the highest or lowest learning rate did best, they go beyond that edge."""
        positions = self._positions[self.trials - 1 - self.trials // 4 :].copy()
        if len(positions) and (side := edge(self.candidate, tried, ranked(tried)[0].point)):
            beyond = _WIDENING * np.arange(1, len(positions) + 1) / len(positions)
            positions[:, list(self.space).index("lr")] = 1 + beyond if side > 0 else -beyond
        return list(map(self._point, positions))

    def _point(self, position: np.ndarray) -> Point:
        spans = zip(self.space.items(), position.tolist(), strict=True)
        return tuple((key, span.rounded(span.at(at))) for (key, span), at in spans)


def ranked(tried: Sequence[Trial]) -> list[Trial]:
    """By validation loss. Those that diverged come last, and the earlier wins a tie."""
    return sorted(tried, key=lambda trial: (trial.diverged, trial.validation_loss))


def edge(candidate: Candidate, tried: Sequence[Trial], point: Point) -> int:
    """1 or −1 if no higher or no lower learning rate was tried than the point's, else 0."""
    if "lr" not in candidate.space or candidate.space["lr"].scale != "log":
        return 0
    rate, *rates = (value_at(candidate.defaults, each, "lr") for each in (point, *(trial.point for trial in tried)))
    return (rate == max(rates)) - (rate == min(rates))


def typical_point(candidate: Candidate, points: Sequence[Point]) -> Point:
    """The median of each setting that varied, and of the learning rate."""
    keys = dict.fromkeys(key for point in points for key, _ in point)
    medians = {key: median(value_at(candidate.defaults, point, key) for point in points) for key in keys}
    rate = {"lr": candidate.defaults["lr"]} if "lr" in candidate.defaults else {}
    return tuple((rate | {key: candidate.space[key].rounded(value) for key, value in medians.items()}).items())
