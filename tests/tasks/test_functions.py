"""A plain training function as a task, and what happens when the user's code misbehaves."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import schuss
from schuss import InputError
from schuss.engines.training import Training
from schuss.rules.catalogue import find
from schuss.study.executors import local_executor
from schuss.study.jobs import Job
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run

X = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))
QUICK = {"steps": 20, "trials": 4, "splits": 2, "seeds": 1}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def fit(run, model=None, after=lambda optimizer: None, **options):
    model = model or nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    optimizer = run.optimizer(model, **options)
    for step in range(1, run.steps + 1):
        optimizer.zero_grad()
        (loss := (model(X) - X[:, :1]).square().mean()).backward()
        optimizer.step()
        after(optimizer)
        run.report(step, loss)
    return loss


def run_of(rule="sgd", lr=0.1, seed=3):
    return Run(find(rule), (("lr", lr),), 0, seed, True, Training(1, 0, steps=20))


def test_it_is_seeded_tuned_ranked_and_resumed_whatever_the_jobs(tmp_path, capfd):
    calls = [0]

    def train(run):
        calls[0] += 1  # no run may see what another has changed
        print("noise")
        return {"validation": (loss := fit(run)) * calls[0], "test": loss + 1}

    first, other = (
        schuss.compare(train, optimizers="sgd,muon", jobs=n, out=tmp_path / str(n), **QUICK) for n in (1, 2)
    )
    assert first.to_dict() == other.to_dict()
    assert 1 < first.verdict.recommendation.score < first.verdict.reference
    assert first.study.info.model == "a Sequential with 49 trained weights"
    assert first.study.profiles[0].steps.tolist() == list(range(1, 21))
    assert isinstance(first.optimizer(nn.Linear(1, 1)).param_groups[0]["schedule"], schuss.Schedule)
    assert "test loss" in repr(first)
    printed = capfd.readouterr()
    assert (printed.out, "as timed for 2 CPU cores" in printed.err) == ("", True)


def test_a_run_is_the_function_with_that_seed_and_optimizer():
    [outcome] = workload_for(fit, steps=20).train([run_of()])
    torch.manual_seed(3)
    own = SimpleNamespace(steps=20, optimizer=lambda m: torch.optim.SGD(m.parameters(), 0.1), report=lambda *_: None)
    assert outcome.test_score == pytest.approx(fit(own).item(), rel=1e-5)


def decaying(run, **options):
    def slow_down(optimizer):
        optimizer.param_groups[0]["lr"] *= 0.9

    return fit(run, after=slow_down, **options)


SHARED = nn.Linear(4, 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda run: 1.0, "never called run.optimizer"),
        (lambda run: run.optimizer(nn.Linear(1, 1)) and 1.0, "never called step"),
        (lambda run: (fit(run), None)[1], "returned None"),
        (lambda run: {"loss": fit(run)}, "must return the validation loss"),
        (lambda run: fit(run, SHARED), "same weights twice"),
        (
            lambda run: fit(SimpleNamespace(steps=9, optimizer=run.optimizer, report=run.report)),
            "never reads run.steps",
        ),
        (lambda run: sys.exit(), "SystemExit"),
        (decaying, "changed it too"),
    ],
)
def test_mistakes_are_named_before_the_study_starts(function, message):
    with pytest.raises(InputError, match=message):
        workload_for(function, steps=20).pilot([run_of()])


def test_options_that_a_function_cannot_follow_are_named():
    for options, message in (({"epochs": 2}, "give --steps"), ({"batch_size": 2}, "--batch-size is for a Task")):
        with pytest.raises(InputError, match=message):
            schuss.compare(fit, **options)
    with pytest.raises(InputError, match="one argument"):
        schuss.compare(lambda: 0)
    with pytest.raises(InputError, match="give --steps"):
        workload_for(fit).pilot([Run(find("sgd"), (), 0, 0, False, Training())])


def test_a_function_may_keep_its_own_scheduler():
    assert workload_for(lambda run: decaying(run, schedule=False), steps=20).pilot([run_of()]).info.scheduled


def test_averaged_weights_are_never_scored_by_mistake():
    def careful(run):
        model, seen = nn.Linear(4, 1), []
        fit(run, model, seen.append)
        with seen[0].evaluation(model):
            return (model(X) - X[:, :1]).square().mean()

    assert "optimizer.evaluation" in workload_for(fit, steps=20).train([run_of("adamw-ema")])[0].error
    assert workload_for(careful, steps=20).train([run_of("adamw-ema")])[0].error is None


@posix
def test_an_exit_or_a_crash_fails_its_run_and_no_other():
    def fragile(run):
        def check(optimizer):
            if isinstance(optimizer, schuss.optim.Lion):
                sys.exit()
            if isinstance(optimizer, schuss.optim.Adagrad):
                os.kill(os.getpid(), signal.SIGSEGV)

        return fit(run, after=check)

    workload, runs = workload_for(fragile, steps=20), [run_of("lion"), run_of("adagrad"), run_of()]
    with local_executor(workload, 1) as executor:
        exited, crashed, sound = (done.value[0] for done in executor.finish([Job("train", 0, (run,)) for run in runs]))
    assert "SystemExit" in exited.error
    assert "in check" in crashed.error
    assert crashed.error.endswith("by the signal SIGSEGV")
    assert sound == workload.train([run_of()])[0]


HANGING = """
import os, pathlib, time
def train(run):
    pathlib.Path("pid").write_text(str(os.getpid()))
    time.sleep(600)
"""


@posix
@pytest.mark.parametrize("how", ["SIGINT", pytest.param("SIGKILL", marks=pytest.mark.slow)])
def test_a_hanging_run_ends_with_the_study(how, tmp_path):
    (tmp_path / "mine.py").write_text(HANGING)
    (tmp_path / "scratch").mkdir()
    process = subprocess.Popen(
        [sys.executable, "-m", "schuss", "compare", "mine.py:train", "--jobs", "1", "--optimizers", "sgd"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "scratch")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (tmp_path / "pid").exists() or not (pid := (tmp_path / "pid").read_text()):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(getattr(signal, how))
    assert process.wait(60) != 0
    status, deadline = Path(f"/proc/{pid}/status"), time.monotonic() + 60
    while list((tmp_path / "scratch").glob("schuss-*")) or (status.exists() and "zombie" not in status.read_text()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_task_that_cannot_be_pickled_runs_in_this_process(capfd):
    lock = threading.Lock()

    def train(run):
        with lock:
            return fit(run)

    result = schuss.compare(train, optimizers="sgd", **QUICK)
    assert (result.study.failures, result.study.info.tested) == ((), False)
    assert "runs here, on one core" in capfd.readouterr().err


@pytest.mark.slow
def test_runs_spread_over_all_gpus_and_each_sees_one(monkeypatch):
    def train(runs, device):
        return [SimpleNamespace(error=None, seen=(device, os.environ["CUDA_VISIBLE_DEVICES"]))]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda gpu: SimpleNamespace(total_memory=9 - gpu.index, name="")
    )
    workload = workload_for(fit, steps=20)
    workload.train = train
    for device, jobs, expected, memory in ((None, 8, {"4", "6", "7"}, 7), ("cuda:1", 8, {"6"}, 8)):
        with local_executor(workload, jobs, device) as executor:
            seen = {done.value[0].seen for done in executor.finish([Job("train", 0, (run_of(),))] * len(expected))}
        assert (seen, executor.device.memory) == ({("cuda", gpu) for gpu in expected}, memory)
