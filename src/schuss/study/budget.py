"""How much a study does. The plan follows from sizes, so that results repeat; only `--minutes` consults the clock."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from schuss.engines.training import Training
from schuss.errors import InputError
from schuss.tasks.info import Cost

SHORT = 0.25
"""The length of a screening run, as a share of a full one. It is a whole run, with its own schedule."""
SWEPT = (0.4, 1.0, 2.5)
"""The factors on the rates with which each cheap version of a model is run, to show their trend."""

_USUAL_FIELD, _USUAL_CORES = 8, 2  # plans are made for these, so that neither the field nor the machine changes a run
_OVERHEAD = 1.6  # for validating, and for the dearer rules
_FEWEST_SPLITS, _FEWEST_STEPS, _LARGEST_BATCH, _FEWEST_BATCHES = 5, 200, 1024, 64
_SHORTEST_SCREENED = 80  # steps of a full run
# The default budget for each split, in full runs.
_LEAST, _FOR_EACH_OPTIMIZER, _FOR_A_FUNCTION, _MOST_FOR_A_MODEL = 16, 5, 25, 50
_FEW_ROWS, _ON_FEW_ROWS = 1500, (20, 1)  # below so many training rows, these splits and seeds
_FINALISTS, _FINAL_SEEDS = 3, 4  # of the user's own model


@dataclass(frozen=True)
class Plan:
    trials: int | None = 12
    """Settings tried for each optimizer on each split; None if the optimizers share a budget."""
    splits: int = 10
    seeds: int = 3
    """Fresh runs of the best setting, which alone are scored on the test rows."""
    seed: int = 0
    training: Training = field(default_factory=Training)
    race_steps: int | None = None
    """The length of the short runs that screen the candidates; None if every trial runs in full."""
    budget: int | None = None
    """In place of `trials`: the search's training over all splits, in full runs."""
    finalists: int | None = None
    """How many candidates get final runs, with AdamW among them; None for all."""
    equal_time: bool = False
    """Whether each candidate's runs take as long as AdamW's, rather than as many steps."""
    sizes: tuple[int | float, ...] = ()
    """In rising order. The search uses the last."""
    for_size: int | float | None = None
    for_steps: int | None = None

    @property
    def size(self) -> float | None:
        return self.sizes[-1] if self.sizes else None

    @property
    def trend_runs(self) -> float:
        """What the sweeps of the cheap versions take of the budget. A run counts in proportion to its size."""
        smaller = sum(self.sizes[:-1]) / self.sizes[-1] if self.for_size else 0
        shorter = SHORT * bool(self.for_steps and self.race_steps)
        return len(SWEPT) * (1 + smaller + shorter) if self.for_size or self.for_steps else 0.0

    def finals(self, optimizers: int) -> int:
        """The final runs, with those of the reference."""
        return self.splits * self.seeds * (min(optimizers, self.finalists or optimizers) + 1)

    def full_runs(self, optimizers: int) -> int:
        return (self.budget or self.splits * optimizers * (self.trials or 0)) + self.finals(optimizers)


def lasting(training: Training, steps: int) -> Training:
    """Exactly so many steps. Such a run has fewer validations than steps, so it never runs out of patience."""
    return replace(training, steps=steps, patience=steps)


def stretched(training: Training, factor: float) -> Training:
    return lasting(training, max(1, round(factor * training.steps))) if training.steps else training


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
    budget: int | None = None
    equal_time: bool = False
    sizes: tuple[float, ...] = ()
    for_size: float | None = None
    for_steps: int | None = None

    def __post_init__(self) -> None:
        mistakes = {
            "--steps and --epochs both give the length of a run; leave one out": self.steps and self.epochs,
            "--budget and --trials both say how much to search; leave one out": self.budget and self.trials,
            "--budget and --minutes both say how much to search; leave one out": self.budget and self.minutes,
            "--equal time needs runs of a fixed length; give --steps": self.equal_time and not self.steps,
            "--for-steps needs the shorter length to tune on; give --steps": self.for_steps and not self.steps,
            "--for-size needs the smaller sizes to tune on; give --sizes": self.for_size and not self.sizes,
            "several --sizes show a trend towards the real size; give --for-size": self.sizes[1:] and not self.for_size,
            "--trials 1 tunes nothing, so there is nothing to carry": self.trials == 1
            and (self.for_size or self.for_steps),
        }
        for message in (message for message, is_made in mistakes.items() if is_made):
            raise InputError(message)


