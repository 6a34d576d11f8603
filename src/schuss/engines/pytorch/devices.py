"""Where a model trains, and how a run is kept from all others in its process."""

import random
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from schuss.errors import InputError
from schuss.user_code.fingerprints import Fingerprint
from schuss.user_code.process import set_torch_settings, torch_settings

CPU = torch.device("cpu")
_LARGE_BLOCK = 31 * 2**20
_TURN = threading.RLock()


def choose_devices(name: str | None) -> list[torch.device]:
    """By default all of CUDA's GPUs, else Apple's, else the CPU."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name in (None, "auto"):
        name = next(kind for kind, count in present.items() if count)
    kind, colon, index = str(name).lower().replace("gpu", "cuda").partition(":")
    if kind not in present or (colon and not index.isdecimal()):
        raise InputError(f'no device "{name}"; choose from cpu, cuda, cuda:N and mps')
    if int(index or 0) >= present[kind]:
        raise InputError(f'PyTorch finds no device "{name}" on this machine; leave out --device, or use cpu')
    indices = [int(index)] if colon else range(present[kind])
    return [torch.device(kind, each) for each in indices] if kind == "cuda" else [torch.device(kind)]


def reseed(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    (torch.default_generator.manual_seed if device == CPU else torch.manual_seed)(seed)


def generator_states() -> str:
    """A digest that changes when anything is drawn from the CPU's global generators."""
    return Fingerprint(torch.get_rng_state(), np.random.get_state(), random.getstate()).digest


@cache
def _own_stream(device: torch.device) -> torch.cuda.Stream:
    """Graphs cannot be captured on the default stream."""
    return torch.cuda.Stream(device)


@contextmanager
def aside(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, and afterwards let them go on from where they were."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if device != CPU:
            library = getattr(torch, device.type)
            undo.callback(library.set_rng_state, library.get_rng_state(device), device)
        reseed(seed, device)
        yield


@contextmanager
def isolated(seed: int, device: torch.device = CPU, settings: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Hold the global generators and compute on one thread, so that results follow from the seed alone.

    `settings` are those of `torch_settings`.
    """
    with _TURN, ExitStack() as undo:
        undo.callback(set_torch_settings, torch_settings())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_flush_denormal, bool(np.float32(1e-38) / np.float32(100) == 0))
        undo.enter_context(torch.enable_grad())
        if device.type == "cuda":
            torch.cuda.synchronize(device)
            undo.callback(torch.cuda.synchronize, device)
            undo.enter_context(torch.cuda.stream(_own_stream(device)))
        set_torch_settings({"default_dtype": torch.float32} if settings is None else settings)
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        # Once glibc has freed a block this large, it keeps smaller ones. Else each step faults its pages in anew.
        np.empty(_LARGE_BLOCK, np.uint8)
        undo.enter_context(aside(seed, device))
        yield
