"""Try many recipes on the models of survey_tasks.py. tools/learn_priors.py learns the search's priors from them.

    python tools/survey.py FOLDER TASK [DEVICE] [ROUNDS] [POINTS] [SECONDS] [OPTIMIZER,...]

Each round tries so many points for each optimizer: first all over its space, and then around its best ones. Half of
them also run at a quarter of the length. A survey goes on from the rounds that its file holds. In a folder named
`coded`, a table gets the smallest of its own networks, and elsewhere the plain one.
"""

import csv
import sys
import time
from pathlib import Path

import numpy as np
from scipy.stats import qmc
from survey_tasks import TABLES, TASKS

from schuss.data.downloads import data_folder
from schuss.engines.training import Training
from schuss.rules.catalogue import find
from schuss.rules.spaces import Range
from schuss.study.executors import devices_for
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run
from schuss.tasks.seeds import derive_seed

OPTIMIZERS = (
    *("adamw", "adamw-ema", "muon", "normuon", "soap", "kl-soap", "shampoo", "mars", "ademamix", "schedule-free"),
    *("nesterov", "lp-adam", "lada-adam"),
)
ON_TABLES_TOO = ("sgd", "rmsprop", "adagrad", "adadelta", "adam", "adamax", "nadam")
SHARED = {
    "decay_timescale": Range(0.03, 100),
    "betas[0]": Range(0.5, 0.99, "one-minus"),
    "betas[1]": Range(0.8, 0.999, "one-minus"),
    "schedule.warmup": Range(0.01, 0.4),
    "schedule.decay": Range(0.1, 1.0, "linear"),
    "clip": Range(0.03, 100),
}
COLUMNS = [
    "round",
    "optimizer",
    "steps",
    "loss",
    "lr",
    "adamw_lr",
    "momentum",
    "p",
    "ema_decay",
    "weight_decay",
    *SHARED,
]


def space_of(name, steps):
    rule = find(name)
    rates = rule.space["lr"]
    space = {**rule.space, "lr": Range(rates.low * 3, rates.high * (10 if rule.matrices else 4))}
    space |= {key: span for key, span in SHARED.items() if "[" not in key or "betas" in rule.defaults}
    space |= {"adamw_lr": Range(3e-4, 0.12)} if rule.matrices else {}
    if rule.fixed.get("decoupled_weight_decay"):
        del space["weight_decay"]
    else:
        del space["decay_timescale"]
    if not steps:
        space = {key: span for key, span in space.items() if not key.startswith(("schedule", "clip", "betas[1]"))}
        space["lr"] = rates.times(3) if rule.matrices else rates
    return space | ({"weight_decay": Range(1e-3, 2)} if "weight_decay" in space else {})


def points_of(space, count, seed, rows):
    draws = np.random.default_rng(seed)
    positions = qmc.Sobol(len(space), rng=draws).random(count)
    if best := sorted(rows, key=lambda row: float(row["loss"]))[:5]:
        centres = np.array([[span.position(float(row[key])) for key, span in space.items()] for row in best])
        moved = centres[draws.integers(len(best), size=count)] + draws.normal(0, 0.1, positions.shape)
        anew = (draws.random(positions.shape) < 0.3) & (np.arange(len(space)) > 0)  # all but the rate
        positions = np.where(anew, positions, moved.clip(0, 1))
    return [
        {key: span.rounded(span.at(at)) for (key, span), at in zip(space.items(), each, strict=True)}
        for each in positions.tolist()
    ]


def run_of(name, values, workload, steps, split):
    """On a table, a run stops early and is scored on test rows."""
    size, point = workload.cost.batch_size, dict(values)
    training = Training(1, size, steps, steps=steps) if steps else Training(batch_size=size)
    if timescale := point.pop("decay_timescale", None):
        point["weight_decay"] = 1 / (timescale * (steps or workload.pace(training).expected_steps) * point["lr"])
    return Run(find(name), tuple(point.items()), split, split, not steps, training, next(iter(workload.forms), None))


def losses_of(name, tried, workload, steps, device):
    runs = [[run_of(name, values, workload, steps, split) for split in range(1 if steps else 2)] for values in tried]
    losses = {}
    for group in workload.groups([run for each in runs for run in each], devices_for(workload, device)[1]):
        for run, outcome in zip(group, workload.train(group, device), strict=True):
            if outcome.error:
                print(outcome.error)
            losses[run] = np.inf if outcome.diverged else outcome.validation_loss if steps else outcome.test_score
    return [np.mean([losses[run] for run in each]) for each in runs]


def survey(folder, task, device="cpu", rounds=4, points=32, seconds=1e9, optimizers=""):
    until, path = time.time() + float(seconds), Path(folder, f"{Path(task).stem}.csv")
    if task in TABLES:
        source = data_folder() / "tables" / task if "." in task else task
        hidden = None if Path(folder).name == "coded" else (64, 64)
        workload, steps = workload_for(source, target=TABLES[task], seed=100, hidden=hidden), 0
    else:
        make, steps, batch_size = TASKS[task]
        workload = workload_for(make(), steps=steps, batch_size=batch_size)
    if not path.exists():
        path.write_text(",".join(COLUMNS) + "\n")
    for round in range(int(rounds)):
        rows = list(csv.DictReader(path.read_text().splitlines()))
        for name in optimizers.split(",") if optimizers else OPTIMIZERS + ON_TABLES_TOO * (not steps):
            own = [row for row in rows if row["optimizer"] == name and int(row["steps"]) == steps]
            if time.time() > until or any(int(row["round"]) == round for row in own):
                continue
            tried = points_of(space_of(name, steps), int(points), derive_seed(task, name, round), own)
            started, found = time.time(), []
            for length, some in ({steps // 4: tried[::2]} | {steps: tried}).items():
                for values, loss in zip(some, losses_of(name, some, workload, length, device), strict=True):
                    found.append({"round": round, "optimizer": name, "steps": length, "loss": f"{loss:.5g}"} | values)
            with path.open("a", newline="") as file:
                csv.DictWriter(file, COLUMNS, lineterminator="\n").writerows(found)
            best = min(float(row["loss"]) for row in found)
            print(f"{task}, round {round}, {name}: {best:.4g} in {time.time() - started:.1f} s", flush=True)


if __name__ == "__main__":
    survey(*sys.argv[1:])
