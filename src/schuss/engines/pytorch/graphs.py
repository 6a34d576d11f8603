"""CUDA graphs: a small model's step is hundreds of launches, and replaying them costs as little as one."""

import gc
import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from schuss.engines.pytorch.examples import arrays_of, mapped
from schuss.engines.pytorch.objective import Objective
from schuss.tasks.fingerprints import Fingerprint

_WARM_UPS = 2  # plain calls, in which libraries compile kernels and choose algorithms
_MOST_GRAPHS = 8  # batches that are padded to ever new lengths would fill the memory


class _Graph(NamedTuple):
    graph: Any
    inputs: list[torch.Tensor]
    outputs: Any


class Graphs:
    """Replays the functions that it has often enough been asked to call on the same shapes.

    Whatever else a function reads must stay where it is. What it returns is overwritten by the next call.
    """

    def __init__(self, enabled: bool) -> None:
        self._enabled, self._pool = enabled, None
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph] = {}

    def call(self, function: Callable[..., Any], batch: Any, *flags: Hashable) -> Any:
        inputs = arrays_of(batch)
        if not self._enabled or not all(map(torch.is_tensor, inputs)):
            return function(batch, *flags)
        key = (function.__name__, flags, *(tensor.shape for tensor in inputs))
        if key not in self._graphs:
            self._calls[key] += 1
            if self._calls[key] <= _WARM_UPS or len(self._graphs) == _MOST_GRAPHS:
                return function(batch, *flags)
            own = mapped(torch.clone, batch)
            with _capture(self._pool) as graph:
                self._graphs[key] = _Graph(graph, arrays_of(own), function(own, *flags))
            self._pool = graph.pool()
        graph, own, outputs = self._graphs[key]
        if inputs:
            torch._foreach_copy_(own, inputs)
        graph.replay()
        return outputs


@contextmanager
def _capture(pool: Any = None) -> Iterator[Any]:
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # freeing another graph would spoil the capture
    try:
        with torch.cuda.graph(graph, pool, torch.cuda.current_stream(), "thread_local"):
            yield graph
    finally:
        if collecting:
            gc.enable()


def can_replay(objective: Objective, batch: Any) -> bool:
    """Whether a step leaves all of Python as it was, and never waits for the GPU.

    A replay runs no Python, so it would freeze a model that counts its calls or draws from `random`.
    """

    def step() -> None:
        objective.zero_grad()
        objective.train()(batch)[0].backward()
        with torch.no_grad():
            objective.eval()(batch)

    def python() -> str:
        generators = torch.get_rng_state(), np.random.get_state(), random.getstate()
        return Fingerprint(objective.model, objective.losses, generators).digest

    mode = torch.cuda.get_sync_debug_mode()
    try:
        step()
        checkpoint, buffers, before = objective.checkpoint(), list(objective.buffers()), python()
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
        objective.restore(checkpoint)
        if python() != before or list(map(id, buffers)) != list(map(id, objective.buffers())):
            return False
    except Exception:
        return False
    try:
        with _capture():
            step()
    except Exception:
        with _capture():  # only a capture that ends well releases the random generator
            torch.zeros(1, device="cuda")
        return False
    return True
