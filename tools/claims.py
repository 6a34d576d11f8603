"""The papers' claims as ratios with 95% intervals, from the folders that results/README.md describes."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import schuss
from schuss.papers.elderman.entrants import SELECTED
from schuss.papers.elderman.experiments import EXPERIMENTS
from schuss.papers.elderman.points import measured_points, published_points, resampled_points
from schuss.study.verdict import Scoreboard

VARIANTS, MODERN = ("lp-adam", "lada-adam"), ("adamw-ema", "muon", "schedule-free")
BASES = ("adagrad", "adadelta", "rmsprop", "adam", "nadam", "amsgrad", "namsgrad")
LOOK_AHEAD = "look-ahead-handbrake"


def lines_in(folder):
    """By experiment, and then by optimizer."""
    return {
        key: {each.label: each for each in found.lines}
        for key, found in schuss.papers.load(folder).measurements.items()
    }


def interval(logarithm, error, freedom):
    margin = stats.t.ppf(0.975, freedom) * error
    low, ratio, high = np.exp([logarithm - margin, logarithm, logarithm + margin])
    return {
        "ratio": ratio,
        "low": low,
        "high": high,
        "verdict": "lower" if high < 1 else "higher" if low > 1 else "noise",
    }


def paired(ours, theirs):
    """The ratio of two means over runs with the same seeds, by the delta method. A mean leaves out NaN."""
    sides = np.array([ours, theirs], float)
    means = np.nanmean(sides, axis=1, keepdims=True)
    influence = np.nan_to_num(sides / means - 1) / np.isfinite(sides).mean(axis=1, keepdims=True)
    return interval(np.log(means[0, 0] / means[1, 0]), stats.sem(influence[0] - influence[1]), len(ours) - 1)


def unpaired(ours, theirs):
    """Welch's interval for the ratio of two figures."""
    parts = [(each.error / each.value) ** 2 for each in (ours, theirs)]
    freedom = sum(parts) ** 2 / (parts[0] ** 2 / (ours.runs - 1) + parts[1] ** 2 / (theirs.runs - 1))
    return interval(np.log(ours.value / theirs.value), sum(parts) ** 0.5, freedom)


def ranked(setting, searches, pairs):
    """The statistic that the thesis ranks by. Where the search was repeated, its luck is in the interval."""
    for key in searches[0]:
        for name, rival in pairs:
            found = [(each[key][name], each[key][rival]) for each in searches if name in each.get(key, ())]
            row = {"setting": setting, "experiment": key, "optimizer": name, "against": rival, "searches": len(found)}
            measure = EXPERIMENTS[key].ranked_by
            if len(found) == 1:
                thesis = [line.figures[measure].published for line in found[0]]
                published = thesis[0] / thesis[1] if setting == "thesis" else np.nan
                yield row | {"measure": measure, "published": published} | paired(*(line.by_run for line in found[0]))
            elif found:
                logarithms = [np.log(a.figures[measure].value / b.figures[measure].value) for a, b in found]
                yield row | {"measure": measure} | interval(np.mean(logarithms), stats.sem(logarithms), len(found) - 1)


def test_costs(setting, lines, names):
    for key in (key for key in lines if EXPERIMENTS[key].on_images):
        for name in names:
            ours, adam = (lines[key][each].figures["test_loss"] for each in (name, "adam"))
            row = {"setting": setting, "experiment": key, "optimizer": name, "against": "adam", "measure": "test_loss"}
            yield row | {"published": ours.published / adam.published} | unpaired(ours, adam)


