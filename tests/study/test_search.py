import math

import numpy as np
import pytest

from schuss.rules.catalogue import find
from schuss.study.runs import Outcome, settings_at
from schuss.study.search import Search, best_point


def searched(name, trials, loss, seed=0):
    """The settings of all trials, when the validation loss is a function of the learning rate."""
    rule, search = find(name), Search(find(name), trials, seed)
    opening = search.opening()
    tried = {point: Outcome(1, False, loss((rule.defaults | settings_at(rule, point))["lr"])) for point in opening}
    return [settings_at(rule, point) for point in opening + search.closing(tried)]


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
    outcomes = [Outcome(1, False, 0.7), Outcome(1, False, 0.6)]
    outcomes.insert(position, Outcome(1, True, 0.1))
    tried = {(("lr", i),): outcome for i, outcome in enumerate(outcomes)}
    assert tried[best_point(tried)].validation_loss == 0.6
