"""CUDA graphs: a small model's step is hundreds of launches, and replaying them costs as little as one."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from schuss.engines.pytorch.devices import generator_states
from schuss.engines.pytorch.examples import arrays_of, mapped
from schuss.engines.pytorch.objective import Objective
from schuss.user_code.fingerprints import Fingerprint

_MOST_GRAPHS = 8  # batches that are padded to ever new lengths would fill the memory


class _Graph(NamedTuple):
    graph: Any
    inputs: list[torch.Tensor]
    outputs: Any


class Graphs:
    """Replays a function from its third call on the same shapes, unless it waits for the GPU.

    Whatever else a function reads must stay where it is. What it returns is overwritten by the next call.
    """

    def __init__(self, enabled: bool) -> None:
        self._enabled, self._pool = enabled, None
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph] = {}

    @property
    def used(self) -> bool:
        return bool(self._graphs)

    def call(self, function: Callable[..., Any], batch: Any, *flags: Hashable) -> Any:
        if not self._enabled or hasattr(batch, "keys") != isinstance(batch, dict):  # a copy would lose its class
            return function(batch, *flags)
        inputs = arrays_of(batch)
        if not all(map(torch.is_tensor, inputs)):
            return function(batch, *flags)
        key = (function.__name__, flags, *(tensor.shape for tensor in inputs))
        if key not in self._graphs:
            self._calls[key] += 1
            if self._calls[key] == 2:  # in the first call, libraries wait while they compile and choose kernels
                with self._watching():
                    return function(batch, *flags)
            if self._calls[key] == 1 or len(self._graphs) == _MOST_GRAPHS or not self._add(key, function, batch, flags):
                return function(batch, *flags)
        graph, own, outputs = self._graphs[key]
        if inputs:
            torch._foreach_copy_(own, inputs)
        graph.replay()
        return outputs

    @contextmanager
    def _watching(self) -> Iterator[None]:
        with warnings.catch_warnings(record=True) as caught, ExitStack() as undo:
            warnings.simplefilter("always")
            undo.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
            torch.cuda.set_sync_debug_mode("warn")
            yield
        self._enabled = not any("synchronizing CUDA operation" in str(each.message) for each in caught)

    def _add(self, key: Hashable, function: Callable[..., Any], batch: Any, flags: Any) -> bool:
        own = mapped(torch.clone, batch)
        try:
            with _capture(self._pool) as graph:
                outputs = function(own, *flags)
        except RuntimeError:  # nothing has run, so the plain call can follow
            self._enabled = False
            with _capture():  # only a capture that ends well releases the random generator
                torch.zeros(1, device="cuda")
            return False
        self._graphs[key], self._pool = _Graph(graph, arrays_of(own), outputs), graph.pool()
        return True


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
    """Whether a step leaves all of Python as it was.

    A replay runs no Python, so it would freeze a model that counts its calls or draws from `random`.
    """

    def python_after_step() -> tuple[str, list[int]]:
        objective.train()(batch)[0].backward()
        with torch.no_grad():
            objective.eval()(batch)
        objective.restore(checkpoint)
        buffers.extend(objective.buffers())  # alive, so that a new one cannot get an old one's id
        generators = generator_states()
        return Fingerprint(objective.model, objective.losses, objective.spec.step, generators).digest, list(
            map(id, objective.buffers())
        )

    checkpoint, buffers = objective.checkpoint(), list[torch.Tensor]()
    return python_after_step() == python_after_step()
