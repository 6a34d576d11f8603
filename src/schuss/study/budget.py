"""How much a study does. An expensive task gets a smaller budget, judged from sizes so that results repeat."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from schuss.engines.training import Training
from schuss.study.about import Cost

_USUAL_FIELD, _USUAL_CORES = 14, 2  # the plan is made for these, so that neither the field nor the machine changes it
_USUAL_VALIDATIONS = 70  # until a run stops early
_OVERHEAD = 1.6  # for validating, and for the dearer rules
_FEWEST_SPLITS, _FEWEST_STEPS, _LARGEST_BATCH, _FEWEST_BATCHES = 5, 200, 1024, 64
RACE_SHARE = 4
"""In a race, every trial gets one part in this many of the steps, and one in this many then runs in full."""


@dataclass(frozen=True)
class Plan:
    trials: int = 12
    """Settings tried for each optimizer on each split."""
    splits: int = 10
    seeds: int = 3
    """Fresh runs of the best setting, which alone are scored on the test rows."""
    seed: int = 0
    training: Training = field(default_factory=Training)
    race_steps: int | None = None
    """The length of a race's short runs; None if every trial runs in full."""

    @property
    def survivors(self) -> int:
        return -(-self.trials // RACE_SHARE) if self.race_steps else 0

    def full_runs(self, optimizers: int) -> float:
        """The study's work, counting a short run as a share of a full one."""
        trials = self.trials / RACE_SHARE + self.survivors if self.race_steps else self.trials
        return self.splits * (optimizers * (trials + self.seeds) + 2 * self.seeds)


@dataclass(frozen=True)
class Wishes:
    """What the user asked for. The plan changes only what is None here."""

    trials: int | None = None
    splits: int | None = None
    seeds: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    minutes: float | None = None
    seed: int = 0


def expected_steps(training: Training, cost: Cost) -> int:
    pace = training.pace(cost.training_rows)
    return min(pace.steps, _USUAL_VALIDATIONS * pace.interval)


def run_seconds(training: Training, cost: Cost) -> float:
    return expected_steps(training, cost) * cost.step_seconds(training.batch_size) * _OVERHEAD


def expected_seconds(plan: Plan, cost: Cost, optimizers: int, cores: int) -> float:
    return plan.full_runs(optimizers) * run_seconds(plan.training, cost) / cores


def plan_for(wishes: Wishes, cost: Cost) -> Plan:
    """The fullest plan that fits the time allowed, or else the smallest honest one."""
    minutes = wishes.minutes or (20 if not cost.compiled else 5 if cost.training_rows < 100_000 else 10)
    for plan, racing in _ever_smaller(wishes, cost):
        if racing:
            plan = replace(plan, race_steps=max(1, expected_steps(plan.training, cost) // RACE_SHARE))
        if expected_seconds(plan, cost, _USUAL_FIELD, _USUAL_CORES) <= 60 * minutes:
            break
    return plan


def _ever_smaller(wishes: Wishes, cost: Cost) -> Iterator[tuple[Plan, bool]]:
    training = Training(wishes.epochs or Training.epochs, wishes.batch_size or cost.batch_size)
    plan = Plan(
        wishes.trials or Plan.trials, wishes.splits or Plan.splits, wishes.seeds or Plan.seeds, wishes.seed, training
    )
    yield plan, False
    while wishes.batch_size is None and _pays_to_double(plan.training.batch_size, cost):
        plan = replace(plan, training=replace(plan.training, batch_size=2 * plan.training.batch_size))
        yield plan, False

    racing = plan.trials >= RACE_SHARE

    def capped(fewest: int) -> Iterator[tuple[Plan, bool]]:
        nonlocal plan
        while wishes.epochs is None and (steps := expected_steps(plan.training, cost)) > fewest:
            plan = replace(plan, training=replace(plan.training, max_steps=max(fewest, steps * 7 // 8)))
            yield plan, racing

    yield plan, racing
    epoch = -(-cost.training_rows // plan.training.batch_size)
    yield from capped(max(5_000, 30 * epoch))
    for seeds in () if wishes.seeds else (2, 1):
        plan = replace(plan, seeds=seeds)
        yield plan, racing
    yield from capped(max(1_000, 5 * epoch))
    for splits in () if wishes.splits else range(Plan.splits - 1, _FEWEST_SPLITS - 1, -1):
        plan = replace(plan, splits=splits)
        yield plan, racing
    yield from capped(_FEWEST_STEPS)


def _pays_to_double(batch_size: int, cost: Cost) -> bool:
    """Whether a row gets clearly cheaper, while an epoch keeps enough steps."""
    small_enough = 2 * batch_size <= min(_LARGEST_BATCH, cost.training_rows // _FEWEST_BATCHES)
    return small_enough and cost.step_seconds(2 * batch_size) < 1.93 * cost.step_seconds(batch_size)
