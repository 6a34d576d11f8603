"""The search, on made-up losses."""

import math
from dataclasses import replace

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import schuss
from schuss import InputError, Range
from schuss.rules.spaces import settings_at
from schuss.study.field import default_field, field_of
from schuss.study.priors import prior_for
from schuss.study.recipes import plain_recipes, recipes_for
from schuss.study.response import LEVEL
from schuss.study.search import Search, carry_out
from schuss.tasks.info import TaskInfo, Weights

PRIOR, STEPS = prior_for("fixed length"), 400
MODEL = TaskInfo("model", "loss", "custom", 0, (), {}, (), "", None, "loss", "loss", False, True, "")
EVERYONE = default_field(is_own=True, is_fixed=True)


def recipes_of(optimizers, info=MODEL, steps=STEPS, trials=math.inf):
    return [recipes_for(entry, info, steps, True, PRIOR, trials) for entry in field_of(optimizers)]


def start_of(optimizer, *arguments, share=1.0, **options):
    [recipes] = recipes_of([optimizer], *arguments, **options)
    return dict(recipes.point(0 * recipes.centre, share))


def searched(field, loss, budget, seed=0, **options):
    """`loss(label, settings)` is that of a full run. A short one's is half as high again."""
    search = Search(field, PRIOR, budget, seed, **options)

    def outcome(proposal):
        value = loss(field[proposal.place].candidate.label, dict(search.point(proposal)))
        return value * (1.5 if proposal.is_short else 1), not math.isfinite(value)

    carry_out({0: search}, lambda proposals: [outcome(each) for _, each in proposals])
    return search


def bowl(rate, winner=None):
    return lambda label, settings: 2 + math.log10(settings.get("lr", 1) / rate) ** 2 - 0.5 * (label == winner)


def best_of(search):
    best = search.best(int(search.standings().argmin()))
    return search.field[best.place].candidate.label, dict(search.point(best))


@pytest.mark.parametrize("trials", [1, 2, 3, 4, 12, 17])
@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_spends_exactly_its_trials_on_different_recipes(name, trials):
    tried = searched(recipes_of(name, trials=trials), bowl(0.01), trials).results
    assert len({trial.point for trial in tried}) == len(tried) == trials
    assert (tried[0].point == ()) == (trials == 1)


def test_a_larger_budget_repeats_a_smaller_one_and_never_spends_more_than_it_has():
    field = recipes_of(EVERYONE)
    *smaller, largest = (searched(field, bowl(0.004), budget, screens=True, baseline=0) for budget in (2, 5, 11, 30))
    for search in (*smaller, largest):
        assert search.budget - 1 < sum(0.25 if trial.is_short else 1 for trial in search.results) <= search.budget
        assert search.results == largest.results[: len(search.results)]


@pytest.mark.parametrize(("winner", "rate"), [("lp-adam", 0.002), ("shampoo", 0.05), ("muon", 0.005)])
def test_finds_a_winner_and_a_rate_that_the_prior_did_not_expect(winner, rate):
    search = searched(recipes_of(EVERYONE), bowl(rate, winner), 25, screens=True, baseline=0)
    label, settings = best_of(search)
    assert (label, 1 / 1.6 < settings["lr"] / rate < 1.6) == (winner, True)
    full = [EVERYONE[each.place] for each in search.tried if not each.is_short]
    assert max(full, key=full.count) == winner
    assert full.count("adamw") >= len(full) // 6 >= 2
    assert {EVERYONE[at] for at in search.hopeless()}.isdisjoint({winner, "adamw"})
    effects = search.effects(EVERYONE.index(winner))
    assert max(effects, key=effects.get) == "lr"


def test_a_baseline_that_does_not_compete_leaves_the_budget_to_the_others():
    search = searched(recipes_of("lion,adamw"), bowl(0.02, "adamw"), 24, baseline=1, rivals=1)
    assert (len(search.trials(1)), search.hopeless()) == (4, set())
    assert 0.01 < dict(search.point(search.best(0)))["lr"] < 0.04


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_units_of_the_loss_change_nothing(factor):
    plain, scaled = (
        searched(recipes_of("adamw,soap"), lambda *run, by=by: by * bowl(0.004)(*run), 12) for by in (1, factor)
    )
    assert [each.point for each in plain.results] == [each.point for each in scaled.results]


def test_losses_that_span_many_factors_of_ten_still_guide_it():
    search = searched(recipes_of("adamw"), lambda label, settings: (settings["lr"] / 1e-5) ** 3, 16)
    assert max(dict(trial.point)["lr"] for trial in search.results[10:]) < 1e-3


def test_a_loss_may_be_negative():
    _, settings = best_of(searched(recipes_of("adamw"), lambda *run: bowl(0.003)(*run) - 2.5, 16))
    assert 0.002 < settings["lr"] < 0.0045


def test_it_comes_back_from_rates_that_diverge():
    def loss(label, settings):
        return math.inf if settings["lr"] > 1e-3 else bowl(5e-4)(label, settings)

    search = searched(recipes_of("adamw,soap"), loss, 20, screens=True)
    assert 2e-4 < best_of(search)[1]["lr"] <= 1e-3


