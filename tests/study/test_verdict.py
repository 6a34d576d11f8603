"""The verdict, on simulated measurements."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from schuss.report.answer import as_shown, headline, why
from schuss.rules.spaces import Range
from schuss.study.budget import Plan
from schuss.study.intervals import Scale, Scores
from schuss.study.records import Candidate, Finalist, SplitResult, Study
from schuss.study.verdict import judge
from schuss.tasks.metrics import METRICS
from schuss.tasks.outcomes import score_of
from schuss.tasks.runs import Outcome


def finalist(label, score=0.5, validation=0.5, diverged=False, point=()):
    value, influence = (score, None) if isinstance(score, float) else (score.value, score.influence)
    return Finalist(label, point, (Outcome(1, diverged, validation, value, test_influence=influence),))


def study_of(splits, higher_is_better=False, fixed_test=False):
    info = SimpleNamespace(higher_is_better=higher_is_better, fixed_test=fixed_test, metric="own", rows=500)
    vars(info).update(clip=None, tested=True, chronological=False)
    candidates = [Candidate(each.label, "adam", {"lr": 0.001}, {"lr": Range(1, 2)}, "Adam") for each in splits[0].tuned]
    return Study(info, Plan(), None, candidates, splits, 0, 0)


def on_rows(losses, tests, luck=0.0):
    """The scores of a model that has these losses on a table's rows, and some luck of its own in each split."""
    each = np.broadcast_to(luck, len(tests))
    return [score_of(losses[rows] + own, rows) for rows, own in zip(tests, each, strict=True)]


def repeated(scores):
    return Scores.of([[each] for each in scores])


def ratio_interval(losses, rival):
    return Scale("seeds").gain(Scores(losses), Scores(rival))


def simulated(scores, reference, diverged=(), higher_is_better=False):
    """`scores` is [optimizers, splits]."""
    splits = tuple(
        SplitResult(
            tuple(finalist(str(i), score, diverged=i in diverged) for i, score in enumerate(column)),
            finalist("adam", base),
            {"constant": 0.01 if higher_is_better else 5.0},
        )
        for column, base in zip(zip(*scores, strict=True), reference, strict=True)
    )
    return study_of(splits, higher_is_better)


def verdict_of(*arguments, **options):
    return judge(simulated(*arguments, **options))


def test_without_the_rows_parts_the_interval_is_nadeau_and_bengio_s_with_bonferroni_s_correction():
    differences = np.random.default_rng(0).normal(size=10)
    scale = stats.sem(differences) * np.sqrt(1 + 10 * 20 / 60)
    low, high = stats.t.interval(1 - 0.05 / 14, 9, differences.mean(), scale)
    found = Scale("splits", True).gain(Scores(1 + differences), Scores(np.ones(10)), 14)
    assert found == pytest.approx((low, differences.mean(), high))


