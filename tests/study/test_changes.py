"""Stored runs are reused exactly while the user's code and data are as they were."""

import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import schuss
from schuss.rules.catalogue import find
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run
from schuss.user_code.fingerprints import Fingerprint, is_installed
from schuss.user_code.inputs import Watcher, first_change

FILES = {
    "mine.py": """
import logging, pathlib, torch, project.settings
log = logging.getLogger(__name__)
project.settings.OFFSET = 10

def train(run):
    model = torch.nn.Linear(2, 1)
    optimizer = run.optimizer(model)
    for step in range(run.steps):
        log.debug("a step")
        model(torch.ones(2)).square().sum().backward()
        optimizer.step()
    pathlib.Path("checkpoint.txt").write_text(str(run.seed))
    pathlib.Path("checkpoint.txt").read_text()
    from project import late
    return late.score() + project.settings.OFFSET + float(open("data.txt").read())
""",
    "project/__init__.py": "",
    "project/settings.py": "import time\nSTARTED, OFFSET = time.time(), 0\n",
    "project/late.py": "def score():\n    return 100\n",
    "data.txt": "1",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "project"]:
            del sys.modules[name]

    def write(old="", new=""):
        forget()
        for name, text in FILES.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text.replace(old, new))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield write
    forget()


def test_a_study_resumes_until_a_module_or_a_file_changes(project):
    def study(*edit, **options):
        project(*edit)
        return schuss.compare("mine.py", optimizers="sgd", steps=2, trials=1, splits=2, seeds=1, jobs=1, **options)

    first, again, module = study(), study("def score", "# A remark.\ndef score"), study("100", "200")
    assert (first.verdict.reference, module.verdict.reference) == (111, 211)
    assert first.folder == again.folder != module.folder
    FILES["data.txt"], kept = "2", FILES["data.txt"]
    try:
        with pytest.raises(schuss.InputError, match=r"another study: data\.txt has changed"):
            study(out=first.folder)
    finally:
        FILES["data.txt"] = kept


@pytest.mark.slow
def test_what_no_walk_can_see_is_caught_by_the_first_step(monkeypatch):
    def train(run, name="SCALE"):
        optimizer = run.optimizer([weight := torch.ones(1, requires_grad=True)])
        (loss := weight.sum() * float(getattr(os, "env" + "iron"[:])[name])).backward()
        optimizer.step()
        return loss

    def score(scale):
        monkeypatch.setenv("SCALE", scale)
        return schuss.compare(train, optimizers="sgd", trials=1, splits=2, seeds=1, jobs=1).verdict.reference

    assert [score("2"), score("3")] == [2, 3]


def test_files_that_compiled_code_or_a_loader_s_workers_open_are_inputs(tmp_path, monkeypatch):
    class Files(torch.utils.data.Dataset):
        def __getitem__(self, i):
            return Path(f"{i}.txt").read_text()

    monkeypatch.chdir(tmp_path)
    for name in ("0.txt", "named.h5", "unused.txt"):
        Path(name).write_text("1")
    while os.stat("unused.txt").st_ctime > time.time() - 0.02:
        pass
    with Watcher(Fingerprint(lambda: "named.h5").paths).job() as inputs:
        list(torch.utils.data.DataLoader(Files(), sampler=[0], num_workers=1, multiprocessing_context="fork"))
    assert {name for name in inputs if not name.endswith(".py")} == {"0.txt", "named.h5"}
    Path("0.txt").write_text("1")
    assert first_change(inputs, {}) is None
    times = os.stat("named.h5")
    Path("named.h5").write_text("2")
    os.utime("named.h5", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert first_change(inputs, {}) == "named.h5"


def test_the_digest_sees_private_state_scripted_code_and_long_chains():
    def chain(last):
        for _ in range(5000):
            last = [last]
        return last

    def scripted(factor):
        unit = torch.jit.CompilationUnit(f"def loss(o, y):\n    return {factor} * (o - y).abs().mean()\n")
        x = torch.arange(20.0)[:, None].sin()
        workload = workload_for(schuss.Task(lambda: torch.nn.Linear(1, 1), lambda o, y: unit.loss(o, y), (x, x)))
        return workload.pilot([Run(find("sgd"), (), 0, 0, False)]).probe

    for make in (chain, np.random.default_rng, lambda n: logging.getLogger(f"log {n}"), lambda n: Path(f"{n}")):
        assert Fingerprint(make(1)).digest == Fingerprint(make(1)).digest != Fingerprint(make(2)).digest
    assert scripted(2) == pytest.approx(2 * scripted(1))


def test_a_library_s_private_hash_does_not_count_but_its_other_fields_do():
    def digest(**fields):
        layer = torch.nn.Identity()
        vars(layer).update(fields)
        return Fingerprint(layer).digest

    assert digest(_hash=2**60) == digest(_hash=-(2**61))
    assert len({digest(_size=1), digest(_size=2), digest(seed=2**60), digest(seed=2**61)}) == 4


def test_a_package_that_pip_put_on_the_path_counts_as_installed(tmp_path, monkeypatch):
    for name in ("theirs", "ours"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").touch()
    (tmp_path / "theirs-1.dist-info").mkdir()
    (tmp_path / "theirs-1.dist-info" / "RECORD").write_text("theirs/__init__.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("theirs", "ours"):
        monkeypatch.setitem(sys.modules, name, __import__(name))
    assert (is_installed("theirs"), is_installed("ours")) == (True, False)
