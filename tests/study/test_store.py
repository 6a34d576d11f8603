"""Finished work is never lost, and never mixed with other work."""

import json
import pickle
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
import torch
from sklearn.datasets import load_diabetes

import schuss
from schuss.tasks.dense import DenseWorkload

QUICK = {"trials": 4, "splits": 3, "seeds": 2, "epochs": 10, "hidden": (8,)}
COMMAND = [
    sys.executable,
    "-m",
    "schuss",
    "compare",
    "diabetes",
    "--optimizers",
    "adam,sgd,muon",
    "--splits",
    "3",
    "--json",
]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture
def runs(monkeypatch):
    """The runs that are really carried out."""
    seen, run = [], DenseWorkload.train
    monkeypatch.setattr(DenseWorkload, "train", lambda self, group, _: seen.extend(group) or run(self, group))
    return seen


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return schuss.compare(
        "diabetes", optimizers="adam,sgd,muon", splits=3, out=tmp_path_factory.mktemp("whole")
    ).to_dict()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def start(folder, **options):
    """Start the command, and wait until it has stored some runs."""
    process = subprocess.Popen([*COMMAND, "--jobs", "1", "--out", folder], stdout=subprocess.DEVNULL, **options)
    log = folder / "study.sqlite-wal"
    while not log.exists() or log.stat().st_size < 100_000:
        assert process.poll() is None
        time.sleep(0.005)
    return process


def assert_resumes(folder, runs, undisturbed):
    with pytest.raises(schuss.InputError, match="has not finished"):
        schuss.load(folder)
    runs.clear()
    assert schuss.compare("diabetes", optimizers="adam,sgd,muon", splits=3, out=folder).to_dict() == undisturbed
    assert 0 < len(runs) < undisturbed["runs"]
    assert contents(folder).keys() == {"study.sqlite", "report.html", "ranking.csv"}


@posix
@pytest.mark.parametrize("how", [pytest.param("SIGINT", marks=pytest.mark.slow), "SIGKILL"])
def test_an_interrupted_study_resumes(tmp_path, how, runs, undisturbed):
    process = start(tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    process.send_signal(getattr(signal, how))
    assert process.wait(60) != 0
    assert_resumes(tmp_path, runs, undisturbed)


@posix
def test_a_study_resumes_after_a_full_disk(tmp_path, runs, undisturbed):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    done = subprocess.run([*COMMAND, "--out", tmp_path], preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 2
    assert "the finished runs are kept" in done.stderr
    assert_resumes(tmp_path, runs, undisturbed)


@posix
def test_a_second_process_is_refused(tmp_path, undisturbed):
    process = start(tmp_path)
    process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(schuss.InputError, match="another process is using"):
            schuss.compare("diabetes", optimizers="adam,sgd,muon", splits=3, out=tmp_path)
    finally:
        process.send_signal(signal.SIGCONT)
    assert process.wait(120) == 0
    assert schuss.load(tmp_path).to_dict() == undisturbed


def test_adding_an_optimizer_reuses_the_others_runs(tmp_path, runs):
    first = schuss.compare("wine", optimizers="adam,sgd", **QUICK)
    runs.clear()
    more = schuss.compare("wine", optimizers="adam,sgd,lion", **QUICK)
    assert (more.folder, {run.rule.name for run in runs}) == (first.folder, {"lion"})
    assert more.to_dict() == schuss.compare("wine", optimizers="adam,sgd,lion", out=tmp_path / "new", **QUICK).to_dict()


def test_an_edited_rule_is_run_anew(tmp_path):
    def result(factor, rate, folder):
        rule = schuss.rule(lambda w, g, state, lr=rate: w - factor * lr * g)
        return schuss.compare("wine", optimizers={"mine": rule}, out=tmp_path / folder, **QUICK).to_dict()

    first = result(1, 0.01, "same")
    assert first != result(2, 0.01, "same") == result(2, 0.01, "a")
    assert first != result(1, 0.02, "same") == result(1, 0.02, "b")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"row": 1.0}, "task"),
        ({"hidden": 9}, "task"),
        ({"seed": 1}, "seed"),
        ({"epochs": 11}, "epochs"),
        ({"splits": 4}, "splits"),
    ],
)
def test_another_study_s_folder_is_left_as_it_is(tmp_path, change, words):
    def compare(row=0.0, **options):
        x, y = load_diabetes(return_X_y=True)
        x[7, 2] += row
        return schuss.compare((x, y), optimizers="sgd", **QUICK | options)

    folder = compare().folder
    before = contents(folder)
    with pytest.raises(schuss.InputError, match=f"holds another study.*{words}"):
        compare(out=folder, **change)
    assert contents(folder) == before
    assert compare(**change).folder != folder


