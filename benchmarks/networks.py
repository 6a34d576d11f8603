"""A table's recommended model against boosting, the plain network, and pytabkit's RealMLP and TabM.

    python benchmarks/networks.py [recommended] [peers] [speed] [TABLE ...] [--stored]

Results are kept in results/networks, and only what is missing there is run. `--stored` runs nothing. Delete
`recommended`, `ours` and `seconds` when the network or the search changes. Times are processor times. The peers' scores
come from a GPU if there is one, since TabM takes hours without.
"""

import sys
import time
from functools import partial

from real_tables import CHOSEN_ON, HELD_OUT, source
from targets import Targets, compare, stored

# isort: split
import numpy as np
import pandas as pd

from schuss.data.tables import draw_split, load_table
from schuss.tasks.metrics import metric_for

MOST_ROWS, SPLITS = 10_000, 2  # for the peers
PEERS = {"RealMLP_TD": {"use_ls": False}, "TabM_D": {}}
HALVES = {"chosen on": CHOSEN_ON, "held out": HELD_OUT}


TIMED = ("titanic_kaggle_train.csv", "winequality-red.csv", "ISLR/Wage", "modeldata/credit_data", "Ecdat/Computers")


def recommended_runs(study):
    """Each split's runs of the optimizer that the other splits recommend, so that no score chooses itself."""
    scores = np.array([[np.mean([run.test_score for run in each.outcomes]) for each in s.tuned] for s in study.splits])
    leaders = (scores.sum(axis=0) - scores).argmin(axis=1)
    return [split.tuned[at].outcomes for split, at in zip(study.splits, leaders, strict=True)]


def mean_of(runs, key="test_score"):
    return np.mean([[getattr(each, key) for each in own] for own in runs])


def default_study(name):
    started, result = time.process_time(), compare(*source(name))
    seconds, verdict = time.process_time() - started, result.verdict
    repeats = {"splits": result.study.plan.splits, "seeds": result.study.plan.seeds}
    plain = compare(*source(name), hidden="64,64", optimizers="adam", trials=1, **repeats)
    found = {"ours": mean_of(recommended_runs(result.study)), "boosting": verdict.baselines["boosting"]}
    return found | {"plain": plain.verdict.reference, "seconds": round(seconds), "model": result.study.info.model}


def sample(name):
    """The table as Schuss reads it, so that all get the same columns. A large one is thinned, in its order."""
    data, target = source(name)
    table = load_table(data, target=target)
    rows = np.sort(np.random.default_rng(0).permutation(table.rows)[:MOST_ROWS])
    kinds = {"number": np.asarray, "category": pd.Categorical, "date": partial(pd.to_datetime, unit="D")}
    frame = pd.DataFrame({f"x{at}": kinds[each.kind](each.values[rows]) for at, each in enumerate(table.features)})
    return frame.assign(y=table.target[rows]), {"target": "y", "problem": table.problem}


def our_sample(name):
    frame, options = sample(name)
    runs = recommended_runs(compare(frame, **options, splits=SPLITS, jobs=1).study)
    return {key: mean_of(runs, key) for key in ("test_score", "seconds")}


def peer(name, kind, device=None, splits=SPLITS):
    """At its defaults, on one core, with the settings that its authors advise for log loss. Neither takes blanks."""
    import pytabkit
    import torch

    frame, options = sample(name)
    table, scores, started = load_table(frame, **options), [], time.process_time()
    is_regression = table.problem == "regression"
    settings = {} if is_regression else {"val_metric_name": "cross_entropy"} | PEERS[kind]
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    for index in range(splits):
        split, columns = draw_split(table, 0, index), {}
        for each in table.features:
            is_blank = np.isnan(each.values)
            if each.kind == "category":
                columns[each.name] = pd.Categorical(np.where(is_blank, -1, each.values).astype(int))
                continue
            columns[each.name] = np.where(is_blank, np.nanmedian(each.values[split.train]), each.values)
            columns |= {f"{each.name} blank": pd.Categorical(is_blank.astype(int))} if is_blank.any() else {}
            columns |= {f"{each.name} weekday": np.nan_to_num(each.values) // 1 % 7} if each.kind == "date" else {}
        x, y = pd.DataFrame(columns), table.target
        model = getattr(pytabkit, f"{kind}_{'Regressor' if is_regression else 'Classifier'}")
        model = model(device=device, n_threads=1, random_state=index, verbosity=0, **settings)
        model.fit(x.iloc[split.train], y[split.train], X_val=x.iloc[split.validation], y_val=y[split.validation])
        if is_regression:
            outputs = model.predict(x.iloc[split.test]).reshape(-1, 1)
        else:
            outputs = np.log(model.predict_proba(x.iloc[split.test]).clip(1e-12))
        scores.append(metric_for(table.problem, None).score(outputs.astype(float), y[split.test]))
    return {"test_score": np.mean(scores), "seconds": (time.process_time() - started) / splits, "device": device}


def kept(part, name, work, *arguments):
    return stored(f"networks/{part}/{name.replace('/', '-')}.json", partial(work, name, *arguments))


def recommended(targets, half, names):
    found = {name: each for name in names if (each := kept("recommended", name, default_study))}
    ratios = np.array([[each["ours"] / each[rival] - 1 for rival in ("boosting", "plain")] for each in found.values()])
    for (name, each), (boosting, plain) in zip(found.items(), ratios, strict=True):
        print(
            f"       {name}: {boosting:+.1%} of boosting, {plain:+.1%} of plain, {each['seconds']} s, {each['model']}"
        )
    if found:
        where = f"{len(found)} of the {len(HALVES[half])} tables {half}"
        targets.at_most(f"{where}: the median loss above boosting's", 100 * np.median(ratios[:, 0]), 0, "%")
        targets.at_most(f"{where}: the highest", 100 * ratios[:, 0].max(), 8, "%")
        targets.at_least(f"{where}: the median gain over plain default Adam", -100 * np.median(ratios[:, 1]), 3, "%")


def peers(targets, half, names):
    ratios = []
    for name in names:
        ours, *others = kept("ours", name, our_sample), *(kept(each, name, peer, each) for each in PEERS)
        if ours and all(others):
            ratios.append(ours["test_score"] / min(each["test_score"] for each in others) - 1)
            print(f"       {name}: {ratios[-1]:+.1%} of the better peer")
    if ratios:
        where = f"{len(ratios)} of the {len(HALVES[half])} tables {half}"
        targets.at_most(f"{where}: the median loss above the better peer's", 100 * np.median(ratios), 1, "%")


def speed(targets, half, names):
    """RealMLP is the faster peer: on Titanic, TabM takes ten times as long."""

    def seconds(name):
        return {"ours": our_sample(name)["seconds"], "peer": peer(name, "RealMLP_TD", "cpu", 1)["seconds"]}

    for name in (name for name in names if name in TIMED):
        if found := kept("seconds", name, seconds):
            line = f"{name}: a run takes {found['ours']:.2g} s, against RealMLP's {found['peer']:.3g} s"
            targets.at_least(line, found["peer"] / found["ours"], 10)


def main(words):
    targets, named = Targets(), {*words} & {*CHOSEN_ON, *HELD_OUT}
    parts = recommended, peers, speed
    for part in [each for each in parts if each.__name__ in words] or parts:
        for half, names in HALVES.items():
            part(targets, half, [name for name in names if name in named or not named])
    targets.finish()


if __name__ == "__main__":
    main(sys.argv[1:])
