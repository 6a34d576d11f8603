"""Carry out a study's jobs on this machine's cores."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from queue import SimpleQueue
from typing import Any, Protocol, TypeAlias

from schuss.kernels.blas import limit_blas, one_blas_thread
from schuss.study.runners import Runner
from schuss.study.runs import Run

Job: TypeAlias = Sequence[Run] | int
"""A group of runs, or the number of a split whose baselines are wanted."""


class Executor(Protocol):
    @property
    def workers(self) -> int: ...

    def finish(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Any]]:
        """Yield each job, as it ends, with what `work` made of it."""


def work(runner: Runner, job: Job) -> Any:
    return runner.baselines(job) if isinstance(job, int) else runner.run(job)


class Threads:
    def __init__(self, runner: Runner, pool: ThreadPoolExecutor, workers: int) -> None:
        self.runner, self.pool, self.workers = runner, pool, workers

    def finish(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Any]]:
        waiting, ended = iter(jobs), SimpleQueue[tuple[Job, Future[Any]]]()

        def start(jobs: Iterable[Job]) -> None:
            for job in jobs:
                future = self.pool.submit(work, self.runner, job)
                future.add_done_callback(lambda future, job=job: ended.put((job, future)))  # type: ignore[misc]

        start(islice(waiting, 4 * self.workers))
        for _ in jobs:
            job, future = ended.get()
            start(islice(waiting, 1))
            yield job, future.result()


@contextmanager
def local_executor(runner: Runner, jobs: int) -> Iterator[Executor]:
    """An exception or an interrupt cancels what is still running, and those results are never seen."""
    workers = runner.concurrency(jobs)
    with one_blas_thread, runner.session(), ThreadPoolExecutor(workers, initializer=limit_blas) as pool:
        try:
            yield Threads(runner, pool, workers)
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            runner.cancel()
            raise
