"""Threads, forks, caches and distributed training, in fresh processes."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from optimizing import assert_equal, build, take_steps

from schuss.compiler.llvm.jobs import launch_in_new_threads
from schuss.rules.catalogue import CATALOGUE

LARGE_STEP = """
def large_step(name="adam"):
    weight = torch.zeros(2_000_000)
    weight.grad = torch.ones_like(weight)
    optimizer = schuss.optim.create(name, [weight], lr=0.5)
    optimizer.step()
    optimizer.step()  # SOAP's first only finds its bases
    assert optimizer.backends[weight] == "fused" and weight.min() == weight.max() < 0
"""


def run(code, imports="torch, schuss.optim", **environment):
    code = f"import os, {imports}\n{LARGE_STEP}\n{textwrap.dedent(code)}"
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_threads_are_torch_s_and_a_forked_child_can_step():
    output = run(
        """
        import multiprocessing, numba, numpy
        from schuss.rules.catalogue import CATALOGUE

        def threads():
            return len(os.listdir("/proc/self/task"))

        torch.set_num_threads(1)
        before = threads()
        for name in CATALOGUE:
            large_step(name)
        print(torch.get_num_threads(), threads() - before)
        torch.set_num_threads(3)
        large_step()

        def parallel_sum():
            def total(x):
                result = 0.0
                for i in numba.prange(len(x)):
                    result += x[i]
                return result
            assert numba.njit(parallel=True)(total)(numpy.ones(1000)) == 1000

        for work in (large_step, parallel_sum):
            child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
            child.start()
            child.join(120)
            print(child.exitcode)
        large_step()
        """,
        OPENBLAS_NUM_THREADS="1",
    )
    assert output.split() == ["1", "0", "0", "0"]


def test_later_processes_load_the_kernel_and_none_needs_a_compiler_or_numba_s_threads(tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1", "PATH": ""}
    code = "large_step(); import numba.np.ufunc.parallel as pool; assert not pool._is_initialized"
    first = run(code, **environment)
    files = sorted(tmp_path.rglob("*.nb?"))
    second = run(code, "schuss.optim, torch", **environment)
    assert first.count("data saved") == second.count("data loaded") == 5
    assert sorted(tmp_path.rglob("*.nb?")) == files


@pytest.mark.slow
def test_works_where_no_cache_can_be_written(unwritable_install):
    assert run("large_step(); print(schuss.__file__)", **unwritable_install).startswith(
        unwritable_install["PYTHONPATH"]
    )


@pytest.mark.parametrize("without_openmp", [False, True])
def test_two_python_threads_can_step_at_once(name, without_openmp, monkeypatch):
    def train(_):
        return take_steps(*build(name, [(60_000,), (40, 50)]), 3)

    expected = train(0)
    if without_openmp:
        monkeypatch.setattr("schuss.compiler.dispatch._LAUNCH", launch_in_new_threads)
    with ThreadPoolExecutor(2) as pool:
        assert_equal(list(pool.map(train, range(2))), [expected] * 2)


@pytest.mark.skipif(sys.platform != "linux" or not torch.distributed.is_available(), reason="needs Gloo on loopback")
@pytest.mark.slow
def test_two_processes_with_ddp_and_with_fsdp2_match_one(tmp_path):
    script, environment = Path(__file__).with_name("two_ranks.py"), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([sys.executable, script, rank, tmp_path / "meet"], env=environment, stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        assert [rank.communicate(timeout=400)[0] for rank in ranks] == [b"%d agree\n" % len(CATALOGUE)] * 2
    finally:
        for rank in ranks:
            rank.kill()