@pytest.mark.parametrize(
    ("name", "script", "message"),
    [
        ("report.html", None, "belongs to no study"),
        ("study.sqlite", None, "damaged, or is not a study"),
        ("study.sqlite", "CREATE TABLE mine (x)", "not written by Schuss"),
        (
            "study.sqlite",
            "CREATE TABLE t (x); PRAGMA application_id = 0x53636873; PRAGMA user_version = 6",
            "newer Schuss",
        ),
    ],
)
def test_foreign_files_are_not_overwritten(tmp_path, name, script, message):
    if script:
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.executescript(script.replace("0x53636873", str(0x53636873)))
    else:
        (tmp_path / name).write_text("my own notes " * 20)
    before = contents(tmp_path)
    with pytest.raises(schuss.InputError, match=message):
        schuss.compare("wine", optimizers="sgd", out=tmp_path, **QUICK)
    assert contents(tmp_path) == before


def test_opening_a_folder_runs_no_code_from_it(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    folder = schuss.compare("wine", optimizers="sgd", **QUICK).folder
    with closing(sqlite3.connect(folder / "study.sqlite")) as connection, connection:
        connection.execute("UPDATE facts SET value = ?", (pickle.dumps(Trap()),))
    with pytest.raises(schuss.InputError, match="damaged"):
        schuss.load(folder)
    assert not (tmp_path / "sprung").exists()


def test_a_folder_of_format_1_opens_whole(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures"
    result = schuss.load(shutil.copytree(fixture / "study-1", tmp_path / "study"))
    expected = json.loads((fixture / "study-1.json").read_text())
    found = result.to_dict()
    assert [(line["optimizer"], line["params"]) for line in found["ranking"]] == [tuple(each[:2]) for each in expected]
    assert [line["score"] for line in found["ranking"]] == pytest.approx([each[2] for each in expected])
    assert "Validation loss against the learning rate" in result.report().read_text()


class Flaky(torch.optim.SGD):
    limit = 0.01

    def step(self, closure=None):
        if self.param_groups[0]["lr"] > self.limit:
            raise ArithmeticError("too fast for me")
        return super().step(closure)


def test_an_exception_in_some_runs_is_shown_and_the_rest_go_on():
    result = schuss.compare("wine", optimizers=["adam", Flaky], jobs=1, **QUICK)
    [failure] = result.to_dict()["failures"]
    assert failure["label"] == "flaky"
    assert 0 < failure["runs"] < 12
    assert 'raise ArithmeticError("too fast for me")' in failure["traceback"]
    assert "ArithmeticError: too fast for me" in " ".join(repr(result).split())
    assert result.table.diverged.tolist() == [0, 0]


def test_an_exception_in_every_run_stops_the_study_at_once_and_is_not_kept(studies, monkeypatch):
    broken = schuss.ThirdParty(Flaky)
    with monkeypatch.context() as patch:
        patch.setattr(Flaky, "limit", 0)
        with pytest.raises(schuss.InputError, match=r"(?s)every run fails.*in step.*too fast for me"):
            schuss.compare("wine", optimizers=broken, jobs=1, **QUICK)
    with closing(sqlite3.connect(*studies.glob("*/study.sqlite"))) as connection:
        assert connection.execute("SELECT count(*) FROM runs").fetchone() == (4,)
    assert schuss.compare("wine", optimizers=broken, jobs=1, **QUICK).table.diverged[0] == 0
