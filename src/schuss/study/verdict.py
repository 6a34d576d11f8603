"""From a study's measurements to a ranking and a recommendation."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, isfinite, nan
from typing import Any

import numpy as np

from schuss.rules.spaces import Point, settings_at
from schuss.study.field import TIMESCALE
from schuss.study.intervals import Interval, Repeats, paired_interval, ratio_interval
from schuss.study.recipes import typical_point
from schuss.study.records import Candidate, Finalist, SplitResult, Study
from schuss.study.selection import merit, pick
from schuss.tasks.runs import with_schedule


@dataclass(frozen=True)
class Standing:
    """One optimizer's line in the ranking."""

    candidate: Candidate
    position: int
    """In the field."""
    params: dict[str, Any]
    """The best settings. Of several splits they are the medians, which have no test score of their own."""
    score: float
    """NaN without final runs, like the gain."""
    gain: Interval
    tied_with_best: bool
    diverged: float
    """The share of its final runs."""
    dropped: bool
    """Whether most searches gave it up, and no final runs show that they should not have."""
    recipe: dict[str, Any]
    """`params`, carried to the real size and length if those were given."""


@dataclass(frozen=True)
class Recommendation:
    """What validation favours. The score and the gain are those of the splits' own picks."""

    candidate: Candidate
    params: dict[str, Any]
    """For the real size and length."""
    score: float
    gain: Interval
    gain_over_adamw: Interval | None
    """Over tuned AdamW, if the study has that."""
    gain_over_plain: Interval | None
    """Over the reference on a plain network, if the study has another. `gain` is the optimizer's part of it."""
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
    adamw: float | None
    plain: float | None
    network_gain: Interval | None
    """Of the reference, over itself on the plain network."""
    baselines: dict[str, float]
    baseline_gains: dict[str, Interval]
    """Over the reference."""
    baseline_leads: dict[str, Interval]
    """Over the best network."""
    resolution: float
    """The smallest difference from the best, as a gain, that would typically have been told from a tie."""


def judge(study: Study) -> Verdict:
    """The intervals are over the splits, or over the seeds of a lone split."""
    splits, sign = study.splits, 1 if study.info.higher_is_better else -1
    is_chronological = study.info.chronological or (study.source or {}).get("time") is not None
    repeats: Repeats = "seeds" if len(splits) == 1 else "periods" if is_chronological else "splits"
    worst = [_worst_score(split, sign) for split in splits]

    def scored(finalists: Sequence[Finalist]) -> np.ndarray:
        """The test score of each repeat. A run that could not be scored at all counts as the split's worst."""
        scores = np.array([[outcome.test_score for outcome in each.outcomes] for each in finalists])
        scores = np.where(np.isfinite(scores), scores, np.transpose([worst]))
        return scores[0] if repeats == "seeds" else scores.mean(axis=1)

    def by_ratio(scores: np.ndarray) -> bool:
        return repeats == "seeds" and sign < 0 and scores.min() > 0

    def mean(scores: np.ndarray) -> float:
        return float(np.exp(np.log(scores).mean()) if by_ratio(scores) and np.ptp(scores) else scores.mean())

    def gain(scores: np.ndarray, over: np.ndarray, comparisons: int = 1, unit: np.ndarray | None = None) -> Interval:
        if by_ratio(scores) and by_ratio(over):
            return ratio_interval(scores, over, comparisons)
        scale = abs((over if unit is None else unit).mean()) or 1.0
        differences = sign * (scores - over) / scale + 0.0  # adding 0.0 turns −0.0 into 0.0
        return paired_interval(differences, comparisons, repeats)

    reference = scored([split.reference for split in splits])
    field = list(zip(*(split.tuned for split in splits), strict=True))
    scores = {at: scored(finalists) for at, finalists in enumerate(field) if finalists[0].outcomes}
    order = sorted(scores, key=lambda at: (_diverged(field[at]) == 1, -sign * mean(scores[at])))
    best = scores[order[0]]
    behind = {at: gain(scores[at], best, comb(len(scores), 2), reference) for at in scores}
    ranking = tuple(
        Standing(
            candidate := study.candidates[at],
            at,
            _params(study, candidate, typical := typical_point(candidate, [each.point for each in field[at]])),
            mean(scores[at]) if at in scores else nan,
            gain(scores[at], reference, len(scores)) if at in scores else Interval(nan, nan, nan),
            is_tied := at in scores and _diverged(field[at]) < 1 and behind[at].high >= 0,
            _diverged(field[at]),
            not is_tied and sum(each.dropped for each in field[at]) > len(splits) / 2,
            _params(study, candidate, typical, at),
        )
        for at in (*order, *sorted(set(range(len(field))) - set(scores), key=lambda at: _screened(study, at)))
    )

    picks, recommendation = [pick(split) for split in splits], None
    adamw = scored([split.adamw for split in splits if split.adamw]) if splits[0].adamw else None
    plain = scored([split.plain for split in splits if split.plain]) if splits[0].plain else None
    if choice := _choose(study, picks):
        at, point, tuned, picked = choice
        own, candidate = scored(picks), study.candidates[at]
        # The seeds that score a lone split's pick also chose it.
        rivals = len(scores) if repeats == "seeds" else 1
        gains = (
            gain(own, reference, rivals),
            None if adamw is None else gain(own, adamw, rivals - 1),
            None if plain is None else gain(own, plain, rivals),
        )
        params = _params(study, candidate, point, at if tuned else None)
        recommendation = Recommendation(candidate, params, mean(own), *gains, tuned, picked)

    baselines = {
        name: np.resize([split.baselines[name] for split in splits], len(best)) for name in splits[0].baselines
    }
    margins = [behind[at] for at in order[1:]] or [ranking[0].gain]
    # On the scale of ratios, a margin grows with the distance from the best.
    sizes = [1 - each.estimate if repeats == "seeds" and sign < 0 and each.estimate < 0 else 1 for each in margins]
    return Verdict(
        ranking,
        recommendation,
        mean(reference),
        None if adamw is None else mean(adamw),
        None if plain is None else mean(plain),
        None if plain is None else gain(reference, plain),
        {name: mean(each) for name, each in baselines.items()},
        {name: gain(each, reference, len(baselines)) for name, each in baselines.items()},
        {name: gain(each, best, len(baselines)) for name, each in baselines.items()},
        float(np.median([(each.high - each.estimate) / size for each, size in zip(margins, sizes, strict=True)])),
    )


