"""Studies on a Dask scheduler and workers that are real processes on 127.0.0.1."""

import socket
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest
from distributed import Client

import schuss

DASK = [sys.executable, "-m", "dask"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
OWN_RULE = f"{Path(__file__).parents[2]}/examples/look_ahead.py:look_ahead_handbrake"
TASK = """
    import torch, schuss

    class Net(torch.nn.Sequential):
        def __init__(self):
            super().__init__(torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 2))

    x = torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
    task = schuss.Task(Net, torch.nn.functional.cross_entropy, (x, (x.sum(1) > 0).long()))
"""


@pytest.fixture
def cluster(tmp_path):
    """A client of two one-thread workers, and those workers' processes."""
    where = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", tmp_path / "scheduler.json"]
    where += ["--dashboard-address", "127.0.0.1:0"]
    processes = [subprocess.Popen([*DASK, "scheduler", "--port", "0", *where], **QUIET)]
    for _ in range(2):
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", tmp_path]
        processes.append(subprocess.Popen([*DASK, "worker", *options, *where], **QUIET))
    try:
        with Client(scheduler_file=str(tmp_path / "scheduler.json"), timeout=90) as client:
            client.wait_for_workers(2, timeout=90)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_gives_the_local_result_and_sends_the_data_once(cluster, tmp_path):
    client, _ = cluster

    def count_arrivals(dask_worker):
        import schuss.study.cluster as module

        dask_worker.arrivals, machine = [], module.Machine
        module.Machine = lambda *parts: dask_worker.arrivals.append(1) or machine(*parts)

    client.run(count_arrivals)
    (tmp_path / "mine.py").write_text(textwrap.dedent(TASK))
    options = {"optimizers": f"muon,{OWN_RULE}", "trials": 4, "splits": 3, "seeds": 2, "epochs": 5}
    for source, scheduler in (("wine", client.scheduler.address), (f"{tmp_path}/mine.py:task", client)):
        spread = schuss.compare(source, scheduler=scheduler, out=tmp_path / "spread" / source[-4:], **options)
        assert spread.to_dict() == schuss.compare(source, jobs=1, **options).to_dict()
    seen = client.run(lambda dask_worker: (len(dask_worker.arrivals), dask_worker.state.executed_count > 0))
    assert list(seen.values()) == [(2, True)] * 2
    assert not client.run_on_scheduler(
        lambda dask_scheduler: [p for p in dask_scheduler.worker_plugins if "schuss" in p]
    )


@pytest.mark.slow
def test_a_function_runs_on_the_workers_own_gpus(cluster, tmp_path):
    def pretend():
        import os
        from types import SimpleNamespace

        import torch

        import schuss.study.workers as module

        torch.cuda.device_count = lambda: 2
        torch.cuda.get_device_properties = lambda gpu: SimpleNamespace(total_memory=1, name="")
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        send = module._send  # the worker's process is shown its GPU, and trains on the CPU
        module._send = lambda request, pipe: send((*request[:2], "cpu", request[3]), pipe)

    def train(run):
        import os

        import torch

        (tmp_path / f"gpu {os.environ['CUDA_VISIBLE_DEVICES']}").touch()
        optimizer = run.optimizer([weight := torch.ones(1, requires_grad=True)])
        weight.square().sum().backward()
        optimizer.step()
        return weight.item()

    cluster[0].run(pretend)
    result = schuss.compare(train, optimizers="sgd", trials=8, scheduler=cluster[0], device="cuda")
    assert sorted(path.name for path in tmp_path.glob("gpu *")) == ["gpu 0", "gpu 1"]
    assert result.verdict.recommendation.score < result.verdict.reference


@pytest.mark.slow
def test_a_worker_may_be_killed_midway(cluster, tmp_path):
    client, workers = cluster

    def kill_one():
        while sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) < 8:
            time.sleep(0.02)
        workers[0].kill()

    (killer := threading.Thread(target=kill_one, daemon=True)).start()
    spread = schuss.compare("diabetes", optimizers="adam,sgd,muon", splits=3, scheduler=client, out=tmp_path / "spread")
    assert not killer.is_alive()
    assert len(client.nthreads()) == 1
    assert spread.to_dict() == schuss.compare("diabetes", optimizers="adam,sgd,muon", splits=3).to_dict()


@pytest.mark.slow
def test_an_absent_scheduler_is_named(studies):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(schuss.InputError, match=f"cannot reach a Dask scheduler at {address}"):
            schuss.compare("wine", scheduler=address)
    assert not studies.exists()


@pytest.mark.slow
def test_an_address_needs_no_client_of_the_caller_s(cluster, tmp_path):
    command = [sys.executable, "-m", "schuss", "compare", "iris", "--optimizers", "adam", "--trials", "1"]
    done = subprocess.run([*command, "--scheduler", cluster[0].scheduler.address], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
