"""What belongs to the caller's whole process: a study borrows it, and gives it back as it was."""

import os
import random
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np

from schuss.kernels.blas import Shared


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


settings_kept = Shared(_note_settings)
"""Undoes what a user's file or model sets, and the path that was added for its imports."""
