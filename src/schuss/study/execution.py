"""Carry out runs on this machine's cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TypeVar

from threadpoolctl import threadpool_limits

Job = TypeVar("Job")
Done = TypeVar("Done")


def in_threads(
    work: Callable[[Job], Done], jobs: Iterable[Job], threads: int, cancel: Callable[[], None]
) -> Iterator[tuple[Job, Done]]:
    """Yield each job with its result as it ends. An exception or an interrupt cancels what is still running."""
    waiting = iter(jobs)
    running: dict[Future[Done], Job] = {}
    # BLAS's own threads would compete with these, and can change the order of its sums.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        try:
            while True:
                running |= {pool.submit(work, job): job for job in islice(waiting, 4 * threads - len(running))}
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        except BaseException:
            cancel()
            pool.shutdown(cancel_futures=True)
            raise
