"""Whether the verdict's intervals hold the truth, on small tables drawn from large real ones.

    python benchmarks/intervals.py [FOLDER] [--chosen-on] [--stored]

The studies are kept in FOLDER, so the benchmark resumes, and several processes can share it. It reports on the held-out
sources, or with `--chosen-on` on those that the constants were chosen on.

There are two truths: the gain that a table's models have on the source's other rows, and the mean of that over all the
tables. Each study has 20 splits, and is also judged by 21 random draws of 15, 10 and 5 of them.
"""

import pickle
import sys
import tempfile
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

from small_tables import CHOSEN_ON, HELD_OUT, Drawn, study_of
from targets import Targets

# isort: split
import numpy as np

from schuss.study.intervals import Scores
from schuss.study.verdict import Scoreboard, is_scored, judge
from schuss.tasks.metrics import METRICS

FIELD = ("adamw", "adamw-ema", "muon", "lp-adam")
TABLES, SPLITS, BUDGET = 14, 20, 12  # the budget is for one split
ROWS = {"rare classes": 1000, "time": 1000}  # and otherwise 600
SIZES = (SPLITS, *[15, 10, 5] * 7)
NETWORKS = (*FIELD, "adam")
PAIRS = {"alike": list(combinations(NETWORKS, 2)), "baseline": list(product(FIELD, ("linear", "boosting")))}


def studies(source, rows, seed):
    """For each metric: the study as it would have come out, and the same with the true scores."""
    workload = Drawn(source, rows, seed)
    study = study_of(workload, FIELD, splits=SPLITS, seeds=1, budget=SPLITS * BUDGET)

    def scored(metric, is_true):
        def score(value, influence):
            own, truth = workload.scores(value, influence, metric)
            return (truth, None) if is_true else (own.value, own.influence)

        def outcome(run):
            value, influence = score(run.test_score, run.test_influence)
            return replace(run, test_score=value, test_influence=influence)

        def finalist(each):
            return replace(each, outcomes=tuple(map(outcome, each.outcomes)))

        def split(each):
            found = {name: score(value, each.baseline_influence[name]) for name, value in each.baselines.items()}
            values, influence = ({name: pair[at] for name, pair in found.items()} for at in (0, 1))
            own = {"tuned": tuple(map(finalist, each.tuned)), "reference": finalist(each.reference)}
            return replace(each, **own, baselines=values, baseline_influence=influence, adamw=None, plain=None)

        info = replace(study.info, metric=metric, higher_is_better=METRICS[metric].higher_is_better)
        return replace(study, info=info, splits=tuple(map(split, study.splits)), profiles=())

    return {metric: (scored(metric, False), scored(metric, True)) for metric in workload.metrics}


def kept(path, *arguments):
    if not path.exists() and "--stored" not in sys.argv:
        path.touch()  # which keeps other processes off it
        try:
            path.write_bytes(pickle.dumps(studies(*arguments)))
        except BaseException:
            path.unlink()
            raise
    return pickle.loads(data) if path.exists() and (data := path.read_bytes()) else None


def lines(study):
    board = Scoreboard(study)
    finalists = zip(*((*split.tuned, split.reference) for split in board.splits), strict=True)
    found = dict(zip(NETWORKS, map(board.of, finalists), strict=True))
    return found | {name: board.baseline(name) for name in ("linear", "boosting")}, board.scale


def true_gains(study):
    scores, scale = lines(study)
    return {(a, b): scale.gain(scores[a], scores[b]).estimate for a, b in product(scores, repeat=2)}


def trials(study, truths):
    """Yield what is counted and how it went, for one part of a study."""
    (scores, scale), verdict = lines(study), judge(study)
    for kind, pairs in PAIRS.items():
        for a, b in pairs:
            low, _, high = scale._replace(unlike=kind == "baseline").gain(scores[a], scores[b])
            yield from ((f"{kind}, {name}", low <= truth[a, b] <= high) for name, truth in truths.items())
            wide = scale.gain(Scores(scores[a].values), Scores(scores[b].values))
            if wide.high > wide.low and len(study.splits) == SPLITS:
                yield "width", (high - low) / (wide.high - wide.low)
    for name, truth in truths.items():
        gains = [(each.gain, truth[each.candidate.label, "adam"]) for each in verdict.ranking]
        yield f"the whole ranking, {name}", all(gain.low <= true <= gain.high for gain, true in gains)
        best = max(truth[label, "adam"] for label in FIELD)
        tied = (true for each, (_, true) in zip(verdict.ranking, gains, strict=True) if each.tied_with_best)
        yield f"the best is tied, {name}", best in tied


def report(targets, case, tables):
    """Intervals of one table go together, so a share's standard error is taken over the tables."""
    own, counts = [true_gains(truth) for _, truth in tables], {}
    mean = {pair: np.mean([each[pair] for each in own]) for pair in own[0]}
    for at, (study, _) in enumerate(tables):
        random = np.random.default_rng(at)
        parts = (tuple(study.splits[each] for each in random.permutation(SPLITS)[:size]) for size in SIZES)
        for part in (part for part in parts if sum(map(is_scored, part)) > 1):
            for name, value in trials(replace(study, splits=part), {"its table": own[at], "all tables": mean}):
                counts.setdefault(name, {}).setdefault(at, []).append(value)
                if len(part) == SPLITS and name.startswith(tuple(PAIRS)):
                    counts.setdefault(f"20 splits, {name.partition(', ')[2]}", {}).setdefault(at, []).append(value)
    widths = np.concatenate(list(counts.pop("width").values()))
    print(f"       {case}, {len(tables)} tables: intervals are {np.median(widths):.2f} as wide as Nadeau and Bengio's")
    for name, found in counts.items():
        shares = [100 * np.mean(each) for each in found.values()]
        margin = 1.645 * np.std(shares, ddof=1) / len(shares) ** 0.5
        line = f"{case}; {name} ({sum(map(len, found.values()))})"
        targets.at_least(line, np.mean(shares), round(95 - margin, 1), "%")


def main(folder):
    (folder := Path(folder)).mkdir(exist_ok=True)
    targets, half = Targets(), CHOSEN_ON if "--chosen-on" in sys.argv else HELD_OUT
    found = {case: [] for case in half}
    for seed, (case, source) in product(range(TABLES), half.items()):
        path = folder / f"{source.name.replace('/', '-')}-{seed}.pickle"
        found[case] += filter(None, [kept(path, source, ROWS.get(case, 600), seed)])
    for case, tables in found.items():
        for metric in tables[0] if tables[1:] else ():
            report(targets, f"{case}, {metric}", [each[metric] for each in tables])
    targets.finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(next((word for word in sys.argv[1:] if not word.startswith("--")), scratch))
