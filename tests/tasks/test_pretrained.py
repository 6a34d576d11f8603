import copy

import pytest
import torch
from torch import nn

import schuss
from schuss.engines.pytorch.pretrained import is_pretrained

X = torch.randn(200, 32, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] * X[:, 1] > 0).long()


def network():
    return nn.Sequential(nn.Linear(32, 48), nn.ReLU(), nn.Linear(48, 48), nn.ReLU(), nn.Linear(48, 2))


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(X), Y).backward()
        optimizer.step()
    return model


@pytest.mark.parametrize(
    "init", [nn.init.kaiming_normal_, nn.init.xavier_uniform_, nn.init.uniform_, nn.init.orthogonal_, nn.init.zeros_]
)
def test_no_initialisation_counts_as_training(init):
    torch.manual_seed(0)
    for model in (nn.Linear(32, 32), nn.Conv2d(8, 700, 3), nn.Embedding(1000, 40), nn.Linear(3, 2)):
        init(model.weight)
        assert not is_pretrained(model)


def test_only_the_weights_that_are_trained_count(trained):
    assert is_pretrained(trained)
    assert not is_pretrained(nn.Sequential(nn.Linear(64, 32), copy.deepcopy(trained).requires_grad_(False)))


@pytest.mark.slow
def test_a_pretrained_model_gets_lower_rates(trained):
    def compared(model):
        task = schuss.Task(model, nn.CrossEntropyLoss(), (X, Y))
        result = schuss.compare(task, optimizers="adamw", trials=3, splits=4, seeds=1, epochs=1, jobs=1)
        return result, [dict(trial.point)["lr"] for split in result.study.splits for trial in split.trials[0][1:]]

    (new, usual), (tuned, lower) = compared(network), compared(lambda: copy.deepcopy(trained))
    assert lower == pytest.approx([rate / 10 for rate in usual])
    assert "pretrained" in str(tuned)
    assert "pretrained" not in str(new)
