"""The recommended code builds, and trains like, what was compared."""

import os
import re

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
import numpy as np
import pandas as pd
import pytest
import torch
from optimizing import assert_equal, take_steps
from scipy import stats
from torch import nn

import schuss
from schuss.data.tables import draw_split, encode, load_table
from schuss.engines import compiled
from schuss.engines.networks import Dense
from schuss.engines.training import VALIDATION_LOSS, Training
from schuss.report.snippets import keras_line, pytorch_line
from schuss.rules.catalogue import CATALOGUE


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    options = {"trials": 24, "splits": 1, "seeds": 1, "epochs": 2, "hidden": 4}
    return schuss.compare("iris", optimizers="all", out=tmp_path_factory.mktemp("all"), **options)


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_line_and_the_result_give_the_compared_optimizer(everything, name):
    standing = next(each for each in everything.verdict.ranking if each.candidate.label == name)

    def trained(build):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
        return take_steps(list(model.parameters()), build(model), 3)

    def pasted(model):
        exec(pytorch_line(standing.candidate, standing.params), names := {"schuss": schuss, "model": model})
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
    np.testing.assert_allclose(losses, trained.history[:, VALIDATION_LOSS], rtol=1e-4)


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
        pytest.param("wine", "lp-adam", "he", "Keras", marks=pytest.mark.slow),
        pytest.param("diabetes", "muon", "fan-in", "Keras", marks=pytest.mark.slow),
        pytest.param("diabetes", "normuon", "glorot", "Keras", marks=pytest.mark.slow),
    ],
)
def test_every_kind_of_script_trains_like_the_study(source, optimizer, init, framework, capsys):
    options = {"trials": 1, "splits": 2, "epochs": 25, "hidden": (16, 8), "init": init, "jobs": 1}
    result = schuss.compare(source, optimizers=optimizer, **options)
    compared = [outcome.test_score for outcome in result.study.splits[0].tuned[0].outcomes]
    assert 0.75 * min(compared) < run(result.code[framework], capsys)[0] < 1.25 * max(compared)


@pytest.mark.parametrize("framework", ["PyTorch", "Keras"])
def test_the_script_of_a_fixed_length_takes_its_steps_with_the_schedule(framework, capsys):
    result = schuss.compare("diabetes", optimizers="sgd", trials=4, splits=2, steps=150, hidden=8, jobs=1)
    finals = [outcome for split in result.study.splits for outcome in split.tuned[0].outcomes]
    assert {outcome.steps for outcome in finals} == {150}
    assert "schedule=schuss.Schedule(steps=150" in result.code[framework]
    script = re.sub(r"return (best|model)\n", r"train.optimizer = optimizer; return \1\n", result.code[framework])
    score, names = run(script, capsys)
    optimizer = names["train"].optimizer
    assert int(optimizer.iterations if framework == "Keras" else optimizer.param_groups[0]["schedule_step"]) == 150
    assert score == pytest.approx(finals[0].test_score, rel=0.25)


@pytest.mark.parametrize("name", ["muon", "normuon"])
def test_the_keras_line_takes_the_steps_that_were_compared(name):
    standing = schuss.compare("diabetes", optimizers=name, trials=1, splits=2, epochs=2, jobs=1).verdict.ranking[0]
    data, layers = split_of("diabetes"), Dense((12, 9)).initial_weights(10, 1, 0)
    compared = compiled.train(data, layers, CATALOGUE[name], standing.params, Training(5, 10_000), 0)
    dense = [keras.layers.Dense(12, "relu"), keras.layers.Dense(9, "relu"), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((10,)), *dense])
    model.set_weights([array.T for layer in layers for array in layer])
    exec(keras_line(standing.candidate, standing.params), names := {"schuss": schuss})
    model.compile(names["optimizer"], "mse")
    validation = data.validation.x, data.validation.y
    losses = model.fit(data.train.x, data.train.y, 10_000, 5, 0, validation_data=validation).history["val_loss"]
    np.testing.assert_allclose(losses, compared.history[:, VALIDATION_LOSS], rtol=1e-4)


def run(script, capsys):
    """Return the score that the script prints, and its names."""
    exec(script, names := {"__name__": "__main__"})
    return float(capsys.readouterr().out.split(":")[-1]), names


