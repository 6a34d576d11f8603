"""The training loop, for one run or for a stack of runs that share their batches."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from schuss.engines.compiled import Cancellation
from schuss.engines.compiled.batches import epoch_orders
from schuss.engines.pytorch.examples import Examples
from schuss.engines.pytorch.objective import Checkpoint, Objective
from schuss.engines.training import (
    CALIBRATION_BATCHES,
    COLUMNS,
    STEP,
    TRAINING_LOSS,
    VALIDATION_ACCURACY,
    VALIDATION_LOSS,
    Pace,
    Trained,
    Training,
)


class Step(NamedTuple):
    """Each tensor has a first axis of runs, unless there is one run."""

    loss: Tensor
    hits: Tensor | None = None
    statistics: Tensor | None = None
    hopeless: bool = False
    """Whether it is known already that every run has diverged."""
    logits: Tensor | None = None
    """Of an assessment, unless the head is "custom": [runs, rows, ...], even for one run."""


class Learner(Protocol):
    """The weights and optimizers of some runs."""

    objective: Objective
    size: int

    def step(self, batch: Any, factor: float, observed: bool, sampled: bool) -> Step:
        """Train on a batch, with the learning rates times `factor`."""

    def evaluation(self, batches: Iterable[Any]) -> AbstractContextManager[None]:
        """Hold the weights to evaluate. The batches are for batch norm's statistics, if it needs new ones."""

    def assess(self, batch: Any) -> Step: ...

    def checkpoint(self, at: int) -> Checkpoint: ...

    def keep(self, places: np.ndarray) -> None:
        """Go on with these runs only."""


@dataclass(frozen=True, eq=False)
class Lesson:
    """What the runs of a group have in common."""

    examples: Examples
    training_rows: np.ndarray
    validation_rows: np.ndarray
    training: Training
    seed: int
    observed: bool
    device: torch.device
    cancellation: Cancellation

    @property
    def cancelled(self) -> bool:
        return bool(self.cancellation.flag[0])

    def batches(self, rows: np.ndarray) -> Iterator[tuple[int, Any]]:
        """Yield batches to evaluate on, with their sizes. A cancelled lesson has only one."""
        size = 4 * self.training.batch_size  # without a backward pass, memory holds more rows
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            yield len(part), self.examples.take(part, self.device)
            if self.cancelled:
                return


def statistics_of(gradients: Tensor, changes: Tensor) -> Tensor:
    """The eight `STATISTICS` over the last axis."""
    quantities = (gradients, gradients.abs(), changes, changes.abs())
    return torch.stack([moment for x in quantities for moment in torch.std_mean(x, -1, correction=0)[::-1]], -1)


def train(learner: Learner, lesson: Lesson) -> list[Trained]:
    """Train each run until it diverges, runs out of patience, or has taken all its steps."""
    pace = lesson.training.pace(len(lesson.training_rows), learner.objective.has_batch_norm)
    checked = lesson.validation_rows[pace.checked(len(lesson.validation_rows))]
    course = _Course(learner, lesson, pace)
    progress = active = [_Progress() for _ in range(learner.size)]
    while active and course.steps < pace.steps and not lesson.cancelled:
        records = course.advance()
        with torch.no_grad(), learner.evaluation(course.calibration()):
            if np.isfinite(records[:, TRAINING_LOSS]).any():
                sizes, steps = zip(*((n, learner.assess(batch)) for n, batch in lesson.batches(checked)), strict=True)
                records[:, VALIDATION_LOSS], records[:, VALIDATION_ACCURACY] = _means(steps, sizes, learner.size)
            for at, run in enumerate(active):
                if run.note(records[at]):
                    run.weights = learner.checkpoint(at)
                    if len(checked) == len(lesson.validation_rows) and steps[0].logits is not None:
                        run.outputs = torch.cat([step.logits[at] for step in steps]).cpu()
        share = course.lap() / len(active)
        for run in active:
            run.seconds += share
        going = np.flatnonzero([not run.diverged and run.waited < lesson.training.patience for run in active])
        if 0 < len(going) < len(active):
            learner.keep(going)
        active = [active[at] for at in going]
    return [
        Trained(r.steps, r.diverged, np.reshape(r.history, (-1, COLUMNS)), r.weights, r.seconds, r.outputs)
        for r in progress
    ]


