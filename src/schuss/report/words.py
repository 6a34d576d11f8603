"""Figures, settings and plans in plain words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rich.filesize import decimal

from schuss.rules.schedule import Schedule
from schuss.study.budget import Plan
from schuss.study.intervals import Interval
from schuss.tasks.info import TaskInfo

BASELINE_WORDS = {"constant": "a constant prediction", "linear": "a linear model", "boosting": "gradient boosting"}
TOO_SMALL = 0.0005
"""A gain that would be printed as 0.0%."""


def percent(gain: float) -> str:
    if not math.isfinite(gain):
        return "–" if math.isnan(gain) else "+∞" if gain > 0 else "−∞"
    if abs(gain) >= 1e4:
        return "below -10⁶%" if gain < 0 else "over +10⁶%"
    return f"{'-' if gain < 0 else '+'}{share(abs(gain))}" if abs(gain) >= TOO_SMALL else "0.0%"


def share(size: float) -> str:
    """A loss can be lower by less than 100% only, so that is never reached by rounding."""
    if size < 10:
        return "99.9%" if 0.999 < size < 1 else f"{size:.1%}"
    return f"{size:,.0%}" if size < 1e4 else "over 10⁶%"


def percent_range(gain: Interval) -> str:
    return f"{percent(gain.low)} to {percent(gain.high)}" if math.isfinite(gain.low) else "–"


def figure(score: float) -> str:
    return "–" if math.isnan(score) else f"{score:#.4g}".rstrip(".")


def duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{float(f'{seconds * 1000:.2g}'):g} ms"


def memory(count: int | None) -> str:
    return "–" if count is None else decimal(count)


def listing(names: Sequence[str], most: int = 8) -> str:
    names = [*names[: most - 1], f"{len(names) - most + 1} others"] if len(names) > most else names
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def roles(columns: Mapping[str, str]) -> dict[str, list[str]]:
    """The columns of each role, with the ignored ones last."""
    found: dict[str, list[str]] = {}
    for name, role in sorted(columns.items(), key=lambda column: column[1].startswith("ignored")):
        found.setdefault(role, []).append(name)
    return found


def settings_words(params: Mapping[str, Any]) -> str:
    schedule = params.get("schedule")
    shown = {name: value for name, value in params.items() if not isinstance(value, Schedule)}
    shown |= {"warmup": schedule.warmup, "decay": schedule.decay} if isinstance(schedule, Schedule) else {}
    return " ".join(f"{name}={value}" for name, value in shown.items())


def task_words(info: TaskInfo) -> str:
    """What follows the task's name. A function, or a task with its own step, shows little."""
    rows = [f"{info.rows:,} rows"] * bool(info.rows)
    return ", ".join(
        [*rows, f"predicting {info.target} ({info.problem})" if info.problem != "custom" else "its own loss"]
    )


def scored_on(info: TaskInfo) -> str:
    return "test" if info.tested else "validation"


def plan_words(plan: Plan) -> str:
    training = plan.training
    most, unit = (training.max_steps, "step") if training.max_steps else (training.epochs, "epoch")
    length = f"{training.steps:,} steps" if training.steps else f"up to {most:,} {unit}{'s' * (most != 1)}"
    runs = f"batches of {training.batch_size:,} for {length}"
    if not training.batch_size:
        runs = f"runs of {length if training.steps else 'the length that the function chooses'}"
    search = f"trials {plan.trials}" if plan.trials else f"budget {plan.budget:,}"
    search += f" (screening with {plan.race_steps:,} steps)" if plan.race_steps else ""
    runs += " of AdamW, and for as much time with the others" * plan.equal_time
    runs += f", at size {plan.size}" if plan.size else ""
    return f"splits {plan.splits}, {search}, seeds {plan.seeds}; {runs}"


def shrinking(plan: Plan, info: TaskInfo) -> str:
    """How to make a long study shorter."""
    ways = ["--minutes" if plan.budget else "a --budget in place of --trials"]
    ways.append("fewer --steps, with --for-steps for the real length" if plan.training.steps else "--steps or --epochs")
    ways += ["smaller --sizes, with --for-size for the real model"] * (not info.network)
    return f"To shrink it, give {'; or '.join(ways)}."