def expected_steps(training: Training, cost: Cost) -> int:
    return training.steps or training.pace(cost.training_rows).expected_steps


def run_seconds(training: Training, cost: Cost) -> float:
    return expected_steps(training, cost) * cost.step_seconds(training.batch_size) * _OVERHEAD


def expected_seconds(plan: Plan, cost: Cost, optimizers: int, cores: int) -> float:
    return plan.full_runs(optimizers) * run_seconds(plan.training, cost) / cores


def timed_seconds(plan: Plan, seconds: Sequence[float], workers: int) -> float:
    """`seconds` has a trial and a final run for each optimizer, and last for the reference."""
    *trials, _ = seconds[::2]
    *finals, reference = seconds[1::2]
    if plan.equal_time:
        trials = finals = [reference] * len(finals)
    searching = plan.budget * _of_the_dearer(trials) if plan.budget else plan.splits * (plan.trials or 0) * sum(trials)
    finishing = sum(finals) if plan.finalists is None else min(len(finals), plan.finalists) * _of_the_dearer(finals)
    return (searching + plan.splits * plan.seeds * (finishing + reference)) / workers


def _of_the_dearer(seconds: Sequence[float]) -> float:
    """The optimizers that get most of a budget tend to be those that do most in a step."""
    return fmean(sorted(seconds)[len(seconds) // 2 :])


def budget_for(plan: Plan, seconds: Sequence[float], workers: int, minutes: float) -> int:
    """The largest budget that fits the time, which may be 0 or less."""
    one, two = (timed_seconds(replace(plan, budget=each), seconds, workers) for each in (1, 2))
    return 1 + math.floor((60 * minutes - one) / max(two - one, 1e-9))


def plan_for(options: Options, cost: Cost, is_own: bool, optimizers: int = _USUAL_FIELD) -> Plan:
    """The runs of the user's own model are never shortened or changed. Those of Schuss's networks may be."""
    training = Training(options.epochs or Training.epochs, options.batch_size or cost.batch_size)
    whole = Plan(
        options.trials,
        options.splits or Plan.splits,
        options.seeds or Plan.seeds,
        options.seed,
        lasting(training, options.steps) if options.steps else training,
        equal_time=options.equal_time,
        sizes=options.sizes,
        for_size=options.for_size,
        for_steps=options.for_steps,
    )
    aim = 60.0 * (20 if not cost.compiled else 5 if cost.training_rows < 100_000 else 10)
    aim = math.inf if options.minutes == math.inf else aim
    if options.trials:
        return _fitted(whole, options, cost, 60 * options.minutes if options.minutes else aim, not is_own)
    if is_own:
        plan, is_dear = _one_search(whole, options, cost, aim, optimizers), True
    else:
        # The runs must not depend on the splits and seeds, which may change within one folder.
        splits, seeds = _ON_FEW_ROWS if cost.training_rows < _FEW_ROWS else (Plan.splits, 1)
        usual = replace(whole, splits=splits, seeds=seeds)
        plan = _fitted(usual, replace(options, splits=None, seeds=None), cost, aim, True)
        plan, is_dear = _many_searches(plan, options, cost, optimizers), plan != usual
    steps = expected_steps(plan.training, cost)
    screens = cost.shortens and (options.steps or is_dear) and steps >= _SHORTEST_SCREENED
    return replace(plan, race_steps=int(SHORT * steps)) if screens else plan


def _one_search(plan: Plan, options: Options, cost: Cost, seconds: float, optimizers: int) -> Plan:
    """An interval needs repeats, so with one seed there are three splits."""
    splits = options.splits or (3 if options.seeds == 1 else 1)
    plan = replace(plan, splits=splits, seeds=options.seeds or max(1, _FINAL_SEEDS // splits), finalists=_FINALISTS)
    each = _FOR_A_FUNCTION
    if cost.weights or seconds == math.inf:
        runs = seconds * _USUAL_CORES / (run_seconds(plan.training, cost) or 1) - plan.finals(optimizers)
        each = int(min(max(runs / splits, _LEAST), _MOST_FOR_A_MODEL))
    least = 2 * optimizers * splits + math.ceil(plan.trend_runs)
    return replace(plan, budget=options.budget or max(splits * each, least))


def _many_searches(plan: Plan, options: Options, cost: Cost, optimizers: int) -> Plan:
    """With very few splits, more seeds make up for them."""
    affordable = options.budget // max(_LEAST, optimizers + 1) if options.budget else plan.splits
    splits = options.splits or max(1, min(plan.splits, affordable))
    plan = replace(plan, splits=splits, seeds=options.seeds or max(plan.seeds, -(-_FINAL_SEEDS // splits)))
    if options.minutes:
        plan = _fitted(plan, options, cost, 60 * options.minutes, False)
    each = max(_LEAST, _FOR_EACH_OPTIMIZER * optimizers)
    return replace(plan, budget=options.budget or each * plan.splits)


def _fitted(plan: Plan, options: Options, cost: Cost, seconds: float, may_change_runs: bool) -> Plan:
    """The fullest plan that fits the time, or else the smallest honest one."""
    for each in _ever_smaller(plan, options, cost, may_change_runs):
        usual = replace(each, budget=None if each.trials else _FOR_EACH_OPTIMIZER * _USUAL_FIELD * each.splits)
        if (expected_seconds(usual, cost, _USUAL_FIELD, _USUAL_CORES) if cost.weights else math.inf) <= seconds:
            break
    return each


def _ever_smaller(plan: Plan, options: Options, cost: Cost, may_change_runs: bool) -> Iterator[Plan]:
    yield plan
    may_batch = may_change_runs and not (options.batch_size or options.steps or cost.fixed_batch)
    while may_batch and _pays_to_double(plan.training.batch_size, cost):
        yield (plan := replace(plan, training=replace(plan.training, batch_size=2 * plan.training.batch_size)))

    def capped(fewest: int) -> Iterator[Plan]:
        nonlocal plan
        may_cap = may_change_runs and not (options.epochs or options.steps)
        while may_cap and (steps := expected_steps(plan.training, cost)) > fewest:
            yield (plan := replace(plan, training=replace(plan.training, max_steps=max(fewest, steps * 7 // 8))))

    epoch = -(-cost.training_rows // max(1, plan.training.batch_size))
    yield from capped(max(5_000, 30 * epoch))
    for seeds in () if options.seeds else range(plan.seeds - 1, 0, -1):
        yield (plan := replace(plan, seeds=seeds))
    yield from capped(max(1_000, 5 * epoch))
    for splits in () if options.splits else range(plan.splits - 1, _FEWEST_SPLITS - 1, -1):
        yield (plan := replace(plan, splits=splits))
    yield from capped(_FEWEST_STEPS)


def _pays_to_double(batch_size: int, cost: Cost) -> bool:
    """Whether a row gets clearly cheaper, while an epoch keeps enough steps."""
    small_enough = 2 * batch_size <= min(_LARGEST_BATCH, cost.training_rows // _FEWEST_BATCHES)
    return small_enough and cost.step_seconds(2 * batch_size) < 1.93 * cost.step_seconds(batch_size)
