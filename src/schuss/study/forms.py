"""Which form a table's network takes. That is settled on validation rows, before any optimizer is compared."""

import math
from collections.abc import Callable
from statistics import fmean

from schuss.engines.training import Pace
from schuss.rules.catalogue import find
from schuss.rules.spaces import Point
from schuss.study.budget import Plan
from schuss.tasks.info import TaskInfo
from schuss.tasks.protocol import Comparable
from schuss.tasks.runs import Outcome, Run
from schuss.tasks.seeds import derive_seed

OPTIMIZER = find("adamw-ema")
_FEWEST_SPLITS, _MOST_SPLITS, _ROWS = 3, 12, 18_000  # whatever the plan's number, so that a folder keeps its form
_MARGIN = 0.02  # by which a larger form's loss must be lower, since it also takes twice as long
_STRONGEST_DECAY = 2.0


def chosen_form(workload: Comparable, plan: Plan, train: Callable[[list[Run]], list[Outcome]]) -> float | None:
    """The first of the workload's forms that the next does not clearly beat, unless the plain network beats it."""
    splits = min(max(_ROWS // workload.cost.training_rows, _FEWEST_SPLITS), _MOST_SPLITS)

    def loss(size: float | None) -> float:
        point = _settings(workload.forms[size], workload.pace(plan.training))
        runs = [
            Run(OPTIMIZER, point, split, derive_seed(plan.seed, "form", split), False, plan.training, size)
            for split in range(splits)
        ]
        return fmean(math.inf if each.diverged else each.validation_loss for each in train(runs))

    best, *larger = (size for size in workload.forms if size)
    lowest = loss(best)
    for size in larger:
        if not (found := loss(size)) < (1 - _MARGIN) * lowest:
            break
        best, lowest = size, found
    return None if loss(None) < lowest else best


def _settings(info: TaskInfo, pace: Pace) -> Point:
    """The decay and the average act over some epochs, whatever the rows."""
    epoch = pace.rows / pace.batch_size
    rate, epochs = (5e-3, 10) if info.is_coded else (2e-3, 30)
    point = {"lr": rate, "weight_decay": min(1 / epoch / epochs / rate, _STRONGEST_DECAY)}
    point |= {"ema_decay": min(max(1 - 1 / (4 * epoch), 0.9), 0.999)} if info.is_coded else {}
    return tuple((key, OPTIMIZER.space[key].rounded(value)) for key, value in point.items())