@pytest.mark.parametrize(("splits", "rows"), [(5, 200), (20, 200), (20, 3000)])
def test_intervals_hold_the_gain_on_new_rows_and_are_no_wider_than_they_need_be(splits, rows):
    """One model is truly 10% better, but the rows of a table favour either by chance."""
    random, held, widths, gains = np.random.default_rng(0), [], [], []
    for _ in range(300):
        common, tests = random.exponential(0.5, rows), [random.permutation(rows)[: rows // 5] for _ in range(splits)]
        ours, rival = (
            repeated(on_rows(common + random.exponential(own, rows), tests, random.normal(0, 0.01, splits)))
            for own in (0.4, 0.5)
        )
        low, gain, high = Scale("splits").gain(ours, rival)
        held, widths, gains = [*held, low < 0.1 < high], [*widths, (high - low) / 2], [*gains, gain]
    assert np.mean(held) > 0.93
    assert np.median(widths) < 1.4 * stats.t.ppf(0.975, splits - 1) * np.std(gains)


def test_on_a_fixed_test_set_the_auc_s_interval_is_delong_s():
    """Seeds that all give the same model leave only the luck of the rows, which a bootstrap measures too."""
    random = np.random.default_rng(0)
    y = (random.random(250) < 0.3).astype(float)
    outputs = [y[:, None] * skill + random.normal(size=(250, 1)) for skill in (1.5, 1.0)]
    ours, rival = (repeated([score_of(METRICS["auc"].terms(each, y))] * 200) for each in outputs)
    low, gain, _ = Scale("seeds", True).gain(ours, rival)
    draws = random.integers(250, size=(300, 250))
    leads = [roc_auc_score(y[at], outputs[0][at]) - roc_auc_score(y[at], outputs[1][at]) for at in draws]
    assert (gain - low) * rival.values[0] == pytest.approx(1.97 * np.std(leads), rel=0.1)


def test_accuracies_that_agree_on_every_row_may_still_differ_by_one():
    study = simulated([[0.96] * 10], [0.96] * 10, higher_is_better=True)
    study.info.metric = "accuracy"
    assert judge(study).ranking[0].gain.high == pytest.approx(stats.t.ppf(0.975, 9) / 500 / 0.96)


def test_a_metric_of_your_own_that_is_called_accuracy_may_be_in_percent():
    study = simulated([[90.0, 92.0, 94.0]], [80.0] * 3, higher_is_better=True)
    study.info.metric = "accuracy"
    low, gain, high = judge(study).ranking[0].gain
    assert (gain, high - gain) == pytest.approx((0.15, gain - low))


def test_no_interval_reaches_an_impossible_gain():
    ours, rival = Scores(np.array([0.01, 0.9, 0.02])), Scores(np.array([0.8, 0.1, 0.95]))
    assert Scale("splits").gain(ours, rival).high < 1
    assert Scale("splits", True, 1.0).gain(rival, ours).high == pytest.approx(1 / 0.31 - 1)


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


@pytest.mark.parametrize(("copies", "splits"), [(2, 10), (2, 5), (3, 20), (8, 20), (8, 10), (14, 5), (14, 3)])
def test_copies_are_separated_in_at_most_5_percent_of_comparisons(copies, splits):
    """Copies have the same loss on average, but differ on each row. The splits share those rows."""
    random, rows, repeats, separated = np.random.default_rng(0), 200, 200, 0
    for _ in range(repeats):
        losses = random.exponential(0.4, rows) + random.normal(0, 0.1, (copies + 1, rows))
        tests = np.array([random.permutation(rows)[: rows // 5] for _ in range(splits)])
        scores = [on_rows(each, tests, random.normal(0, 0.008, splits)) for each in losses]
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


@pytest.mark.parametrize(("fixed_test", "label", "score"), [(False, "b", 0.3), (True, "a", 0.6)])
def test_the_recommendation_is_a_line_of_the_ranking_and_a_held_out_test_set_never_chooses_it(fixed_test, label, score):
    def split(lr):
        tuned = finalist("a", 0.6, 0.1, point=(("lr", lr),)), finalist("b", 0.3, 0.5, point=(("lr", lr),))
        return SplitResult(tuned, finalist("adam", 0.4), {"constant": 1.0})

    verdict = judge(study_of((split(0.01), split(0.03), split(0.02)), fixed_test=fixed_test))
    choice = verdict.recommendation
    assert (choice.candidate.label, choice.params, choice.score) == (label, {"lr": 0.02}, pytest.approx(score))
    assert choice is as_shown(verdict)[0]
    assert [each.candidate.label for each in verdict.ranking] == ["b", "a"]


def test_splits_without_any_score_are_left_out():
    study = simulated([[0.9, np.nan, 0.8], [0.7, np.nan, 0.6]], [0.5, np.nan, 0.5], higher_is_better=True)
    splits = [replace(each, baselines={}) for each in study.splits]
    assert [each.scores for each in judge(replace(study, splits=splits)).ranking] == [(0.9, 0.8), (0.7, 0.6)]


@pytest.mark.parametrize(
    ("factors", "noise", "sentence"),
    [
        ([0.8, 0.9], 0.001, "Use 0: the choice matters here, and it scores 20.0% better than Adam at its defaults."),
        ([1.0, 1.25], 0.001, "Use 0: the choice matters here, since 1 is 25.0% behind the best."),
        ([0.99, 1.0], 0.001, "Use 0, though the choice hardly matters here: all 2 are within 1.0%."),
        ([0.99, 1.0], 0.1, "Use 0, though this study cannot tell whether the choice matters."),
        ([1.1, 1.2], 0.001, "Use 0 only if it must be one of these: it scores 10.0% worse than default Adam."),
    ],
)
def test_the_first_sentence_says_what_to_use_and_whether_it_matters(factors, noise, sentence):
    luck = np.random.default_rng(0).normal(0, noise, (2, 10))
    study = simulated(0.5 * np.array(factors)[:, None] + luck - luck.mean(axis=1, keepdims=True), [0.5] * 10)
    assert headline(study, judge(study)) == sentence
