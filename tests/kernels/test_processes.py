"""Compiled code in fresh processes: its cache, a read-only install, and other processors."""

import os
import platform
import shutil
import subprocess
import sys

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


WRITER = """
import ctypes
from numba import types
from schuss.kernels.compiling import compiled, machine_function
from schuss.kernels.lanes import I64, pointer
from beside import NUMBER

def write(builder, args):
    builder.store(I64(NUMBER), pointer(builder, args[0], I64))

def double(x):
    return 2 * x

cell = ctypes.c_int64()
machine_function("store", 1, write).ctypes(ctypes.addressof(cell))
print(compiled(double, types.int64(types.int64))(cell.value))
"""


@pytest.fixture
def run_writer(tmp_path):
    """A function that runs `WRITER`, and returns how many functions it compiled and what it computed."""
    (tmp_path / "writer.py").write_text(WRITER)
    (tmp_path / "beside.py").write_text("NUMBER = 1")

    def start(**environment):
        code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import writer"
        printed = run(code, NUMBA_CACHE_DIR=str(tmp_path / "cache"), NUMBA_DEBUG_CACHE="1", **environment)
        return printed.count("data saved"), int(printed.split()[-1])

    return start


def test_damaged_files_are_rebuilt(run_writer, tmp_path):
    def one_bit_flipped(content):
        at = len(content) // 4
        return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]

    assert run_writer() == (2, 2)
    for damage in (lambda _: b"", lambda content: content[:-100], one_bit_flipped):
        for path in tmp_path.rglob("*.nb?"):
            path.write_bytes(damage(path.read_bytes()))
        assert run_writer() == (2, 2)
    assert run_writer() == (0, 2)


def test_a_file_that_cannot_be_replaced_stops_nothing(run_writer, tmp_path):
    run_writer()
    for path in list(tmp_path.rglob("*.nb?")):
        path.unlink()
        path.mkdir()
    assert run_writer() == (0, 2)


def test_an_edit_beside_the_writer_is_noticed(run_writer, tmp_path):
    assert run_writer() == (2, 2)
    (tmp_path / "beside.py").write_text("NUMBER = 21")
    assert run_writer() == (2, 42)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
def test_processors_that_share_a_folder_share_no_file(run_writer, tmp_path):
    files = set()
    for processor, features in ("x86-64", "+sse2"), ("x86-64", "+sse2,+sse3"), ("nocona", "+sse2,+sse3"):
        assert run_writer(NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=features) == (2, 2)
        written = set(tmp_path.rglob("*.nb?"))
        assert written.isdisjoint(files)
        files |= written
        shutil.rmtree(tmp_path / "cache")  # as for a process that looked before the last one wrote


def test_every_rule_trains_on_a_table_without_pytorch():
    code = COMPARE.replace('"lp-adam,muon"', '"soap,kl-soap,shampoo,normuon,mars,prodigy,adafactor,lamb,radam"')
    code = code.replace("trials=1", "trials=4").replace("epochs=3", "epochs=40, hidden=16")
    assert float(run(code + "print(result.table.score.max())").split()[-1]) < 0.5  # guessing gives ln 3


def test_works_where_no_cache_can_be_written(unwritable_install):
    assert run(COMPARE, **unwritable_install).startswith(unwritable_install["PYTHONPATH"])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("processor", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "+sse2")])
@pytest.mark.slow
def test_narrower_vector_registers_give_the_same_scores(processor, features):
    narrow = run(COMPARE, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=features)
    result = schuss.compare("iris", optimizers="lp-adam,muon", trials=1, splits=2, seeds=1, epochs=3)
    assert float(narrow.split()[-1]) == pytest.approx(result.table.score.sum(), rel=1e-4)
