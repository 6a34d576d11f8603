"""Follow a group's `Schedule`, by setting its `lr` after each step."""

import gc
import warnings
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from schuss.errors import InputError

PEAK, DONE, SHOWN = KEYS = ("peak_lr", "schedule_step", "scheduled_lr")
"""A scheduled group's further keys: the rate that it was given, the steps taken, and what its `lr` was last set to."""


def start(group: dict[str, Any], groups: list[dict[str, Any]]) -> None:
    """A group that is added later joins the run where it is."""
    group.setdefault(PEAK, float(group["lr"]))
    group.setdefault(DONE, max((other.get(DONE, 0) for other in groups), default=0))
    _show(group)


def before_step(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> bool:
    """Set this step's rate, and return whether the step counts."""
    if SHOWN not in group:
        start(group, optimizer.param_groups)
    rate, schedule = group["lr"], group["schedule"]
    # A constant scheduler, which some trainers cannot do without, puts back the rate that it first saw.
    if rate != group[SHOWN] and rate != group.get("initial_lr"):
        if (
            rate == 0 and "initial_lr" not in group
        ):  # how torch.distributed.checkpoint makes an optimizer start its state
            return False
        raise InputError(
            f"the learning rate follows schedule={schedule}, but {_rivals(optimizer)} changed it too; use one of the "
            f'two, or set the group\'s "{PEAK}" to scale the schedule'
        )
    if group[DONE] == schedule.steps:
        warnings.warn(
            f"the schedule's {schedule.steps:,} steps are over, and the learning rate stays at "
            f"{group[PEAK] * schedule.factor(schedule.steps):g}; give the Schedule the steps of the whole run",
            stacklevel=2,
        )
    _show(group)
    return True


def after_step(group: dict[str, Any]) -> None:
    group[DONE] += 1
    _show(group)


def _show(group: dict[str, Any]) -> None:
    group["lr"] = group[SHOWN] = group[PEAK] * group["schedule"].factor(group[DONE])


def _rivals(optimizer: torch.optim.Optimizer) -> str:
    """An optimizer does not know its schedulers, but they know it."""
    schedulers = (each for each in gc.get_objects() if issubclass(type(each), LRScheduler))
    names = {type(each).__name__ for each in schedulers if getattr(each, "optimizer", None) is optimizer}
    return f"the scheduler {' with '.join(sorted(names))}" if names else "another scheduler or other code"