def ratios(root: Path):
    def searches(name):
        return [lines_in(folder) for folder in (root / name, *sorted(root.glob(f"{name}-[0-9]")))]

    thesis, against_adam = lines_in(root / "elderman"), [(name, "adam") for name in VARIANTS]
    others = [("abs-adam", "adam"), ("exp-adam", "adam"), ("nadam", "adam"), ("handbrake", "momentum")]
    brakes = [("handbrake", "momentum"), (LOOK_AHEAD, "handbrake"), (LOOK_AHEAD, "momentum")]
    rows = [
        *ranked("thesis", [thesis], against_adam + others),
        *ranked("tuned", searches("tuned"), against_adam),
        *ranked("exact", searches("exact"), against_adam),
        *ranked("tuned", searches("look-ahead"), brakes),
        *ranked("modern", searches("modern"), [(name, "adam") for name in MODERN]),
        *test_costs("thesis", thesis, VARIANTS),
        *test_costs("modern", lines_in(root / "modern"), MODERN),
    ]
    return pd.DataFrame(rows)


def standings(root: Path):
    """The points over all experiments and over F to P, with how often each optimizer leads when runs are resampled."""
    everything, rows = list(schuss.papers.load(root / "elderman").measurements.values()), []
    for span, chosen in (("A to P", everything), ("F to P", [each for each in everything if each.key >= "F"])):
        scores, drawn = measured_points(chosen), resampled_points(chosen, SELECTED).sum(axis=1)
        count = min(each.runs for each in chosen)  # the orders that the first runs give, each alone
        alone = sum(
            stats.rankdata(-np.nan_to_num([runs[name][:count] for name in SELECTED], nan=np.inf), axis=0)
            for runs in ({line.label: line.by_run for line in each.lines} for each in chosen)
        )
        for at, name in enumerate(SELECTED):
            low, high = np.quantile(drawn[:, at], (0.05, 0.95), method="nearest")
            rows.append(
                {
                    "experiments": span,
                    "optimizer": name,
                    "points": sum(column[name] for column in scores.values()),
                    "low": low,
                    "high": high,
                    "published": sum(published_points(key)[name] for key in scores),
                    "leads": np.mean(drawn[:, at] == drawn.max(axis=1)),
                    "beats_adam": np.mean(drawn[:, at] > drawn[:, SELECTED.index("adam")]),
                    "places_by_run": " ".join(map(str, stats.rankdata(-alone, "min", axis=0)[at])),
                }
            )
    return pd.DataFrame(rows).sort_values(["experiments", "points"], ascending=[True, False])


def convergence(root: Path):
    """On XOR, each Abs variant beside its base. The test is McNemar's, on the seeds where just one converges."""
    thesis, rows = lines_in(root / "elderman"), []
    for key in "BCDE":
        for base in BASES:
            ours, theirs = (np.isfinite(thesis[key][name].by_run) for name in (f"abs-{base}", base))
            gained, lost = int(np.sum(ours & ~theirs)), int(np.sum(theirs & ~ours))
            clear = gained + lost and stats.binomtest(gained, gained + lost).pvalue < 0.05
            verdict = "noise" if not clear else "higher" if gained > lost else "lower"
            rows.append((key, base, 100 * theirs.mean(), 100 * ours.mean(), verdict))
    return pd.DataFrame(rows, columns=["experiment", "base", "base_converged", "abs_converged", "verdict"])


def lstm(root: Path):
    """Each variant against Adam, all tuned. The interval is paired by split, and corrected for the splits' overlap."""
    study = schuss.load(root / "lstm").study
    names, board = [candidate.label for candidate in study.candidates], Scoreboard(study)
    losses = [board.of(finalists) for finalists in zip(*(split.tuned for split in study.splits), strict=True)]
    adam, rows = losses[names.index("adam")], []
    for name, own, profile in zip(names, losses, study.profiles, strict=False):
        low, gain, high = board.scale.gain(own, adam)
        rows.append(("lstm", name, own.values.mean(), low, gain, high, profile.bands["training_loss"][1][-1]))
    columns = ["study", "optimizer", "score", "gain_low", "gain", "gain_high", "median_final_training_loss"]
    return pd.DataFrame(rows, columns=columns)


def comparisons(root: Path):
    """Of `schuss compare`: the gain in test loss over Adam at its defaults."""
    names = ("titanic", "water")
    return (
        pd.concat({name: schuss.load(root / name).table for name in names}, names=["study"]).droplevel(1).reset_index()
    )
