"""One thread for BLAS. Schuss's own threads each take a run or a matrix, and BLAS's would fight them for the cores."""

import threading
from collections.abc import Callable
from contextlib import ContextDecorator, ExitStack
from functools import cache
from typing import Any


class Shared(ContextDecorator):
    """Threads may come and go in any order: the first one in calls `begin(undo)`, and the last one out undoes it."""

    def __init__(self, begin: Callable[[ExitStack], None]) -> None:
        self._begin, self._lock, self._holders = begin, threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                with ExitStack() as undo:
                    self._begin(undo)
                    self._undo = undo.pop_all()
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._undo.close()


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (only a library that is loaded can be limited)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def limit_blas() -> Any:
    """Put NumPy's and SciPy's BLAS on one thread, and return a context manager whose end lifts that limit.

    Some builds keep a limit for each thread, so every new thread that does runs calls this too.
    """
    limit = _blas().limit(limits=1)
    # threadpoolctl ignores all other threads until the one that has set a limit leaves a `with` block.
    with _blas().limit():
        return limit


def _hold_blas(undo: ExitStack) -> None:
    def lift(limit: Any) -> None:
        with limit:
            pass

    undo.callback(lift, limit_blas())


one_blas_thread = Shared(_hold_blas)
