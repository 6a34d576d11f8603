"""The image sets: downloads from a local server, and the real data where it is at hand."""

import gzip
import io
import os
import subprocess
import sys
import tarfile
import threading
from dataclasses import replace
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from gpus import needs_gpu

from schuss import ThirdParty
from schuss.data.images.files import PUBLICATIONS, load_images
from schuss.engines.training import Training
from schuss.errors import InputError
from schuss.rules.catalogue import find
from schuss.tasks.image_catalogue import IMAGE_TASKS
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run

RANDOM = np.random.default_rng(0)
DIGITS, PHOTOS = (RANDOM.integers(256, size=(60, *shape), dtype=np.uint8) for shape in ((1, 28, 28), (3, 32, 32)))
LABELS = (np.arange(60) % 10).astype(np.uint8)


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Serves small sets in the publishers' formats from the folder `site`, and lists the requests."""
    site, requests = tmp_path / "site", []
    site.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    idx = [
        bytes(header) + array[part].tobytes()
        for part in (slice(50), slice(50, 60))
        for header, array in ((16, DIGITS), (8, LABELS))
    ]
    batches = [batch.tobytes() for batch in np.split(np.column_stack([LABELS, PHOTOS.reshape(60, -1)]), 6)]
    with tarfile.open(site / "cifar.tar.gz", "w:gz") as archive:
        for name, contents, path in (("mnist", idx, ""), ("cifar10", batches, "cifar.tar.gz")):
            files = dict(zip(PUBLICATIONS[name].checksums, contents, strict=True))
            checksums = {file: sha256(data).hexdigest() for file, data in files.items()}
            address = f"http://127.0.0.1:{server.server_port}/{path}"
            monkeypatch.setitem(PUBLICATIONS, name, replace(PUBLICATIONS[name], address=address, checksums=checksums))
            for file, data in files.items():
                if path:
                    member = tarfile.TarInfo(f"cifar-10-batches-bin/{file}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
                else:
                    (site / file).write_bytes(gzip.compress(data))
    monkeypatch.setenv("SCHUSS_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server.site, server.requests = site, requests
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(("name", "values", "requests"), [("mnist", DIGITS, 4), ("cifar10", PHOTOS, 1)])
def test_downloads_once_with_a_progress_bar(publisher, capsys, name, values, requests):
    for _ in range(2):
        images = load_images(name)
        np.testing.assert_array_equal(images.values, values)
        np.testing.assert_array_equal(images.labels, LABELS)
        assert (images.test_rows, len(publisher.requests)) == (10, requests)
    printed = capsys.readouterr()
    assert "100%" in printed.err
    assert not printed.out


def test_a_wrong_download_is_not_kept(publisher, tmp_path):
    (publisher.site / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(b"a login page"))
    with pytest.raises(InputError, match="is not the published file"):
        load_images("mnist")
    assert not list((tmp_path / "data/mnist").iterdir())


def test_a_damaged_file_is_named(publisher, tmp_path):
    load_images("mnist")
    path = tmp_path / "data/mnist/t10k-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:99])
    with pytest.raises(InputError, match=r"t10k-images-idx3-ubyte\.gz is damaged"):
        load_images("mnist")


def test_offline_it_says_which_files_to_put_where(publisher, tmp_path):
    publisher.shutdown()
    publisher.server_close()
    with pytest.raises(InputError, match=rf"put data_batch_1\.bin, .*cifar\.tar\.gz in {tmp_path}/data/cifar-10"):
        load_images("cifar10")


# Worked out from the thesis's chapters 6 to 8.
WEIGHTS = {
    "mnist-linear": 7850,
    "mnist-mlp": 79510,
    "mnist-mlp-bn": 79710,
    "mnist-cnn": 130 + 2520 + 16050 + 510,
    "cifar10-linear": 30730,
    "cifar10-mlp": 616610,
    "cifar10-mlp-bn": 617010,
    "cifar10-mlp3": 1647260,
    "cifar10-mlp3-bn": 1648660,
    "cifar10-cnn": 456 + 2416 + 4010,
    "cifar10-cnn-bn": 456 + 2416 + 4010 + 44,
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_every_model_has_the_thesis_s_size_and_runs(publisher, name):
    workload = workload_for(name)
    [outcome] = workload.train([Run(find("adamw-ema"), (), 0, 0, True, Training(2, 13))])
    assert (workload.cost.weights, workload.cost.compiled) == (WEIGHTS[name], "cnn" not in name)
    assert (workload.cost.training_rows, workload.info.fixed_test) == (40, True)
    assert (outcome.steps, outcome.diverged) == (6 if name.endswith(("bn", "cnn")) else 8, False)
    assert workload.baselines(0)["constant"].value == pytest.approx(np.log(10))


def test_both_engines_see_the_same_pixels(publisher):
    import torch

    workload = workload_for("cifar10-mlp-bn", hidden=(7,))
    runs = [
        Run(rule, (("lr", 0.001),), 0, 0, True, Training(2, 8)) for rule in (find("sgd"), ThirdParty(torch.optim.SGD))
    ]
    compiled, other = workload.train(runs)
    np.testing.assert_allclose(compiled.curves.training_loss, other.curves.training_loss, rtol=1e-4)
    assert compiled.test_score == pytest.approx(other.test_score, rel=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_dense_network_in_pytorch_follows_the_compiled_engine(publisher, monkeypatch, device):
    runs = [Run(find(name), (("lr", 0.001),), 0, 7, True, Training(5, 8)) for name in ("sgd", "nesterov")]
    expected = workload_for("cifar10-mlp3-bn", hidden=(7, 6, 5)).train(runs)
    monkeypatch.setattr("schuss.tasks.images.asks_for_gpu", lambda device: True)
    workload = workload_for("cifar10-mlp3-bn", hidden=(7, 6, 5), device=device)
    assert workload.uses_pytorch
    for found, compiled in zip(workload.train(runs, device), expected, strict=True):
        np.testing.assert_allclose(found.curves.training_loss, compiled.curves.training_loss, rtol=1e-3)
        assert found.test_score == pytest.approx(compiled.test_score, rel=1e-3)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match='did you mean "cifar10-cnn"'):
        workload_for("cifar-10-cnn")


def real(name):
    folder = PUBLICATIONS[IMAGE_TASKS[name].images].folder
    if not any(Path(os.environ.get("SCHUSS_DATA", ""), folder).glob("*")):
        pytest.skip(f"needs {folder} in the folder that SCHUSS_DATA names")
    return name


@pytest.mark.parametrize(("name", "accuracy"), [("fashion-mnist-mlp-bn", 0.8), ("cifar10-cnn", 0.35)])
def test_learns_the_real_images(name, accuracy):
    workload = workload_for(real(name), metric="accuracy")
    [outcome] = workload.train(
        [Run(find("adam"), (("lr", 0.003),), 0, 0, True, Training(batch_size=128, max_steps=200))]
    )
    assert outcome.test_score > accuracy


def test_dense_models_never_import_pytorch():
    script = f"""
import sys
from schuss.rules.catalogue import find
from schuss.tasks.loading import workload_for
from schuss.engines.training import Training
from schuss.tasks.runs import Run
for source in ("iris", {real("mnist")!r}):
    run = Run(find("adam"), (), 0, 0, True, Training(max_steps=600))
    [outcome] = workload_for(source, metric="accuracy").train([run])
    assert outcome.test_score > 0.88 and "torch" not in sys.modules, outcome
"""
    subprocess.run([sys.executable, "-c", script], check=True)
