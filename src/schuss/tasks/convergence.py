"""Runs that go on until their loss reaches a target: on a test function, or on XOR. An epoch is one step."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple
from functools import cache
from typing import Any

import numpy as np

from schuss.data.surfaces import Surface
from schuss.engines import compiled
from schuss.engines.compiled.descent import descend
from schuss.engines.training import Curves, Pace, Training
from schuss.rules.rule import Rule
from schuss.tasks import xor
from schuss.tasks.protocol import REVISION, Device, Workload
from schuss.tasks.runs import Outcome, Run
from schuss.user_code.fingerprints import Fingerprint

_LOSS_POINTS, _PATH_POINTS = 48, 2000


@cache
def _marks(last: int, count: int) -> np.ndarray:
    """Steps from 1 to `last`, evenly spaced on a logarithmic axis."""
    return np.unique(np.geomspace(1, last, count).round().astype(np.int64))


class _ConvergenceWorkload(Workload):
    """Runs are so short that those with the same settings go, and are stored, together."""

    group_size: int

    def __init__(self, name: str, *identity: Any) -> None:
        self.digest, self._cancellation = Fingerprint(REVISION, name, *identity).digest, compiled.Cancellation()

    def pace(self, training: Training) -> Pace:
        return training.pace(1)

    def groups(self, runs: Sequence[Run], device: Device) -> list[list[Run]]:
        alike: dict[Any, list[Run]] = defaultdict(list)
        for run in runs:
            alike[run.rule, run.point, run.training, run.final].append(run)
        size = self.group_size
        return [members[at : at + size] for members in alike.values() for at in range(0, len(members), size)]

    def cancel(self) -> None:
        self._cancellation.cancel()


class SurfaceWorkload(_ConvergenceWorkload):
    """A final run keeps its path."""

    group_size = 400

    def __init__(self, surface: Surface) -> None:
        super().__init__(surface.name, surface.box, surface.target, surface.start)
        self.surface, self._start = surface, cache(surface.start_for)

    def train(self, group: Sequence[Run], device: str = "cpu") -> list[Outcome]:
        first = group[0]
        if first.final and len(group) > 1:
            return [outcome for run in group for outcome in self.train([run])]
        assert isinstance(first.rule, Rule)
        starts, limit = np.array([self._start(run.seed) for run in group]), first.training.epochs
        found = descend(self.surface, starts, first.rule, first.settings, limit, self._cancellation, first.final)
        curves, pace = None, found.seconds / max(int(found.steps.sum()), 1)
        if first.final:
            kept = _marks(len(found.path), _PATH_POINTS) - 1  # which has all of the first hundred steps
            curves = Curves.sparse(kept, np.empty(0), found.path[kept])
        target = self.surface.target
        return [
            Outcome(
                steps, not math.isfinite(value), value, seconds=pace * steps, curves=curves, converged=value < target
            )
            for steps, value in zip(found.steps.tolist(), found.values.tolist(), strict=True)
        ]


class XorWorkload(_ConvergenceWorkload):
    """A final run keeps its loss at some steps. After it has stopped, its last loss stands for them."""

    group_size = 50

    def __init__(self, task: xor.Xor) -> None:
        super().__init__("xor", *astuple(task))
        self.task, self._weights = task, cache(task.initial_weights)

    def train(self, group: Sequence[Run], device: str = "cpu") -> list[Outcome]:
        return [self._run_one(run) for run in group]

    def _run_one(self, run: Run) -> Outcome:
        assert isinstance(run.rule, Rule)
        arguments = (self._weights(run.seed), run.rule, run.settings, run.training, run.seed, self._cancellation)
        trained = compiled.train(xor.CASES, *arguments, sigmoid=True, target_loss=self.task.target)
        losses = trained.training_losses if len(trained.history) else np.array([math.nan])
        marks, last = _marks(run.training.epochs, _LOSS_POINTS), float(losses[-1])
        curves = Curves.sparse(marks, losses[np.minimum(marks, len(losses)) - 1]) if run.final else None
        converged = last < self.task.target
        steps = trained.steps - converged  # the step that found the low loss was not needed to get there
        return Outcome(steps, trained.diverged, last, seconds=trained.seconds, curves=curves, converged=converged)
