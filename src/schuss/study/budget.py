"""How much a study does. An expensive task gets a smaller budget, judged from sizes so that results repeat."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf

from schuss.engines.training import Training
from schuss.tasks.info import Cost

_USUAL_FIELD, _USUAL_CORES = 14, 2  # the plan is made for these, so that neither the field nor the machine changes it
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

    @property
    def first_training(self) -> Training:
        """Of every trial. A short run is a whole one, with its own schedule."""
        if self.race_steps and self.training.steps:
            return replace(self.training, steps=self.race_steps, patience=self.race_steps)
        return replace(self.training, max_steps=self.race_steps) if self.race_steps else self.training

    @property
    def stages(self) -> list[tuple[Training, bool, int]]:
        """For each optimizer and split: how runs train, whether they are final, and how many there are."""
        full = [(self.training, False, self.survivors), (self.training, True, self.seeds)]
        return [(self.first_training, False, self.trials), *full]

    def full_runs(self, optimizers: int) -> float:
        """The study's work, counting a short run as a share of a full one."""
        trials = self.trials / RACE_SHARE + self.survivors if self.race_steps else self.trials
        return self.splits * (optimizers * (trials + self.seeds) + 2 * self.seeds)


@dataclass(frozen=True)
class Options:
    """What the user asked for. The plan changes only what is None here."""

    trials: int | None = None
    splits: int | None = None
    seeds: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    minutes: float | None = None
    seed: int = 0
    steps: int | None = None


def expected_steps(training: Training, cost: Cost) -> int:
    return training.steps or training.pace(cost.training_rows).expected_steps


def run_seconds(training: Training, cost: Cost) -> float:
    return expected_steps(training, cost) * cost.step_seconds(training.batch_size) * _OVERHEAD


def expected_seconds(plan: Plan, cost: Cost, optimizers: int, cores: int) -> float:
    return plan.full_runs(optimizers) * run_seconds(plan.training, cost) / cores


def timed_seconds(plan: Plan, seconds: Sequence[float], workers: int) -> float:
    """`seconds` has a run of each of the plan's stages for each optimizer, and last for the reference."""
    counts = [count for *_, count in plan.stages]
    *field, reference = (seconds[at : at + len(counts)] for at in range(0, len(seconds), len(counts)))
    tuned = sum(count * each for runs in field for count, each in zip(counts, runs, strict=True))
    return plan.splits * (tuned + plan.seeds * reference[-1]) / workers


def plan_for(options: Options, cost: Cost) -> Plan:
    """The fullest plan that fits the time allowed, or else the smallest honest one."""
    minutes = options.minutes or (20 if not cost.compiled else 5 if cost.training_rows < 100_000 else 10)
    for plan, racing in _ever_smaller(options, cost):
        if racing:
            plan = replace(plan, race_steps=max(1, expected_steps(plan.training, cost) // RACE_SHARE))
        if (expected_seconds(plan, cost, _USUAL_FIELD, _USUAL_CORES) if cost.is_known else inf) <= 60 * minutes:
            break
    return plan


def _ever_smaller(options: Options, cost: Cost) -> Iterator[tuple[Plan, bool]]:
    training = Training(options.epochs or Training.epochs, options.batch_size or cost.batch_size)
    if options.steps:  # it has fewer validations than steps, so it never runs out of patience
        training = replace(training, steps=options.steps, patience=options.steps)
    plan = Plan(
        options.trials or Plan.trials,
        options.splits or Plan.splits,
        options.seeds or Plan.seeds,
        options.seed,
        training,
    )
    yield plan, False
    while not (options.batch_size or options.steps or cost.fixed_batch) and _pays_to_double(
        plan.training.batch_size, cost
    ):
        plan = replace(plan, training=replace(plan.training, batch_size=2 * plan.training.batch_size))
        yield plan, False

    racing = plan.trials >= RACE_SHARE and cost.shortens
    may_cap = cost.shortens and not (options.epochs or options.steps)

    def capped(fewest: int) -> Iterator[tuple[Plan, bool]]:
        nonlocal plan
        while may_cap and (steps := expected_steps(plan.training, cost)) > fewest:
            plan = replace(plan, training=replace(plan.training, max_steps=max(fewest, steps * 7 // 8)))
            yield plan, racing

    yield plan, racing
    epoch = -(-cost.training_rows // max(1, plan.training.batch_size))
    yield from capped(max(5_000, 30 * epoch))
    for seeds in () if options.seeds else (2, 1):
        plan = replace(plan, seeds=seeds)
        yield plan, racing
    yield from capped(max(1_000, 5 * epoch))
    for splits in () if options.splits else range(Plan.splits - 1, _FEWEST_SPLITS - 1, -1):
        plan = replace(plan, splits=splits)
        yield plan, racing
    yield from capped(_FEWEST_STEPS)


def _pays_to_double(batch_size: int, cost: Cost) -> bool:
    """Whether a row gets clearly cheaper, while an epoch keeps enough steps."""
    small_enough = 2 * batch_size <= min(_LARGEST_BATCH, cost.training_rows // _FEWEST_BATCHES)
    return small_enough and cost.step_seconds(2 * batch_size) < 1.93 * cost.step_seconds(batch_size)
