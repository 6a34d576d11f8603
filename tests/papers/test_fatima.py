"""Fatima's experiment: Keras's rules, Titanic, and other tables."""

import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

from schuss import InputError
from schuss.data import titanic
from schuss.engines.compiled.descent import replay
from schuss.papers import reproduce_fatima
from schuss.papers.fatima.defaults import KERAS


@pytest.mark.parametrize("name", KERAS)
def test_the_rules_are_keras_s_at_its_defaults(name):
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    # Small gradients are where the place of eps shows.
    gradients = np.random.default_rng(0).normal(size=(12, 5)) * [1, 1e-2, 1e-4, 1e-6, 1e-8]
    w, optimizer = keras.Variable(np.zeros(5, np.float32)), keras.optimizers.get(name)
    for gradient in gradients:
        optimizer.apply([keras.ops.convert_to_tensor(gradient, "float32")], [w])
    np.testing.assert_allclose(replay(*KERAS[name], gradients).sum(axis=0), w.numpy(), rtol=3e-4)


@pytest.mark.slow
def test_titanic_gives_five_of_her_seven_results_and_glorot_frees_sgd(real_table):
    real_table("titanic_cs109.csv")
    result = reproduce_fatima(runs=6)
    rows, found = {row["optimizer"]: row for row in result.to_dict()["titanic"]}, result.measurements["titanic"]

    def agrees(first, every):
        """Rounding moves one run's last epoch by up to four points, so that alone would depend on the processor."""
        training, validation = rows[first.label]["published"]
        settled = np.median(first.curves["training_accuracy"][-25:])
        return abs(settled - training) <= 3 and min(abs(np.array(every.by_run) - validation)) <= 3

    pairs = zip(found.lines, found.asides["small-uniform"], strict=True)
    assert [pair[0].label for pair in pairs if agrees(*pair)] == ["sgd", "rmsprop", "adadelta", "adam", "nadam"]
    assert rows["sgd"]["measured"] == pytest.approx([59.46, 65], abs=0.005)
    assert rows["sgd"]["seeds"]["small-uniform"]["stuck"] == 6
    assert rows["sgd"]["seeds"]["glorot"]["training_accuracy"] > 85
    assert "not public" in repr(result)


def test_another_table_with_blanks_and_words_is_learnt_and_has_no_published_figures():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.normal(1e6, 1e5, 300), "kind": random.choice(["a", "b"], 300)})
    frame["label"] = np.where((frame["size"] > 1e6) & (frame["kind"] == "a"), "yes", "no")
    frame.loc[::29, "size"] = np.nan
    result = reproduce_fatima(frame, "label", runs=1, epochs=60)
    [rows] = result.to_dict().values()
    assert [row["published"] for row in rows] == [None] * 7
    assert {row["optimizer"]: row for row in rows}["adam"]["seeds"]["glorot"]["validation_accuracy"] > 90
    assert "NOT THE FULL PROTOCOL" in repr(result)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The file that a local server offers as the Titanic table."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(titanic, "ADDRESS", f"http://127.0.0.1:{server.server_port}/offered.csv")
    monkeypatch.setenv("SCHUSS_DATA", str(tmp_path / "data"))
    yield tmp_path / "offered.csv"
    server.shutdown()
    server.server_close()


def test_titanic_is_downloaded_once_and_only_if_it_is_the_right_table(site):
    with pytest.raises(InputError, match=r"cannot download .* save http"):
        titanic.load_titanic()
    site.write_text("<html>Moved</html>")
    with pytest.raises(InputError, match="the download is not the Titanic table"):
        titanic.load_titanic()
    assert not list((site.parent / "data" / "tables").iterdir())
    frame = pd.DataFrame({"Survived": [1] * 342 + [0] * 545, "Name": "x", **dict.fromkeys("abcdef", 0)})
    frame.to_csv(site, index=False)
    titanic.load_titanic()
    site.unlink()
    pd.testing.assert_frame_equal(titanic.load_titanic(), frame)
