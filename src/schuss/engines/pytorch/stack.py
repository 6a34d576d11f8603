"""Runs that start from the same weights and see the same batches, trained as one batched model."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, vmap

from schuss.compiler.dispatch import lies_flat
from schuss.engines.pytorch.graphs import Graphs
from schuss.engines.pytorch.loop import Step, statistics_of
from schuss.engines.pytorch.objective import Assessment, Checkpoint, Objective
from schuss.engines.pytorch.updates import Entry, Updates
from schuss.optim.recipes import parameter_groups

_REBUILT_AT = 0.75  # until only this share of the runs is left, those that have ended are carried along unseen


class Stack:
    """Each weight and buffer of the model gets a first axis of runs."""

    def __init__(self, objective: Objective, entries: Sequence[Entry]) -> None:
        self.objective, self.size = objective, len(entries)
        trained, spec = objective.trained(), objective.spec
        self._names = list(trained)
        self._weights = [self._repeated(parameter) for parameter in trained.values()]
        self._buffers = {name: self._repeated(buffer) for name, buffer in objective.named_buffers()}
        places = {parameter: at for at, parameter in enumerate(trained.values())}
        groups = [
            group | {"params": [places[weight] for weight in group["params"] if weight in places]}
            for group in parameter_groups(objective.model, spec.groups or [{"params": list(places)}], True)
        ]
        clipping = {} if spec.clip is None else {"clip": spec.clip}
        self._updates = Updates([(rule, {**given, **clipping}) for rule, given in entries], self._weights, groups)
        self._evaluated: Sequence[Tensor] = self._weights
        self._graphs = Graphs(objective.spec.replayed)
        self._show(np.arange(self.size))

    def step(self, batch: Any, factor: float, observed: bool, sampled: bool) -> Step:
        loss, hits, gradients = self._graphs.call(self._differentiate, batch, observed)
        before = _flat(self._weights) if sampled else None
        self._updates.step(gradients, factor)
        statistics = None if before is None else statistics_of(_flat(gradients), _flat(self._weights) - before)
        return Step(self._seen(loss), self._seen(hits), self._seen(statistics))

    @contextmanager
    def evaluation(self, batches: Iterable[Any]) -> Iterator[None]:
        """Batch norm keeps its statistics, so it is never stacked with a rule that averages weights."""
        self._evaluated = self._updates.evaluate()
        self.objective.eval()
        try:
            yield
        finally:
            self.objective.train()

    def assess(self, batch: Any) -> Assessment:
        found = self._graphs.call(self._assess, batch)
        weight = found["weight"][0].clone() if "weight" in found else None
        return Assessment(self._seen(found["loss"]), self._seen(found["hits"]), self._seen(found.get("logits")), weight)

    def checkpoint(self, at: int) -> Checkpoint:
        return {name: tensor[self._going[at]].clone() for name, tensor in self._tensors(self._evaluated).items()}

    def keep(self, places: np.ndarray) -> None:
        self._show(self._going[places])
        if self.size <= _REBUILT_AT * len(self._weights[0]):
            self._graphs = Graphs(self.objective.spec.replayed)
            self._weights = self._evaluated = list(map(self._seen, self._weights))
            self._buffers = {name: self._seen(buffer) for name, buffer in self._buffers.items()}
            self._updates.keep(self._going, self._weights)
            self._show(np.arange(self.size))

    def _repeated(self, tensor: Tensor) -> Tensor:
        return tensor.detach().expand(self.size, *tensor.shape).clone(memory_format=torch.contiguous_format)

    def _show(self, going: np.ndarray) -> None:
        self.size, self._going = len(going), going
        self._index = torch.from_numpy(going).to(self._weights[0].device)

    def _seen(self, tensor: Any) -> Any:
        """A copy of the rows of the runs that go on."""
        return None if tensor is None else tensor.index_select(0, self._index)

    def _tensors(self, weights: Sequence[Tensor]) -> dict[str, Tensor]:
        return dict(zip(self._names, weights, strict=True)) | self._buffers

    def _differentiate(self, batch: Any, observed: bool) -> tuple[Tensor, Tensor | None, list[Tensor]]:
        weights = [weight.detach().requires_grad_() for weight in self._weights]
        found = self._forward(weights, batch, observed, False)
        gradients = torch.autograd.grad(found["loss"].sum(), weights, materialize_grads=True)
        return found["loss"].detach(), found.get("hits"), list(map(_readable, gradients))

    def _assess(self, batch: Any) -> dict[str, Tensor]:
        return self._forward(self._evaluated, batch, True, True)

    def _forward(self, weights: Sequence[Tensor], batch: Any, observed: bool, assessed: bool) -> dict[str, Tensor]:
        def one(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            loss, logits, weight = functional_call(self.objective, tensors, (batch, assessed))
            hits = self.objective.hits(logits, batch, loss) if observed else None
            kept = logits if assessed and self.objective.spec.head != "custom" else None
            found = {"loss": loss, "hits": hits, "logits": kept, "weight": weight}
            return {name: value for name, value in found.items() if value is not None}  # vmap returns only tensors

        # With one seed, the runs would draw the same dropout masks alone too.
        return vmap(one, randomness="same")(self._tensors(weights))


def _readable(gradient: Tensor) -> Tensor:
    """Kernels read a gradient by its address, and autograd's zeros have none."""
    if gradient.is_contiguous() and lies_flat(gradient):
        return gradient
    return torch.empty_like(gradient, memory_format=torch.contiguous_format).copy_(gradient)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.view(len(tensor), -1) for tensor in tensors], 1)
