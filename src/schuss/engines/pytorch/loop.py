"""The training loop, for one run or for a stack of runs that share their batches."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from schuss.engines.pytorch.batches import Batches, Rows
from schuss.engines.pytorch.devices import aside
from schuss.engines.pytorch.examples import divided, rows_in
from schuss.engines.pytorch.objective import Assessment, Checkpoint, Objective
from schuss.engines.training import COLUMNS, STEP, TRAINING_LOSS, VALIDATION_ACCURACY, VALIDATION_LOSS, Pace, Trained

VALIDATION_SEED, TEST_SEED = 0, 1
"""What held-out data and the model draw at random is the same in every evaluation, and no part of the training's."""


class Step(NamedTuple):
    """Each tensor has a first axis of runs, unless there is one run."""

    loss: Tensor
    hits: Tensor | None = None
    statistics: Tensor | None = None
    hopeless: bool = False
    """Whether it is known already that every run has diverged."""


class Learner(Protocol):
    """The weights and optimizers of some runs."""

    objective: Objective
    size: int

    def step(self, batch: Any, factor: float, observed: bool, sampled: bool) -> Step:
        """Train on a batch, or with `accumulate` on a list of them, with the learning rates times `factor`."""

    def evaluation(self, batches: Iterable[Any]) -> AbstractContextManager[None]:
        """Hold the weights to evaluate. The batches are for batch norm's statistics, if it needs new ones."""

    def assess(self, batch: Any) -> Assessment: ...

    def checkpoint(self, at: int) -> Checkpoint: ...

    def keep(self, places: np.ndarray) -> None:
        """Go on with these runs only."""


@dataclass(frozen=True, eq=False)
class TrainConfig:
    """What the runs of a group have in common."""

    train: Batches
    validation: Batches
    pace: Pace
    patience: int | None
    """None if a run takes all its steps, and its last weights count."""
    seed: int
    observed: bool
    evaluation_size: int


class Evaluation(NamedTuple):
    """One run on one set."""

    losses: np.ndarray
    weights: np.ndarray
    """With `losses`, of each batch."""
    accuracy: float
    logits: Tensor | None
    targets: Tensor | None
    """With `logits`, of each row, unless the head is "custom"."""

    @property
    def loss(self) -> float:
        with np.errstate(invalid="ignore"):
            return float(self.losses @ self.weights / self.weights.sum())


def evaluate(assess: Callable[[Any], Assessment], batches: Iterable[Any], runs: int = 1) -> list[Evaluation]:
    found, rows, targets = [], [], []
    for batch in batches:
        found.append(assess(batch))
        rows.append(rows_in(batch))
        if found[-1].logits is not None:
            targets.append(divided(batch)[1].reshape(-1))
    losses, hits, logits, counts = zip(*found, strict=True)
    weights = np.array([size if count is None else int(count) for size, count in zip(rows, counts, strict=True)])
    values = np.where(weights[:, None] > 0, _gathered(losses, runs), 0)  # the mean over no tokens is NaN
    accuracies = _gathered(hits, runs).sum(0) / sum(rows)
    if not targets:
        return [Evaluation(values[:, at], weights, accuracies[at], None, None) for at in range(runs)]
    outputs = torch.cat([each.reshape(runs, size, -1) for each, size in zip(logits, rows, strict=True)], 1).cpu()
    return [
        Evaluation(values[:, at], weights, accuracies[at], outputs[at], torch.cat(targets).cpu()) for at in range(runs)
    ]


def statistics_of(gradients: Tensor, changes: Tensor) -> Tensor:
    """The eight `STATISTICS` over the last axis."""
    quantities = (gradients, gradients.abs(), changes, changes.abs())
    return torch.stack([moment for x in quantities for moment in torch.std_mean(x, -1, correction=0)[::-1]], -1)


def checked_part(config: TrainConfig) -> Batches:
    """The validation rows that give the curve and choose the checkpoint."""
    part = config.validation
    if isinstance(part, Rows) and (config.patience or config.observed):
        return part.spread(len(config.pace.checked(len(part))))
    return part


