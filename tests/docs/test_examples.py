"""Every example of the README and the manual runs, page by page and in order, with its studies cut short.

docs/architecture.md says how a page marks its examples.
"""

import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pooch
import pytest
from markdown_it import MarkdownIt
from torch import nn

import schuss
from schuss import api, cli, papers

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TABLES = Path(os.environ.get("SCHUSS_DATA", "")).absolute() / "tables"
SHORT_STUDY = {"trials": 2, "splits": 2, "seeds": 1, "epochs": 1}
SHORT_EXPERIMENT = {"runs": 2, "epochs": 2}


class Example(NamedTuple):
    language: str
    code: str
    line: int
    runs: bool


def examples_of(page):
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "html_block" and (hidden := re.fullmatch(r"<!-- setup\n(.*)-->\s*", token.content, re.S)):
            yield Example("python", hidden[1], token.map[0] + 1, True)
        elif token.type == "fence":
            runs = not before.content.startswith("<!-- not run: ")
            yield Example(token.info or "sh", token.content, token.map[0] + 1, runs)


def write_tables():
    """The real tables, if they are at hand, and one of passengers under the names that the manual uses."""
    for table in TABLES.glob("*"):
        Path(table.name).symlink_to(table)
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"Age": random.normal(30, 9, 120).round(), "Sex": random.choice(["female", "male"], 120)})
    frame["Fare"] = random.lognormal(3, 1, 120).round(2)
    frame["Survived"] = ((frame.Sex == "female") ^ (random.random(120) < 0.2)).astype(int)
    for name in ("passengers.csv", "titanic.csv"):
        frame.to_csv(name, index=False)


class Reader:
    """Follows a page in the current folder, as someone would with one Python session and one shell."""

    def __init__(self, page, monkeypatch, stack):
        self.page, self.monkeypatch, self.stack = page, monkeypatch, stack
        self.names = {"__name__": "__main__", "model": nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = str(free.getsockname()[1])

    def follow(self, example):
        if not TABLES.is_dir() and example.runs and {*re.findall(r"[\w.-]+\.csv", example.code)} - {*os.listdir()}:
            pytest.skip("needs the real tables, in the folder that SCHUSS_DATA names")
        code = example.code.replace("8786", self.port)
        if example.language == "python":
            compiled = compile("\n" * example.line + code, self.page, "exec")
            if named := re.match(r"# (\w+\.py)\n", code):
                Path(named[1]).write_text(code, encoding="utf-8")
            if example.runs:
                exec(compiled, self.names)
        elif example.language == "sh" and example.runs:
            for line in code.replace("\\\n", " ").splitlines():
                if words := shlex.split(line, comments=True):
                    assert hasattr(self, words[0]), f"cannot run `{line}`; label the block, or mark it as not run"
                    getattr(self, words[0])(*words[1:])

    def schuss(self, *arguments):
        assert not cli.app(list(arguments), standalone_mode=False)

    def python(self, script, *arguments):
        assert Path(script).is_file()
        if not script.startswith("benchmarks/"):
            self.monkeypatch.setattr(sys, "argv", [script, *arguments])
            runpy.run_path(script, run_name="__main__")

    def dask(self, *arguments):
        assert any("127.0.0.1" in each for each in arguments)
        arguments = re.sub(r"--nworkers \d+", "--nworkers 1", " ".join(arguments).removesuffix(" &")).split()
        process = self.stack.enter_context(subprocess.Popen([sys.executable, "-m", "dask", *arguments]))
        self.stack.callback(process.terminate)

    def make(self, target):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()

    def pip(self, *arguments):
        """tests/install installs for real."""
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        for named in re.findall(r"\[(.+?)\]", " ".join(arguments)):
            assert set(named.split(",")) <= extras.keys()


@pytest.fixture
def shortened(monkeypatch):
    def shorten(name, options, *homes):
        function = getattr(homes[0], name)

        def short(*arguments, **given):
            length = {"epochs": None, "steps": 5} if "steps" in given else {}
            return function(*arguments, **given | options | length | ({"budget": None} if "budget" in given else {}))

        for home in homes:
            monkeypatch.setattr(home, name, short)

    shorten("compare", SHORT_STUDY, schuss, api)
    shorten("reproduce_elderman", SHORT_EXPERIMENT | {"trials": 2}, papers)
    shorten("reproduce_fatima", SHORT_EXPERIMENT, papers)
    monkeypatch.setattr(pooch, "retrieve", lambda address, *_, **__: pytest.skip(f"needs {address} in SCHUSS_DATA"))


def with_marks(page):
    slow = "<!-- slow -->" in page.read_text(encoding="utf-8").splitlines()
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] * slow)


@pytest.mark.usefixtures("shortened")
@pytest.mark.parametrize(
    "page", [with_marks(page) for page in PAGES if any(each.language in ("python", "sh") for each in examples_of(page))]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_BACKEND", os.environ.get("KERAS_BACKEND", "jax"))
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    for folder in ("benchmarks", "examples"):
        Path(folder).symlink_to(ROOT / folder)
    write_tables()
    with ExitStack() as stack:
        reader = Reader(page, monkeypatch, stack)
        for example in examples_of(page):
            reader.follow(example)
