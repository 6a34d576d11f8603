"""From measurements to a ranking and a recommendation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np

from schuss.study.comparison import Finalist, Measurements
from schuss.study.field import Entry
from schuss.study.intervals import Interval, paired_interval
from schuss.study.runs import settings_at
from schuss.study.search import typical_point
from schuss.study.selection import pick


@dataclass(frozen=True)
class Standing:
    """One optimizer's line in the ranking."""

    entry: Entry
    params: dict[str, Any]
    """The median of the splits' best settings. It has no test score of its own."""
    score: float
    gain: Interval
    tied_with_best: bool
    diverged: float
    """The share of its final runs."""


@dataclass(frozen=True)
class Recommendation:
    """The optimizer that most splits picked. The score and the gain are those of all the picks."""

    entry: Entry
    params: dict[str, Any]
    score: float
    gain: Interval
    picked: int
    """On how many splits."""
    as_default: int
    """On how many of those it was kept at its defaults."""


@dataclass(frozen=True)
class Verdict:
    ranking: tuple[Standing, ...]
    recommendation: Recommendation | None
    """None if every run diverged."""
    reference: float
    baselines: dict[str, float]
    baseline_leads: dict[str, Interval]
    """Each baseline's gain over the best network."""
    splits: int


def judge(measurements: Measurements, higher_is_better: bool) -> Verdict:
    splits, sign = measurements.splits, 1 if higher_is_better else -1

    def gain(scores: np.ndarray, over: np.ndarray, comparisons: int = 1) -> Interval:
        # Adding 0.0 turns −0.0 into 0.0.
        return paired_interval(sign * (scores - over) / (abs(over.mean()) or 1.0) + 0.0, comparisons)

    reference = _scores([split.reference for split in splits])
    field = list(zip(*(split.tuned for split in splits), strict=True))
    field.sort(key=lambda finalists: (_diverged(finalists) == 1, -sign * _scores(finalists).mean()))
    best = _scores(field[0])
    ranking = tuple(
        Standing(
            finalists[0].entry,
            _params(finalists),
            float(_scores(finalists).mean()),
            gain(_scores(finalists), reference, len(field)),
            _diverged(finalists) < 1 and gain(_scores(finalists), best, comb(len(field), 2)).high >= 0,
            _diverged(finalists),
        )
        for finalists in field
    )

    picks = [pick(split) for split in splits]
    recommendation = None
    if votes := Counter(each.entry for each in picks if _diverged([each]) < 1):
        entry = votes.most_common(1)[0][0]
        its, scores = [each for each in picks if each.entry == entry], _scores(picks)
        defaults = sum(not each.point for each in its)
        recommendation = Recommendation(
            entry, _params(its), float(scores.mean()), gain(scores, reference), len(its), defaults
        )

    baselines = {name: np.array([split.baselines[name] for split in splits]) for name in splits[0].baselines}
    return Verdict(
        ranking,
        recommendation,
        float(reference.mean()),
        {name: float(scores.mean()) for name, scores in baselines.items()},
        {name: gain(scores, best, len(baselines)) for name, scores in baselines.items()},
        len(splits),
    )


def _scores(finalists: Sequence[Finalist]) -> np.ndarray:
    """The mean test score on each split."""
    return np.array([[outcome.test_score for outcome in each.outcomes] for each in finalists]).mean(axis=1)


def _diverged(finalists: Sequence[Finalist]) -> float:
    return float(np.mean([outcome.diverged for each in finalists for outcome in each.outcomes]))


def _params(finalists: Sequence[Finalist]) -> dict[str, Any]:
    rule = finalists[0].entry.rule
    return settings_at(rule, typical_point(rule, [each.point for each in finalists]))
