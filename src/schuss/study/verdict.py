"""From a study's measurements to a ranking and a recommendation."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, isfinite
from typing import Any

import numpy as np

from schuss.rules.spaces import settings_at
from schuss.study.intervals import Interval, paired_interval
from schuss.study.records import Candidate, Finalist, SplitResult, Study
from schuss.study.search import typical_point
from schuss.study.selection import merit, pick
from schuss.tasks.runs import with_schedule


@dataclass(frozen=True)
class Standing:
    """One optimizer's line in the ranking."""

    candidate: Candidate
    position: int
    """In the field."""
    params: dict[str, Any]
    """The median of the splits' best settings. It has no test score of its own."""
    score: float
    gain: Interval
    tied_with_best: bool
    diverged: float
    """The share of its final runs."""


@dataclass(frozen=True)
class Recommendation:
    """What validation favours. The score and the gain are those of the splits' own picks."""

    candidate: Candidate
    params: dict[str, Any]
    score: float
    gain: Interval
    tuned: bool
    """False if it is the robust default."""
    picked: int
    """On how many splits."""


@dataclass(frozen=True)
class Verdict:
    ranking: tuple[Standing, ...]
    recommendation: Recommendation | None
    """None if every run diverged."""
    reference: float
    baselines: dict[str, float]
    baseline_gains: dict[str, Interval]
    """Over the reference."""
    baseline_leads: dict[str, Interval]
    """Over the best network."""
    resolution: float
    """The smallest difference from the best, as a gain, that would typically have been told from a tie."""


def judge(study: Study) -> Verdict:
    splits, sign = study.splits, 1 if study.info.higher_is_better else -1
    chronological = (study.source or {}).get("time") is not None
    worst = [_worst_score(split, sign) for split in splits]

    def scored(finalists: Sequence[Finalist]) -> np.ndarray:
        """The mean test score on each split. A run that could not be scored at all counts as the split's worst."""
        scores = np.array([[outcome.test_score for outcome in each.outcomes] for each in finalists])
        return np.where(np.isfinite(scores), scores, np.transpose([worst])).mean(axis=1)

    def gain(scores: np.ndarray, over: np.ndarray, comparisons: int = 1, unit: np.ndarray | None = None) -> Interval:
        scale = abs((over if unit is None else unit).mean()) or 1.0
        differences = sign * (scores - over) / scale + 0.0  # adding 0.0 turns −0.0 into 0.0
        return paired_interval(differences, comparisons, chronological)

    reference = scored([split.reference for split in splits])
    field = list(zip(*(split.tuned for split in splits), strict=True))
    order = sorted(range(len(field)), key=lambda at: (_diverged(field[at]) == 1, -sign * scored(field[at]).mean()))
    best = scored(field[order[0]])
    behind = [gain(scored(finalists), best, comb(len(field), 2), reference) for finalists in field]
    ranking = tuple(
        Standing(
            study.candidates[at],
            at,
            _params(study, study.candidates[at], field[at]),
            float(scored(field[at]).mean()),
            gain(scored(field[at]), reference, len(field)),
            _diverged(field[at]) < 1 and behind[at].high >= 0,
            _diverged(field[at]),
        )
        for at in order
    )

    picks, recommendation = [pick(split) for split in splits], None
    if choice := _choose(study, picks):
        candidate, params, tuned, picked = choice
        scores = scored(picks)
        recommendation = Recommendation(candidate, params, float(scores.mean()), gain(scores, reference), tuned, picked)

    baselines = {name: np.array([split.baselines[name] for split in splits]) for name in splits[0].baselines}
    margins = [behind[at] for at in order[1:]] or [ranking[0].gain]
    return Verdict(
        ranking,
        recommendation,
        float(reference.mean()),
        {name: float(scores.mean()) for name, scores in baselines.items()},
        {name: gain(scores, reference, len(baselines)) for name, scores in baselines.items()},
        {name: gain(scores, best, len(baselines)) for name, scores in baselines.items()},
        float(np.median([margin.high - margin.estimate for margin in margins])),
    )


def _choose(study: Study, picks: Sequence[Finalist]) -> tuple[Candidate, dict[str, Any], bool, int] | None:
    """The robust default if most splits kept it, else the picked optimizer that validates best over all splits."""
    sound = [(each, split) for each, split in zip(picks, study.splits, strict=True) if _diverged([each]) < 1]
    kept = [each for each, split in sound if each is split.robust]
    tuned = [each.label for each, split in sound if each is not split.robust]
    candidates = {candidate.label: (at, candidate) for at, candidate in enumerate(study.candidates)}
    if len(kept) > len(tuned):
        candidate = candidates[kept[0].label][1]
        return candidate, _params(study, candidate, kept), False, len(kept)
    if not tuned:
        return None
    columns = {label: [split.tuned[candidates[label][0]] for split in study.splits] for label in tuned}
    label = min(columns, key=lambda label: tuple(np.sum([merit(each) for each in columns[label]], axis=0)))
    return candidates[label][1], _params(study, candidates[label][1], columns[label]), True, tuned.count(label)


def _worst_score(split: SplitResult, sign: int) -> float:
    scores = [outcome.test_score for each in (*split.tuned, split.reference) for outcome in each.outcomes]
    return min(filter(isfinite, [*scores, *split.baselines.values()]), key=lambda score: sign * score, default=0.0)


def _diverged(finalists: Sequence[Finalist]) -> float:
    return float(np.mean([outcome.diverged for each in finalists for outcome in each.outcomes]))


def _params(study: Study, candidate: Candidate, finalists: Sequence[Finalist]) -> dict[str, Any]:
    """The recipe's keyword arguments."""
    settings = settings_at(candidate.defaults, typical_point(candidate, [each.point for each in finalists]))
    return with_schedule(settings | ({"clip": study.info.clip} if study.info.clip else {}), study.plan.training.steps)
