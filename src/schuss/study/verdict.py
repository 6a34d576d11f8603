"""From a study's measurements to a ranking and a recommendation."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite, nan
from statistics import fmean, median
from typing import Any

import numpy as np

from schuss.rules.spaces import Point, settings_at
from schuss.study.intervals import Interval, Repeats, Scale, Scores
from schuss.study.recipes import given_point, typical_point
from schuss.study.records import Candidate, Finalist, SplitResult, Study
from schuss.tasks.runs import Score, with_schedule

_UNKNOWN = Interval(nan, nan, nan)


@dataclass(frozen=True)
class Standing:
    """One optimizer's line in the ranking."""

    candidate: Candidate
    position: int
    """In the field."""
    params: dict[str, Any]
    """Its recipe: the best settings, or the medians of the splits' best, for the real size and length."""
    score: float
    """NaN without final runs, like the gain."""
    gain: Interval
    tied_with_best: bool
    diverged: float
    """The share of its final runs."""
    dropped: bool
    """Whether most searches gave it up, and no final runs show that they should not have."""
    tuned_params: dict[str, Any]
    """`params` before they were carried to another size or length."""
    scores: tuple[float, ...]
    """On each split, or on each seed of a lone split."""


@dataclass(frozen=True)
class Verdict:
    ranking: tuple[Standing, ...]
    recommendation: Standing | None
    """One of the ranking; None if every run diverged."""
    gain_over_adamw: Interval | None
    """Of the recommendation, if the study has tuned AdamW."""
    gain_over_plain: Interval | None
    """Of the recommendation over the reference on a plain network, if the study has another network."""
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
    spread: float
    """How far the worst score lies behind the best, as a share of the best."""
    covers_rows: bool
    """Whether the intervals allow for the luck of the test rows. If not, they hold for the one test set."""

    @property
    def scored(self) -> list[Standing]:
        """The ranking's lines that have final runs."""
        return [each for each in self.ranking if each.scores]


class Scoreboard:
    """A study's test scores, paired over its splits, or over the seeds of a lone split."""

    def __init__(self, study: Study) -> None:
        info = study.info
        is_chronological = info.chronological or (study.source or {}).get("time") is not None
        repeats: Repeats = "seeds" if len(study.splits) == 1 else "periods" if is_chronological else "splits"
        self.splits = [split for split in study.splits if is_scored(split)] or study.splits
        # A metric of the user's may have such a name, and be in percent.
        is_share = info.metric in ("accuracy", "auc") and max(_finite_scores(self.splits[0]), default=0) <= 1
        tested = info.rows * min(1, 0.2 * (1 if info.fixed_test else len(study.splits)))
        grain = 1 / tested if tested and info.metric == "accuracy" else 0
        self.scale = Scale(repeats, info.higher_is_better, 1 if is_share and info.higher_is_better else inf, grain)

    def of(self, finalists: Sequence[Finalist]) -> Scores:
        """With one for each split. A run that could not be scored at all counts as the split's worst."""
        found = [
            [each.score if isfinite(each.test_score) else Score(self._worst(split)) for each in finalist.outcomes]
            for split, finalist in zip(self.splits, finalists, strict=True)
        ]
        return Scores.of([[each] for each in found[0]] if self.scale.repeats == "seeds" else found)

    def baseline(self, name: str) -> Scores:
        found = [[Score(split.baselines[name], split.baseline_influence.get(name))] for split in self.splits]
        return Scores.of(found * len(self.splits[0].reference.outcomes) if self.scale.repeats == "seeds" else found)

    def _worst(self, split: SplitResult) -> float:
        return (min if self.scale.higher_is_better else max)(_finite_scores(split), default=0.0)


def is_scored(split: SplitResult) -> bool:
    """Test rows that are all of one class have no AUC."""
    return bool(_finite_scores(split))


