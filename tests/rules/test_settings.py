import pytest

import schuss
from schuss import InputError
from schuss.compiler.tracing import probe
from schuss.rules.catalogue import CATALOGUE, find
from schuss.rules.spaces import settings_at


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("adam", {"lr": -1}, "lr must be at least 0, but is -1"),
        ("adam", {"lr": float("nan")}, "lr must be a finite number"),
        ("adam", {"lr": "0.1"}, "lr must be a finite number"),
        ("adam", {"lr": None}, "lr must be a finite number"),
        ("adam", {"betas": (0.9, 1.0)}, r"betas\[1\] must be at least 0 and below 1"),
        ("adam", {"betas": 0.9}, "betas must be 2 numbers"),
        ("adam", {"bias_correction": "full"}, "one of 'exact', 'sqrt', 'constant', 'none'"),
        ("adam", {"amsgrad": "yes"}, "True or False"),
        ("adam", {"beta": 0.9}, 'no setting "beta"; did you mean "betas"'),
        ("lada-adam", {"p": 1}, "p must be above 1"),
        ("lp-adam", {"p": 0}, "p must be above 0"),
        ("lp-rmsprop", {"centered": True}, 'no setting "centered"'),
        ("muon", {"ns_steps": 2.5}, "a whole number"),
        ("sgd", {"nesterov": True}, "nesterov needs a momentum"),
    ],
)
def test_a_senseless_setting_is_named(name, settings, message):
    with pytest.raises(InputError, match=message):
        probe(find(name), find(name).configure(settings).flags)


def test_numbers_do_not_specialise_a_rule_but_flags_do():
    flags = [
        find("adam").configure(s).flags for s in ({}, {"lr": 1, "betas": [0, 0.5], "weight_decay": 3}, {"amsgrad": 1})
    ]
    assert flags[0] == flags[1] != flags[2]


@pytest.mark.parametrize("rule", CATALOGUE.values(), ids=CATALOGUE)
def test_both_ends_of_every_search_range_are_valid(rule):
    for key, span in rule.space.items():
        ends = [rule.configure(settings_at(rule.defaults, ((key, span.at(at)),))).numbers[key] for at in (0, 1)]
        assert ends == pytest.approx([span.low, span.high])


def test_a_users_setting_is_not_described_as_its_built_in_namesake():
    @schuss.rule
    def scaled(w, g, state, *, lr=0.1, alpha=2.0):
        return w - lr * alpha * g

    words = schuss.optim.optimizer_class(scaled).__doc__
    assert ("lr:" in words, "alpha:" in words, "alpha:" in schuss.optim.RMSprop.__doc__) == (True, False, True)
