"""How long a study will take, and what budget fits a time, from a few timed steps of the real task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from schuss.options import LIMITS
from schuss.study.budget import Options, Plan, budget_for, expected_seconds, timed_seconds
from schuss.study.comparison import REFERENCE, least_budget, searched
from schuss.study.executors import Executor
from schuss.study.field import Entry
from schuss.study.jobs import Done, Job
from schuss.study.store import Store
from schuss.tasks.info import Cost
from schuss.tasks.protocol import Comparable, Pilot
from schuss.tasks.runs import Run

_WORTH_TIMING = 5  # seconds of a dense network's study, as judged from sizes


@dataclass(frozen=True)
class Forecast:
    field: Sequence[Entry]
    plan: Plan
    cost: Cost
    workers: int
    minutes: float | None
    """The time that is to decide the budget, if any."""
    pilots: list[Done]
    """Of a PyTorch task."""
    seconds: list[float]
    """As `timed_seconds` takes them; empty if nothing was timed."""
    widths: dict[float, float]
    """Of the model at its first and its last size."""

    def plan_in(self, store: Store) -> Plan:
        """The budget for a time is kept in the folder, so that the same command gives the same result there."""
        if not self.minutes:
            return self.plan
        name = f"budget for {self.minutes:g} minutes"
        if (budget := store.fact(name, int)) is None:
            budget = min(budget_for(self.plan, self.seconds, self.workers, self.minutes), LIMITS["budget"][1])
            store.save_fact(name, budget)
        return replace(self.plan, budget=max(budget, least_budget(self.field, self.plan)))

    def expected_seconds(self, plan: Plan) -> float:
        if self.seconds:
            return timed_seconds(plan, self.seconds, self.workers)
        return expected_seconds(plan, self.cost, len(self.field), self.workers)


def forecast_for(
    workload: Comparable, executor: Executor, field: Sequence[Entry], plan: Plan, options: Options
) -> Forecast:
    """PyTorch's tasks are timed on two workers at once, as their runs will be. A function shows its model only here."""
    minutes = options.minutes if plan.budget and options.minutes != math.inf else None
    entries, widths = (*searched(field, plan), REFERENCE), {}
    runs = [Run(each.rule, (), 0, 0, final, plan.training, plan.size) for each in entries for final in (False, True)]
    is_timed = minutes or expected_seconds(plan, workload.cost, len(field), 1) > _WORTH_TIMING
    count = min(2, executor.workers) if workload.uses_pytorch else int(bool(is_timed))
    pilots = list(executor.finish([Job("pilot", 0, tuple(runs))] * count))
    if pilots:
        pilot: Pilot = pilots[0].value
        workload.info = pilot.info
        executor.fit(pilot.run_bytes)
    if plan.sizes[1:]:
        [smallest] = executor.finish([Job("pilot", 0, (replace(runs[-1], size=plan.sizes[0]),))])
        widths = {plan.sizes[0]: smallest.value.info.width or 1.0, plan.sizes[-1]: workload.info.width or 1.0}
    seconds = np.mean([done.value.seconds for done in pilots], 0).tolist() if pilots else []
    return Forecast(
        field, plan, workload.cost, executor.workers, minutes, pilots * workload.uses_pytorch, seconds, widths
    )