def judge(study: Study) -> Verdict:
    board = Scoreboard(study)
    splits, mean, gain = board.splits, board.scale.mean, board.scale.gain
    reference = board.of([split.reference for split in splits])
    field = list(zip(*(split.tuned for split in splits), strict=True))
    scores = {at: board.of(finalists) for at, finalists in enumerate(field) if finalists[0].outcomes}
    sign = -1 if study.info.higher_is_better else 1
    order = sorted(scores, key=lambda at: (_diverged(field[at]) == 1, sign * mean(scores[at])))
    best, sound = scores[order[0]], [at for at in order if _diverged(field[at]) < 1]
    behind = {at: gain(scores[at], best, len(scores) - 1) for at in order}

    def standing(at: int) -> Standing:
        candidate, is_tied = study.candidates[at], at in sound and behind[at].high >= 0
        typical = typical_point(candidate, [split.tuned[at].point for split in study.splits])
        return Standing(
            candidate,
            at,
            _params(study, candidate, typical, at),
            mean(scores[at]) if at in scores else nan,
            gain(scores[at], reference, len(scores)) if at in scores else _UNKNOWN,
            is_tied,
            _diverged(field[at]),
            not is_tied and sum(each.dropped for each in field[at]) > len(splits) / 2,
            _params(study, candidate, typical),
            tuple(scores[at].values.tolist()) if at in scores else (),
        )

    unscored = sorted(set(range(len(field))) - set(scores), key=lambda at: _screened(study, at))
    ranking = {at: standing(at) for at in (*order, *unscored)}
    # Where every row takes its turn as a test row, none is held out, and test scores are the best guide that there is.
    is_held_out = study.info.fixed_test or len(study.splits) == 1
    chosen = min(sound, key=lambda at: _validated(field[at]) if is_held_out else order.index(at), default=None)

    def over(rival: Scores | None, comparisons: int) -> Interval | None:
        return None if rival is None or chosen is None else gain(scores[chosen], rival, comparisons)

    adamw = board.of([split.adamw for split in splits if split.adamw]) if splits[0].adamw else None
    plain = board.of([split.plain for split in splits if split.plain]) if splits[0].plain else None
    baselines = {name: board.baseline(name) for name in splits[0].baselines}
    across = board.scale._replace(unlike=True).gain
    margins = [behind[at] for at in order[1:]] or [ranking[order[0]].gain]
    return Verdict(
        tuple(ranking.values()),
        None if chosen is None else ranking[chosen],
        over(adamw, len(scores) - 1),
        over(plain, len(scores)),
        mean(reference),
        None if adamw is None else mean(adamw),
        None if plain is None else mean(plain),
        None if plain is None else across(reference, plain),
        {name: mean(each) for name, each in baselines.items()},
        {name: across(each, reference, len(baselines)) for name, each in baselines.items()},
        {name: across(each, best, len(baselines)) for name, each in baselines.items()},
        median(_half_width(each, board.scale.is_ratio(best)) for each in margins),
        abs(min(each.estimate for each in behind.values())),
        best.influence is not None or not is_held_out,
    )


def _half_width(gain: Interval, is_ratio: bool) -> float:
    """On the scale of ratios, a margin grows with the distance from the rival."""
    if not isfinite(gain.low):
        return inf
    return (gain.high - gain.estimate) / (1 - gain.estimate) if is_ratio else gain.estimate - gain.low


def _validated(finalists: Sequence[Finalist]) -> tuple[float, float]:
    """Less is better."""
    return _diverged(finalists), fmean(outcome.validation_loss for each in finalists for outcome in each.outcomes)


def _screened(study: Study, at: int) -> tuple[bool, bool, float]:
    """Orders the candidates that have no final runs: by their best trial, and a full one before a short one."""
    return min((each.diverged, each.is_short, each.validation_loss) for each in study.splits[0].trials[at])


def _finite_scores(split: SplitResult) -> list[float]:
    scores = [outcome.test_score for each in (*split.tuned, split.reference) for outcome in each.outcomes]
    return list(filter(isfinite, [*scores, *split.baselines.values()]))


def _diverged(finalists: Sequence[Finalist]) -> float:
    return float(np.mean([outcome.diverged for each in finalists for outcome in each.outcomes] or 0))


def _params(study: Study, candidate: Candidate, point: Point, carried: int | None = None) -> dict[str, Any]:
    """The recipe's keyword arguments. With a place in the field, they are those for the real size and length."""
    steps = study.steps_of(candidate, carried is not None)
    if carried is not None and study.extrapolation:
        point = study.extrapolation.points[carried]
    settings = settings_at(candidate.defaults, point + given_point(candidate))
    return with_schedule(settings | ({"clip": study.info.clip} if study.info.clip else {}), steps)
