"""Schuss as a user gets it: built, and installed outside the checkout with none of its extras."""

import json
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """It is built from the source archive, so that is checked too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def run(tmp_path_factory, wheel):
    """A function that runs a program of a new environment, in which the wheel is installed."""
    home = tmp_path_factory.mktemp("home")
    venv.create(home / "venv", with_pip=True)

    def run(program, *arguments, status=0):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        line = [home / "venv" / "bin" / program, *arguments]
        done = subprocess.run(line, cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    run("pip", "install", "--no-compile", wheel)
    (home / "task.py").write_text("import torch")
    return run


def assert_compares(run, folder):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"age": random.normal(40, 9, 300), "deck": random.choice(list("abc"), 300)})
    frame.assign(old=frame.age > 40).to_csv(folder / "table.csv", index=False)
    options = ["--target", "old", "--optimizers", "adam,lp-adam", "--trials", "2", "--splits", "3", "--json"]
    found = json.loads(run("schuss", "compare", folder / "table.csv", *options, "--out", folder / "study").stdout)
    assert found["recommendation"]["score"] < found["baselines"]["constant"] / 2
    assert "lp-adam" in (folder / "study" / "report.html").read_text(encoding="utf-8")


def test_the_wheel_holds_the_package_and_nothing_else(wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    assert held == {path.relative_to(ROOT / "src").as_posix() for path in files}


def test_the_wheel_compares_and_writes_its_report(run, tmp_path):
    assert_compares(run, tmp_path)


def test_the_public_names_load_without_any_extra(run):
    code = "from schuss import *; from schuss.ops import sqrt; print(ops.sqrt is sqrt, Task, compare)"
    assert run("python", "-c", code).stdout.startswith("True <class 'schuss.tasks.task.Task'> <function compare")


@pytest.mark.parametrize(
    ("line", "requirement"),
    [
        (["python", "-c", "import schuss; schuss.optim.Adam"], "torch"),
        (["python", "-c", "import schuss.keras"], "keras"),
        (["python", "-c", "from schuss import optax"], "optax"),
        (["schuss", "compare", "task.py:task"], "torch"),
        (["schuss", "compare", "mnist-cnn"], "torch"),
        (["schuss", "reproduce", "elderman", "N"], "torch"),
        (["schuss", "compare", "iris", "--scheduler", "tcp://127.0.0.1:0"], "distributed"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(run, line, requirement):
    assert f'pip install "{requirement}>=' in run(*line, status=2 if line[0] == "schuss" else 1).stderr.splitlines()[-1]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_last_commit_installs_from_its_git_url(run, tmp_path):
    run("pip", "uninstall", "--yes", "schuss")
    run("pip", "install", f"git+{ROOT.as_uri()}")
    assert_compares(run, tmp_path)
