"""A study leaves its caller's process as it found it."""

import os
import random
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (its BLAS is a library of its own)
import sklearn.ensemble  # noqa: F401  (loads OpenMP)
import torch
from threadpoolctl import ThreadpoolController, threadpool_info

import schuss
from schuss.papers import reproduce_elderman
from schuss.study.cache import RunCache
from schuss.tasks.dense import DenseWorkload

QUICK = {"trials": 1, "splits": 4, "seeds": 1, "epochs": 2, "jobs": 2}
SCRIPT = """
import os, random, signal, sys, warnings
import numpy as np, torch, schuss

os.chdir(os.path.dirname(__file__))
os.environ["MINE"] = "1"
del os.environ["THEIRS"]
sys.path.append("elsewhere")
warnings.simplefilter("ignore")
signal.signal(signal.SIGTERM, lambda *_: None)
random.seed(1), np.random.seed(1), torch.manual_seed(1)
torch.set_default_dtype(torch.float64)
torch.set_num_threads(5)
torch.set_float32_matmul_precision("high")
torch.use_deterministic_algorithms(True)
torch.backends.cudnn.benchmark = True

task = schuss.Task(lambda: torch.nn.Linear(3, 1), torch.nn.MSELoss(), (torch.randn(60, 3), torch.randn(60, 1)))
rule = schuss.rule(lambda w, g, state, lr=0.001: w - lr * g)
"""
CALLS = {
    "table": lambda _: schuss.compare("wine", optimizers="sgd", **QUICK),
    "task": lambda script: schuss.compare(f"{script}:task", optimizers="sgd", out="here", **QUICK | {"jobs": 1}),
    "paper": lambda script: reproduce_elderman(["B"], optimizers=f"{script}:rule", runs=2, epochs=5, trials=2),
}


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def state():
    return {
        "threads": (blas_threads(), torch.get_num_threads()),
        "environment": dict(os.environ),
        "generators": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "numbers": (torch.get_default_dtype(), torch.get_float32_matmul_precision()),
        "algorithms": (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark),
        "warnings": list(warnings.filters),
        "signals": list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))),
        "places": (list(sys.path), os.getcwd()),
    }


@pytest.fixture(autouse=True)
def three_blas_threads():
    """Set as at the library's start, with no thread in control of the limit."""

    def set_to(limits):
        blas.limit(limits=limits)
        with blas.limit():
            pass

    blas, before = ThreadpoolController().select(user_api="blas"), max(blas_threads())
    set_to(3)
    yield
    set_to(before)


@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("call", CALLS)
def test_all_is_as_it_was(call, ending, tmp_path, monkeypatch):
    def finish(*arguments, finish=RunCache.finish):
        outcomes = finish(*arguments)
        if ending:
            raise ending
        return outcomes

    script = tmp_path / "project" / "mine.py"
    script.parent.mkdir()
    script.write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("THEIRS", "1")
    monkeypatch.setattr(RunCache, "finish", finish)
    before = state()
    with pytest.raises(ending) if ending else nullcontext():
        assert (CALLS[call](script).folder / "report.html").is_file()
    assert state() == before


def test_overlapping_studies_run_on_one_blas_thread_until_the_last_ends(tmp_path, monkeypatch):
    seen, began, first_ended = set(), {"wine": threading.Event(), "iris": threading.Event()}, threading.Event()

    def run(self, group, _, run=DenseWorkload.train):
        began[self.info.name].set()
        assert (began["iris"] if self.info.name == "wine" else first_ended).wait(120)
        seen.update(blas_threads())
        return run(self, group)

    monkeypatch.setattr(DenseWorkload, "train", run)
    before = state()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(schuss.compare, "wine", optimizers="sgd", **QUICK)
        first.add_done_callback(lambda _: first_ended.set())
        assert began["wine"].wait(120)
        pool.submit(schuss.compare, "iris", optimizers="sgd", **QUICK).result()
        first.result()
    assert (seen, state()) == ({1}, before)
