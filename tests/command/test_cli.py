import json
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest

import schuss
from schuss.cli import main
from schuss.rules.catalogue import CATALOGUE

QUICK = ["--trials", "4", "--splits", "3", "--seeds", "2", "--epochs", "8", "--hidden", "8,8"]


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `schuss` in a folder with a few tables, and gives its status, output and errors."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"Age": random.normal(40, 9, 90), "[red]Sex\x1b[2J": random.choice(["f", "m"], 90)})
    frame["Survived"] = (frame.Age + random.normal(0, 9, 90) > 40).astype(int)
    monkeypatch.chdir(tmp_path)
    frame.to_csv("train.csv", index=False)
    frame.assign(Survived=1).to_csv("one.csv", index=False)
    frame.head(5).to_csv("few.csv", index=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["schuss", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_prints_the_ranking_the_baselines_and_the_code(command):
    status, output, errors = command("compare", "train.csv", "--target", "Survived", *QUICK)
    assert status == 0
    for words in ("90 rows", "95% interval", "schedule-free", "boosting", "optimizer = schuss.optim."):
        assert words in output
    assert "category: [red]Sex\\x1b[2J" in output
    assert [line.split()[0] for line in errors.splitlines()] == ["Plan:", "Expected", "Folder:", "Report:", "Finished"]


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_the_output_depends_on_the_seed_and_not_on_the_jobs(command, form):
    def output(*options):
        return command(
            "compare", "train.csv", "--target", "Survived", *QUICK, *form, *options, "--out", "study" + "".join(options)
        )[1]

    assert output("--jobs", "1") == output("--jobs", "2") == output("--jobs", "7") != output("--seed", "1")


def test_json_is_what_python_gives(command):
    options = ["--optimizers", "mine=lp-adam, sgd", "--metric", "auc", "--init", "he", "--batch-size", "9", "--json"]
    found = json.loads(command("compare", "train.csv", "--target", "Survived", "--ignore", "2", *QUICK, *options)[1])
    result = schuss.compare(
        "train.csv", "Survived", optimizers=["mine=lp-adam", "sgd"], metric="auc", init="he", batch_size=9,
        ignore=[2], trials=4, splits=3, seeds=2, epochs=8, hidden=[8, 8], out="again",
    )  # fmt: skip
    assert found == result.to_dict()
    assert found.keys() >= {"problem", "rows", "metric", "runs", "steps", "columns", "reference", "baselines"}
    assert found["baselines"].keys() == {"constant", "linear", "boosting"}
    assert found["ranking"][0].keys() >= {"optimizer", "params", "score", "gain", "tied_with_best", "diverged"}
    assert found["recommendation"].keys() >= {"optimizer", "params", "score", "code", "why"}
    assert result.table.optimizer.tolist() == [line["optimizer"] for line in found["ranking"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv --target Survived", "absent.csv"),
        ("train.csv", "--target"),
        ("train.csv --target survival", 'did you mean "Survived"?'),
        ("train.csv --target Survived --ignore Agee", 'did you mean "Age"?'),
        ("one.csv --target Survived", "Survived"),
        ("few.csv --target Survived", "5 rows"),
        ("iris --optimizers adam,moun", 'no optimizer "moun"; did you mean "muon"?'),
        ("iris --optimizers a=adam,a=sgd", 'the label "a"'),
        ("iris --optimizers =adam", "LABEL=NAME"),
        ("iris --optimizers ,", "no optimizers"),
        ("iris --trials 0", "--trials takes whole numbers from 1"),
        ("iris --trials many", "--trials"),
        ("iris --splits 0", "--splits takes whole numbers from 1"),
        ("iris --seeds 0", "--seeds"),
        ("iris --epochs -3", "--epochs"),
        ("iris --batch-size 0", "--batch-size"),
        ("iris --jobs 0", "--jobs"),
        ("iris --seed -1", "--seed"),
        ("iris --hidden 64,wide", "--hidden"),
        ("iris --hidden 0", "--hidden"),
        ("iris --hidden 90000,90000", "--hidden allows at most"),
        ("iris --init xavier", "fan-in, glorot, he, small-uniform"),
        ("iris --minutes 0", "--minutes"),
        ("iris --optimizers absent.py:rule", 'no file "absent.py"'),
        ("iris --out train.csv", "cannot make the folder"),
        ("iris --metric mse", "log_loss, accuracy, auc"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(command, arguments, message):
    status, output, errors = command("compare", *arguments.split())
    assert (status, output, errors.count("Error:")) == (2, "", 1)
    assert message in errors


def test_report_shows_a_study_again_and_rebuilds_its_files(command, tmp_path):
    _, output, _ = command("compare", "train.csv", "--target", "Survived", "--out", "here", *QUICK)
    files = {path: path.read_bytes() for path in (tmp_path / "here" / name for name in ("report.html", "ranking.csv"))}
    for path in [*files, tmp_path / "train.csv"]:
        path.unlink()
    assert command("report", "here")[:2] == (0, output)
    assert {path: path.read_bytes() for path in files} == files
    status, _, errors = command("report", ".")
    assert (status, errors) == (2, "Error: . is not a study's folder: it has no study.sqlite\n")


def test_a_list_of_columns_may_have_quotes_and_line_breaks(command):
    frame = pd.read_csv("train.csv")
    frame.assign(**dict.fromkeys(["a,b", "c\nd", "e"], frame.Age**2)).to_csv("odd.csv", index=False)
    options = ["--target", "Survived", "--optimizers", "adam", "--json", *QUICK]
    columns = json.loads(command("compare", "odd.csv", "--ignore", '"a,b", 5\ne', *options)[1])["columns"]
    assert [role.startswith("ignored") for role in columns.values()] == [False, False, True, True, True]


def test_version_is_the_installed_one(command):
    assert command("--version") == (0, f"schuss {version('schuss')}\n", "")


def test_list_shows_every_optimizer(command):
    entries = json.loads(command("list", "--json")[1])
    assert [entry["name"] for entry in entries] == list(CATALOGUE)
    classes = {entry["name"]: entry["class"] for entry in entries}
    assert [classes[name] for name in ("nesterov", "lada-namsgrad", "adamw-ema")] == ["SGD", "LadaNAMSGrad", "AdamWEMA"]
    assert {line.split()[0] for line in command("list")[1].splitlines()} >= set(CATALOGUE)


@pytest.mark.parametrize(
    ("arguments", "status", "unwanted"),
    [
        ("--help", 0, "numpy numba pandas torch"),
        ("list", 0, "numba pandas scipy torch"),
        ("compare", 2, "numba pandas scipy torch"),
        ("compare iris --trials 0", 2, "numba pandas scipy torch"),
        ("compare iris --optimizers moun", 2, "numba pandas scipy torch"),
        ("report nowhere", 2, "numba pandas scipy torch"),
        ("reproduce elderman --runs 0", 2, "numba pandas scipy torch"),
        ("compare iris --optimizers adam,muon --trials 1 --splits 2 --epochs 1", 0, "distributed jax keras torch"),
    ],
)
def test_a_command_waits_for_no_library_that_it_does_not_need(arguments, status, unwanted):
    line = [sys.executable, "-X", "importtime", "-m", "schuss", *arguments.split()]
    done = subprocess.run(line, capture_output=True, text=True)
    imported = {each.rpartition("|")[2].strip() for each in done.stderr.splitlines()}
    assert (done.returncode, "typer" in imported, imported & set(unwanted.split())) == (status, True, set())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_the_time_left_and_ctrl_c_stops_the_runs():
    import os
    import pty
    import re

    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "schuss", "compare", "digits", "--trials", "100"]
    process = subprocess.Popen(
        arguments,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    shown, deadline = b"", time.monotonic() + 120
    try:
        while not re.search(rb"\d\d:\d\d\S* left", shown):
            assert time.monotonic() < deadline
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    finally:
        process.kill()
        os.close(screen)