@pytest.mark.parametrize("name", ["adamw-ema", "schedule-free"])
@pytest.mark.parametrize("framework", ["PyTorch", "Keras"])
def test_the_script_ends_with_the_averaged_weights_that_scored_best(name, framework, capsys):
    result = schuss.compare("diabetes", optimizers=name, trials=1, splits=2, seeds=1, epochs=4, hidden=8, jobs=1)
    script = result.code[framework].replace("model = train(", "model, lowest = train(")
    names = run(re.sub(r"return (best|model)\n", r"return \1, lowest\n", script), capsys)[1]
    x, y = names["data"].validation
    outputs = names["model"](torch.tensor(x)).detach().numpy() if framework == "PyTorch" else names["model"].predict(x)
    assert np.mean((outputs.ravel() - y.ravel()) ** 2) == pytest.approx(float(names["lowest"]), rel=1e-5)


@pytest.fixture
def flats(tmp_path, monkeypatch):
    """A file with a title, decimal commas, gaps, categories, dates, and a column that gives the rent away."""
    rng, rows = np.random.default_rng(0), 1500
    area, district, day = rng.lognormal(4, 0.4, rows).round(1), rng.integers(6, size=rows), rng.integers(900, size=rows)
    rent = (area * (8 + district) * (1 + day / 2000) + rng.normal(0, 150, rows)).round(2)
    frame = pd.DataFrame(
        {
            "area": np.where(rng.random(rows) < 0.1, -999, area),
            "district": np.array(["Mitte", "Süd", "Nord", "Ost", "West", None])[district],
            "listed": pd.Timestamp("2022-01-01") + pd.to_timedelta(day, "D"),
            "deposit": 3 * rent,
            "rent": rent,
        }
    )
    monkeypatch.chdir(tmp_path)
    text = frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    (tmp_path / "flats.csv").write_text("Flats to let\n" + text, "cp1252")
    return frame


@pytest.mark.parametrize("framework", ["PyTorch", "Keras"])
def test_the_script_as_printed_reaches_the_reported_score_on_the_users_file(flats, framework, capsys):
    """The script draws other weights and batches, so it is one more run on the study's first split.

    Its score must lie in the 99.9% prediction interval of the study's twenty runs there. That interval must be
    narrow enough to fail a script that reads or trains in another way.
    """
    options = {"trials": 1, "splits": 2, "seeds": 20, "epochs": 30, "seed": 7, "ignore": ["deposit"], "missing": [-999]}
    result = schuss.load(schuss.compare("flats.csv", "rent", optimizers="adamw-ema", **options).folder)
    score, names = run(result.code[framework], capsys)
    compared = [outcome.test_score for outcome in result.study.splits[0].tuned[0].outcomes]
    margin = stats.t.ppf(0.9995, 19) * np.std(compared, ddof=1) * np.sqrt(1 + 1 / 20)
    assert abs(score - np.mean(compared)) < margin < 0.15 * score

    test = flats.iloc[names["data"].rows.test]
    for rows in (test.drop(columns="rent"), test.to_dict("records")):
        assert np.mean((names["predict"](rows) - test.rent) ** 2) == pytest.approx(score, rel=1e-4)


@pytest.mark.parametrize("name", ['a"b', "a'b", "a'\"b\\", '"); raise SystemExit("', "a\u2028# b"])
def test_a_users_text_stays_text_in_the_script(name, tmp_path, capsys):
    rng, path = np.random.default_rng(0), tmp_path / f"{name}\n.csv"
    pd.DataFrame(rng.normal(size=(40, 3)), columns=["x", name, f"{name}2"]).to_csv(path, index=False)
    options = {"trials": 1, "splits": 2, "seeds": 1, "epochs": 1, "ignore": pd.Index([f"{name}2"])}
    data = run(schuss.compare(path, name, optimizers="adam", **options).code["PyTorch"], capsys)[1]["data"]
    assert {name.partition(":")[0] for name in data.preprocessor.feature_names} == {"x"}


def test_the_script_asks_for_a_table_that_was_in_memory(flats):
    result = schuss.compare(flats, "rent", optimizers="adam", trials=1, splits=2, seeds=1, epochs=1)
    exec(result.code["PyTorch"], names := {"__name__": "__main__", "table": flats})
    assert names["predict"](flats).shape == (1500,)


def test_a_path_that_is_not_text_loses_no_study(flats):
    flats.to_csv(path := os.fsdecode(b"caf\xe9.csv"), index=False)
    result = schuss.compare(path, "rent", optimizers="adam", trials=1, splits=2, seeds=1, epochs=1)
    assert 'prepare(table, target="rent")' in schuss.load(result.folder).code["PyTorch"]
