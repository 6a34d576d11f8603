import math

import numpy as np
import pytest

from schuss.rules.spaces import settings_at, value_at
from schuss.study.field import field_of
from schuss.study.records import Trial
from schuss.study.search import Search, ranked


def searched(name, trials, loss, seed=0):
    """The settings of all trials, when the validation loss is a function of the learning rate."""
    candidate = field_of(name)[0].described()
    search = Search(candidate, trials, seed)
    tried = [Trial(point, loss(value_at(candidate.defaults, point, "lr")), False) for point in search.opening()]
    return [settings_at(candidate.defaults, point) for point in search.opening() + search.closing(tried)]


@pytest.mark.parametrize("trials", [1, 2, 3, 4, 12, 16, 17, 48])
def test_spends_exactly_its_budget_and_starts_with_the_defaults(trials):
    settings = searched("adamw", trials, lambda lr: lr)
    assert len(settings) == trials
    assert settings[0] == {}


def test_more_trials_search_more_settings():
    names = [set(searched("lp-adam", trials, lambda lr: 0)[1]) for trials in (4, 12, 24)]
    assert names == [{"lr"}, {"lr", "p"}, {"lr", "p", "betas"}]


def test_the_opening_covers_the_range_evenly_and_anew_for_each_seed():
    rates = [[each["lr"] for each in searched("adam", 12, lambda lr: 0, seed)[1:9]] for seed in (1, 2)]
    assert rates[0] != rates[1]
    assert sorted((8 * np.log(np.array(rates[0]) / 1e-4) / np.log(300)).astype(int)) == list(range(8))


@pytest.mark.parametrize(
    ("loss", "low", "high"),
    [(lambda lr: -lr, 0.0301, 0.3), (lambda lr: lr, 1e-5, 0.99e-4), (lambda lr: abs(math.log(lr / 2e-3)), 1e-4, 0.03)],
)
def test_the_range_widens_only_at_the_edge_where_the_best_lies(loss, low, high):
    assert all(low <= each["lr"] <= high for each in searched("adam", 12, loss)[9:])


@pytest.mark.parametrize("position", range(3))
def test_a_diverged_trial_never_beats_a_finished_one(position):
    tried = [Trial((), 0.7, False), Trial((), 0.6, False)]
    tried.insert(position, Trial((), 0.1, True))
    assert [trial.validation_loss for trial in ranked(tried)] == [0.6, 0.7, 0.1]
