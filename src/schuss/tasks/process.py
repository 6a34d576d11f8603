"""What belongs to the caller's whole process: a study borrows it, and gives it back as it was."""

import os
import random
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import ContextDecorator, ExitStack, suppress
from functools import cache, partial
from typing import Any

import numpy as np


class _Shared(ContextDecorator):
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


def _note_settings(undo: ExitStack) -> None:
    undo.enter_context(warnings.catch_warnings())
    undo.callback(random.setstate, random.getstate())
    undo.callback(np.random.set_state, np.random.get_state(legacy=False))
    undo.callback(setattr, sys, "path", sys.path)
    undo.callback(sys.path.__setitem__, slice(None), list(sys.path))
    undo.callback(_set_environment, dict(os.environ))
    _note(undo, os.getcwd, os.chdir)
    for number in signal.valid_signals():
        _note(undo, partial(signal.getsignal, number), partial(signal.signal, number))
    if torch := sys.modules.get("torch"):
        undo.enter_context(torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())))
        for name in ("num_threads", "default_dtype", "deterministic_debug_mode", "float32_matmul_precision"):
            _note(undo, getattr(torch, f"get_{name}"), getattr(torch, f"set_{name}"))
        _note(undo, torch.is_anomaly_enabled, torch.set_anomaly_enabled)
        for name in ("enabled", "benchmark", "deterministic", "allow_tf32"):
            _note(undo, partial(getattr, torch.backends.cudnn, name), partial(setattr, torch.backends.cudnn, name))


def _note(undo: ExitStack, get: Callable[[], Any], put: Callable[[Any], Any]) -> None:
    """Have a setting put back if it changes. A failure, as for a folder that is gone, must not cost the result."""

    def put_back(value: Any) -> None:
        with suppress(Exception):
            if get() != value:
                put(value)

    with suppress(Exception):
        undo.callback(put_back, get())


def _set_environment(variables: dict[str, str]) -> None:
    # scikit-learn sets KMP_ variables once, at its import, so that a second OpenMP library can be loaded later.
    for name in os.environ.keys() - variables.keys():
        if not name.startswith("KMP_"):
            del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())


one_blas_thread = _Shared(_hold_blas)
settings_kept = _Shared(_note_settings)
"""Undoes what a user's file or model sets, and the path that was added for its imports."""
