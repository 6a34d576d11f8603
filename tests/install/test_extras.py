"""What a user is told when a library is absent."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from schuss.errors import EXTRAS


def python(code, **environment):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)


def test_the_advice_installs_what_the_extra_would():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert {extra: project["optional-dependencies"][extra] for extra in EXTRAS} == {
        extra: [requirement] for extra, requirement in EXTRAS.items()
    }


def test_keras_without_its_backend_says_how_to_get_one():
    done = python("import sys; sys.modules['tensorflow'] = None; import schuss.keras", KERAS_BACKEND="tensorflow")
    assert done.stderr.splitlines()[-1].startswith("schuss.errors.MissingExtra: Keras cannot start")
    assert "KERAS_BACKEND=jax" in done.stderr
