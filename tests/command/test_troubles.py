"""When a folder fails, the result is kept and the message is true. Text from anywhere stays text."""

import csv
import os
import re
import shutil
import sqlite3
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

import schuss
from schuss.cli import main
from schuss.papers import reproduce_elderman
from schuss.study.cache import RunCache
from schuss.study.store import existing_folder

QUICK = {"trials": 1, "splits": 2, "seeds": 1, "epochs": 2}
STUDIES = {
    "comparison": lambda optimizers="sgd", **more: schuss.compare("iris", optimizers=optimizers, **QUICK, **more),
    "paper": lambda optimizers="adam", **more: reproduce_elderman(["E"], optimizers=optimizers, runs=2, **more),
}
ODD = "\x1b]0;title\x07\x9b2J\u202e\u2028"
each_study = pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)


@pytest.fixture
def midway(monkeypatch):
    """A function that has something done once, after a study's first runs."""

    def arrange(action, finish=RunCache.finish):
        def finish_and_act(*arguments):
            monkeypatch.setattr(RunCache, "finish", finish)
            outcomes = finish(*arguments)
            action()
            return outcomes

        monkeypatch.setattr(RunCache, "finish", finish_and_act)

    return arrange


@each_study
@pytest.mark.parametrize("deleted", [".", "study", "study/study.sqlite"])
def test_the_result_outlives_its_folder(study, deleted, midway, tmp_path, monkeypatch, capsys):
    expected = study(progress=False).table
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    midway(lambda: (shutil.rmtree if (home / deleted).is_dir() else os.remove)(home / deleted))
    found = study(out="study", progress=False).table
    timeless = [name for name in found if "second" not in name]
    assert found[timeless].equals(expected[timeless])
    assert re.fullmatch(r"Warning: .*study\.sqlite was deleted .* nothing is saved there\.\n", capsys.readouterr().err)
    assert not list(home.rglob("*.html"))


def test_a_study_that_takes_the_deleted_one_s_place_is_left_alone(midway, tmp_path):
    folder, files = tmp_path / "study", {"study.sqlite": "theirs", "study.sqlite-wal": "their log"}

    def take_its_place():
        shutil.rmtree(folder)
        folder.mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)

    midway(take_its_place)
    STUDIES["comparison"](out=folder)
    assert {path.name: path.read_text() for path in folder.iterdir()} == files


@each_study
def test_the_result_outlives_a_page_that_cannot_be_written(study, midway, tmp_path, capsys):
    midway((tmp_path / "report.html").mkdir)
    result = study(out=tmp_path, progress=False)
    assert re.fullmatch(r"Warning: cannot write .*report\.html .* The study is stored.*\n", capsys.readouterr().err)
    assert (schuss.load if isinstance(result, schuss.Result) else schuss.papers.load)(tmp_path).table.size


@pytest.fixture
def as_a_user():
    """A folder that anyone may reach, and a function that calls another without the rights of root."""

    def call(function, **arguments):
        before = os.geteuid()
        os.seteuid(before or 65534)
        try:
            return function(**arguments)
        finally:
            os.seteuid(before)

    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder), call


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o555, None), (0o555, 0o666), (0o777, 0o444), (0o444, 0o666)])
def test_a_lack_of_permission_is_not_blamed_on_the_disk(folder_mode, file_mode, as_a_user):
    (folder, call), study = as_a_user, STUDIES["comparison"]
    expected = study(out=folder if file_mode else None).to_dict()
    if file_mode:
        (folder / "study.sqlite").chmod(file_mode)
    folder.chmod(folder_mode)
    with pytest.raises(schuss.InputError, match=r"(?i)permission") as raised:
        call(study, out=folder)
    assert "disk" not in str(raised.value)
    if folder_mode == 0o444:
        with pytest.raises(schuss.InputError, match="Permission denied"):
            call(schuss.load, folder=folder)
    elif file_mode:
        assert call(schuss.load, folder=folder).to_dict() == expected


def test_a_store_without_its_tables_is_not_blamed_on_the_disk():
    folder = STUDIES["comparison"]().folder
    with existing_folder(folder) as store:
        store._connection.execute("DROP TABLE facts")
    with pytest.raises(schuss.InputError, match="is damaged"):
        schuss.load(folder)


def test_the_store_names_no_table_that_sqlite_3_26_lacks(monkeypatch):
    def connect(*arguments, connect=sqlite3.connect, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(statements.append)
        return connection

    statements = []
    monkeypatch.setattr(sqlite3, "connect", connect)
    schuss.load(STUDIES["comparison"]().folder)
    assert set(re.findall(r"sqlite_\w+", " ".join(statements))) == {"sqlite_master"}


@each_study
def test_a_label_is_one_cell_of_the_csv(study):
    labels = {"a\r=1+1": "a\r=1+1", "b\n=1+1": "b\n=1+1", 'c",=1\r\n': 'c",=1\r\n', "\r=1+1": "'\r=1+1"}
    [path] = study(dict.fromkeys(labels, "adam")).folder.glob("*[gE].csv")
    with path.open(newline="") as file:
        assert sorted(row["optimizer"] for row in csv.DictReader(file)) == sorted(labels.values())


@pytest.mark.skipif(sys.platform == "win32", reason="needs control characters in a folder's name")
@each_study
def test_report_prints_no_control_character_from_a_folder_or_its_name(study, tmp_path, monkeypatch, capsys):
    result = study({f"label{ODD}": "adam"}, out=tmp_path / f"folder{ODD}\r")
    if isinstance(result, schuss.Result):
        info, [candidate] = result.study.info, result.study.candidates
        info = replace(info, name=ODD, metric_words=ODD, model=ODD, notes=(ODD,))
        candidate = replace(candidate, defaults=candidate.defaults | {ODD: 1.0})
        with existing_folder(result.folder) as store:
            store.save_fact("study", replace(result.study, info=info, candidates=(candidate,)))
    monkeypatch.setattr(sys, "argv", ["schuss", "report", str(result.folder)])
    with pytest.raises(SystemExit, match="0"):
        main()
    printed = "".join(capsys.readouterr())
    assert "folder\\x1b]0;title\\x07\\x9b2J\\u202e\\u2028\\r" in printed
    assert printed.replace("\n", "").isprintable()
