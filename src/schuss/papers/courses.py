"""The curves of one optimizer's runs, on common epochs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from schuss.engines.training import STATISTICS, Curves
from schuss.papers.laboratory import Bench
from schuss.study.profiles import CURVES
from schuss.tasks.runs import Run


@dataclass(frozen=True, eq=False)
class Courses:
    epochs: np.ndarray
    values: dict[str, np.ndarray]
    """[runs, epochs] for each of the engine's curves and statistics. Accuracies are in percent."""

    def means(self) -> dict[str, np.ndarray]:
        return {name: values.mean(axis=0) for name, values in self.values.items()}

    def first(self, holds: np.ndarray, otherwise: float) -> np.ndarray:
        """Each run's first epoch at which something holds."""
        return np.where(holds.any(axis=1), self.epochs[holds.argmax(axis=1)], otherwise)


def courses_of(bench: Bench, runs: Sequence[Run]) -> Courses:
    """A run that diverged keeps its last values from there on. One that did so in its first epoch has only NaN."""
    every = [curves for run in runs if (curves := bench.cache.curves(run))]
    training = runs[0].training
    epoch = bench.cache.workload.pace(training).steps / training.epochs
    steps = max((curves.steps for curves in every), key=lambda steps: steps.max(initial=0))
    steps = steps if len(steps) else np.array([epoch])

    def along(curves: Curves, values: np.ndarray) -> np.ndarray:
        return np.interp(steps, curves.steps, values) if len(values) else np.full(len(steps), np.nan)

    values = {name: np.array([along(curves, getattr(curves, name)) for curves in every]) for name in CURVES}
    if any(curves.statistics.size for curves in every):
        for at, name in enumerate(STATISTICS):
            values[name] = np.array([along(curves, curves.statistics[:, at]) for curves in every])
    return Courses(steps / epoch, {name: each * (100 if "accuracy" in name else 1) for name, each in values.items()})
