"""What an optimizer costs: the time of a step, and the memory of its state."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any

from schuss.compiler.tracing import RuleError, seen_as, trace
from schuss.errors import InputError
from schuss.rules.rule import Rule
from schuss.rules.shapes import size_of
from schuss.study.budget import lasting
from schuss.study.cache import RunCache
from schuss.study.field import Entry, Optimizer, digest_of
from schuss.study.jobs import Job
from schuss.tasks.info import Weights
from schuss.tasks.runs import Run
from schuss.tasks.seeds import derive_seed

_BRIEF, _FEWEST_TIMED, _REPEATS = 3, 20, 3  # the first steps set up; twenty hold two renewals of a preconditioner


def step_seconds(cache: RunCache, runs: Mapping[Entry, Run]) -> dict[Entry, float]:
    """Each run's step is timed once, and the time kept in the folder, so that the study repeats there.

    A brief run's time is taken from a longer one's, which leaves out setting up and validating.
    """
    names = {entry: f"step seconds {derive_seed(digest_of(entry.rule), repr(entry.given)):x}" for entry in runs}
    timed = max(_FEWEST_TIMED, (next(iter(runs.values())).training.steps or 0) // 80 * 10)
    pairs = {
        entry: [replace(run, training=lasting(run.training, steps)) for steps in (_BRIEF, _BRIEF + timed)]
        for entry, run in runs.items()
        if cache.store.fact(names[entry], float) is None
    }
    fastest = {run: inf for pair in pairs.values() for run in pair}
    for job, [outcome], _ in cache.executor.finish([Job("train", 0, (run,)) for run in fastest] * _REPEATS):
        fastest[job.runs[0]] = min(fastest[job.runs[0]], inf if outcome.diverged else outcome.seconds)
    for entry, pair in pairs.items():
        brief, longer = map(fastest.__getitem__, pair)
        if max(brief, longer) == inf:
            raise InputError(f"{entry.label} diverges or fails at once, so --equal time cannot time its steps")
        cache.store.save_fact(names[entry], max(longer - brief, longer / 10) / timed)
    return {entry: cache.store.fact(name, float) for entry, name in names.items()}


def state_bytes(rule: Optimizer, settings: Mapping[str, Any], weights: Sequence[Weights]) -> int | None:
    """None for another library's optimizer, whose state Schuss cannot see in advance."""
    if not isinstance(rule, Rule) or not weights:
        return None
    flags, total = rule.configure(settings).flags, 0
    for shape, is_hidden, dtype, count in weights:
        sizes = seen_as(rule, shape, is_hidden)
        try:
            found = trace(rule, flags, sizes, dtype)
        except RuleError:
            return None
        elements = sum(size_of(each, found.lengths(sizes)) for each in found.step.state.values() if each)
        total += count * elements * (8 if dtype == "float64" else 4)
    return total
