"""Executors carry out a study's jobs. They own the threads, the processes and the devices."""

import faulthandler
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from queue import LifoQueue, SimpleQueue
from typing import Protocol

from schuss.errors import InputError
from schuss.kernels.blas import limit_blas, one_blas_thread
from schuss.study.jobs import Done, Job
from schuss.study.workers import Crash, Unsendable, Worker, write_workload
from schuss.tasks.outcomes import unscored
from schuss.tasks.protocol import Device, Workload
from schuss.user_code.inputs import Watcher

_PROCESS_BYTES = 2**29


class Executor(Protocol):
    @property
    def workers(self) -> int: ...

    @property
    def device(self) -> Device: ...

    @property
    def obstacle(self) -> str:
        """Why the user's code runs in the caller's own process, one run at a time, if it does."""

    def fit(self, run_bytes: int) -> None:
        """Run no more at once than the memory holds."""

    def finish(self, jobs: Sequence[Job]) -> Iterator[Done]:
        """Yield each job as it ends."""


def devices_for(workload: Workload, name: str | None) -> tuple[list[str], Device]:
    """This machine's devices for a workload, and what the smallest of them is like."""
    if not workload.uses_pytorch:
        return ["cpu"], Device()
    import torch

    from schuss.engines.pytorch.devices import choose_devices

    found = choose_devices(name)
    if found[0].type != "cuda":
        return [found[0].type], Device(found[0].type)
    smallest = min(map(torch.cuda.get_device_properties, found), key=lambda each: each.total_memory)
    return list(map(str, found)), Device("cuda", smallest.total_memory, smallest.name)


class Machine:
    """Does one job for each thread that calls it: compiled ones in that thread, and PyTorch's in a worker."""

    def __init__(self, workload: Workload, devices: Sequence[str], closing: ExitStack) -> None:
        """Each of the devices gets a worker. The CPU may be among them several times."""
        self.workload, self.obstacle, self.workers = workload, "", list(map(Worker, devices))
        self._idle, self._lock, self._scratch = (
            LifoQueue[Worker](),
            threading.Lock(),
            closing.enter_context(ExitStack()),
        )
        self._folder: Path | None = None
        for worker in reversed(self.workers):
            self._idle.put(worker)
            closing.callback(worker.stop)

    def carry_out(self, job: Job) -> Done:
        if not job.needs_pytorch(self.workload):
            return Done(job, job.carry_out(self.workload), {})
        worker = self._idle.get()
        try:
            return self._survived(job, worker)
        except Unsendable as error:
            self.obstacle = self.obstacle or str(error)
            raise
        finally:
            self._idle.put(worker)

    def _written(self) -> Path:
        with self._lock:
            if self.obstacle:
                raise Unsendable(self.obstacle)
            if self._folder is None:
                scratch = tempfile.TemporaryDirectory(prefix="schuss-", ignore_cleanup_errors=True)
                write_workload(self.workload, folder := Path(self._scratch.enter_context(scratch)))
                self._folder = folder
            return self._folder

    def _survived(self, job: Job, worker: Worker) -> Done:
        """A crash fails the run that caused it, and no other of its stack."""
        try:
            return worker.carry_out(job, self._written())
        except Crash as crash:
            if job.kind != "train":
                raise InputError(f"the task ended its process:\n{crash}") from None
            if len(job.runs) == 1:
                return Done(job, [unscored(str(crash))], {})
        parts = [self._survived(job._replace(runs=(run,)), worker) for run in job.runs]
        return Done(job, [part.value[0] for part in parts], {k: v for part in parts for k, v in part.inputs.items()})


class LocalExecutor:
    def __init__(self, machine: Machine, pool: ThreadPoolExecutor, device: Device) -> None:
        self.machine, self.pool, self.device = machine, pool, device
        self._most = len(machine.workers)
        self._watcher: Watcher | None = None
        self.fit(machine.workload.run_bytes)

    @property
    def workers(self) -> int:
        return 1 if self.obstacle and self.machine.workload.uses_pytorch else self._most

    @property
    def obstacle(self) -> str:
        return self.machine.obstacle

    def fit(self, run_bytes: int) -> None:
        if run_bytes and self.device.kind == "cpu":
            memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**34
            self._most = max(1, min(self._most, memory // (run_bytes + _PROCESS_BYTES)))

    def finish(self, jobs: Sequence[Job]) -> Iterator[Done]:
        waiting, ended = iter(jobs), SimpleQueue[tuple[Job, Future[Done]]]()

        def start(jobs: Iterable[Job]) -> None:
            for job in jobs:
                future = self.pool.submit(self.machine.carry_out, job)
                future.add_done_callback(lambda future, job=job: ended.put((job, future)))  # type: ignore[misc]

        # Compiled runs are so short that some must wait in line. The others are limited by memory.
        start(islice(waiting, self._most * (1 if self.machine.workload.uses_pytorch else 4)))
        for _ in jobs:
            job, future = ended.get()
            start(islice(waiting, 1))
            yield self._here(job) if isinstance(future.exception(), Unsendable) else future.result()

    def _here(self, job: Job) -> Done:
        """In the caller's thread, which Ctrl-C reaches."""
        workload = self.machine.workload
        if self._watcher is None:
            self._watcher = Watcher(workload.fingerprint.paths if workload.fingerprint else ())
        with ExitStack() as undo, self._watcher.job() as inputs:
            if not faulthandler.is_enabled():
                with suppress(OSError, ValueError):  # a notebook has no standard error of the usual kind
                    faulthandler.enable()
                    undo.callback(faulthandler.disable)
            value = job.carry_out(workload, self.machine.workers[0].device)
        return Done(job, value, inputs)


@contextmanager
def local_executor(workload: Workload, jobs: int, device: str | None = None) -> Iterator[Executor]:
    """Up to `jobs` at once, and one on each GPU. An exception or an interrupt ends what is still running."""
    devices, kind = devices_for(workload, device)
    devices = devices * jobs if kind.kind == "cpu" else devices[:jobs]
    with one_blas_thread, ThreadPoolExecutor(len(devices), initializer=limit_blas) as pool, ExitStack() as closing:
        try:
            yield LocalExecutor(Machine(workload, devices, closing), pool, kind)
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            workload.cancel()
            raise
