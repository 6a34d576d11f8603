"""Which form a table's network takes. That is settled on validation rows, before any optimizer is compared."""

import math
from statistics import fmean

from schuss.rules.catalogue import find
from schuss.study.budget import Plan
from schuss.study.cache import RunCache
from schuss.study.selection import robust_point
from schuss.tasks.protocol import Comparable
from schuss.tasks.runs import Run
from schuss.tasks.seeds import derive_seed

_SPLITS = 3  # whatever the plan's number, so that a folder keeps its form
_MARGIN = 0.02  # by which a larger form's loss must be lower, since it also takes twice as long


def chosen_form(workload: Comparable, plan: Plan, cache: RunCache) -> float | None:
    """The first of the workload's forms that the next does not clearly beat, unless the plain network beats it."""

    def loss(size: float | None) -> float:
        point = robust_point(workload.forms[size], workload.pace(plan.training))
        runs = [
            Run(find("adamw-ema"), point, split, derive_seed(plan.seed, "form", split), False, plan.training, size)
            for split in range(_SPLITS)
        ]
        return fmean(math.inf if each.diverged else each.validation_loss for each in cache.finish(runs))

    best, *larger = (size for size in workload.forms if size)
    lowest = loss(best)
    for size in larger:
        if not (found := loss(size)) < (1 - _MARGIN) * lowest:
            break
        best, lowest = size, found
    return None if loss(None) < lowest else best
