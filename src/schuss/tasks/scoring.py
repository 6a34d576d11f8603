"""The test score of a `Task`, and the losses by which its settings are chosen."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from schuss.data.splits import stretch_of
from schuss.data.tables.baselines import best_constant
from schuss.engines.pytorch.batches import Batches, Rows
from schuss.engines.pytorch.devices import CPU, aside
from schuss.engines.pytorch.examples import divided, mapped, rows_in
from schuss.engines.pytorch.loop import TEST_SEED, VALIDATION_SEED, Evaluation, evaluate
from schuss.engines.pytorch.objective import Objective
from schuss.errors import InputError
from schuss.tasks.metrics import METRICS, is_constant, metric_for, selection_losses
from schuss.tasks.outcomes import finite_or, score_of
from schuss.tasks.runs import Score
from schuss.tasks.sets import Sets, first_batch, numbers_of, targets_in
from schuss.user_code.tracebacks import blaming

_DIRECTION_ROWS, _DIRECTION_STEPS = 64, 40
_FEWEST_BATCHES = 8  # whose losses tell how much of a score is the luck of the test set


@dataclass(frozen=True, eq=False)
class Scoring:
    name: str
    words: str
    width: int
    """The outputs for each row, unless the head is "custom"."""
    standard: bool
    """Whether the loss is plain log loss or mean squared error."""
    higher_is_better: bool = False
    function: Callable[[Any, Any], Any] | None = None
    """The user's own. Without one, the name is "loss" or one of `METRICS`."""


def scoring_for(objective: Objective, data: Batches, metric: Any, width: int, standard: bool) -> Scoring:
    """`metric` is what `Task` takes."""
    head = objective.spec.head
    if metric == "loss" or (metric is None and not standard):
        return Scoring("loss", "loss", width, standard)
    if isinstance(metric, str | None):
        if head == "custom":
            raise InputError(
                f'the metric "{metric}" needs logits and classes, or one value for each row; '
                "for this task, give Task a function as its metric"
            )
        found = metric_for(head, metric)
        return Scoring(found.name, found.words, width, standard, found.higher_is_better)
    function, way = metric if isinstance(metric, tuple) else (metric, None)
    higher = way == "max" if way else getattr(function, "higher_is_better", None)
    with blaming("the task's metric"):
        batch = first_batch(data, _DIRECTION_ROWS if higher is None else 2)
        before, after = _as_loss_falls(objective, batch, function, _DIRECTION_STEPS * (higher is None), standard)
    if higher is None and not abs(after - before) > 0:
        raise InputError('cannot tell which way the metric is better; pass metric=(function, "max") or "min"')
    name = getattr(function, "__name__", type(function).__name__).replace("<lambda>", "metric")
    return Scoring(
        name, name.replace("_", " "), width, standard, bool(after > before if higher is None else higher), function
    )