class _Progress:
    def __init__(self) -> None:
        self.history: list[np.ndarray] = []
        self.weights: Checkpoint | None = None
        self.outputs: Tensor | None = None
        self.steps, self.waited, self.diverged, self.lowest, self.seconds = 0, 0, False, np.inf, 0.0

    def note(self, record: np.ndarray) -> bool:
        """Return whether this validation is the best so far."""
        self.steps = int(record[STEP])
        self.diverged = not np.isfinite(record[[TRAINING_LOSS, VALIDATION_LOSS]]).all()
        if self.diverged:
            return False
        self.history.append(record)
        better = record[VALIDATION_LOSS] < self.lowest
        self.lowest, self.waited = (record[VALIDATION_LOSS], 0) if better else (self.lowest, self.waited + 1)
        return better


class _Course:
    """The sequence of batches, and the clock."""

    def __init__(self, learner: Learner, lesson: Lesson, pace: Pace) -> None:
        self.learner, self.lesson, self.pace, self.steps = learner, lesson, pace, 0
        self._order, self._rows, self._clock = lesson.training_rows, self._all_rows(), perf_counter()

    def _all_rows(self) -> Iterator[np.ndarray]:
        for order in epoch_orders(self.lesson.training_rows, self.lesson.seed):
            self._order = order
            yield from self._cut(self.pace.rows)

    def _cut(self, rows: int) -> Iterator[np.ndarray]:
        order, size = self._order[:rows], self.pace.batch_size
        return (order[start : start + size] for start in range(0, rows, size))

    def calibration(self) -> Iterator[Any]:
        for rows in islice(self._cut(self.pace.rows - self.pace.rows % self.pace.batch_size), CALIBRATION_BATCHES):
            yield self.lesson.examples.take(rows, self.lesson.device)

    def lap(self) -> float:
        started, self._clock = self._clock, perf_counter()
        return self._clock - started

    def advance(self) -> np.ndarray:
        """Train up to the next validation, and return each run's row of history without the validation's part."""
        learner, lesson, pace, first = self.learner, self.lesson, self.pace, self.steps
        schedule, sizes, steps = learner.objective.recipe.schedule, [], []
        for at, rows in enumerate(islice(self._rows, min(pace.interval, pace.steps - first))):
            batch = lesson.examples.take(rows, lesson.device)
            factor = float(schedule(self.steps, pace.steps)) if schedule else 1.0
            steps.append(learner.step(batch, factor, lesson.observed, lesson.observed and at % pace.sampling == 0))
            sizes.append(len(rows))
            self.steps += 1
            if self.steps == 1:
                self.lap()  # the first step compiles
            if steps[-1].hopeless or lesson.cancelled:
                break
        finite = np.isfinite(_gathered([step.loss for step in steps], learner.size))
        loss, accuracy = _means(steps, sizes, learner.size)
        unknown = np.full(learner.size, np.nan)
        samples = [step.statistics for step in steps if step.statistics is not None]
        statistics = _gathered(samples, learner.size * 8).mean(0) if samples else np.repeat(unknown, 8)
        taken = first + finite.cumprod(0).sum(0)
        return np.column_stack([taken, loss, unknown, accuracy, unknown, statistics.reshape(-1, 8)])


def _gathered(tensors: list[Tensor], width: int) -> np.ndarray:
    """One transfer for many steps: a GPU is waited for only here."""
    return torch.stack(tensors).cpu().double().reshape(-1, width).numpy()


def _means(steps: Any, sizes: Any, runs: int) -> tuple[np.ndarray, np.ndarray]:
    """Each run's mean loss and accuracy over some batches."""
    with np.errstate(invalid="ignore"):
        loss = np.average(_gathered([step.loss for step in steps], runs), 0, sizes)
    if any(step.hits is None for step in steps):
        return loss, np.full(runs, np.nan)
    return loss, _gathered([step.hits for step in steps], runs).sum(0) / sum(sizes)
