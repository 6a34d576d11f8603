"""What belongs to the caller's whole process: a study borrows it, and gives it back as it was."""

import os
import random
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np

from schuss.kernels.blas import Shared
from schuss.user_code.files import MODULE


def _note_settings(undo: ExitStack) -> None:
    undo.enter_context(warnings.catch_warnings())
    undo.callback(random.setstate, random.getstate())
    undo.callback(np.random.set_state, np.random.get_state(legacy=False))
    undo.callback(setattr, sys, "path", sys.path)
    undo.callback(sys.path.__setitem__, slice(None), list(sys.path))
    undo.callback(sys.modules.pop, MODULE, None)
    undo.callback(_set_environment, dict(os.environ))
    _note(undo, os.getcwd, os.chdir)
    for number in signal.valid_signals():
        _note(undo, partial(signal.getsignal, number), partial(signal.signal, number))
    if torch := sys.modules.get("torch"):
        undo.enter_context(torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())))
        _note(undo, torch.get_num_threads, torch.set_num_threads)
        undo.callback(set_torch_settings, torch_settings())


def _accessors() -> Iterator[tuple[str, Callable[[], Any], Callable[[Any], Any]]]:
    torch = sys.modules["torch"]
    for name in ("default_dtype", "deterministic_debug_mode", "float32_matmul_precision"):
        yield name, getattr(torch, f"get_{name}"), getattr(torch, f"set_{name}")
    yield "anomalies", torch.is_anomaly_enabled, torch.set_anomaly_enabled
    for name in ("enabled", "benchmark", "deterministic", "allow_tf32"):
        yield name, partial(getattr, torch.backends.cudnn, name), partial(setattr, torch.backends.cudnn, name)


def torch_settings() -> dict[str, Any]:
    """What a task's file may have set, and another process would not know."""
    settings = {}
    for name, get, _ in _accessors():
        with suppress(RuntimeError):  # PyTorch's older questions about TF32 fail once its newer settings are used
            settings[name] = get()
    return settings


def set_torch_settings(settings: Mapping[str, Any]) -> None:
    for name, get, put in _accessors():
        if name in settings:
            _put_back(get, put, settings[name])


def _note(undo: ExitStack, get: Callable[[], Any], put: Callable[[Any], Any]) -> None:
    with suppress(Exception):
        undo.callback(_put_back, get, put, get())


def _put_back(get: Callable[[], Any], put: Callable[[Any], Any], value: Any) -> None:
    """A failure, as for a folder that is gone, must not cost the result."""
    with suppress(Exception):
        if get() != value:
            put(value)


def _set_environment(variables: dict[str, str]) -> None:
    # scikit-learn sets KMP_ variables once, at its import, so that a second OpenMP library can be loaded later.
    for name in os.environ.keys() - variables.keys():
        if not name.startswith("KMP_"):
            del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())


settings_kept = Shared(_note_settings)
"""Undoes what a user's file or model sets, and the path that was added for its imports."""
