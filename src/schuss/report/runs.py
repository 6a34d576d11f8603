"""Every run of a study, as rows."""

import math
from collections.abc import Iterator
from typing import Any

from schuss.rules.spaces import Point, settings_at
from schuss.study.comparison import OWN_ENTRIES, final_seed, trial_seed
from schuss.study.recipes import given_point
from schuss.study.records import Finalist, Study, Trial
from schuss.tasks.runs import Outcome


def run_rows(study: Study) -> Iterator[dict[str, Any]]:
    """The settings are those that differ from the optimizer's defaults, and the rate."""
    plan, candidates = study.plan, {each.label: each for each in study.candidates}

    def row(label: str, stage: str, point: Point, split: int, seed: int, outcome: Outcome | Trial) -> dict[str, Any]:
        is_own = label in OWN_ENTRIES and (stage in ("reference", "network") or label not in candidates)
        candidate = None if is_own else candidates[label]
        defaults = candidate.defaults if candidate else OWN_ENTRIES[label].rule.defaults
        given = given_point(candidate) if candidate else ()
        rate = {"lr": defaults["lr"]} if "lr" in defaults else {}
        return {
            "optimizer": label,
            "stage": stage,
            "split": split,
            "seed": seed,
            "size": plan.size,
            "params": rate | settings_at(defaults, point + given),
            "validation_loss": outcome.validation_loss,
            "test_score": getattr(outcome, "test_score", math.nan),
            "diverged": outcome.diverged,
        }

    def finals(split: int, stage: str, finalist: Finalist) -> Iterator[dict[str, Any]]:
        for number, outcome in enumerate(finalist.outcomes):
            yield row(finalist.label, stage, finalist.point, split, final_seed(plan, split, number), outcome)

    for at, split in enumerate(study.splits):
        for label, trials in zip(candidates, split.trials, strict=False):
            for each in trials:
                yield row(label, "screening" if each.is_short else "search", each.point, at, trial_seed(plan, at), each)
        for finalist in {each.label: each for each in (*split.tuned, split.adamw) if each}.values():
            yield from finals(at, "final", finalist)
        for finalist in filter(None, (split.reference, split.plain, split.robust)):
            yield from finals(at, "reference", finalist)
    for run in study.side_runs:
        yield row(run.label, run.stage, run.point, run.split, run.seed, run.outcome) | {"size": run.size}
