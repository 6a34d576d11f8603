"""How good the recommendation is: against default Adam on ten tables, and against Optuna with ten times the time.

    python benchmarks/recommendation.py [FOLDER [TABLE ...]]

The studies are kept in FOLDER, if there is one, so the benchmark resumes. Each takes the plain network, as Optuna does.
"""

import copy
import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from real_tables import TARGETS, source
from targets import CORES, Targets

# isort: split
import numpy as np

import schuss
from schuss.data.tables import draw_split, encode, load_table
from schuss.rules.catalogue import find
from schuss.study.field import default_field
from schuss.tasks.metrics import METRICS

AGAINST_OPTUNA = (
    "titanic_kaggle_train.csv",
    "Admission_Predict_Ver1.1.csv",
    "winequality-red.csv",
    "titanic_cs109.csv",
)


def kept(path, compute):
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def plain_loop(data, name, settings, seed):
    """Return the lowest validation loss and the test outputs at it, with Schuss's network and stopping rule."""
    import torch
    from torch import nn

    torch.manual_seed(seed)
    widths = (data.train.x.shape[1], 64, 64, data.outputs)
    model = nn.Sequential(nn.Linear(*widths[:2]), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(*widths[2:]))
    optimizer = schuss.optim.create(name, model, **settings)  # faster than torch.optim's, and has them all
    loss = {"binary": nn.BCEWithLogitsLoss, "multiclass": nn.CrossEntropyLoss, "regression": nn.MSELoss}[data.problem]()
    (x, y), (x_val, y_val) = (
        (
            torch.tensor(part.x),
            torch.tensor(part.y).long() if data.problem == "multiclass" else torch.tensor(part.y)[:, None],
        )
        for part in (data.train, data.validation)
    )
    lowest, waited, best = np.inf, 0, copy.deepcopy(model)
    for _ in range(200):
        for rows in torch.randperm(len(y)).split(32):
            optimizer.zero_grad()
            loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
        with torch.no_grad(), optimizer.evaluation(model):
            value, waited = loss(model(x_val), y_val).item(), waited + 1
            if value < lowest:
                lowest, waited, best = value, 0, copy.deepcopy(model)
        if waited == 16 or not np.isfinite(value):
            break
    return lowest, best(torch.tensor(data.test.x)).detach().double().numpy()


def optuna_split(name, split, seconds, metric):
    """Search on one of Schuss's splits, then rerun the best setting on three fresh seeds, outside the time allowed."""
    import optuna
    import torch

    torch.set_num_threads(1)
    optuna.logging.disable_default_handler()
    path, target = source(name)
    table = load_table(path, target=target)
    data = encode(table, draw_split(table, 0, split))

    def choose(trial):
        rule = find(trial.suggest_categorical("optimizer", default_field()))
        spans = {key: span for key, span in rule.space.items() if span.from_trials <= 12}
        return rule.name, {key: span.at(trial.suggest_float(f"{rule.name} {key}", 0, 1)) for key, span in spans.items()}

    plain_loop(data, "adam", {"lr": 0.1}, 0)  # loading is not timed
    search = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=split))
    search.optimize(lambda trial: plain_loop(data, *choose(trial), 0)[0], timeout=seconds)
    outputs = [plain_loop(data, *choose(search.best_trial), seed)[1] for seed in (1, 2, 3)]
    scores = [METRICS[metric].score(each * data.target_scale, data.test.y * data.target_scale) for each in outputs]
    return float(np.mean(scores)), len(search.trials)


def optuna_search(name, found):
    """On as many cores as Schuss had."""
    splits = found["plan"]["splits"]
    seconds = 10 * found["seconds"] * CORES / splits
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        each = pool.map(optuna_split, [name] * splits, range(splits), [seconds] * splits, [found["metric"]] * splits)
        return np.mean(list(each), axis=0).tolist()


def main(folder, *names):
    folder, targets, gains = Path(folder), Targets(), []
    folder.mkdir(exist_ok=True)
    for name in names or TARGETS:

        def study(name=name):
            started = time.perf_counter()
            found = schuss.compare(*source(name), hidden=(64, 64), out=folder / name, progress=False).to_dict()
            return found | {"seconds": time.perf_counter() - started}

        found = kept(folder / f"{name}.json", study)
        choice = found["recommendation"]
        gains.append([100 * each for each in choice["gain"]])
        low, gain, high = (f"{each:+.1%}" for each in choice["gain"])
        print(
            f"       {name}: {found['seconds']:.0f} s, {choice['optimizer']}, gain {gain} ({low} to {high})", flush=True
        )
        if name in AGAINST_OPTUNA:
            score, trials = kept(
                folder / f"{name}.optuna.json", lambda name=name, found=found: optuna_search(name, found)
            )
            targets.at_most(
                f"{name}: of the test loss of Optuna ({trials:.0f} trials a split)", choice["score"] / score, 1
            )
    targets.at_least("the median gain over default Adam", np.median([gain[1] for gain in gains]), 1, "%")
    targets.at_least("the lowest upper end of a gain's interval", min(gain[2] for gain in gains), 0, "%")
    targets.finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(*sys.argv[1:] or [scratch])