def _as_loss_falls(objective: Objective, batch: Any, metric: Any, steps: int, standard: bool) -> tuple[float, float]:
    """The metric of some initial outputs, and of those outputs moved down the loss's slope."""
    spec, target = objective.eval().spec, divided(batch)[1]
    with torch.set_grad_enabled(spec.needs_gradients):
        if spec.step:
            return (value := float(metric(objective.model, batch))), value
        lowest, outputs, _ = objective(batch)
    before = float(metric(outputs, target))
    if not isinstance(outputs, Tensor) or not spec.wants_logits:
        return before, before
    size = 1.0
    for _ in range(steps):
        outputs = outputs.detach().requires_grad_()
        [slope] = torch.autograd.grad(objective.loss(outputs, target), outputs)
        moved = outputs.detach() - size * slope / slope.abs().max()
        moved = moved.log_softmax(1) if spec.head == "multiclass" and standard else moved
        try:
            loss = objective.loss(moved, target)
        except RuntimeError:  # the outputs have left the loss's domain
            loss = lowest
        outputs, lowest, size = (moved, loss, 2 * size) if loss < lowest else (outputs, lowest, size / 4)
    return before, float(metric(outputs.detach(), target))


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Judges a model on one split. None stands for the constant prediction, which only a standard loss has."""

    scoring: Scoring
    head: str
    sets: Sets
    validation_size: int
    test_size: int
    """Of their batches."""
    build: Callable[[], Objective]
    shares_batches: bool
    """Whether all splits test the same batches."""
    ordered_rows: int
    """The number of all rows if neighbours depend on each other, and else 0."""

    def validate(
        self, objective: Objective | None, known: Evaluation | None
    ) -> tuple[np.ndarray, np.ndarray | None, bool]:
        """Return each row's or batch's loss, the batches' weights, and whether the prediction is constant."""
        found = known or self._evaluation(objective, self.sets.validation, VALIDATION_SEED, self.validation_size)
        if self.head == "custom":
            return found.losses, found.weights, False
        outputs, y = self._arrays(found)
        if self.scoring.standard:
            return selection_losses(self.head, outputs, y), None, is_constant(self.head, outputs, y)
        return found.losses, found.weights, is_constant(self.head, outputs, y)

    def score(self, objective: Objective | None, known: Evaluation | None = None) -> Score:
        """`known` is of the validation set, which may be the test set too."""
        scoring, part = self.scoring, self.sets.test
        seed, known = (VALIDATION_SEED, known) if part is self.sets.validation else (TEST_SEED, None)
        if scoring.function:
            return Score(self._own_score(objective, seed))
        found = known or self._evaluation(objective, part, seed, self.test_size)
        if scoring.name == "loss" and not scoring.standard:
            shows_rows = self.shares_batches and len(found.losses) >= _FEWEST_BATCHES
            return score_of(found.losses, weights=found.weights) if shows_rows else Score(found.loss)
        terms = (METRICS.get(scoring.name) or metric_for(self.head, None)).terms(*self._arrays(found))
        if self.shares_batches:
            return score_of(terms)
        assert isinstance(part, Rows)
        rows = np.asarray(part.rows)
        return score_of(terms, stretch_of(rows, self.ordered_rows) if self.ordered_rows else rows)

    def _evaluation(self, objective: Objective | None, part: Batches, seed: int, size: int) -> Evaluation:
        device = objective.device if objective else CPU
        with aside(seed, device), torch.no_grad():
            if objective is not None:
                return evaluate(objective.eval().assess, part.in_order(size, device))[0]
            targets = torch.cat([divided(batch)[1].reshape(-1) for batch in part.in_order(size, CPU)])
        logits = torch.from_numpy(self._constant()).expand(len(targets), -1)
        return Evaluation(np.empty(0), np.empty(0), np.nan, logits, targets)

    def _constant(self) -> np.ndarray:
        return best_constant(self.head, self.scoring.width, targets_in(self.sets.train))  # type: ignore[arg-type]

    def _arrays(self, found: Evaluation) -> tuple[np.ndarray, Any]:
        assert found.logits is not None
        outputs = found.logits.double().numpy()
        return outputs if np.isfinite(outputs).all() else finite_or(self._constant(), outputs), numbers_of(
            found.targets
        )

    def _own_score(self, trained: Objective | None, seed: int) -> float:
        # The constant prediction takes its shape and type from a model's outputs.
        objective, metric = (trained or self.build()).eval(), self.scoring.function
        assert metric
        with aside(seed, objective.device), torch.set_grad_enabled(objective.spec.needs_gradients):
            batches = self.sets.test.in_order(self.test_size, objective.device)
            if objective.spec.step:
                values, rows = zip(*((float(metric(objective.model, b)), rows_in(b)) for b in batches), strict=True)
                return float(np.average(values, weights=rows))
            kept = [mapped(_on_cpu, (objective(batch)[1], divided(batch)[1])) for batch in batches]
        outputs, target = mapped(_joined, *kept)
        if trained is None:
            outputs = torch.from_numpy(np.tile(self._constant(), (len(outputs), 1))).to(outputs).reshape(outputs.shape)
        return float(metric(outputs, target))


def _on_cpu(value: Any) -> Any:
    return value.detach().cpu() if isinstance(value, Tensor) else value


def _joined(*parts: Any) -> Any:
    """Batches that were padded to different lengths stay a list."""
    if all(torch.is_tensor(part) and part.ndim and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return torch.cat(parts)
    return list(parts)
