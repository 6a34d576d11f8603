"""A table's own network: the code of its numbers, the choice of its form, and the scripts that repeat it."""

import os
import re

os.environ.setdefault("KERAS_BACKEND", "jax")

import numpy as np
import pandas as pd
import pytest

import schuss
from schuss.data.tables import Part
from schuss.engines import compiled
from schuss.engines.networks import Dense
from schuss.engines.training import Training
from schuss.rules.catalogue import find
from schuss.study import forms
from schuss.tasks.loading import workload_for

QUICK = {"optimizers": "adamw-ema", "trials": 1, "splits": 2, "seeds": 2, "jobs": 1}


@pytest.fixture
def steps():
    """The target jumps about along one number, which a plain network finds hard to follow."""
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 12, 900), rng.normal(size=900)
    return pd.DataFrame({"x": x, "z": z, "y": np.floor(x) % 2 + z / 4 + rng.normal(0, 0.2, 900)})


def test_the_code_interpolates_between_its_edges(steps):
    frame = steps.assign(heap=np.where(steps.z < 1.3, 0, steps.z), flag=steps.z > 0, two=np.sign(steps.z))
    data = schuss.prepare(frame, "y")
    names, train, test = data.preprocessor.feature_names, data.train.x, data.test.x
    assert not any(name.startswith(("flag: bin", "two: bin")) for name in names)
    for number in ("x", "heap"):
        places, at = [i for i, name in enumerate(names) if name.startswith(f"{number}: bin")], names.index(number)
        assert len(places) > 24
        lows, highs = train[:, places].min(axis=0), train[:, places].max(axis=0)
        starts = [train[train[:, place] == low, at].max() for place, low in zip(places, lows, strict=True)]
        edges = np.array([*starts, train[:, at].max()])
        expected = [np.interp(test[:, at], edges[i : i + 2], [lows[i], highs[i]]) for i in range(len(places))]
        np.testing.assert_allclose(test[:, places], np.transpose(expected), atol=1e-4)
        np.testing.assert_allclose(train[:, places].mean(axis=0), 0, atol=1e-5)


@pytest.mark.parametrize("categories", [0, 12])
def test_the_engine_codes_each_batch_as_prepare_does(steps, categories):
    """With many categories, the first layer is the sparse one."""
    labels = np.random.default_rng(1).integers(40, size=(categories, 900)).astype(str)
    frame = steps.assign(few=np.arange(900) * 7 % 11, **{f"c{at}": np.char.add("l", x) for at, x in enumerate(labels)})
    coded, given = workload_for(frame, target="y").data(0, 32), schuss.prepare(frame, "y")
    whole = type(coded)(
        *(Part(x, y.ravel()) for x, y in (given.train, given.validation, given.test)), 1, "regression", 1, 0
    )
    layers = Dense((9,)).initial_weights(given.train.x.shape[1], 1, 0)
    assert bool(compiled.compress(coded, 64)) == bool(categories)
    found, expected = (
        compiled.train(each, layers, find("adam"), {}, Training(3, 64), 0, compressed=compiled.compress(each, 64))
        for each in (coded, whole)
    )
    np.testing.assert_allclose(found.history[:, :3], expected.history[:, :3], rtol=1e-5)


def test_the_result_tells_the_networks_gain_from_the_optimizers(steps):
    result, plain = (
        schuss.compare(steps, "y", **QUICK, **more) for more in ({}, {"hidden": "64,64", "batch_size": 64})
    )
    found = result.to_dict()
    assert (plain.to_dict()["model"], plain.to_dict()["plain_network"]) == ("a 2-64-64-1 ReLU network", None)
    assert found["plain_network"]["score"] == plain.verdict.reference
    gain = found["plain_network"]["gain_of_network"][1]
    assert gain == pytest.approx(1 - result.verdict.reference / plain.verdict.reference)
    assert gain > 0.3
    assert f"under default Adam, gains {gain:+.1%}" in found["recommendation"]["why"]
    assert "bins=0" in plain.code["PyTorch"]


def test_a_few_rows_on_a_plane_keep_the_plain_network():
    x = np.random.default_rng(0).normal(size=(200, 8))
    result = schuss.compare((x, x.sum(axis=1)), **QUICK)
    assert result.study.info.model == "a 8-64-64-1 ReLU network"
    assert "bins=0" in result.code["PyTorch"]


@pytest.mark.parametrize(
    ("size", "framework"), [(32, "PyTorch"), (128, "PyTorch"), pytest.param(128, "Keras", marks=pytest.mark.slow)]
)
def test_the_script_repeats_the_form_and_its_score(steps, size, framework, monkeypatch, capsys):
    monkeypatch.setattr(forms, "chosen_form", lambda *_: size)
    result = schuss.compare(steps, "y", **QUICK | {"seeds": 3, "epochs": 40})
    exec(result.code[framework], names := {"__name__": "__main__", "table": steps})
    scores = [outcome.test_score for outcome in result.study.splits[0].tuned[0].outcomes]
    assert float(re.findall(r"error: (\S+)", capsys.readouterr().out)[0]) == pytest.approx(np.mean(scores), rel=0.12)
    assert ("Dropout(0.1)" in result.code[framework]) == (size == 128)
    np.testing.assert_array_equal(names["predict"](steps[:5]), names["predict"](steps[:5]))