def _choose(study: Study, picks: Sequence[Finalist]) -> tuple[int, Point, bool, int] | None:
    """The robust default if most splits kept it, else the picked optimizer that validates best over all splits."""
    sound = [(each, split) for each, split in zip(picks, study.splits, strict=True) if _diverged([each]) < 1]
    kept = [each for each, split in sound if each is split.robust]
    tuned = [each.label for each, split in sound if each is not split.robust]
    places = {candidate.label: at for at, candidate in enumerate(study.candidates)}
    if len(kept) > len(tuned):
        at = places[kept[0].label]
        return at, typical_point(study.candidates[at], [kept[0].point]), False, len(kept)
    if not tuned:
        return None
    columns = {label: [split.tuned[places[label]] for split in study.splits] for label in tuned}
    label = min(columns, key=lambda label: tuple(np.sum([merit(each) for each in columns[label]], axis=0)))
    point = typical_point(study.candidates[places[label]], [each.point for each in columns[label]])
    return places[label], point, True, tuned.count(label)


def _screened(study: Study, at: int) -> tuple[bool, bool, float]:
    """Orders the candidates that have no final runs: by their best trial, and a full one before a short one."""
    return min((each.diverged, each.is_short, each.validation_loss) for each in study.splits[0].trials[at])


def _worst_score(split: SplitResult, sign: int) -> float:
    scores = [outcome.test_score for each in (*split.tuned, split.reference) for outcome in each.outcomes]
    return min(filter(isfinite, [*scores, *split.baselines.values()]), key=lambda score: sign * score, default=0.0)


def _diverged(finalists: Sequence[Finalist]) -> float:
    return float(np.mean([outcome.diverged for each in finalists for outcome in each.outcomes] or 0))


def _params(study: Study, candidate: Candidate, point: Point, carried: int | None = None) -> dict[str, Any]:
    """The recipe's keyword arguments. With a place in the field, they are those for the real size and length."""
    steps = study.steps_of(candidate, carried is not None)
    if carried is not None and study.extrapolation:
        point = study.extrapolation.points[carried]
    given = tuple((key, value) for key, value in candidate.given.items() if key != TIMESCALE)
    settings = settings_at(candidate.defaults, point + given)
    return with_schedule(settings | ({"clip": study.info.clip} if study.info.clip else {}), steps)
