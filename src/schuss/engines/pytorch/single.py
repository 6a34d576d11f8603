"""One run, with an ordinary optimizer."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from schuss.engines.pytorch.devices import CPU, aside
from schuss.engines.pytorch.examples import mapped, rows_in
from schuss.engines.pytorch.graphs import Graphs
from schuss.engines.pytorch.loop import Step, statistics_of
from schuss.engines.pytorch.objective import Assessment, Checkpoint, Objective
from schuss.engines.third_party import ThirdParty
from schuss.optim import create, scheduling
from schuss.rules.rule import Rule

_MOST_SAMPLED = 2**20  # about so many weights give the statistics of gradients and updates


class Needs(NamedTuple):
    """What an optimizer asks of the loop."""

    create_graph: bool = False
    closure: bool = False


def optimizer_for(
    rule: Rule | ThirdParty, settings: Mapping[str, Any], model: Any, groups: Any = None, clip: float | None = None
) -> Any:
    kind, given = (rule.cls, {**rule.fixed, **settings}) if isinstance(rule, ThirdParty) else (rule, settings)
    return create(kind, model, groups=groups, **{**given, **({} if clip is None else {"clip": clip})})


@cache
def needs_of(rule: Rule | ThirdParty) -> Needs:
    """No signature tells that SAM needs a closure or SophiaH a graph, so each way is tried on a tiny model."""
    for needs in (Needs(*way) for way in product((False, True), repeat=2) if isinstance(rule, ThirdParty)):
        with aside(0, CPU), suppress(Exception), warnings.catch_warnings(action="ignore"):
            model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.Linear(3, 1))
            optimizer = optimizer_for(rule, {}, model)

            def closure(model: torch.nn.Module = model, needs: Needs = needs) -> Tensor:
                model.zero_grad()
                (loss := model(torch.randn(4, 2)).square().mean()).backward(create_graph=needs.create_graph)
                return loss

            for _ in range(12):  # some take their first second derivatives at the tenth step
                closure()
                optimizer.step(*[closure] * needs.closure)
            return needs
    return Needs()


class Single:
    size = 1

    def __init__(self, objective: Objective, rule: Rule | ThirdParty, settings: Mapping[str, Any]) -> None:
        spec = objective.spec
        self.objective, self._parameters = objective, list(objective.trained().values())
        self._optimizer = optimizer_for(rule, settings, objective.model, spec.groups, spec.clip)
        self._needs = needs_of(rule)
        self._stride = sum(map(torch.numel, self._parameters)) // _MOST_SAMPLED | 1
        self._scaler = torch.amp.GradScaler(objective.device.type) if spec.autocast == torch.float16 else None
        # Another's optimizer may keep a gradient or move a weight, and may not survive a NaN.
        self._graphs = Graphs(spec.replayed and isinstance(rule, Rule))
        self._waits = self._parameters[0].is_cpu or isinstance(rule, ThirdParty)
        self._rate = scheduling.PEAK if scheduling.PEAK in self._optimizer.param_groups[0] else "lr"
        self._rates = [group.get(self._rate) for group in self._optimizer.param_groups]

    def step(self, batch: Any, factor: float, observed: bool, sampled: bool) -> Step:
        spec = self.objective.spec
        if spec.replayed:  # each graph has gradients of its own, and overwrites its results
            loss, hits, gradients = self._graphs.call(self._replayed, batch, observed)
            loss, hits = loss.clone(), None if hits is None else hits.clone()
            for parameter, gradient in zip(self._parameters, gradients, strict=True):
                parameter.grad = gradient
        else:
            loss, hits = self._differentiate(batch, observed)
        if self._waits and not math.isfinite(loss.item()):
            return Step(loss, hopeless=True)
        if spec.schedule:
            for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
                group[self._rate] = rate * factor
        if not sampled:
            self._update(batch, loss)
            return Step(loss, hits)
        flat = self._flat(torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters)
        flat, before = flat / self._scaler.get_scale() if self._scaler else flat, self._flat(self._parameters)
        self._update(batch, loss)
        return Step(loss, hits, statistics_of(flat, self._flat(self._parameters) - before))

    def _replayed(self, batch: Any, observed: bool) -> tuple[Tensor, Tensor | None, list[Tensor | None]]:
        return *self._differentiate(batch, observed), [parameter.grad for parameter in self._parameters]

    def _differentiate(self, batch: Any, observed: bool) -> tuple[Tensor, Tensor | None]:
        for parameter in self._parameters:
            parameter.grad = None
        if self.objective.spec.accumulate > 1:
            return self._accumulate(batch, observed)
        loss, logits, _ = self.objective.forward(batch)
        self._backward(loss)
        return loss.detach(), self.objective.hits(logits, batch, loss) if observed else None

    def _accumulate(self, batches: list[Any], observed: bool) -> tuple[Tensor, Tensor | None]:
        """Give the gradient of the mean over all the batches' rows or tokens, however they are divided."""
        shares, losses, hits, unit = [], [], [], 0
        for batch in batches:
            loss, logits, count = self.objective.forward(batch, True)
            if weight := rows_in(batch) if count is None else int(count):
                unit = unit or weight * len(batches)  # the total is not known yet, and float16 needs shares near 1
                shares.append(weight / unit)
                self._backward(loss * shares[-1])
                losses.append(loss.detach() * shares[-1])
                hits += [self.objective.hits(logits, batch, loss)] * observed
        if not shares:
            return loss.detach(), None
        if not math.isclose(total := sum(shares), 1):
            for parameter in self._parameters:
                parameter.grad = None if parameter.grad is None else parameter.grad / total
        return torch.stack(losses).sum() / total, torch.stack(hits).sum() if observed else None

    def _backward(self, loss: Tensor) -> None:
        loss = self._scaler.scale(loss) if self._scaler else loss
        if not self._needs.create_graph:
            loss.backward()
            return
        with warnings.catch_warnings(action="ignore"):  # of a cycle, which dropping the gradients breaks
            loss.backward(create_graph=True)

    def _update(self, batch: Any, loss: Tensor) -> None:
        if self._scaler:
            self._scaler.step(self._optimizer)
            self._scaler.update()
        elif self._needs.closure:
            known = [loss] * isinstance(self._optimizer, torch.optim.LBFGS)  # it first asks for the loss where it is
            self._optimizer.step(lambda: known.pop() if known else self._differentiate(batch, False)[0])
        else:
            self._optimizer.step()

    @contextmanager
    def evaluation(self, batches: Iterable[Any]) -> Iterator[None]:
        with self._optimizer.evaluation(self.objective, ({"batch": batch} for batch in batches)):
            self.objective.eval()
            try:
                yield
            finally:
                self.objective.train()

    def assess(self, batch: Any) -> Assessment:
        found = self._graphs.call(self.objective.assess, batch)
        return mapped(lambda each: each if each is None else each.clone(), found) if self._graphs.used else found

    def checkpoint(self, at: int) -> Checkpoint:
        return self.objective.checkpoint()

    def keep(self, places: np.ndarray) -> None:
        """There is no other run to drop."""

    def _flat(self, tensors: Iterable[Tensor]) -> Tensor:
        """Of a large model, evenly spaced weights."""
        dense = (tensor.detach().to_dense().reshape(-1)[:: self._stride] for tensor in tensors)
        return torch.cat([(torch.view_as_real(x).reshape(-1) if x.is_complex() else x).float() for x in dense])
