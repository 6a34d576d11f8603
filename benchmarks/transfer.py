"""Recipes that are carried to a wider model or a longer run, against a sweep there; and how often intervals hold.

    python benchmarks/transfer.py [carried] [coverage]

What has been run is kept in results/search, as search.py does it. Delete `carried` when the search or its rules change.
"""

import tempfile
from dataclasses import replace
from types import SimpleNamespace

from targets import run_parts, stored

# isort: split
import numpy as np
from scipy.stats import binomtest, gmean, sem
from search import fresh_losses, losses_of, searched, task_of, train
from workloads import WORKLOADS

import schuss
from schuss.rules.catalogue import find
from schuss.study import transfer
from schuss.study.budget import Plan, lasting
from schuss.study.records import Candidate, Finalist, SplitResult, Study
from schuss.study.verdict import judge
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Outcome, Run

CASES = {
    "gpt": {"sizes": [20, 40], "for_size": 120},
    "vit": {"sizes": [12, 24], "for_size": 96},
    "diffusion": {"sizes": [16, 32], "for_size": 128},
    "forecaster": {"steps": 150, "for_steps": 1200},
    "autoencoder": {"steps": 500, "for_steps": 4000},
}
SWEEP = 1.5 ** np.arange(-7, 5)  # times the rates that were best on the cheap version
SEEDS, DRAWS = 24, 50  # stored for each recipe, and studies drawn from them


def carry(name):
    """The sweep has the carried recipe's other settings, and its best is chosen on the seed that it ran with."""
    task, steps, batch_size = task_of(name)
    options = {"steps": steps, "batch_size": batch_size} | CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        result = schuss.compare(task, **options, budget=25, jobs=1, out=folder, progress=False)
    study, candidate = result.study, result.verdict.recommendation.candidate
    at, size = study.candidates.index(candidate), options.get("for_size")
    tuned, carried = study.splits[0].tuned[at].point, study.extrapolation.points[at]
    real = replace(task, model=lambda: task.model(size)) if size else task
    training = lasting(study.plan.training, options.get("for_steps", options["steps"]))
    workload = workload_for(real, steps=training.steps, batch_size=batch_size)

    def run_of(point):
        return Run(find(candidate.name), point, 0, 0, False, training)

    back = dict(tuned)["lr"] / dict(carried)["lr"]
    sweep = [transfer.carried(candidate, carried, transfer.Version(size), back * factor) for factor in SWEEP.tolist()]
    losses = [train(workload, run_of(point))[0] for point in sweep]
    points = {"carried": carried, "swept": sweep[np.argmin(losses)], "unchanged": tuned}
    scores = {kind: fresh_losses(workload, run_of(point)) for kind, point in points.items()}
    return {"optimizer": candidate.name, "points": points, "sweep": losses, "losses": scores}


def carried(targets):
    for name, case in CASES.items():
        if found := stored(f"search/carried/{name}.json", lambda name=name: carry(name)):
            ours, swept, unchanged = (np.log(found["losses"][kind]) for kind in ("carried", "swept", "unchanged"))
            error = 100 * sem(ours - swept)  # the seeds are the same
            line = (
                f"{name}, {found['optimizer']}, {case}: unchanged {np.expm1(np.mean(unchanged - swept)):+.1%}, carried"
            )
            targets.at_most(line, 100 * np.expm1(np.mean(ours - swept)), max(1, round(2 * error, 2)), "%")


def verdict_of(losses, seeds):
    """The verdict of a study whose final runs had these losses."""
    finalists = {
        label: Finalist(label, (), tuple(Outcome(1, False, own[seed], own[seed]) for seed in seeds))
        for label, own in losses.items()
    }
    reference = finalists.pop("adam")
    split = SplitResult(tuple(finalists.values()), reference, {}, adamw=finalists["adamw"])
    candidates = tuple(Candidate(label, label, {}, {}, "") for label in finalists)
    info = SimpleNamespace(higher_is_better=False, clip=None, chronological=False)
    vars(info).update(metric="loss", rows=0, fixed_test=True)
    return judge(Study(info, Plan(), None, candidates, (split,), 0, 0))


def coverage(targets):
    """Studies of four seeds are drawn from the finalists of each first search. The truth is the gain on all seeds."""
    draws, held = np.random.default_rng(0), {"adam": [], "adamw": []}
    for name in WORKLOADS:
        finalists = (searched(name, 0, "schuss") or {}).get("finalists", {}) | {"adam": []}
        losses = {label: losses_of(name, label, point, SEEDS) for label, point in finalists.items()}
        if len(losses) == 1 or np.isnan(list(losses.values())).any():
            continue
        for verdict in (verdict_of(losses, draws.integers(SEEDS, size=4)) for _ in range(DRAWS)):
            choice = verdict.recommendation
            for rival, gain in (("adam", choice.gain), ("adamw", verdict.gain_over_adamw)):
                truth = 1 - gmean(losses[choice.candidate.label]) / gmean(losses[rival])
                held[rival] += [gain.low <= truth <= gain.high] * (choice.candidate.label != rival)
    for rival, each in held.items():
        chance = binomtest(sum(each), len(each), 0.95, "less").pvalue
        line = f"{np.mean(each):.1%} of {len(each)} intervals over {rival} hold; the chance of so few at 95%"
        targets.at_least(line, chance, 0.05, "")


if __name__ == "__main__":
    run_parts(carried, coverage)
