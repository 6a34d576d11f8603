"""What one split would choose, from its validation rows alone."""

from collections.abc import Sequence

import numpy as np

from schuss.engines.training import Pace
from schuss.rules.catalogue import find
from schuss.rules.spaces import Point
from schuss.study.budget import Plan
from schuss.study.field import Entry
from schuss.study.records import Finalist, SplitResult
from schuss.tasks.info import TaskInfo

_STANDARD_ERRORS = 2.0
_ROBUST = ("adamw-ema", "adam", "adamw")
_STRONGEST_DECAY = 2.0


def robust_choice(field: Sequence[Entry], info: TaskInfo, plan: Plan, pace: Pace) -> tuple[Entry, Point] | None:
    """What a split picks when it cannot tell: the first robust optimizer in the field, untuned.

    Any model but a table's keeps the defaults, since so strong a decay would wipe out pretrained weights. For a model
    that is known to be pretrained no untuned rate is safe, and a run of a fixed length needs its schedule. There,
    where only some finalists get final runs, and where a recipe is carried, the splits pick among the tuned
    optimizers alone.
    """
    if (info.pretrained or plan.training.steps or plan.finalists or plan.for_size) and plan.trials != 1:
        return None
    entry = next((entry for name in _ROBUST for entry in field if entry.rule is find(name) and not entry.given), None)
    if entry is None or entry.rule is not find("adamw-ema") or not info.network or plan.trials == 1:
        return (entry, ()) if entry else None
    return entry, robust_point(info, pace)


def robust_point(info: TaskInfo, pace: Pace) -> Point:
    """AdamW with averaged weights on a table. Its decay and its average act over some epochs, whatever the rows."""
    space, epoch = find("adamw-ema").space, pace.rows / pace.batch_size
    rate, epochs = (5e-3, 10) if info.is_coded else (2e-3, 30)
    point = {"lr": rate, "weight_decay": min(1 / epoch / epochs / rate, _STRONGEST_DECAY)}
    point |= {"ema_decay": min(max(1 - 1 / (4 * epoch), 0.9), 0.999)} if info.is_coded else {}
    return tuple((key, space[key].rounded(value)) for key, value in point.items())


def pick(split: SplitResult) -> Finalist:
    """The lowest validation loss on the fresh seeds, unless the robust default comes too close to tell."""
    best = min((each for each in split.tuned if each.outcomes), key=merit)
    if split.robust is None or _divergences(split.robust) > _divergences(best):
        return best
    if min(len(outcome.validation_blocks) for outcome in (*best.outcomes, *split.robust.outcomes)) < 2:
        return min(split.robust, best, key=merit)  # there is no standard error
    lead = _blocks(split.robust) - _blocks(best)
    clear = lead.mean() > _STANDARD_ERRORS * lead.std(ddof=1) / np.sqrt(len(lead))
    return best if clear else split.robust


def merit(finalist: Finalist) -> tuple[int, float]:
    """Its diverged runs and its validation loss. Less is better."""
    return _divergences(finalist), float(np.mean([outcome.validation_loss for outcome in finalist.outcomes]))


def _blocks(finalist: Finalist) -> np.ndarray:
    return np.mean([outcome.validation_blocks for outcome in finalist.outcomes], axis=0)


def _divergences(finalist: Finalist) -> int:
    return sum(outcome.diverged for outcome in finalist.outcomes)
