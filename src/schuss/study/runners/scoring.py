"""The test score of a `Task`, and the losses by which its settings are chosen."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from schuss.engines.pytorch.devices import CPU
from schuss.engines.pytorch.examples import divided, mapped
from schuss.engines.pytorch.inspection import Workload, blaming
from schuss.engines.pytorch.loop import Lesson
from schuss.engines.pytorch.objective import Objective
from schuss.errors import InputError
from schuss.study.metrics import METRICS, is_constant, metric_for, selection_losses
from schuss.study.runners.outcomes import blocks_of, finite_or
from schuss.tasks.tables.baselines import best_constant

_DIRECTION_ROWS, _DIRECTION_STEPS = 64, 40


@dataclass(frozen=True, eq=False)
class Scoring:
    name: str
    words: str
    higher_is_better: bool = False
    function: Callable[[Any, Any], Any] | None = None
    """The user's own. Without one, the name is "loss" or one of `METRICS`."""


def scoring_for(workload: Workload, metric: Any) -> Scoring:
    """`metric` is what `Task` takes."""
    head = workload.recipe.head
    if metric == "loss" or (metric is None and not workload.standard):
        return Scoring("loss", "loss")
    if isinstance(metric, str | None):
        if head == "custom":
            raise InputError(
                f'the metric "{metric}" needs logits and classes, or one value for each row; '
                "for this task, give Task a function as its metric"
            )
        found = metric_for(head, metric)
        return Scoring(found.name, found.words, found.higher_is_better)
    function, way = metric if isinstance(metric, tuple) else (metric, None)
    higher = way == "max" if way else getattr(function, "higher_is_better", None)
    with blaming("metric"):
        before, after = _as_loss_falls(workload, function, 0 if higher is not None else _DIRECTION_STEPS)
    if higher is None and not abs(after - before) > 0:
        raise InputError('cannot tell which way the metric is better; pass metric=(function, "max") or "min"')
    name = getattr(function, "__name__", type(function).__name__).replace("<lambda>", "metric")
    return Scoring(name, name.replace("_", " "), bool(after > before if higher is None else higher), function)


def _as_loss_falls(workload: Workload, metric: Callable[[Any, Any], Any], steps: int) -> tuple[float, float]:
    """The metric of some initial outputs, and of those outputs moved down the loss's slope."""
    objective, batch = workload.build(0, CPU).eval(), workload.example(rows=_DIRECTION_ROWS)
    with torch.no_grad():
        (lowest, outputs), target = objective(batch), divided(batch)[1]
    before = float(metric(outputs, target))
    if not isinstance(outputs, Tensor) or not workload.recipe.wants_logits:
        return before, before
    size = 1.0
    for _ in range(steps):
        outputs = outputs.detach().requires_grad_()
        [slope] = torch.autograd.grad(objective.loss(outputs, target), outputs)
        moved = outputs.detach() - size * slope / slope.abs().max()
        moved = moved.log_softmax(1) if workload.recipe.head == "multiclass" and workload.standard else moved
        try:
            loss = objective.loss(moved, target)
        except RuntimeError:  # the outputs have left the loss's domain
            loss = lowest
        outputs, lowest, size = (moved, loss, 2 * size) if loss < lowest else (outputs, lowest, size / 4)
    return before, float(metric(outputs.detach(), target))


@dataclass(frozen=True, eq=False)
class Examiner:
    """Judges a model on one split. None stands for the constant prediction, which only a standard loss has."""

    workload: Workload
    scoring: Scoring
    lesson: Lesson

    def validate(self, objective: Objective | None, known: Tensor | None) -> tuple[np.ndarray, bool]:
        """Return each validation row's loss, and whether the prediction is constant. `known` saves a pass."""
        rows, head, targets = self.lesson.validation_rows, self.workload.recipe.head, self.workload.targets
        if head == "custom" or targets is None:
            parts = [self._pass(objective, block, keep=False) for block in blocks_of(rows)]
            return np.concatenate([part[0] for part in parts]), False
        if self.workload.standard:
            outputs = self._outputs(objective, rows, known)
            return selection_losses(head, outputs, targets[rows]), is_constant(head, outputs, targets[rows])
        losses, logits, _ = zip(*(self._pass(objective, block) for block in blocks_of(rows)), strict=True)
        return np.concatenate(losses), is_constant(head, _matrix(torch.cat(logits)), targets[rows])

    def score(self, objective: Objective | None, rows: np.ndarray) -> float:
        workload, function = self.workload, self.scoring.function
        if function is None and self.scoring.name == "loss" and not workload.standard:
            return float(self._pass(objective, rows, keep=False)[0].mean())
        if function is None:
            assert workload.targets is not None
            metric = METRICS.get(self.scoring.name) or metric_for(workload.recipe.head, None)
            return float(metric.score(self._outputs(objective, rows), workload.targets[rows]))
        # The constant prediction takes its shape and type from a model's outputs.
        _, outputs, target = self._pass(objective or workload.build(0, self.lesson.device), rows)
        if objective is None:
            outputs = torch.from_numpy(self._outputs(None, rows)).to(outputs).reshape(outputs.shape)
        return float(function(outputs, target))

    def _outputs(self, objective: Objective | None, rows: np.ndarray, known: Tensor | None = None) -> np.ndarray:
        workload = self.workload
        assert workload.targets is not None
        constant = best_constant(workload.recipe.head, workload.width, workload.targets[self.lesson.training_rows])
        if objective is None:
            return np.tile(constant, (len(rows), 1))
        return finite_or(constant, _matrix(self._pass(objective, rows)[1] if known is None else known))

    @torch.no_grad()
    def _pass(self, objective: Objective | None, rows: np.ndarray, keep: bool = True) -> tuple[np.ndarray, Any, Any]:
        """Return each row's share of its batch's loss and, if they are kept, all outputs and targets on the CPU."""
        assert objective is not None
        objective.eval()
        losses, kept = [], []
        for size, batch in self.lesson.batches(rows):
            loss, outputs = objective(batch)
            losses.append(np.full(size, loss.item()))
            if keep:
                kept.append(mapped(lambda x: x.cpu() if torch.is_tensor(x) else x, (outputs, divided(batch)[1])))
        outputs, target = mapped(_joined, *kept) if keep else (None, None)
        return np.concatenate(losses), outputs, target


def _joined(*parts: Any) -> Any:
    """Batches that were padded to different lengths stay a list."""
    if all(torch.is_tensor(part) and part.ndim and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return torch.cat(parts)
    return list(parts)


def _matrix(outputs: Tensor) -> np.ndarray:
    return outputs.double().reshape(len(outputs), -1).numpy()
