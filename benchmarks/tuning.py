"""Whether tuning helps on tables: on small ones against the defaults, and on large ones against a far longer search.

    python benchmarks/tuning.py [small] [exhaustive] [--stored]

Results are kept in results/tuning, and only what is missing there is run. Delete them when the search changes.
"""

from functools import partial
from itertools import product

from real_tables import source
from small_tables import HELD_OUT, Drawn, study_of
from targets import compare, run_parts, stored

# isort: split
import numpy as np

FIELD = "default,adam,nadam,rmsprop,sgd"
CASES, DRAWS = ("classes", "regression", "rare classes", "heavy tails"), 8
SPLITS = {300: 2, 1000: 1, 3000: 1}  # by rows
LARGE, TRIALS, LARGE_SPLITS = ("SeoulBikeData.csv", "california_housing.csv"), 40, 2


def ratios(case, rows, seed):
    """Each optimizer's true loss when it is tuned, over that at its defaults, on the same splits and seeds."""
    workload, losses = Drawn(HELD_OUT[case], rows, seed), []
    for trials in (None, 1):
        study = study_of(workload, FIELD, splits=SPLITS[rows], seeds=1, trials=trials)
        scores = [[each.outcomes[0].score for each in split.tuned] for split in study.splits]
        truth = partial(workload.scores, metric=study.info.metric)
        losses.append([[truth(each.value, each.influence)[1] for each in own] for own in scores])
    found = np.divide(*np.mean(losses, axis=1)).round(5)
    return {candidate.label: ratio for candidate, ratio in zip(study.candidates, found, strict=True)}


def small(targets):
    found = {}
    for seed, case, rows in product(range(DRAWS), CASES, SPLITS):
        file = f"tuning/{case.replace(' ', '-')}-{rows}-{seed}.json"
        for label, ratio in (stored(file, partial(ratios, case, rows, seed)) or {}).items():
            found.setdefault(label, []).append(100 * (ratio - 1))
    for label, changes in found.items():
        error = np.std(changes, ddof=1) / len(changes) ** 0.5
        line = f"{label}: tuning's change of the loss on {len(changes)} tables (standard error {error:.2f})"
        targets.at_most(line, np.mean(changes), 0.3, "%")


def searches(name):
    """Each optimizer's test loss at its defaults, after the default search, and after one with many trials for each."""
    found = {}
    for key, trials in (("defaults", 1), ("default search", None), ("exhaustive", TRIALS)):
        result = compare(*source(name), trials=trials, splits=LARGE_SPLITS, seeds=3, minutes=float("inf"), jobs=1)
        found[key] = dict(zip(result.table.optimizer, result.table.score, strict=True))
    return found | {"reference": result.verdict.reference}


def exhaustive(targets):
    for name in LARGE:
        if found := stored(f"tuning/{name}.json", partial(searches, name)):
            own, most = (1 - min(found[key].values()) / found["reference"] for key in ("default search", "exhaustive"))
            line = f"{name}: the best recipe gains {own:.1%} over default Adam, of the exhaustive {most:.1%}"
            targets.at_least(line, 100 * own / most, 90, "%")
            own, most = (
                np.mean([1 - loss / found["defaults"][label] for label, loss in found[key].items()])
                for key in ("default search", "exhaustive")
            )
            print(f"       the mean optimizer gains {own:.1%} over its own defaults, of the exhaustive {most:.1%}")


if __name__ == "__main__":
    run_parts(small, exhaustive)
