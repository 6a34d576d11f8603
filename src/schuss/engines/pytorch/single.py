"""One run, with an ordinary optimizer."""

import inspect
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from schuss import optim
from schuss.engines.pytorch.graphs import Graphs
from schuss.engines.pytorch.loop import Step, statistics_of
from schuss.engines.pytorch.objective import Checkpoint, Objective
from schuss.engines.third_party import ThirdParty
from schuss.optim import scheduling
from schuss.optim.batch_norm import fresh_statistics
from schuss.rules.rule import Rule


class Single:
    size = 1

    def __init__(self, objective: Objective, rule: Rule | ThirdParty, settings: Mapping[str, Any]) -> None:
        self.objective, self._parameters = objective, list(objective.trained().values())
        if isinstance(rule, ThirdParty):
            weights = objective.model if issubclass(rule.cls, optim.RuleOptimizer) else self._parameters
            self._optimizer = rule.cls(weights, **{**rule.fixed, **settings})
            self._switches = hasattr(self._optimizer, "train") and hasattr(self._optimizer, "eval")
        else:
            self._optimizer = optim.create(rule, objective.model, **settings)
            self._switches = rule.averages(settings)
        # Another's optimizer may keep a gradient or move a weight, and may not survive a NaN.
        self._graphs = Graphs(objective.recipe.replayed and isinstance(rule, Rule))
        self._waits = self._parameters[0].is_cpu or isinstance(rule, ThirdParty)
        closure = inspect.signature(self._optimizer.step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        self._rate = scheduling.PEAK if scheduling.PEAK in self._optimizer.param_groups[0] else "lr"
        self._rates = [group.get(self._rate) for group in self._optimizer.param_groups]
        if self._switches:
            self._optimizer.train()

    def step(self, batch: Any, factor: float, observed: bool, sampled: bool) -> Step:
        loss, hits, gradients = self._graphs.call(self._differentiate, batch, observed)
        loss, hits = loss.clone(), None if hits is None else hits.clone()
        if self._waits and not math.isfinite(loss.item()):
            return Step(loss, hopeless=True)
        if self.objective.recipe.replayed:  # each graph has gradients of its own
            for parameter, gradient in zip(self._parameters, gradients, strict=True):
                parameter.grad = gradient
        if self.objective.recipe.schedule:
            for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
                group[self._rate] = rate * factor
        if not sampled:
            self._update(batch)
            return Step(loss, hits)
        flat = _flat(torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters)
        before = _flat(self._parameters)
        self._update(batch)
        return Step(loss, hits, statistics_of(flat, _flat(self._parameters) - before))

    def _differentiate(self, batch: Any, observed: bool) -> tuple[Tensor, Tensor | None, list[Tensor | None]]:
        for parameter in self._parameters:
            parameter.grad = None
        loss, logits = self.objective(batch)
        loss.backward()
        hits = self.objective.hits(logits, batch, loss) if observed else None
        return loss.detach(), hits, [parameter.grad for parameter in self._parameters]

    def _update(self, batch: Any) -> None:
        if self._needs_closure:
            self._optimizer.step(lambda: self._differentiate(batch, False)[0])
        else:
            self._optimizer.step()

    @contextmanager
    def evaluation(self, batches: Iterable[Any]) -> Iterator[None]:
        with ExitStack() as undo:
            undo.callback(self.objective.train)
            if self._switches:
                self._optimizer.eval()
                undo.callback(self._optimizer.train)
                undo.enter_context(fresh_statistics(self.objective, ({"batch": batch} for batch in batches)))
            self.objective.eval()
            yield

    def assess(self, batch: Any) -> Step:
        loss, hits, logits = self._graphs.call(self._assess, batch)
        return Step(loss.clone(), hits.clone(), logits=None if logits is None else logits[None].clone())

    def _assess(self, batch: Any) -> tuple[Tensor, Tensor, Tensor | None]:
        loss, logits = self.objective(batch)
        return (
            loss,
            self.objective.hits(logits, batch, loss),
            None if self.objective.recipe.head == "custom" else logits,
        )

    def checkpoint(self, at: int) -> Checkpoint:
        return self.objective.checkpoint()

    def keep(self, places: np.ndarray) -> None:
        """There is no other run to drop."""


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    dense = (tensor.detach().to_dense().reshape(-1) for tensor in tensors)
    return torch.cat([(torch.view_as_real(x).reshape(-1) if x.is_complex() else x).float() for x in dense])
