"""The recommended code builds, and trains like, what was compared."""

import os

os.environ.setdefault("KERAS_BACKEND", "jax")

import numpy as np
import pytest
import torch
from optimizing import assert_equal, take_steps
from torch import nn

import schuss
from schuss.engines import compiled
from schuss.engines.training import Training
from schuss.report.snippets import pytorch_line
from schuss.rules.catalogue import CATALOGUE
from schuss.study.metrics import METRICS
from schuss.tasks.networks import Dense
from schuss.tasks.tables import draw_split, encode, load_table


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    options = {"trials": 24, "splits": 2, "seeds": 1, "epochs": 2, "hidden": 4}
    return schuss.compare("iris", optimizers="all", out=tmp_path_factory.mktemp("all"), **options)


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_line_and_the_result_give_the_compared_optimizer(everything, name):
    standing = next(each for each in everything.verdict.ranking if each.contender.label == name)

    def trained(build):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
        return take_steps(list(model.parameters()), build(model), 3)

    def pasted(model):
        exec(pytorch_line(standing.contender, standing.params), names := {"schuss": schuss, "model": model})
        return names["optimizer"]

    expected = trained(lambda model: schuss.optim.create(name, model, **standing.params))
    assert_equal(trained(pasted), expected)
    assert_equal(trained(lambda model: schuss.load(everything.folder).optimizer(model, name)), expected)


@pytest.mark.parametrize("name", ["muon", "schedule-free", "adamw-ema", "lada-nadam", "nesterov"])
def test_the_class_follows_the_engine(name):
    """One full batch a step makes the order of the rows irrelevant."""
    data, layers = split_of("diabetes"), Dense((12, 9)).initial_weights(10, 1, 0)
    trained = compiled.train(data, layers, CATALOGUE[name], {"lr": 0.01}, Training(15, 10_000), 0)
    model = nn.Sequential(nn.Linear(10, 12), nn.ReLU(), nn.Linear(12, 9), nn.ReLU(), nn.Linear(9, 1))
    nn.utils.vector_to_parameters(
        torch.tensor(np.concatenate([a.ravel() for layer in layers for a in layer])), model.parameters()
    )
    optimizer, losses = schuss.optim.create(name, model, lr=0.01), []

    def loss(part):
        return nn.functional.mse_loss(model(torch.tensor(part.x))[:, 0], torch.tensor(part.y))

    for _ in range(15):
        optimizer.zero_grad()
        loss(data.train).backward()
        optimizer.step()
        with optimizer.evaluation(model):
            losses.append(loss(data.validation).item())
    np.testing.assert_allclose(losses, trained.validation_losses, rtol=1e-4)


def split_of(name):
    table = load_table(name)
    return encode(table, draw_split(table, 0, 0))


@pytest.mark.parametrize(
    ("source", "optimizer", "init", "framework"),
    [
        ("diabetes", "muon", "fan-in", "PyTorch"),
        ("breast-cancer", "schedule-free", "he", "PyTorch"),
        ("wine", torch.optim.RAdam, "glorot", "PyTorch"),
        ("diabetes", "adamw-ema", "fan-in", "Keras"),
        ("breast-cancer", "nesterov", "small-uniform", "Keras"),
        ("wine", "lp-adam", "he", "Keras"),
    ],
)
def test_the_pasted_script_reaches_the_compared_score(source, optimizer, init, framework):
    options = {"trials": 1, "splits": 2, "epochs": 25, "hidden": (16, 8), "init": init, "jobs": 1}
    result, data = schuss.compare(source, optimizers=optimizer, **options), split_of(source)
    exec(result.code[framework], names := {})
    parts = [array for part in (data.train, data.validation) for array in (part.x, part.y)]
    torch.manual_seed(0)
    if framework == "Keras":
        names["keras"].utils.set_random_seed(0)
        outputs = names["train"](*parts).predict(data.test.x, verbose=0)
    else:
        tensors = [torch.tensor(each) for each in parts]
        tensors[1::2] = [y.long() if data.problem == "multiclass" else y[:, None] for y in tensors[1::2]]
        outputs = names["train"](*tensors)(torch.tensor(data.test.x)).detach().numpy()
    score = METRICS[result.study.about.metric].score(outputs * data.target_scale, data.test.y * data.target_scale)
    compared = [outcome.test_score for outcome in result.study.splits[0].tuned[0].outcomes]
    assert 0.75 * min(compared) < score < 1.25 * max(compared)
