"""The verdict, on simulated measurements."""

from types import SimpleNamespace

import numpy as np
import pytest
from schuss.study.selection import pick
from scipy import stats

from schuss.report.words import why
from schuss.rules.spaces import Range
from schuss.study.budget import Plan
from schuss.study.intervals import paired_interval, ratio_interval
from schuss.study.records import Candidate, Finalist, SplitResult, Study
from schuss.study.verdict import judge
from schuss.tasks.runs import Outcome


def finalist(label, score=0.5, validation=(0.5, 0.5), diverged=False, point=()):
    return Finalist(label, point, (Outcome(1, diverged, np.mean(validation), tuple(validation), score),))


def study_of(splits, higher_is_better=False):
    info = SimpleNamespace(
        higher_is_better=higher_is_better, fixed_test=False, clip=None, tested=True, chronological=False
    )
    candidates = [Candidate(each.label, "adam", {"lr": 0.001}, {"lr": Range(1, 2)}, "Adam") for each in splits[0].tuned]
    return Study(info, Plan(), None, candidates, splits, 0, 0)


def simulated(scores, reference, diverged=(), higher_is_better=False):
    """`scores` is [optimizers, splits]."""
    splits = tuple(
        SplitResult(
            tuple(finalist(str(i), score, diverged=i in diverged) for i, score in enumerate(column)),
            finalist("adam", base),
            None,
            {"constant": 0.01 if higher_is_better else 5.0},
        )
        for column, base in zip(np.transpose(scores), reference, strict=True)
    )
    return study_of(splits, higher_is_better)


def verdict_of(*arguments, **options):
    return judge(simulated(*arguments, **options))


def test_the_interval_is_nadeau_and_bengio_s_with_bonferroni_s_correction():
    differences = np.random.default_rng(0).normal(size=10)
    scale = stats.sem(differences) * np.sqrt(1 + 10 * 20 / 60)
    low, high = stats.t.interval(1 - 0.05 / 14, 9, differences.mean(), scale)
    assert paired_interval(differences, 14) == pytest.approx((low, differences.mean(), high))


@pytest.mark.parametrize("spread", [0.01, 0.5])
def test_an_interval_over_four_seeds_holds_the_ratio_of_the_mean_losses(spread):
    draws = np.random.default_rng(0).lognormal([[np.log(0.2)], [0]], spread, (2000, 2, 4))
    held = [low < 0.8 < high for low, _, high in (ratio_interval(*each) for each in draws)]
    assert 0.935 < np.mean(held) < 0.965


def test_a_rare_failure_of_the_rival_does_not_break_the_interval():
    rng = np.random.default_rng(0)
    draws = rng.lognormal(0, 0.8, (2000, 2, 4))
    draws[:, 1] *= np.where(rng.random((2000, 4)) < 0.04, 1e4, 1)
    held = [low < 1 - 1e4**-0.04 < high for low, _, high in (ratio_interval(*each) for each in draws)]
    assert np.mean(held) > 0.92


@pytest.mark.parametrize(("copies", "splits"), [(2, 10), (2, 5), (14, 10), (14, 5), (14, 3)])
def test_copies_are_separated_in_at_most_5_percent_of_comparisons(copies, splits):
    """Copies have the same loss on average, but differ on each row. The splits share those rows."""
    random, rows, repeats, separated = np.random.default_rng(0), 200, 400, 0
    for _ in range(repeats):
        losses = random.exponential(0.4, rows) + random.normal(0, 0.1, (copies + 1, rows))
        tests = np.array([random.permutation(rows)[: rows // 5] for _ in range(splits)])
        scores = losses[:, tests].mean(axis=2) + random.normal(0, 0.008, (copies + 1, splits))
        ranking = verdict_of(scores[1:], scores[0]).ranking
        separated += not all(standing.tied_with_best for standing in ranking)
    assert separated / repeats <= 0.05


@pytest.mark.parametrize("higher_is_better", [False, True])
def test_a_positive_gain_is_better_under_every_metric(higher_is_better):
    reference = np.linspace(0.4, 0.6, 10)
    noise = np.random.default_rng(0).normal(0, 0.001, (2, 10))
    study = simulated(np.outer([0.9, 1.1], reference) + noise, reference, higher_is_better=higher_is_better)
    verdict = judge(study)
    best, worst = verdict.ranking
    assert best.candidate.label == ("1" if higher_is_better else "0")
    assert (best.gain.estimate, worst.gain.estimate) == pytest.approx((0.1, -0.1), abs=0.005)
    assert best.gain.low > 0 > worst.gain.high
    assert (best.tied_with_best, worst.tied_with_best) == (True, False)
    assert f"{best.candidate.label} is ahead of all the others" in why(study, verdict)


@pytest.mark.parametrize("score", [0.0, 0.3])
def test_identical_results_are_a_tie(score):
    verdict = verdict_of([[score] * 4] * 3, [score] * 4)
    assert [(standing.gain, standing.tied_with_best) for standing in verdict.ranking] == [((0, 0, 0), True)] * 3


@pytest.mark.parametrize("position", [0, 1, 2])
def test_an_optimizer_that_always_diverges_comes_last_and_is_never_picked(position):
    scores = np.full((3, 4), 0.5)
    scores[position] = 0.1
    verdict = verdict_of(scores, [0.5] * 4, diverged=[position])
    last = verdict.ranking[-1]
    assert (last.candidate.label, last.diverged, last.tied_with_best) == (str(position), 1, False)
    assert verdict.recommendation.candidate.label != str(position)


@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_run_without_any_score_counts_as_its_split_s_worst(position):
    scores = np.full((3, 4), 0.5)
    scores[position, 1] = np.nan
    last = verdict_of(scores, [0.5] * 4).ranking[-1]
    assert (last.candidate.label, last.score) == (str(position), (3 * 0.5 + 5.0) / 4)


def test_a_split_keeps_the_robust_default_unless_another_is_clearly_better():
    random = np.random.default_rng(0)
    losses, noise = random.exponential(size=32), random.normal(0, 0.1, 32)
    robust = finalist("robust", validation=losses)
    lucky = finalist("lucky", validation=losses + noise - noise.mean() - 0.01)
    better = finalist("better", validation=losses + noise - noise.mean() - 0.1)
    assert pick(SplitResult((lucky,), robust, robust, {})) is robust
    assert pick(SplitResult((lucky, better), robust, robust, {})) is better
    assert pick(SplitResult((lucky,), robust, None, {})) is lucky


def test_the_recommendation_follows_validation_and_scores_the_picks():
    def split(favoured, lr):
        tuned = (
            finalist("a", 0.6, [0.1 if favoured == "a" else 0.6] * 2, point=(("lr", lr),)),
            finalist("b", 0.3, [0.5] * 2),
        )
        return SplitResult(tuned, finalist("adam", 0.4), None, {"constant": 1.0})

    verdict = judge(study_of((split("a", 0.01), split("a", 0.03), split("b", 0.02))))
    choice = verdict.recommendation
    assert verdict.ranking[0].candidate.label == "b"
    assert (choice.candidate.label, choice.params, choice.picked) == ("a", {"lr": 0.02}, 2)
    assert choice.score == pytest.approx((0.6 + 0.6 + 0.3) / 3)
