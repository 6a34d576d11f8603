"""The search against Optuna: how good a recipe each finds in so many runs, scored on fresh seeds.

    python benchmarks/search.py [WORKLOAD ...] [REPEAT ...] [SEARCHER ...] [--stored]

Searches and scores are kept in results/search, and only what is missing there is run: from nothing, about five hours
of one core. Several processes may share the work. `--stored` runs nothing. Delete the files of `schuss` and of the
peers that are `started` when the search or its priors change. Times are processor times, so that load does not count.
"""

import json
import math
import os
import sys
import time
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from targets import Targets, stored

# isort: split
import numpy as np
import optuna
import torch
from workloads import WORKLOADS

import schuss
from schuss.engines.pytorch import loop
from schuss.engines.pytorch.devices import CPU, aside, isolated
from schuss.engines.pytorch.single import Single
from schuss.rules.catalogue import find
from schuss.study.budget import SHORT, Options, plan_for
from schuss.study.cache import RunCache
from schuss.study.comparison import Comparison
from schuss.study.executors import local_executor
from schuss.study.field import default_field
from schuss.study.forecast import forecast_for
from schuss.study.priors import column_of
from schuss.study.store import study_folder
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run
from schuss.tasks.seeds import derive_seed

BUDGET, REPEATS, SEEDS = 25, 3, 4
SET_UPS, CHOSEN_ON = ("tpe", "gp", "tpe-pruned", "gp-pruned"), ("gpt", "pinn")
RATES = schuss.Range(3e-4, 0.1)
# Given ranges, since Schuss would go beyond its own where the best rate lies on an edge.
FIELD = [
    schuss.search(name, **{"lr": RATES.times(3), "adamw_lr": RATES} if find(name).matrices else {"lr": RATES})
    for name in default_field(is_own=True, is_fixed=True)
]


@cache
def task_of(name):
    return WORKLOADS[name]()


def comparison_of(name, repeat=0):
    source, steps, batch_size = task_of(name)
    workload = workload_for(source, steps=steps, batch_size=batch_size)
    options = Options(steps=steps, batch_size=batch_size, budget=BUDGET, seed=repeat)
    return Comparison(workload, FIELD, plan_for(options, workload.cost, is_own=True))


def processor_seconds():
    return sum(os.times()[:4])


