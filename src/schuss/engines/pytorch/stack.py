"""Runs that start from the same weights and see the same batches, trained as one batched model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, vmap

from schuss.engines.pytorch.blocs import Bloc
from schuss.engines.pytorch.loop import Step, statistics_of
from schuss.engines.pytorch.objective import Checkpoint, Objective
from schuss.optim.matrices import hidden_matrices
from schuss.rules.recording import record
from schuss.rules.rule import Rule
from schuss.rules.values import FLAT, matrix_shape


class _Area(NamedTuple):
    """The part of the stack's weights that a bloc updates."""

    runs: slice
    columns: slice
    matrix_rows: int

    def of(self, tensor: Tensor) -> Tensor:
        return tensor[self.runs, self.columns].unflatten(1, (self.matrix_rows, -1))


class Stack:
    """Each run's weights are one row, with the hidden matrices first. Neighbours with one rule update together."""

    def __init__(self, objective: Objective, entries: Sequence[tuple[Rule, Mapping[str, Any]]]) -> None:
        self.objective, self.size = objective, len(entries)
        hidden = set(hidden_matrices(objective.model))
        trained = dict(sorted(objective.trained().items(), key=lambda item: item[1] not in hidden))
        self._shapes = {name: parameter.shape for name, parameter in trained.items()}
        self._weights = torch.cat([p.detach().reshape(-1) for p in trained.values()]).repeat(self.size, 1)
        self._buffers = {name: torch.stack([buffer] * self.size) for name, buffer in objective.named_buffers()}
        self._evaluated = self._weights
        self._blocs: list[tuple[_Area, Bloc]] = []
        configured = [(rule, *rule.configure(settings)) for rule, settings in entries]
        first = 0
        for (rule, flags), members in groupby(configured, key=lambda entry: entry[:2]):
            numbers = [entry[2] for entry in members]
            runs, first = slice(first, first + len(numbers)), first + len(numbers)
            matrices = [p for p in trained.values() if rule.matrices and p in hidden]
            edges = [0, *accumulate(p.numel() for p in matrices), self._weights.shape[1]]
            for matrix, start, stop in zip([*matrices, None], edges, edges[1:], strict=False):
                rows = 1 if matrix is None else len(matrix)
                shape = FLAT if matrix is None else matrix_shape(rows, (stop - start) // rows)
                if stop > start:
                    area = _Area(runs, slice(start, stop), rows)
                    self._blocs.append((area, Bloc(record(rule, flags, shape), numbers, area.of(self._weights))))

    def step(self, batch: Any, factor: float, observed: bool, sampled: bool) -> Step:
        weights = self._weights.detach().requires_grad_()
        loss, hits, _ = self._forward(weights, batch, observed)
        [gradients] = torch.autograd.grad(loss.sum(), weights)
        before = self._weights.clone() if sampled else None
        for area, bloc in self._blocs:
            bloc.step(area.of(self._weights), area.of(gradients), factor)
        statistics = None if before is None else statistics_of(gradients, self._weights - before)
        return Step(loss.detach(), hits if observed else None, statistics)

    @contextmanager
    def evaluation(self, batches: Iterable[Any]) -> Iterator[None]:
        """Batch norm keeps its statistics, so it is never stacked with a rule that averages weights."""
        self._evaluated = self._weights.clone()
        for area, bloc in self._blocs:
            bloc.evaluate(area.of(self._evaluated))
        self.objective.eval()
        try:
            yield
        finally:
            self.objective.train()

    def assess(self, batch: Any) -> Step:
        loss, hits, logits = self._forward(self._evaluated, batch, True)
        return Step(loss, hits, logits=None if self.objective.recipe.head == "custom" else logits)

    def checkpoint(self, at: int) -> Checkpoint:
        return {name: tensor[at].clone() for name, tensor in self._tensors(self._evaluated).items()}

    def keep(self, places: np.ndarray) -> None:
        index = torch.from_numpy(places).to(self._weights.device)
        self.size, self._weights = len(places), self._weights[index]
        self._buffers = {name: buffer[index] for name, buffer in self._buffers.items()}
        blocs, self._blocs = self._blocs, []
        for area, bloc in blocs:
            start, stop = np.searchsorted(places, [area.runs.start, area.runs.stop]).tolist()
            if stop > start:
                bloc.keep(index[start:stop] - area.runs.start)
                self._blocs.append((area._replace(runs=slice(start, stop)), bloc))

    def _tensors(self, weights: Tensor) -> dict[str, Tensor]:
        parts = weights.split([shape.numel() for shape in self._shapes.values()], 1)
        named = zip(self._shapes.items(), parts, strict=True)
        return {name: part.view(self.size, *shape) for (name, shape), part in named} | self._buffers

    def _forward(self, weights: Tensor, batch: Any, observed: bool) -> tuple[Tensor, Tensor, Tensor]:
        def one(tensors: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
            loss, logits = functional_call(self.objective, tensors, (batch,))
            hits = self.objective.hits(logits, batch) if observed else loss  # vmap can return only tensors
            return loss, hits, logits if isinstance(logits, Tensor) else loss

        # With one seed, the runs would draw the same dropout masks alone too.
        return vmap(one, randomness="same")(self._tensors(weights))
