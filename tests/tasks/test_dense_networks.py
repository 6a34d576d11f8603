"""Tables: the two engines against each other, and optimizers from other libraries."""

import pickle
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest
import pytorch_optimizer
import schedulefree
import torch

from schuss import ThirdParty, errors
from schuss.engines.training import STATISTICS, Training
from schuss.errors import InputError
from schuss.rules.catalogue import find
from schuss.rules.spaces import Range
from schuss.study.executors import local_executor
from schuss.study.jobs import Job
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run

SHORT = Training(epochs=4, batch_size=16)


def run_of(rule, lr=None, final=True, training=SHORT):
    return Run(rule, () if lr is None else (("lr", lr),), 2, 7, final, training)


@pytest.mark.parametrize("table", ["wine", "breast-cancer", "diabetes"])
@pytest.mark.parametrize(
    ("name", "cls", "training"),
    [("adam", torch.optim.Adam, SHORT), ("schedule-free", schedulefree.AdamWScheduleFree, Training(max_steps=30))],
)
def test_a_namesake_in_pytorch_gives_the_compiled_engine_s_curves(table, name, cls, training):
    runs = [run_of(rule, 0.003, training=training) for rule in (find(name), ThirdParty(cls))]
    compiled, other = workload_for(table, hidden=(9, 8)).train(runs)
    assert (other.steps, other.error) == (compiled.steps, None)
    assert (other.validation_loss, other.test_score) == pytest.approx(
        (compiled.validation_loss, compiled.test_score), 1e-4
    )
    assert compiled.curves.statistics.shape == (len(compiled.curves.steps), len(STATISTICS))
    for field, values in vars(compiled.curves).items():
        np.testing.assert_allclose(getattr(other.curves, field), values, rtol=1e-3, atol=1e-7, err_msg=field)


def test_curves_are_in_the_target_s_units_and_observing_changes_nothing():
    workload = workload_for("diabetes")
    final, trial = workload.train([run_of(find("adam"), final=final) for final in (True, False)])
    assert (trial.validation_loss, trial.curves) == (final.validation_loss, None)
    assert final.curves.validation_loss.min() == pytest.approx(final.test_score, rel=0.5)
    assert np.isnan(final.curves.validation_accuracy).all()


def test_a_capped_run_is_validated_often_and_a_long_one_keeps_few_points():
    workload = workload_for("digits", hidden=())
    capped, long = (
        workload.train([run_of(find("sgd"), training=training)])[0]
        for training in (Training(batch_size=1, max_steps=100), Training(1000, 2000, 1000))
    )
    assert capped.curves.steps.tolist() == [13, 26, 39, 52, 65, 78, 91, 100]
    assert (len(long.curves.steps), long.curves.steps[-1]) == (256, 1000)


def test_a_network_stuck_on_the_majority_class_is_noticed():
    workloads = (workload_for("breast-cancer", hidden=(16,) * 5, init=init) for init in ("small-uniform", "he"))
    stuck, free = (workload.train([run_of(find("sgd"), 0.05)])[0] for workload in workloads)
    assert (stuck.constant_prediction, free.constant_prediction) == (True, False)


@pytest.mark.parametrize(
    "entry",
    [
        ThirdParty(pytorch_optimizer.SOAP, {"lr": Range(1e-4, 3e-2), "betas[0]": Range(0.8, 0.99, "one-minus")}),
        ThirdParty(pytorch_optimizer.Prodigy, {"lr": (0.3, 3)}, growth_rate=1.2),
        ThirdParty(torch.optim.LBFGS, max_iter=3, lr=0.1),
    ],
    ids=repr,
)
def test_other_optimizers_learn(entry):
    workload = workload_for("wine")
    [outcome] = workload.train([run_of(entry, training=Training(40, 16, 40))])
    assert outcome.error is None
    assert outcome.test_score < 0.4


def test_outcomes_are_the_same_in_threads_workers_and_copies():
    workload = workload_for("iris")
    runs = [[run_of(rule, lr)] for rule in (ThirdParty(torch.optim.RAdam), find("muon")) for lr in (0.01, 0.02, 0.03)]
    expected = list(map(pickle.loads(cloudpickle.dumps(workload)).train, runs))
    with local_executor(workload, 2) as executor:
        found = {done.job.runs: done.value for done in executor.finish([Job("train", 2, tuple(each)) for each in runs])}
    assert [found[tuple(each)] for each in runs] == expected
    assert expected[0] != [replace(expected[0][0], curves=expected[1][0].curves)]


def test_an_optimizer_that_raises_scores_the_constant():
    workload = workload_for("iris")
    [outcome] = workload.train([run_of(ThirdParty(torch.optim.Adam, eps=-1.0))])
    assert "Invalid epsilon" in outcome.error
    assert (outcome.diverged, outcome.score) == (True, workload.baselines(2)["constant"])


def test_a_third_party_is_known_by_its_code_and_arguments():
    def entry(factor, **fixed):
        class Scaled(torch.optim.SGD):
            def __init__(self, params, gain=2.0, **rest):
                super().__init__(params, **rest)
                self.gain = gain * factor

        return ThirdParty(Scaled, **fixed)

    assert len({entry(1), entry(1), pickle.loads(cloudpickle.dumps(entry(1))), entry(2), entry(1, momentum=0.5)}) == 3
    defaults = entry(1, momentum=0.5).defaults
    assert (defaults["gain"], defaults["lr"], defaults["momentum"]) == (2.0, 1e-3, 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.optim.Adam([torch.zeros(1)]),), "takes an optimizer class"),
        ((torch.optim.Adam, {"weight_decai": (0.1, 1)}), 'did you mean "weight_decay"'),
        ((torch.optim.Adam, {"betas": (0.1, 1)}), "cannot be searched"),
        ((torch.optim.Adam, {"lr": 0.1}), "must be a Range"),
        ((torch.optim.Adam, {"lr": (0, 1)}), "needs 0 < low"),
    ],
)
def test_a_wrong_third_party_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        ThirdParty(*arguments)


def test_the_digest_follows_every_option():
    options = [{}, {"hidden": (3,)}, {"init": "he"}, {"metric": "auc"}, {"seed": 1}, {"ignore": [1]}, {"device": "cpu"}]
    assert len({workload_for("iris", **each).info.digest for each in options}) == len(options) - 1
    with pytest.raises(InputError, match="trains on the CPU"):
        workload_for("iris", device="cuda")


def test_without_pytorch_the_install_command_is_named(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[torch\]"'):
        workload_for("cifar10-cnn")
