"""Write the tables in results/claims and the plots in docs/plots, on which docs/findings.md rests.

    python tools/findings.py [DIR]

DIR holds the study folders that results/README.md describes. Without it, the plots are drawn from the tables there are.
"""

import sys
from pathlib import Path

import claims
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
TABLES, PLOTS = ROOT / "results" / "claims", ROOT / "docs" / "plots"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "schuss",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": plt.cycler(color=["#0072b2", "#d55e00", "#009e73", "#cc79a7"]),
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
}


def write_tables(root):
    TABLES.mkdir(exist_ok=True)
    for table in (claims.ratios, claims.standings, claims.convergence, claims.lstm, claims.comparisons):
        table(root).to_csv(TABLES / f"{table.__name__}.csv", index=False, float_format="%.5g")
    for name in ("tuned", "exact", "look-ahead", "modern"):
        files = sorted(root.glob(f"{name}*/elderman-[F-I].csv" if name == "modern" else f"{name}*/elderman-?.csv"))
        parts = [pd.read_csv(file).assign(experiment=file.stem[-1]) for file in files]
        rows = pd.concat(parts).query("trials > 0").set_index("experiment")
        rows.drop(columns=["agrees", *rows.filter(like="_published")]).to_csv(TABLES / f"{name}.csv")


def changes(axes, rows, title):
    """Each experiment's change against the rival, with its interval. The scale is linear within ±1%."""
    keys, series = sorted(set(rows.experiment)), rows.groupby(["optimizer", "against"], sort=False)
    for at, ((name, rival), own) in enumerate(series):
        y = own.experiment.map(keys.index) + (at - (len(series) - 1) / 2) * 0.6 / len(series)
        low, value, high, published = (100 * (own[column] - 1) for column in ("low", "ratio", "high", "published"))
        label = name if rows.against.nunique() == 1 else f"{name} / {rival}"
        drawn = axes.errorbar(value, y, xerr=[value - low, high - value], fmt="o", ms=3.5, lw=1, label=label)
        axes.plot(published, y, "x", ms=4, mew=0.8, color=drawn[0].get_color())
    ticks = [-100, -10, -1, 0, 1, 10, 100, 10_000]
    axes.axvline(0, color="grey", lw=0.7)
    axes.set_xscale("symlog", linthresh=1, linscale=0.7)
    axes.set_xticks(ticks, [f"{tick:+,}" if tick else "0" for tick in ticks], fontsize=7.5)
    reach = np.clip([100 * (rows.low.min() - 1) * 1.5, 100 * (rows.high.max() - 1) * 1.5], [-130, 2], [-2, np.inf])
    axes.set(title=f"{title}, %", xlim=reach, yticks=range(len(keys)), yticklabels=keys, ylim=(len(keys) - 0.5, -0.5))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.07), ncols=3 if rows.against.nunique() == 1 else 1)


def panels(name, ratios, height, selections):
    figure, every = plt.subplots(
        1, len(selections), figsize=(min(10, 2 + 3.2 * len(selections)), height), squeeze=False
    )
    for axes, (title, query) in zip(every[0], selections.items(), strict=True):
        changes(axes, ratios.query(query), title)
    save(figure, name)


def points(standings):
    figure, every = plt.subplots(1, 2, figsize=(9, 3.6))
    for axes, (span, rows) in zip(every, standings.groupby("experiments"), strict=True):
        axes.hlines(rows.optimizer, rows.low, rows.high, lw=1)
        axes.plot(rows.points, rows.optimizer, "o", ms=4, label="ours, with 90% of resampled totals")
        axes.plot(rows.published, rows.optimizer, "x", label="the thesis, corrected")
        axes.set(title=f"Points over {span}", ylim=(len(rows) - 0.5, -0.5))
    every[0].legend(loc="lower right")
    save(figure, "points")


def convergence(table):
    figure, axes = plt.subplots(figsize=(4.6, 3.8))
    axes.plot([50, 100], [50, 100], color="grey", lw=0.7)
    for key, rows in table.groupby("experiment"):
        axes.plot(rows.base_converged, rows.abs_converged, "o", ms=4, alpha=0.8, label=key)
    axes.set(xlabel="the base rule", ylabel="its Abs variant", title="Runs that converge on XOR, %")
    axes.legend()
    save(figure, "xor")


def gains(name, table, titles, rival):
    figure, every = plt.subplots(
        1, len(titles), figsize=(1 + 4 * len(titles), 1 + 0.2 * table.optimizer.nunique()), squeeze=False
    )
    for axes, (study, title) in zip(every[0], titles.items(), strict=True):
        rows = table[table.study == study]
        axes.hlines(rows.optimizer, 100 * rows.gain_low, 100 * rows.gain_high, lw=1)
        axes.plot(100 * rows.gain, rows.optimizer, "o", ms=4)
        axes.axvline(0, color="grey", lw=0.7)
        axes.set(title=title, xlabel=f"gain in test loss over {rival}, %", ylim=(len(rows) - 0.5, -0.5))
    save(figure, name)


def save(figure, name):
    PLOTS.mkdir(exist_ok=True)
    figure.savefig(PLOTS / f"{name}.svg", metadata={"Date": None, "Creator": None})


def draw():
    ratios, standings, xor, lstm, comparisons = (
        pd.read_csv(TABLES / f"{name}.csv") for name in ("ratios", "standings", "convergence", "lstm", "comparisons")
    )
    ranked, test = ratios.query("measure != 'test_loss'"), ratios.query("measure == 'test_loss'")
    settings = {"thesis": "The thesis's settings", "tuned": "Equal tuning", "exact": "Equal tuning, exact correction"}
    variants = ranked[ranked.optimizer.isin(claims.VARIANTS)]
    panels("variants", variants, 4.8, {title: f"setting == '{name}'" for name, title in settings.items()})
    panels("generalising", test, 3.8, {"Lowest test cost, against Adam's": "setting == 'thesis'"})
    weaker = {
        "Against Adam": "setting == 'thesis' and optimizer in ('exp-adam', 'abs-adam')",
        "The handbrake against momentum": "setting == 'thesis' and optimizer == 'handbrake'",
        "Equal tuning": "setting == 'tuned' and optimizer.str.contains('handbrake')",
    }
    panels("exp-and-handbrake", ranked, 5, weaker)
    costs = {"Training cost, against Adam's": "training_loss", "Test cost, against Adam's": "test_loss"}
    panels("modern", ratios, 2.8, {title: f"setting == 'modern' and measure == '{m}'" for title, m in costs.items()})
    points(standings)
    convergence(xor)
    gains("lstm", lstm.query("optimizer != 'adam'"), {"lstm": "An LSTM on MNIST"}, "Adam with equal tuning")
    gains(
        "fatima",
        comparisons,
        {"titanic": "Titanic, all tuned", "water": "Water potability, all tuned"},
        "Adam at its defaults",
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        write_tables(Path(sys.argv[1]))
    with plt.rc_context(STYLE):
        draw()