@pytest.mark.parametrize("rate", [2e-5, 1.0])
def test_it_goes_beyond_its_own_range_of_rates_but_never_beyond_the_user_s(rate):
    own = best_of(searched(recipes_of("adamw"), bowl(rate), 24))[1]["lr"]
    assert 1 / 3 < own / rate < 3
    entry = schuss.search("adamw", lr=Range(1.234e-4, 9.876e-3), betas=(0.9, Range(0.9, 0.99, "one-minus")), warmup=0.1)
    tried = [dict(trial.point) for trial in searched(recipes_of([entry]), bowl(rate), 24, screens=True).results]
    assert all(1.234e-4 <= each["lr"] <= 9.876e-3 and 0.9 <= each["betas[1]"] <= 0.99 for each in tried)
    assert {"betas[0]", "schedule.warmup"}.isdisjoint(tried[0])
    assert settings_at(entry.rule.defaults, entry.fixed) == {"betas": (0.9, 0.999), "schedule.warmup": 0.1}


def test_the_whole_recipe_is_searched():
    shared = {"lr", "weight_decay", "schedule.warmup", "schedule.decay", "clip"}
    assert set(start_of("soap")) == shared | {"betas[0]", "betas[1]"}
    assert set(start_of("muon")) == shared | {"momentum", "adamw_lr"}
    assert set(start_of("soap", replace(MODEL, clip=1.0, scheduled=True))) == {
        "lr",
        "weight_decay",
        "betas[0]",
        "betas[1]",
    }


@pytest.mark.parametrize("share", [1, 0.25])
def test_decay_keeps_its_timescale_in_a_short_run(share):
    start = start_of(schuss.search("adamw", decay_timescale=0.5), share=share)
    assert 1 / (start["lr"] * start["weight_decay"]) == pytest.approx(0.5 * share * STEPS, rel=0.005)


def test_a_wide_or_pretrained_model_starts_lower():
    wide = replace(MODEL, weights=(Weights((1024, 1024), True, "float32", 4), Weights((50, 9), False, "float32", 1)))
    usual, pretrained = start_of("adamw"), start_of("adamw", replace(MODEL, pretrained=True))
    assert start_of("adamw", wide)["lr"] < usual["lr"] / 4
    assert start_of("muon", wide)["lr"] > start_of("muon")["lr"] / 1.5
    assert pretrained["lr"] == pytest.approx(usual["lr"] / 10)
    assert pretrained["lr"] * pretrained["weight_decay"] * STEPS < 0.02


def test_a_paper_s_search_starts_at_the_defaults_and_frees_settings_as_trials_grow():
    candidate = field_of("lp-adam")[0].described()
    names = [plain_recipes(candidate, trials).keys for trials in (4, 12, 24)]
    assert list(map(set, names)) == [{"lr"}, {"lr", "p"}, {"lr", "p", "betas[0]"}]
    first, *opening = searched([plain_recipes(candidate, 5)], bowl(0.01), 5).results
    assert first.point == (("lr", candidate.defaults["lr"]),)
    assert sorted(int(4 * candidate.space["lr"].position(trial.point[0][1])) for trial in opening) == [0, 1, 2, 3]


def test_the_model_is_scikit_learn_s_gaussian_process():
    search = searched(recipes_of("adamw,muon"), bowl(0.004), 10)
    layout, response, far = search.layout, search.response, 1e9
    settings = [
        PRIOR.setting(key)
        for key in dict.fromkeys(key.replace("momentum", "betas[0]") for each in search.field for key in each.keys)
    ]
    kernel = LEVEL * RBF(far)
    for at, term in enumerate(PRIOR.terms):
        scales = [each.scales[at] for each in settings]
        kernel += term.variance * RBF([*scales, 1, 1 / far if term.is_own else far, term.place_scale, term.place_scale])
    rows, losses = layout.rows(search.tried), np.log([trial.validation_loss for trial in search.results])
    targets = np.log1p((losses - losses.min()) / response.gap) - layout.expected(rows, response.shift)
    oracle = GaussianProcessRegressor(kernel, alpha=response.noise, optimizer=None).fit(rows, targets)
    others = layout.inputs(1, np.random.default_rng(0).normal(0, 0.3, (5, len(search.field[1].keys))))
    mean, covariance = oracle.predict(others, return_cov=True)
    np.testing.assert_allclose(response.mean(others), mean + layout.expected(others, response.shift), atol=1e-6)
    np.testing.assert_allclose(response.joint(others)[1], covariance, atol=1e-6)
    np.testing.assert_allclose(response.spread(others)[1] ** 2, covariance.diagonal(), atol=1e-6)


@pytest.mark.parametrize(
    ("optimizer", "settings", "message"),
    [
        ("adamw", {"learning_rate": 1}, 'no setting "learning_rate"'),
        ("adamw", {"lr": Range(-1, 1, "linear")}, "lr"),
        ("adamw", {"lr": (1e-4, 1e-2)}, "lr"),
        ("adamw", {"betas": (0.9,)}, "2 parts"),
        ("adamw", {"betas": Range(0.5, 0.9)}, "betas"),
        ("adamw", {"warmup": Range(0.1, 100)}, "share of its steps"),
        ("adamw", {"schedule": "cosine"}, "schuss.Schedule or None"),
        ("adamw", {"decay_timescale": 0}, "above 0"),
        ("adamw", {"decay_timescale": 1, "weight_decay": 0.1}, "stands in for"),
        ("sgd", {"decay_timescale": 1}, "stands in for"),
        ("lbfgs", {"lr": 1}, "ThirdParty"),
    ],
)
def test_a_wrong_search_is_refused_at_once(optimizer, settings, message):
    with pytest.raises(InputError, match=message):
        schuss.search(optimizer, **settings)
