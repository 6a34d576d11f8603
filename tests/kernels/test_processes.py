"""Compiled code in fresh processes: its cache, a read-only install, and other processors."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

import schuss

COMPARE = """
import sys, tempfile, schuss
folder = tempfile.TemporaryDirectory()
result = schuss.compare("iris", optimizers="lp-adam,muon", trials=1, splits=2, seeds=1, epochs=3, out=folder.name)
assert "torch" not in sys.modules
print(schuss.__file__, result.table.score.sum())
"""


def run(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_second_process_compiles_nothing_and_neither_needs_a_c_compiler(tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}

    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1", "PATH": ""}
    first, written = run(COMPARE, **environment), files()
    second = run(COMPARE, **environment)
    assert first.count("data saved") == second.count("data loaded") > 5
    assert files() == written
    assert first.splitlines()[-1] == second.splitlines()[-1]


def test_works_where_no_cache_can_be_written(unwritable_install):
    assert run(COMPARE, **unwritable_install).startswith(unwritable_install["PYTHONPATH"])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("processor", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "+sse2")])
def test_narrower_vector_registers_give_the_same_scores(processor, features):
    narrow = run(COMPARE, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=features)
    result = schuss.compare("iris", optimizers="lp-adam,muon", trials=1, splits=2, seeds=1, epochs=3)
    assert float(narrow.split()[-1]) == pytest.approx(result.table.score.sum(), rel=1e-4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("processor", "features"), [("haswell", "+avx,+avx2,+fma,+f16c"), ("x86-64", "+sse2")])
def test_the_kernels_pass_their_tests_on_older_processors(processor, features):
    here = Path(__file__)
    arguments = ["-q", "-p", "no:cacheprovider", f"--ignore={here}", str(here.parent)]
    code = f"import pytest; pytest.main({arguments})"
    printed = run(code, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=features)
    assert re.match(r"\d+ passed", printed.splitlines()[-1]), printed
