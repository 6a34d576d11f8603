"""Carry out a study's jobs on a Dask cluster."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

from schuss.errors import InputError, require
from schuss.kernels.blas import one_blas_thread
from schuss.study.budget import run_seconds
from schuss.study.execution import Executor, Job, work
from schuss.study.runners import Runner
from schuss.study.runners.workers import pack, unpack

require("distributed", "--scheduler", "dask")

import distributed  # noqa: E402

_TASK_SECONDS = 1.0  # quick runs share a task, since each task costs Dask some milliseconds


def _version() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return sha256(b"".join(sources).replace(b"\r", b"")).hexdigest()


class _Holder(distributed.WorkerPlugin):
    """Brings the task and its data to each worker once, also to those that join later."""

    def __init__(self, runner: Runner) -> None:
        self.packed, self.version = pack(runner), _version()

    def setup(self, worker: Any) -> None:
        self.runner = unpack(*self.packed) if self.version == _version() else None

    def teardown(self, worker: Any) -> None:
        if self.runner:
            self.runner.cancel()


def _work_on(holder: str, jobs: Sequence[Job]) -> list[Any]:
    worker = distributed.get_worker()
    runner = cast(_Holder, worker.plugins[holder]).runner
    if runner is None:
        raise InputError(f"the worker {worker.address} has another version of Schuss; install the same one everywhere")
    with one_blas_thread:
        return [work(runner, job) for job in jobs]


class Cluster:
    def __init__(self, runner: Runner, client: distributed.Client, holder: str) -> None:
        self.runner, self.client, self.holder = runner, client, holder

    @property
    def workers(self) -> int:
        return max(1, sum(self.client.nthreads().values()))

    def finish(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Any]]:
        tasks = {
            self.client.submit(_work_on, self.holder, _Opaque(batch), pure=False, priority=-order): batch
            for order, batch in enumerate(self._batches(jobs))
        }
        for future in distributed.as_completed(list(tasks), loop=self.client.loop):
            yield from zip(tasks.pop(future), future.result(), strict=True)
            future.release()

    def _batches(self, jobs: Sequence[Job]) -> Iterator[list[Job]]:
        """Batches get smaller towards the end, so that the workers finish together."""
        cost, workers, batch = self.runner.cost, self.workers, []
        seconds = [
            _TASK_SECONDS if isinstance(job, int) else len(job) * run_seconds(job[0].training, cost) for job in jobs
        ]
        left, filled = sum(seconds), 0.0
        for job, its in zip(jobs, seconds, strict=True):
            batch.append(job)
            left, filled = left - its, filled + its
            if filled >= min(_TASK_SECONDS, left / (4 * workers)):
                yield batch
                batch, filled = [], 0.0
        if batch:
            yield batch


class _Opaque(list):
    """Dask searches a plain list for tasks, element by element."""


@contextmanager
def cluster_executor(runner: Runner, scheduler: Any) -> Iterator[Executor]:
    """`scheduler` is an address or a `Client`, which stays open."""
    with ExitStack() as stack:
        if isinstance(scheduler, str):
            try:
                scheduler = stack.enter_context(distributed.Client(scheduler, set_as_default=False, timeout=10))
            except (OSError, ValueError) as error:
                raise InputError(f"cannot reach a Dask scheduler at {scheduler} ({error}); is it running?") from None
        if not isinstance(scheduler, distributed.Client):
            raise InputError(f"the scheduler is an address or a dask.distributed.Client, not {scheduler!r:.60}")
        name = f"schuss-{uuid.uuid4().hex}"
        stack.callback(scheduler.unregister_worker_plugin, name)
        scheduler.register_plugin(_Holder(runner), name)
        try:
            yield Cluster(runner, scheduler, name)
        except distributed.KilledWorker as error:
            raise InputError(
                f"one run ended {error.allowed_failures + 1} workers, perhaps for lack of memory; "
                "give them more, and run the same command again to resume"
            ) from None