def train(learner: Learner, config: TrainConfig) -> list[Trained]:
    """Train each run until it diverges, runs out of patience, or has taken all its steps."""
    pace, device, checked = config.pace, learner.objective.device, checked_part(config)
    course = _Course(learner, config)
    progress = active = [_Progress() for _ in range(learner.size)]
    while active and course.steps < pace.steps:
        records = course.advance()
        is_last, is_sound = course.steps == pace.steps, np.isfinite(records[:, TRAINING_LOSS])
        if is_sound.any() and (config.patience or config.observed or is_last):
            with aside(VALIDATION_SEED, device), torch.no_grad(), learner.evaluation(course.feed.calibration()):
                found = evaluate(learner.assess, checked.in_order(config.evaluation_size, device), learner.size)
                for at, (run, evaluation) in enumerate(zip(active, found, strict=True)):
                    records[at, [VALIDATION_LOSS, VALIDATION_ACCURACY]] = evaluation.loss, evaluation.accuracy
                    is_best = run.note(records[at], course.steps >= course.peak)
                    if is_best if config.patience else is_last and not run.diverged:
                        run.weights = learner.checkpoint(at)
                        run.evaluation = evaluation if checked is config.validation else None
        share = course.lap() / len(active)
        for run, record, sound in zip(active, records, is_sound, strict=True):
            run.seconds, run.steps, run.diverged = run.seconds + share, int(record[STEP]), run.diverged or not sound
        going = np.flatnonzero([not run.diverged and run.waited < (config.patience or np.inf) for run in active])
        if 0 < len(going) < len(active):
            learner.keep(going)
        active = [active[at] for at in going]
    return [
        Trained(r.steps, r.diverged, np.reshape(r.history, (-1, COLUMNS)), r.weights, r.seconds, r.evaluation)
        for r in progress
    ]


class _Progress:
    def __init__(self) -> None:
        self.history: list[np.ndarray] = []
        self.weights: Checkpoint | None = None
        self.evaluation: Evaluation | None = None
        self.steps, self.waited, self.diverged, self.lowest, self.seconds = 0, 0, False, np.inf, 0.0

    def note(self, record: np.ndarray, counts: bool) -> bool:
        """Return whether this validation is the best so far."""
        self.diverged = not np.isfinite(record[[TRAINING_LOSS, VALIDATION_LOSS]]).all()
        if self.diverged:
            return False
        self.history.append(record)
        if not counts:
            return False
        better = record[VALIDATION_LOSS] < self.lowest
        self.lowest, self.waited = (record[VALIDATION_LOSS], 0) if better else (self.lowest, self.waited + 1)
        return better


class _Course:
    """The sequence of batches, and the clock."""

    def __init__(self, learner: Learner, config: TrainConfig) -> None:
        objective, pace = learner.objective, config.pace
        self.learner, self.config, self.spec, self.steps = learner, config, objective.spec, 0
        self.feed = config.train.feed(pace, config.seed, objective.device, objective.has_batch_norm)
        self.peak = max(range(0, pace.steps, pace.interval), key=self._factor) if self.spec.schedule else 0
        """No validation counts before the rate has reached its highest, or a rate would be chosen untried."""
        self._clock = perf_counter()

    def _factor(self, step: int) -> float:
        return float(self.spec.schedule(step, self.config.pace.steps)) if self.spec.schedule else 1.0

    def lap(self) -> float:
        started, self._clock = self._clock, perf_counter()
        return self._clock - started

    def advance(self) -> np.ndarray:
        """Train up to the next validation, and return each run's row of history without the validation's part."""
        learner, pace, observed, first = self.learner, self.config.pace, self.config.observed, self.steps
        batches, parts, sizes, steps = self.feed.batches, self.spec.accumulate, [], []
        for at in range(min(pace.interval, pace.steps - first)):
            batch = next(batches) if parts == 1 else list(islice(batches, parts))
            steps.append(learner.step(batch, self._factor(self.steps), observed, observed and at % pace.sampling == 0))
            sizes.append(1 if not observed else rows_in(batch) if parts == 1 else sum(map(rows_in, batch)))
            self.steps += 1
            if self.steps == 1:
                self.lap()  # the first step compiles
            if steps[-1].hopeless:
                break
        losses, unknown = _gathered([step.loss for step in steps], learner.size), np.full(learner.size, np.nan)
        hits = [step.hits for step in steps if step.hits is not None]
        accuracy = _gathered(hits, learner.size).sum(0) / sum(sizes) if hits else unknown
        samples = [step.statistics for step in steps if step.statistics is not None]
        statistics = _gathered(samples, learner.size * 8).mean(0) if samples else np.repeat(unknown, 8)
        taken = first + np.isfinite(losses).cumprod(0).sum(0)
        with np.errstate(invalid="ignore"):
            loss = np.average(losses, 0, sizes)
        return np.column_stack([taken, loss, unknown, accuracy, unknown, statistics.reshape(-1, 8)])


def _gathered(tensors: Iterable[Tensor], width: int) -> np.ndarray:
    """One transfer for many steps: a GPU is waited for only here."""
    return torch.stack(list(tensors)).cpu().double().reshape(-1, width).numpy()