def train(workload, run, prune=None):
    """Schuss's own training, so that both searches have the same runs. `prune(part, loss)` is asked twice."""
    with isolated(run.seed, CPU, workload.settings):
        config, steps = workload.config(run), run.training.steps
        learner = Single(workload.build(run.seed, CPU), run.rule, run.settings)
        feed = config.train.feed(config.pace, run.seed, CPU, learner.objective.has_batch_norm)
        parts = {steps // 9: 1, steps // 3: 3} if prune else {}
        for step in range(1, steps + 1):
            if learner.step(next(feed.batches), 1.0, False, False).hopeless:
                return math.inf, step / steps
            if step in parts or step == steps:
                with aside(loop.VALIDATION_SEED, CPU), torch.no_grad(), learner.evaluation(()):
                    [found] = loop.evaluate(learner.assess, config.validation.in_order(config.evaluation_size, CPU))
                if step < steps and prune(parts[step], found.loss):
                    return None, step / steps
        return (found.loss if math.isfinite(found.loss) else math.inf), 1.0


def optuna_search(name, repeat, set_up):
    """All optimizers share one flat space, which suits both samplers, and the objective is the loss's logarithm."""
    comparison, kind = comparison_of(name, repeat), set_up.split("-")
    recipes = {entry.label: (entry, each) for entry, each in comparison.recipes.items()}
    columns = sorted({column_of(key) for _, each in recipes.values() for key in each.keys})
    samplers = {
        "tpe": lambda **seed: optuna.samplers.TPESampler(multivariate=True, **seed),
        "gp": optuna.samplers.GPSampler,
    }
    pruner = optuna.pruners.HyperbandPruner(1, 9) if "tpe" in kind else optuna.pruners.MedianPruner()
    pruner = pruner if "pruned" in kind else optuna.pruners.NopPruner()
    study = optuna.create_study(sampler=samplers[kind[0]](seed=repeat), pruner=pruner, study_name=f"{name} {repeat}")
    for label, (_, each) in recipes.items() if "started" in kind else ():
        spans = zip(each.candidate.space.items(), each.centre.tolist(), strict=True)
        start = {column_of(key): min(max(span.position(span.value(at)), 0), 1) for (key, span), at in spans}
        study.enqueue_trial(dict.fromkeys(columns, 0.5) | start | {"optimizer": label})

    started, spent, worst, trials = processor_seconds(), 0.0, 0.0, []
    while spent < BUDGET * (2 if "started" in kind else 4):
        trial = study.ask()
        entry, each = recipes[trial.suggest_categorical("optimizer", list(recipes))]
        positions = {column: trial.suggest_float(column, 0, 1) for column in columns}
        spans = each.candidate.space.items()
        point = each.point(
            np.array([span.coordinate(span.at(positions[column_of(key)])) for key, span in spans]) - each.centre
        )

        def prune(part, loss, trial=trial):
            trial.report(math.log(loss) if math.isfinite(loss) else math.inf, part)
            return trial.should_prune()

        run = comparison.trial(0, entry, point, comparison.plan.training)
        loss, share = train(comparison.workload, run, prune if "pruned" in kind else None)
        if loss is None:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            worst = max(worst, loss if math.isfinite(loss) else 0)
            study.tell(trial, math.log(min(loss, worst or 1e3)))
        spent += share
        trials.append(
            [
                round(spent, 3),
                round(processor_seconds() - started, 1),
                loss and float(f"{loss:.5g}"),
                entry.label,
                point,
            ]
        )
    finished = [each for each in trials if each[2] is not None]
    leaders = [each for at, each in enumerate(finished) if all(each[2] < other[2] for other in finished[:at])]
    return {"trials": len(trials), "times": [each[:2] for each in trials], "leaders": leaders}


def schuss_search(name, repeat):
    """With a worker's start and the pilot, but without the final runs. The recipe is the search's own favourite."""
    comparison, started = comparison_of(name, repeat), processor_seconds()
    workload = comparison.workload
    with (
        TemporaryDirectory() as folder,
        study_folder(Path(folder), {}) as store,
        local_executor(workload, 1, "cpu") as executor,
    ):
        forecast_for(workload, executor, FIELD, comparison.plan, Options())
        [search] = comparison.search(RunCache(workload, executor, store, lambda *_: None), probe=False).values()
        best = search.best(int(search.standings().argmin()))
    spent, seconds = (
        sum(SHORT if each.is_short else 1 for each in search.tried),
        round(processor_seconds() - started, 1),
    )
    assert spent <= BUDGET
    leader = [spent, seconds, None, FIELD[best.place].label, search.point(best)]
    finalists = {each.label: search.point(search.best(FIELD.index(each))) for each in comparison.finalists([search])}
    return {"trials": len(search.tried), "times": [[spent, seconds]], "leaders": [leader], "finalists": finalists}


def searched(name, repeat, searcher):
    """Each search also times one plain run, so that times from different machines can be compared."""

    def work():
        found = schuss_search(name, repeat) if searcher == "schuss" else optuna_search(name, repeat, searcher)
        comparison = comparison_of(name)
        run, times = Run(find("adamw"), (), 0, 0, False, comparison.plan.training), []
        for _ in range(2):
            started = time.process_time()
            train(comparison.workload, run)
            times.append(time.process_time() - started)
        print(
            f"{name}, {searcher}, repeat {repeat}: {found['times'][-1][1]:.0f} s, {found['leaders'][-1][2:]}",
            flush=True,
        )
        return found | {"plain_run": round(min(times), 2), "optuna": optuna.__version__}

    return stored(f"search/{searcher}/{name}-{repeat}.json", work)


def fresh_losses(workload, run, seeds=SEEDS):
    """Validation losses on seeds that no search has. A run that diverges counts as an untrained model."""
    untrained = replace(run, point=(("lr", 0.0),), training=replace(run.training, steps=1))
    losses = (train(workload, replace(run, seed=derive_seed("fresh", at)))[0] for at in range(seeds))
    return [loss if math.isfinite(loss) else train(workload, untrained)[0] for loss in losses]


def losses_of(name, label, point, seeds=SEEDS):
    def work():
        comparison = comparison_of(name)
        run = Run(find(label), tuple(map(tuple, point)), 0, 0, False, comparison.plan.training)
        return {"optimizer": label, "point": point, "losses": fresh_losses(comparison.workload, run, seeds)}

    folder = "scores" if seeds == SEEDS else "seeds"
    found = stored(f"search/{folder}/{name}-{derive_seed(label, json.dumps(point)):016x}.json", work)
    return found["losses"] if found else [math.nan] * seeds


def reached(name, repeat, searcher, runs):
    """The mean log loss of a search's best recipe within so many runs, and its time until then, in plain runs."""
    if not (found := searched(name, repeat, searcher)):
        return math.nan, math.nan
    *_, label, point = [each for each in found["leaders"] if each[0] <= runs][-1]
    seconds = [time for spent, time in found["times"] if spent <= runs][-1]
    return np.log(losses_of(name, label, point)).mean(), seconds / found["plain_run"]


def best_of(set_ups, repeats):
    """In the order of their mean ranks, by their scores after 50 and 100 runs."""
    cases = list(product(CHOSEN_ON, (2 * BUDGET, 4 * BUDGET)))
    scores = np.array(
        [[[reached(name, at, each, runs)[0] for name, runs in cases] for each in set_ups] for at in repeats]
    )
    for set_up, row in zip(set_ups, np.exp(scores.mean(0)), strict=True):
        losses = (f"{name} {loss:.4g} after {runs}" for (name, runs), loss in zip(cases, row, strict=True))
        print(f"       {set_up}, {len(repeats)} of each: {', '.join(losses)}")
    if np.isnan(scores).any():
        raise SystemExit("the set-ups have not all run yet")
    return [set_ups[at] for at in scores.argsort(1).argsort(1).mean((0, 2)).argsort(kind="stable")]


def lead(ours, theirs):
    """By how much our loss is lower, as a share, and that in standard errors."""
    error = math.sqrt((np.var(ours, ddof=1) + np.var(theirs, ddof=1)) / len(ours)) if len(ours) > 1 else math.nan
    return -math.expm1(np.mean(ours) - np.mean(theirs)), (np.mean(theirs) - np.mean(ours)) / (error or 1e-12)


def compare(names, repeats, peer, targets):
    rivals = {
        "100": (peer, 4 * BUDGET),
        "50": (peer, 2 * BUDGET),
        "50 from our starts": (f"{peer}-started", 2 * BUDGET),
    }
    cases = {"ours": ("schuss", BUDGET), **rivals}
    found = np.array([[[reached(name, at, *case) for case in cases.values()] for name in names] for at in repeats])
    leads, speeds = {rival: [] for rival in rivals}, []
    for name, (scores, times) in zip(names, found.transpose(1, 3, 2, 0), strict=True):
        losses = (f"{case} {math.exp(row.mean()):.4g}" for case, row in zip(cases, scores, strict=True))
        print(f"       {name}: {', '.join(losses)}")
        for rival, row in zip(rivals, scores[1:], strict=True):
            leads[rival].append(lead(scores[0], row))
        speeds.append(times[1].mean() / times[0].mean())
        gain, errors = leads["50"][-1]
        targets.at_least(f"{name}: {gain:+.1%} against Optuna's 50 runs; in standard errors", errors, -2, "")
    for rival in ("100", "50 from our starts"):
        targets.at_least(
            f"the median gain over Optuna's {rival}", 100 * np.median([gain for gain, _ in leads[rival]]), 0, "%"
        )
    targets.at_least("the median time of Optuna's 100 runs, as a multiple of ours", np.median(speeds), 4)


def main(words):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_num_threads(1)
    names = [word for word in words if word in WORKLOADS] or list(WORKLOADS)
    repeats = [int(word) for word in words if word.isdecimal()] or range(REPEATS)
    if searchers := [word for word in words if word.removesuffix("-started") in (*SET_UPS, "schuss")]:
        for repeat, name, searcher in product(repeats, names, searchers):
            for runs in (2 * BUDGET, 4 * BUDGET):
                reached(name, repeat, searcher, runs)
        return
    targets = Targets()
    peer, _ = best_of(best_of(SET_UPS, [0])[:2], repeats)
    print(f"       Optuna's best set-up is {peer}")
    compare(names, repeats, peer, targets)
    targets.finish()


if __name__ == "__main__":
    main(sys.argv[1:])
