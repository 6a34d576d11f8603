"""Where a model trains, and how a run is kept from all others in its process."""

import os
import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
import torch

from schuss.errors import InputError

CPU = torch.device("cpu")
_LARGE_BLOCK = 31 * 2**20
_TURN = threading.RLock()


def choose_device(name: str | None) -> torch.device:
    """By default CUDA's current GPU, else Apple's, else the CPU."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name in (None, "auto"):
        return torch.device(next(kind for kind, count in present.items() if count))
    kind, colon, index = str(name).lower().replace("gpu", "cuda").partition(":")
    if kind not in present or (colon and not index.isdecimal()):
        raise InputError(f'no device "{name}"; choose from cpu, cuda, cuda:N and mps')
    if int(index or 0) >= present[kind]:
        raise InputError(f'PyTorch finds no device "{name}" on this machine; leave out --device, or use cpu')
    return CPU if kind == "cpu" else torch.device(kind + colon + index)


def memory_of(device: torch.device) -> int:
    """All of it, in bytes. What is free changes from moment to moment, and a stack's size must not."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**34


def reseed(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    (torch.default_generator.manual_seed if device == CPU else torch.manual_seed)(seed)


@cache
def _own_stream(device: torch.device) -> torch.cuda.Stream:
    """Graphs cannot be captured on the default stream."""
    return torch.cuda.Stream(device)


@contextmanager
def isolated(seed: int, device: torch.device = CPU, dtype: torch.dtype = torch.float32) -> Iterator[None]:
    """Hold the global generators and compute on one thread, so that results follow from the seed alone."""
    with _TURN, ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_flush_denormal, bool(np.float32(1e-38) / np.float32(100) == 0))
        gpus = range(torch.cuda.device_count()) if device.type == "cuda" else ()
        undo.enter_context(torch.random.fork_rng(gpus))
        undo.enter_context(torch.enable_grad())
        if device.type == "cuda":
            torch.cuda.synchronize(device)
            undo.callback(torch.cuda.synchronize, device)
            undo.enter_context(torch.cuda.stream(_own_stream(device)))
        torch.set_default_dtype(dtype)
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        # Once glibc has freed a block this large, it keeps smaller ones. Else each step faults its pages in anew.
        np.empty(_LARGE_BLOCK, np.uint8)
        reseed(seed, device)
        yield
